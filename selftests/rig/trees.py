"""Directory trees for the ownership tests, and `nssup own` to run on them."""

import collections
import json
import os
import random
import stat

from . import build, mounts
from .process import run

Entry = collections.namedtuple("Entry", "uid gid mode")
GROUP = 999


def entry(path):
    found = os.lstat(path)
    return Entry(found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode))


def make(path, mode=0o644, uid=0, gid=0, kind=stat.S_IFREG):
    if kind == stat.S_IFDIR:
        os.mkdir(path)
    else:
        os.mknod(path, kind, os.makedev(1, 3))
    os.chown(path, uid, gid)
    os.chmod(path, mode)
    return path


def directory(path, mode=0o755, uid=0, gid=0, files=0, file_mode=0o644):
    make(path, mode, uid, gid, stat.S_IFDIR)
    for number in range(files):
        make(f"{path}/f{number}", file_mode, uid, gid)
    return path


def random_tree(root, seed, size=120):
    """Every kind of entry, with any mode and awkward names. Some entries are right for GROUP."""
    dice = random.Random(seed)
    kinds = [stat.S_IFDIR] * 4 + [stat.S_IFREG] * 5 + [
        stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK, "symlink", "hard link"]

    def attributes():
        mode = dice.getrandbits(12) | dice.choice([0, 0, 0o660, 0o2770])
        return mode, dice.choice([0, 1000, 70000]), dice.choice([0, 5, GROUP, GROUP])

    directories, others = [str(directory(root, *attributes()))], []
    for number in range(size):
        name = dice.choice(["a", ".", "..", " ", "-", "\n", "é", "\udcff", "x" * 200]) + str(number)
        parent = dice.choice([path for path in directories if len(path) < 3000][-4:])
        path, kind = f"{parent}/{name}", dice.choice(kinds)
        if kind == "symlink":
            os.symlink(dice.choice(["nowhere", "..", ".", name, *others[-1:]]), path)
            os.lchown(path, *attributes()[1:])
        elif kind != "hard link":
            make(path, *attributes(), kind)
            (directories if kind == stat.S_IFDIR else others).append(path)
        elif others:
            os.link(dice.choice(others), path)
    return root


def comb(root, depth, leaves=3):
    """A chain of directories "next", each with so many others beside it that no thread can hand
    them all on. Returns the number of entries."""
    fd = os.open(directory(root), os.O_RDONLY)
    for _ in range(depth):
        for number in range(leaves):
            os.mkdir(f"leaf{number}", dir_fd=fd)
        os.mknod("before", 0o600, dir_fd=fd)
        os.mkdir("next", dir_fd=fd)
        os.mknod("after", 0o600, dir_fd=fd)
        parent, fd = fd, os.open("next", os.O_RDONLY, dir_fd=fd)
        os.close(parent)
    os.close(fd)
    return 1 + depth * (leaves + 3)


def snapshot(root, look=entry):
    """Maps each relative path, "." too, to look(path)."""
    paths = [root] + [f"{parent}/{name}" for parent, directories, others in os.walk(root)
                      for name in directories + others]
    return {os.path.relpath(path, root): look(path) for path in paths}


def change_times(root):
    """Returns once the clock has moved on, so that any later write shows."""
    times = snapshot(root, lambda path: os.lstat(path).st_ctime_ns)
    clock = root.parent / "clock"
    while clock.touch() or clock.stat().st_ctime_ns <= max(times.values()):
        pass
    return times


def not_right(root, group=GROUP):
    """The names of entries that lack what kubelet would give them, at any depth."""
    return run("find", root, "(", "!", "-gid", group, "-o", "!", "-perm", "-660", "-o",
               "-type", "d", "!", "-perm", "-2770", ")", "-printf", "%f\n").stdout.split()


def filesystem(path, kind):
    """Mounts an empty one. Of these, ramfs has no extended attributes."""
    path.mkdir()
    if kind in ("tmpfs", "ramfs"):
        mounts.mount(kind, path, kind, data="mode=755")
    else:
        image = path.with_suffix(".img")
        run("truncate", "-s", "320M", image)
        run(f"mkfs.{kind}", "-q", *(["-N", 100_000] if kind == "ext4" else []), image)
        run("mount", "-o", "loop", image, path)
    return path


def with_few_descriptors(limit=16):
    """At the default there is room for one thread."""
    return ["prlimit", f"--nofile={limit}"]


def traced(*injections, log="/dev/null"):
    """strace, out of the way, for its --inject. It counts each thread's calls by themselves."""
    calls = ",".join(injection.partition(":")[0] for injection in injections)
    return ["env", "ASAN_OPTIONS=detect_leaks=0", "strace", "-DDfqq", "-o", log,
            f"--trace={calls}", *(f"--inject={injection}" for injection in injections)]


def command(root, *options, prefix=()):
    """Wishes for GROUP unless the options name an id or a mode."""
    wish = [] if {"--owner", "--fs-group", "--mode"} & set(options) else ["--fs-group", GROUP]
    return [*prefix, build.nssup(), "own", root, *wish, *options]


def own(root, *options, prefix=(), status=0, **more):
    """Returns the summary."""
    done = run(*command(root, "--json", *options, prefix=prefix), status=status, **more)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)
