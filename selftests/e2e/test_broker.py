"""Under `strict` the plugin's volumes work, and the broker refuses what lies beyond them.

Every path, device and process that the plugin aims at is the test's own.
"""

import os
import re
import signal

import pytest

from selftests.rig import build, mounts, process, run, wait_for
from selftests.rig.strict import Strict
from selftests.rig.syscalls import without

pytestmark = pytest.mark.needs("broker")
MIB = 1 << 20


@pytest.fixture
def strict(rig):
    return Strict(rig)


def test_filesystems_on_loop_devices_and_raw_block_volumes(rig, strict):
    strict.start()
    assert int(re.search(r"CapBnd:\s+(\w+)", strict.status())[1], 16) == 0b11011
    for name in ("ext4", "xfs"):
        volume = rig.csi.up(rig.csi.create(name, fs_type=name, flags=["noatime"]))
        (volume.target / "file").write_text("kept")
        found, = mounts.at(volume.target)
        assert found.fs_type == name and found.source in rig.loop_devices()
        assert {"rw", "nosuid", "nodev", "noatime"} <= set(found.options)

        second = rig.target_root / "second"
        rig.csi.publish(volume, second, readonly=True)
        assert {"ro", "nosuid", "nodev"} <= set(mounts.at(second)[0].options)
        assert (second / "file").read_text() == "kept"
        rig.csi.unpublish(volume, second)
        rig.csi.down(volume)

    raw = rig.csi.up(rig.csi.create("raw", block=True))
    assert mounts.at(raw.target)[0].device == mounts.at("/dev")[-1].device
    with open(raw.target, "r+b") as device:
        device.write(b"raw")
    rig.csi.publish(raw, second, readonly=True)
    with open(second, "rb") as device:
        assert device.read(3) == b"raw"
    rig.csi.unpublish(raw, second)
    rig.csi.down(raw)
    rig.assert_no_leaks()
    assert strict.refusals() == []


def test_grow_freeze_and_trim_are_for_its_own_volumes(rig, strict):
    _, host = strict.host_disk()
    strict.start()
    volume = rig.csi.up(rig.csi.create("xfs", fs_type="xfs"))
    before = os.statvfs(volume.target).f_blocks
    rig.csi.expand(volume, 640 * MIB)
    assert os.statvfs(volume.target).f_blocks > 1.9 * before

    device = mounts.at(volume.target)[0].source
    assert strict(f"fcntl.ioctl(os.open('{device}', os.O_RDONLY), 0x4C07)") == 0
    path = volume.target
    assert strict.sh(f"fsfreeze -f {path}; fsfreeze -u {path}") == ""
    assert re.search(r"\([1-9]\d+ bytes\) trimmed", strict.sh(f"fstrim -v {path}"))
    for command in ("fstrim", "fsfreeze -u"):
        assert "not permitted" in strict.sh(f"{command} {host}", status=1)
    assert [line.split(":")[0] for line in strict.refusals()] == [
        "the ioctl FITRIM", "the ioctl FITHAW"]


def test_btrfs_grows_but_not_the_hosts(rig, strict):
    host = rig.dir / "host"
    host.mkdir()
    run("truncate", "--size", "128M", rig.dir / "host.img")
    run("mkfs.btrfs", "-q", rig.dir / "host.img")
    run("mount", "-o", "loop", rig.dir / "host.img", host)
    strict.start(filesystems=["btrfs"])
    path, image = strict.directory("disk") / "disk", rig.plugin.data_dir / "btrfs.img"
    device = strict.sh(f"truncate --size 128M {image}; losetup --find --show {image}")
    strict.sh(f"mkfs.btrfs -q {device} && mount -t btrfs {device} {path}")
    before = os.statvfs(path).f_blocks
    rig.server.restart()
    strict.sh(f"blkid -p {device} && truncate --size 256M {image} && losetup -c {device} && "
              f"btrfs filesystem resize max {path} && fstrim {path}")
    assert os.statvfs(path).f_blocks == 2 * before and strict.refusals() == []

    strict.sh(f"btrfs filesystem resize max {host}", status=1)
    assert strict(f"fcntl.ioctl(os.open('{host}', os.O_RDONLY), 0x50009403, "
                  "bytearray(8) + b'max'.ljust(4088, bytes(1)))") == "EPERM"
    assert [line.split(";")[0] for line in strict.refusals()] == [
        f"the ioctl BTRFS_IOC_{name}: that filesystem is the host's, not one of its volumes"
        for name in ("TREE_SEARCH", "RESIZE")]
    assert strict(f"os.open('{mounts.at(host)[0].source}', os.O_RDONLY)") == "ENOENT"


def test_fuse_outlives_the_plugin_and_keeps_its_broker(rig, strict):
    # A daemon closes /dev/fuse before it unmounts, and a heal could come in between.
    strict.start("--restart", "always", "--heal", "off")
    volume = rig.csi.up(rig.csi.create("fuse", kind="fuse"))
    other = rig.csi.up(rig.csi.create("other", kind="fuse"))
    assert {"nosuid", "nodev"} <= set(mounts.at(volume.target)[0].options)
    rig.plugin.kill()
    wait_for(lambda: rig.plugin.starts == 2, "a restart")
    (volume.target / "file").write_text("served")
    assert (rig.plugin.files(volume) / "file").read_text() == "served"
    rig.csi.down(volume)

    # This daemon unmounts by itself, through the listener of the plugin that is gone.
    rig.csi.unpublish(other)
    os.kill(*rig.plugin.daemons(other), signal.SIGTERM)
    wait_for(lambda: not mounts.at(other.staged), "the daemon to unmount")
    rig.csi.unstage(other)
    rig.assert_no_leaks()


def test_helpers_relative_paths_and_descriptors(rig, strict):
    base = strict.start().directory("a", "b", "c", "d")
    data = rig.plugin.data_dir
    strict.sh(f"cd {base}/a; mount --no-canonicalize -t tmpfs none ../a")
    strict.sh(f"mount -t fuse.bindfs {data} {base}/b")
    assert strict(f"""
        fds = [os.open(path, os.O_PATH) for path in ('{data}', '{base}')]
        mount(f'/proc/self/fd/{{fds[0]}}', f'/proc/self/fd/{{fds[1]}}/c', flags=MS_BIND)
        """) == "ok"
    strict.sh(f"cd {data}; truncate -s 8M image; mkfs.ext4 -q image; mount -o loop image {base}/d")
    assert [mounts.at(base / name)[0].fs_type[:4] for name in "abcd"] == [
        "tmpf", "fuse", "tmpf", "ext4"]
    strict.sh(f"mount --make-private {base}/a; cd {base}; umount a b c d")
    assert strict.refusals() == [] and len(mounts.below(base)) == 1


def test_the_new_mount_api_is_absent(strict):
    base = strict.start().directory("a", "b")
    assert "Function not implemented" in strict.sh(
        f"{build.tool('mount_by_descriptor')} {base}/a {base}/b", status=1)
    # open_tree to fspick, mount_setattr and open_tree_attr
    for number in (*range(428, 434), 442, 467):
        assert strict(f"libc('syscall', {number}, -1, 0, 0, 0, 0)") == "ENOSYS"
    assert strict.refusals() == []


def test_targets_and_sources_lie_where_calls_have_led(rig, strict):
    secrets = mounts.tmpfs(rig.target_root / "secrets", "shared")
    base = strict.start().directory("a")
    (base / "link").symlink_to(secrets)
    before = rig.mounts()

    for target in (secrets, rig.staging_root, f"{base}/link", f"{base}/..", rig.plugin.data_dir):
        assert strict(f"mount('none', '{target}', 'tmpfs')") == "EPERM"
        assert strict(f"mount('{base}/a', '{target}', flags=MS_BIND)") == "EPERM"
    for source in (secrets, f"{base}/link", f"{rig.plugin.data_dir}/.."):
        assert strict(f"mount('{source}', '{base}/a', flags=MS_BIND)") == "EPERM"
    for flags in ("MS_REMOUNT | MS_BIND | MS_RDONLY", "MS_PRIVATE"):
        assert strict(f"mount(None, '{secrets}', flags={flags})") == "EPERM"
    assert strict(f"mount('{secrets}', '{base}/a', flags=0x2000)") == "EPERM"  # MS_MOVE
    assert strict(f"unmount('{secrets}')") == strict(f"unmount('{base}/link')") == "EPERM"
    assert strict(f"mount('none', '/proc/{os.getpid()}/root{base}/a', 'tmpfs')") == "ELOOP"
    assert strict(f"unmount('{rig.logs}')") == "EINVAL"
    assert strict("libc('mount', None, 1, None, 0, None)") == "EFAULT"
    assert rig.mounts() == before

    assert (f"a bind of '{secrets}' on '{base}/a': to allow it, add 'broker: {{directories: "
            f"[{{allow: \"{secrets}\", reason: WHY}}]}}'") in strict.refusals()
    (base / "link").unlink()
    (base / "a").rmdir()
    rig.csi.unstage(strict.volume)
    base.mkdir()
    assert strict(f"mount('none', '{base}', 'tmpfs')") == "EPERM"


def test_types_devices_options_and_flags_come_from_the_profile(rig, strict):
    device, host = strict.host_disk(mounted=False)
    base = strict.start().directory("a")
    assert strict(f"mount('none', '{base}/a', 'ramfs', data='password=hunter2')") == "EPERM"
    assert strict(f"mount('{device}', '{base}/a', 'ext4', data='journal_dev=1')") == "EPERM"
    assert strict(f"mount('{rig.logs}', '{base}/a', 'ext4')") == "EPERM"
    assert strict.refusals()[0] == (
        f"a mount of type 'ramfs' on '{base}/a': to allow it, add "
        "'broker: {filesystems: [{allow: \"ramfs\", reason: WHY}]}'")
    assert "hunter2" not in rig.server.log

    # The host mounts it only now, so its node is in the plugin's /dev.
    mounts.mount(device, host, "ext4")
    (base / "node").touch()
    assert strict(f"mount('{device}', '{base}/a', 'ext4')") == "EPERM"
    assert strict(f"mount('{device}', '{base}/node', flags=MS_BIND)") == "EPERM"
    assert strict(f"fcntl.ioctl(os.open('{device}', os.O_RDONLY), 0x4C07)") == "EPERM"
    assert sum("the host has mounted" in line for line in strict.refusals()) == 3

    strict.sh(f"mount -t tmpfs -o suid,dev none {base}/a; mount -o remount,suid,dev {base}/a")
    assert {"nosuid", "nodev"} <= set(mounts.at(base / "a")[0].options)
    strict.sh(f"umount {base}/a")

    rig.server.stop()
    strict.start(filesystems=["ramfs", "proc"], flags=["suid"])
    assert strict(f"mount('/proc', '{base}/a', 'proc')") == "EPERM"
    assert strict(f"mount('none', '{base}/a', 'ramfs')") == "ok"
    assert {"nosuid", "nodev"} & set(mounts.at(base / "a")[0].options) == {"nodev"}


def test_a_node_that_does_not_open_is_no_way_to_the_hosts_disk(rig, strict):
    device, _ = strict.host_disk()
    base = strict.start().directory("a", "b")
    assert strict(f"mount('none', '{base}/a', 'tmpfs')") == "ok"
    # As if it had come in an image of the plugin's making.
    os.mknod(base / "a/node", 0o60600, os.stat(device).st_rdev)
    assert strict(f"mount('{base}/a/node', '{base}/b', 'ext4')") == "EPERM"
    (base / "node").touch()
    assert strict(f"""
        mount('{base}/a/node', '{base}/node', flags=MS_BIND)
        mount(None, '{base}/node', flags=MS_REMOUNT | MS_BIND)
        can_open('{base}/node')
        """) == "EACCES"


def test_a_bound_directory_does_not_make_the_hosts_filesystem_its_own(rig, strict):
    device, host = strict.host_disk()
    mounts.mount(None, host, flags=0x1021)  # a read-only bind remount
    base = strict.start(directories=[host]).directory("a", "b")
    assert strict(f"mount('{host}', '{base}/a', flags=MS_BIND)") == "ok"
    for flags in ("MS_REMOUNT | MS_RDONLY", "MS_REMOUNT | MS_BIND"):
        assert strict(f"mount(None, '{base}/a', flags={flags})") == "EPERM"
    assert strict(f"libc('umount2', '{base}/a', 1)") == "EPERM"  # MNT_FORCE
    strict.sh(f"fstrim {base}/a", status=1)
    assert sum("filesystem is the host's" in line for line in strict.refusals()) == 4


def test_a_mount_that_only_the_plugin_would_see_is_refused(rig, strict):
    base = strict.start().directory("a")
    strict.sh(f"mount -t tmpfs none {base}/a; mount --make-private {base}/a")
    for call in (f"mount('none', '{base}/a', 'tmpfs')",
                 f"mount('{rig.plugin.data_dir}', '{base}/a', flags=MS_BIND)"):
        assert strict(call) == "EPERM" and "not on a shared mount" in strict.refusals()[-1]
    assert len(mounts.at(base / "a", rig.plugin.pid)) == 1


def test_arguments_rewritten_by_a_second_thread(rig, strict):
    base = strict.start("--log-level", "error").directory("a")
    outside = rig.staging_root / base.name.upper() / "a"
    outside.mkdir(parents=True)
    assert int(strict.sh(f"{build.tool('mount_race')} rewrite 400 {base}/a {outside}")) > 0
    assert mounts.below(outside.parent) == []


def test_a_path_swapped_for_a_symlink(rig, strict):
    rig.serve_faults()
    base = strict.start("--log-level", "error").directory("a", "b")
    outside = rig.staging_root / "outside"
    outside.mkdir()

    checked = rig.faults.hold("broker.checked")
    result = strict(f"mount('none', '{base}/b', 'tmpfs')", wait=False)
    checked.wait()
    (base / "b").rename(base / "moved")
    (base / "b").symlink_to(outside)
    checked.release()
    assert result() == "ok" and mounts.at(base / "moved")

    strict.sh(f"{build.tool('mount_race')} swap 200 {base}/a {base}/b")
    assert mounts.at(outside) == []


def test_a_device_swapped_for_another_after_it_was_checked(rig, strict):
    rig.serve_faults()
    own, _ = strict.host_disk("own", mounted=False)
    other, host = strict.host_disk("other", mounted=False)
    base = strict.start().directory("a")
    mounts.mount(other, host, "ext4")

    checked = rig.faults.hold("broker.checked")
    result = strict(f"mount('{own}', '{base}/a', 'ext4')", wait=False)
    checked.wait()
    assert strict("os.stat('/dev').st_dev") != os.stat("/dev").st_dev
    strict.sh(f"ln -sf {other} {own}")
    checked.release()
    assert result() == "ok"
    assert (base / "a").stat().st_dev == os.stat(own).st_rdev


def test_a_caller_killed_in_mid_call(rig, strict):
    rig.serve_faults()
    base = strict.start().directory("a")
    copied = rig.faults.hold("broker.copied")
    done = rig.faults.at(lambda point: 0, "broker.done")
    result = strict(f"sh('exec mount -t tmpfs none {base}/a')", wait=False)
    copied.wait()
    process.kill(*(pid for pid, words in process.processes().items() if words[0] == "mount"))
    copied.release()
    done.wait()
    assert result()[0] == -signal.SIGKILL and mounts.at(base / "a") == []
    assert strict(f"mount('none', '{base}/a', 'tmpfs')") == "ok"


def test_a_storm_of_signals_makes_no_call_happen_twice(strict):
    strict.start().check_signal_storm(build.tool("mount_race"))


def test_a_hung_call_delays_no_other(rig, strict):
    rig.serve_faults()
    base = strict.start("--call-timeout", "10m").directory("a")
    volume = rig.csi.create("hung", kind="fuse")
    rig.csi.stage(volume)
    daemon, = rig.plugin.daemons(volume)
    os.kill(daemon, signal.SIGSTOP)
    rig.faults.clear()
    hung = [strict(f"mount('none', '{volume.staged}/{n}', 'tmpfs')", wait=False) for n in range(6)]
    wait_for(lambda: rig.faults.names().count("broker.copied") == len(hung), "the calls")
    assert strict(f"mount('none', '{base}/a', 'tmpfs')") == "ok"
    os.kill(daemon, signal.SIGCONT)
    assert {result() for result in hung} == {"ENOENT"}
    rig.csi.unstage(volume)


def test_a_hung_call_has_a_deadline(rig):
    """Nothing else here has to be done within that deadline."""
    rig.faults.hold("broker.copied")
    server = rig.start("--profile", rig.profile(), "--call-timeout", "1s")
    assert Strict(rig)(f"mount('none', '{rig.logs}', 'tmpfs')") == "ETIMEDOUT"
    assert " hangs" in server.log


@pytest.mark.parametrize("calls, named", [("landlock_create_ruleset", "Landlock"),
                                          ("seccomp", "WAIT_KILLABLE_RECV"),
                                          ("pidfd_getfd", "pidfd_getfd"), (None, "CAP_SYS_PTRACE")])
def test_it_does_not_start_without_what_it_needs(rig, calls, named):
    prefix = without(calls) or ["setpriv", "--bounding-set=-sys_ptrace"]
    done = run(*prefix, build.nssup(), "run", "--profile", "strict", "--listen", rig.socket,
               "--state-dir", rig.state_dir, "--", "touch", rig.dir / "ran", status=1,
               env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert named in done.stderr and not (rig.dir / "ran").exists()
