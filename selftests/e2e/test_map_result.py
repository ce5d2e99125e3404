"""What a workload can do through an ID-mapped target."""

import contextlib
import ctypes
import errno
import os
import pathlib
import random
import stat
import struct

import pytest

from selftests.plugin import kernel
from selftests.rig import maps, mounts, run, run_as, trees, wait_for
from selftests.rig.maps import GROUP, MAP, OWNER, asking, ids
from selftests.rig.workload import Workload

pytestmark = [pytest.mark.needs("alter"), pytest.mark.native]

ACL = "system.posix_acl_access"
USERS, GROUPS = [0, OWNER, 2000, 70000], [0, 5, GROUP, 2999]
POSTGRES = pathlib.Path("/usr/lib/postgresql/15/bin")


@contextlib.contextmanager
def acting_as(uid, gid):
    """For this thread's use of files, and with none of root's rights over them."""
    libc = ctypes.CDLL(None)
    libc.setfsgid(gid)
    libc.setfsuid(uid)
    try:
        yield
    finally:
        libc.setfsuid(0)
        libc.setfsgid(0)


def swap(first, second):
    return lambda value: {first: second, second: first}.get(value, value)


def acl(user, group, bits):
    entries = [(0x01, 6, -1), (0x02, bits, user), (0x04, 0, -1), (0x08, bits, group),
               (0x10, 7, -1), (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


class View:
    """A tree, and how ids are spelled to whoever uses it there."""

    def __init__(self, top, user=int, group=int):
        self.top, self.user, self.group = top, user, group

    def actions(self, at, name, kind, dice):
        """By way of the parent's descriptor, or few entries of a random tree could be reached."""
        uid, gid = self.user(dice.choice(USERS)), self.group(dice.choice(GROUPS))
        mode, new = dice.getrandbits(12), f"new{dice.getrandbits(40)}"
        path, new_path = f"/proc/self/fd/{at}/{name}", f"/proc/self/fd/{at}/{new}"

        def look():
            found = os.lstat(path)
            return self.user(found.st_uid), self.group(found.st_gid), found.st_mode

        def use(flags):
            fd = os.open(path, flags)
            try:
                return os.write(fd, b"data") if flags else os.read(fd, 100)
            finally:
                os.close(fd)

        found = {
            "look": look,
            "chown": lambda: os.lchown(path, uid, -1),
            "chgrp": lambda: os.lchown(path, -1, gid),
            "utime": lambda: os.utime(path, (1, 1), follow_symlinks=False),
            "create": lambda: os.mknod(new_path, mode),
            "mkdir": lambda: os.mkdir(new_path, mode),
            "symlink": lambda: os.symlink("nowhere", new_path),
            "link": lambda: os.link(name, new, src_dir_fd=at, dst_dir_fd=at, follow_symlinks=False),
            "rename": lambda: os.rename(path, new_path),
            "remove": lambda: (os.rmdir if stat.S_ISDIR(kind) else os.unlink)(path),
        }
        if not stat.S_ISLNK(kind):
            found |= {
                "access": lambda: [os.access(name, bit, dir_fd=at, effective_ids=True)
                                   for bit in (os.R_OK, os.W_OK, os.X_OK)],
                "chmod": lambda: os.chmod(path, mode),
                "setfacl": lambda: os.setxattr(path, ACL, acl(uid, gid, mode & 7)),
                "setxattr": lambda: os.setxattr(path, "user.note", b"x"),
            }
        if stat.S_ISREG(kind):
            found |= {"read": lambda: use(os.O_RDONLY), "write": lambda: use(os.O_WRONLY),
                      "truncate": lambda: os.truncate(path, 1)}
        if stat.S_ISDIR(kind):
            found["list"] = lambda: sorted(os.listdir(path))
        return found

    def play(self, seed, steps=500):
        """Mostly as the root's owner and group. Returns what came of each step."""
        dice, results = random.Random(seed), []
        for step in range(steps):
            if step % 25 == 0:
                names = sorted(set(trees.snapshot(self.top)) - {"."})
            path = self.top / dice.choice(names)
            uid, gid = dice.choice([(OWNER, GROUP)] * 3 + [(dice.choice(USERS[1:]),
                                                            dice.choice(GROUPS))])
            if not os.path.lexists(path):
                continue
            at = os.open(path.parent, os.O_PATH)
            actions = self.actions(at, path.name, path.lstat().st_mode, dice)
            verb = dice.choice(sorted(actions))
            with acting_as(self.user(uid), self.group(gid)):
                try:
                    results.append((verb, True, actions[verb]()))
                except OSError as error:
                    results.append((verb, False, errno.errorcode[error.errno]))
            os.close(at)
        return results


def on_disk(path):
    has_acl = ACL in os.listxattr(path, follow_symlinks=False)
    return trees.entry(path), has_acl and os.getxattr(path, ACL)


@pytest.mark.parametrize("fs_type", ["ext4", "xfs", ""])
def test_a_workload_can_do_exactly_what_the_trees_own_ids_can(rig, fs_type):
    rig.start(*MAP)
    volume, twin = (maps.staged(rig, name, fs_type=fs_type) for name in ("vol", "twin"))
    os.setgroups([])
    outcomes = set()
    for seed in range(4):
        # Ids that the tree has too, and ids that it does not.
        owner, group = [(70000, 5), (2000, 2999), (OWNER, 5), (70000, GROUP)][seed]
        for top in volume.staged, twin.staged:
            run("rm", "-rf", top / "tree")
            trees.random_tree(top / "tree", f"{fs_type}{seed}", size=60)
            trees.change_times(top / "tree")
        before = maps.inodes(volume.staged)
        mapped = asking(volume, owner=owner, fs_group=group)
        rig.csi.publish(mapped)
        assert maps.inodes(volume.staged) == before
        assert ids(volume.target) == (owner, group)

        direct = View(twin.staged).play(seed)
        assert View(volume.target, swap(OWNER, owner), swap(GROUP, group)).play(seed) == direct
        assert trees.snapshot(volume.staged, on_disk) == trees.snapshot(twin.staged, on_disk)
        outcomes |= {result[:2] for result in direct}

        before = maps.inodes(volume.staged)
        rig.csi.unpublish(mapped)
        assert maps.inodes(volume.staged) == before
    assert {(verb, worked) for verb in ("read", "write", "create", "remove", "chmod", "setfacl")
            for worked in (True, False)} <= outcomes


@pytest.mark.parametrize("fs_type", ["ext4", "xfs"])
def test_postgresql_made_by_one_user_starts_as_another(rig, fs_type):
    made_by, started_by = (1, 1), (2, 2)  # initdb needs accounts: daemon and bin
    rig.start(*MAP)
    volume = rig.csi.create(fs_type=fs_type, size=320 << 20)
    rig.csi.stage(volume)
    sockets = trees.directory(rig.dir / "sockets", 0o777)

    def serve(user, target, statement):
        server = rig.spawn(POSTGRES / "postgres", "-D", target / "db", "-k", sockets, "-h", "",
                           "-F", user=user[0], group=user[1], extra_groups=[], cwd="/")
        server.wait_log("ready to accept connections")
        answer = run(POSTGRES / "psql", "-h", sockets, "-U", "app", "-Atc", statement, "postgres")
        server.stop()
        return answer.stdout.splitlines()[-1]

    first = asking(volume, "first", owner=made_by[0])
    rig.csi.publish(first)
    run_as(*made_by, POSTGRES / "initdb", "-N", "-U", "app", "--no-locale", first.target / "db")
    serve(made_by, first.target, "create table t as select 40 as n")
    assert "Permission denied" in run_as(*started_by, POSTGRES / "postgres", "-D",
                                         first.target / "db", status=None).stderr
    rig.csi.unpublish(first)

    before = maps.inodes(volume.staged)
    second = asking(volume, "second", owner=started_by[0])
    rig.csi.publish(second)
    assert maps.inodes(volume.staged) == before
    assert serve(started_by, second.target,
                 "insert into t values (2); select sum(n) into u from t; table u") == "42"
    assert {entry.uid for entry in trees.snapshot(volume.staged).values()} == {made_by[0]}
    rig.csi.down(second)
    rig.assert_no_leaks()


def test_two_workloads_with_different_ids_share_a_volume(rig):
    rig.start(*MAP)
    volume = maps.staged(rig, root=(OWNER, GROUP, 0o2770))
    trees.directory(volume.staged / "private", 0o700, OWNER, GROUP)
    both, group_alone = asking(volume, "a", owner=2000, fs_group=2999), asking(volume, "b",
                                                                               fs_group=3999)
    rig.csi.publish(both)
    rig.csi.publish(group_alone)
    run_as(2000, 2999, "sh", "-ec", f"cd {both.target}; echo a >>canary; touch private/new")
    run_as(3000, 3999, "sh", "-ec", f"cd {group_alone.target}; echo b >>canary; touch new")
    run_as(3000, 3999, "ls", group_alone.target / "private", status=2)
    run_as(3000, 3999, "ls", both.target, status=2)
    assert (volume.staged / "canary").read_text() == "alivea\nb\n"
    assert (ids(volume.staged / "private/new")[0], ids(volume.staged / "new")) == (OWNER,
                                                                                   (3000, GROUP))


def test_the_largest_ids(rig):
    largest = 4294967294
    rig.start(*MAP)
    volume = maps.staged(rig, root=(largest - 1, largest, 0o2770))
    rig.csi.publish(asking(volume, owner=largest, fs_group=1))
    assert ids(volume.target) == (largest, 1) and maps.layers(volume.target) == [True]


def test_a_reader_may_have_id_0_and_can_never_write(rig):
    rig.start(*MAP, "--owner", "2000", "--mode", "0777")
    volume = maps.staged(rig, root=(0, 0, 0o700), fs_type="ext4", flags=["noexec"])
    before = maps.inodes(volume.staged)
    rig.csi.publish(volume, readonly=True)
    assert run_as(2000, 2000, "cat", volume.target / "canary").stdout == "alive"
    [mount] = mounts.at(volume.target)
    assert {"ro", "nosuid", "nodev", "noexec", "idmapped"} <= set(mount.options)

    # As a runtime does for a container that has not asked for a read-only bind.
    bind = trees.directory(rig.dir / "bind")
    mounts.bind(volume.target, bind)
    for path in bind, volume.target:
        with pytest.raises(PermissionError):
            mounts.mount(None, path, flags=kernel.MS_REMOUNT | kernel.MS_BIND)
    mounts.unmount(bind)
    for options in ["ro"], []:
        workload = Workload(rig, f"reader{len(options)}", volume.target, *options)
        assert workload.reads() and ids(workload.data) == (2000, 0) and not workload.writes()
        run(*workload.runtime, "delete", "--force", workload.name)
    assert maps.inodes(volume.staged) == before
    rig.csi.down(volume)
    wait_for(lambda: not rig.loop_devices(), "the loop device to be free")
