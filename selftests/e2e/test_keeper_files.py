"""A kept mount as a filesystem, and the keeper's confinement."""

import concurrent.futures
import errno
import fcntl
import mmap
import os
import pathlib
import random
import signal
import stat
import struct
import sys

import pytest

from selftests.rig import proc, process, run_as, wait_for
from selftests.rig.keepers import keepers, wait_resumed, waiting_threads
from selftests.rig.volumes import kill_daemons, with_canary

pytestmark = pytest.mark.needs("keep")
SEEDS = int(os.environ.get("NSSUP_KEEPER_SEEDS", 3))
ACL = "system.posix_acl_access"


@pytest.fixture
def volume(rig):
    rig.start("--heal", "keep")
    return with_canary(rig, kind="fuse")


def outcome(action, top):
    try:
        return action(top)
    except OSError as error:
        return errno.errorcode[error.errno]


def describe(path):
    found = os.lstat(path)
    if stat.S_ISDIR(found.st_mode):
        inside = {name: describe(path / name) for name in os.listdir(path)}
    else:
        inside = os.readlink(path) if stat.S_ISLNK(found.st_mode) else path.read_bytes()
    return found.st_mode, found.st_uid, found.st_gid, inside


def random_action(choose):
    """bindfs gives each name of a file a cache of its own, so hard links have their own test."""
    def name():
        return "/".join(choose.choices("abc", k=choose.choice([1, 1, 2, 2, 3])))

    one, two, data = name(), name(), choose.randbytes(choose.choice([1, 5000, 200_000]))
    offset, mode, owner = choose.randrange(9000), choose.randrange(0o1000), choose.randrange(3)
    flags = os.O_RDWR | choose.choice([0, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC,
                                       os.O_CREAT | os.O_APPEND]) | os.O_NOFOLLOW

    def opened(use, flags=flags):
        def action(top):
            fd = os.open(top / one, flags, mode)
            try:
                return use(fd), os.fstat(fd).st_size, os.pread(fd, 1 << 20, 0)
            finally:
                os.close(fd)
        return action

    def through_mapping(fd):
        os.ftruncate(fd, offset + len(data))
        with mmap.mmap(fd, 0) as pages:
            pages[offset:] = data
            pages.flush()

    return choose.choice([
        opened(lambda fd: os.write(fd, data)), opened(lambda fd: os.pwrite(fd, data, offset)),
        opened(lambda fd: os.ftruncate(fd, offset)), opened(os.fsync),
        opened(through_mapping, flags & ~os.O_APPEND),  # bindfs would append the pages
        lambda top: os.mkdir(top / one, mode), lambda top: os.mkdir(top / one),
        lambda top: os.rmdir(top / one), lambda top: os.unlink(top / one),
        lambda top: os.rename(top / one, top / two), lambda top: os.symlink(two, top / one),
        lambda top: os.truncate(top / one, offset), lambda top: os.chmod(top / one, mode),
        lambda top: os.lchown(top / one, owner, owner), lambda top: describe(top / one),
        lambda top: (os.utime(top / one, (1, offset)), os.stat(top / one).st_mtime),
        lambda top: os.setxattr(top / one, "user.key", data[:100]),
        lambda top: os.getxattr(top / one, "user.key"), lambda top: os.listxattr(top / one),
        lambda top: os.removexattr(top / one, "user.key"),
    ])


@pytest.mark.timeout(60 + 10 * SEEDS)
def test_random_operations_agree_with_a_plain_directory(rig, volume):
    for seed in range(SEEDS):
        choose = random.Random(seed)
        kept, plain = volume.target / str(seed), rig.dir / f"plain-{seed}"
        kept.mkdir()
        plain.mkdir()
        for step in range(600):
            action = random_action(choose)
            assert outcome(action, kept) == outcome(action, plain), f"seed {seed}, step {step}"
            if step == 300:
                kill_daemons(rig, volume)
        assert describe(kept) == describe(plain) == describe(rig.plugin.files(volume) / str(seed))


def test_callers_have_their_own_rights(rig, volume):
    top = volume.target
    (top / "shared").mkdir()
    os.chown(top / "shared", 0, 500)
    (top / "shared").chmod(0o1770)
    (top / "shared/roots").touch(0o600)
    for attempt in (["touch", top / "shared/new"], ["chmod", "666", top / "canary"],
                    ["truncate", "-s0", top / "canary"]):
        run_as(1000, 1000, *attempt, status=1)

    def as_member(*command, status=0):
        process.run(*command, user=1000, group=1000, extra_groups=[500], cwd="/", status=status)

    as_member("touch", top / "shared/new")
    as_member("cat", top / "shared/roots", status=1)
    as_member("rm", "-f", top / "shared/roots", status=1)
    as_member("chown", "0", top / "shared/new", status=1)
    made = (rig.plugin.files(volume) / "shared/new").stat()
    assert (made.st_uid, made.st_gid) == (1000, 1000)

    for script in ("echo >>$0", ": >$0"):
        (top / "canary").chmod(0o6777)
        run_as(1000, 1000, "sh", "-c", script, top / "canary")
        assert (rig.plugin.files(volume) / "canary").stat().st_mode & 0o7777 == 0o777


def acl(user, owning_group, group, other):
    """With entries for user 1000 and group 500, and a mask that lets them read and write."""
    entries = [(0x01, 6, -1), (0x02, user, 1000), (0x04, owning_group, -1), (0x08, group, 500),
               (0x10, 6, -1), (0x20, other, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def test_an_acl_lets_in_nobody_whom_the_mode_or_the_acl_refuses(rig, volume):
    """bindfs shows ACLs and ignores them. The directory behind it enforces them."""
    stored = rig.plugin.files(volume)
    acls = {"grants": acl(6, 6, 6, 0), "reads": acl(6, 4, 6, 4), "denies": acl(0, 4, 0, 4)}
    for name, value in acls.items():
        (stored / name).touch()
        os.chown(stored / name, 0, 600)
        os.setxattr(stored / name, ACL, value)

    def rights(top, user, groups):
        script = 'for f; do true <$f && echo read $f; true >>$f && echo write $f; done; true'
        return set(process.run("sh", "-c", script, "sh", *acls, user=user, group=user,
                               extra_groups=groups, cwd=top).stdout.splitlines())

    for caller in ((1000, []), (1001, [500]), (1001, [600]), (1001, [])):
        allowed = rights(volume.staged, *caller) & rights(stored, *caller)
        assert "read reads" in allowed and rights(volume.target, *caller) == allowed, caller


def test_an_acl_that_is_shown_cut_down_is_not_stored_so(rig, volume):
    kept, stored = volume.target / "canary", rig.plugin.files(volume) / "canary"
    os.setxattr(kept, ACL, acl(6, 4, 6, 4))
    assert outcome(lambda _: os.setxattr(kept, ACL, os.getxattr(kept, ACL)), None) == "ENOTSUP"
    assert os.getxattr(stored, ACL) == acl(6, 4, 6, 4)
    os.removexattr(kept, ACL)
    for value in (acl(4, 4, 4, 4), acl(0, 4, 4, 4)):
        os.setxattr(kept, ACL, value)
        assert os.getxattr(kept, ACL) == os.getxattr(stored, ACL) == value


def open_to_append(path, flags=0):
    """If bindfs saw the flag at the open, it would append whatever the offset."""
    fd = os.open(path, os.O_RDWR)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND | flags)
    return open(fd, "r+b", buffering=0)


def test_appends_through_two_hard_links_all_land(rig, volume):
    names = volume.target / "one", volume.target / "two"
    names[0].touch()
    os.link(*names)
    lines = [b"%d\n" % number for number in range(400)]
    with open_to_append(names[0]) as one, open_to_append(names[1]) as two:
        for number, line in enumerate(lines[:10]):
            (one, two)[number % 2].write(line)
        assert (rig.plugin.files(volume) / "one").read_bytes() == b"".join(lines[:10])
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda file, own: [file.write(line) for line in own],
                          (one, two), (lines[10::2], lines[11::2])))
    assert sorted((rig.plugin.files(volume) / "one").read_bytes().splitlines(True)) == sorted(lines)


def test_an_append_follows_one_on_the_daemons_mount_and_a_mapping_stays_in_place(rig, volume):
    (volume.target / "log").write_text("start")
    with open_to_append(volume.target / "log") as kept, \
            open_to_append(volume.staged / "log") as own, mmap.mmap(kept.fileno(), 0) as pages:
        pages[:] = b"START"
        pages.flush()
        own.write(b" own")
        kept.write(b" kept")
        assert (rig.plugin.files(volume) / "log").read_bytes() == b"START own kept"
        assert os.pread(kept.fileno(), 100, 0) == b"START own kept"


def test_a_long_direct_append_stays_in_order(rig, volume):
    (volume.target / "log").touch()
    with open_to_append(volume.target / "log", os.O_DIRECT) as file, \
            mmap.mmap(-1, 16 << 20) as data:
        data[:] = random.Random(1).randbytes(len(data))
        file.write(data)
        in_order = (rig.plugin.files(volume) / "log").read_bytes() == data[:]
    assert in_order


def test_a_hard_link_is_the_same_file(volume):
    os.link(volume.target / "canary", volume.target / "link")
    one, two = (os.stat(volume.target / name) for name in ("canary", "link"))
    assert (one.st_ino, two.st_nlink) == (two.st_ino, 2)
    (volume.target / "link").write_text("ALIVE")
    assert (volume.target / "canary").read_text() == "ALIVE"


@pytest.mark.parametrize("call", ["lockf", "flock"])
def test_a_lock_holds_at_the_daemon_and_a_wait_for_it_can_be_interrupted(rig, volume, call):
    def locker(directory, flags=0):
        return rig.spawn(sys.executable, "-c", f"import fcntl; file = open('canary', 'r+'); "
                         f"fcntl.{call}(file, fcntl.LOCK_EX | {flags})", cwd=directory)

    def waiting():
        waiter = locker(volume.target)
        wait_for(lambda: waiting_threads("lock", "setlk"))
        return waiter

    with open(volume.target / "canary", "r+") as held:
        getattr(fcntl, call)(held, fcntl.LOCK_EX)
        for directory in (volume.target, volume.staged):
            refused = locker(directory, fcntl.LOCK_NB)
            assert refused.wait() == 1 and "BlockingIOError" in refused.log
        assert waiting().stop() == -signal.SIGTERM
        last = waiting()
    assert last.wait() == 0


def test_what_cannot_be_passed_on_is_refused(volume):
    with open(volume.target / "canary") as file:
        assert outcome(lambda _: fcntl.ioctl(file, 0x7701), None) == "ENOTTY"
        assert outcome(lambda _: os.getxattr(file.fileno(), "trusted.key"), None) == "ENOTSUP"


def test_a_keeper_is_confined_to_its_descriptors(rig, volume):
    keeper, = keepers()
    for task in pathlib.Path(f"/proc/{keeper}/task").iterdir():
        facts = dict(line.split(":\t") for line in (task / "status").read_text().splitlines())
        assert (facts["Seccomp"], facts["NoNewPrivs"]) == ("2", "1")
        assert int(facts["CapPrm"], 16) & ~0x880000db == 0
    assert all(name.isdigit() for name in os.listdir(f"/proc/{keeper}/root"))
    held = {os.readlink(fd) for fd in pathlib.Path(f"/proc/{keeper}/fd").iterdir()}
    assert not any(str(rig.dir) in name for name in held)


def test_a_link_in_the_place_of_a_directory_leads_nowhere(rig, volume):
    stored, outside = rig.plugin.files(volume), rig.dir / "outside"
    for directory in (stored / "directory", outside):
        directory.mkdir()
        (directory / "file").write_text(directory.name)
    held = os.open(volume.target / "directory", os.O_RDONLY)
    rig.server.kill()
    kill_daemons(rig, volume)
    (stored / "directory").rename(stored / "moved")
    (stored / "directory").symlink_to(outside)
    rig.server.start()
    wait_resumed(rig, volume, 1)
    for name, flags in (("file", os.O_RDONLY), ("new", os.O_CREAT)):
        assert outcome(lambda _: os.open(name, flags, dir_fd=held), None) == "ESTALE"
    assert os.listdir(outside) == ["file"]


def test_descriptors_do_not_grow_with_the_tree(rig, volume):
    for number in range(2000):
        os.mknod(rig.plugin.files(volume) / str(number))
        os.stat(volume.target / str(number))
    assert proc.descriptors(*keepers()) < 300
