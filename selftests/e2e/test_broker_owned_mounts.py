"""A mount is the plugin's by its history, not by its place. All mounts here are the test's own."""

import os

import pytest

from selftests.rig import mounts, process, refused, run, wait_for
from selftests.rig.strict import Strict
from selftests.rig.volumes import shut_down

pytestmark = pytest.mark.needs("broker")

NOT_ITS_OWN = "neither made for it"


@pytest.fixture
def plugin(rig):
    return Strict(rig)


def neighbour(rig, source="neighbour", fs_type="tmpfs", flags=0):
    """Stands for another driver's volume. Returns the directory that holds its `mount`."""
    directory = rig.staging_root / "neighbour"
    (directory / "mount").mkdir(parents=True)
    mounts.mount(source, directory / "mount", fs_type, flags)
    return directory


def up_without_nssup(rig, *name, **kind):
    rig.start_plugin()
    volume = rig.csi.create(*name, **kind)
    for directory in (volume.staging, volume.target.parent):
        directory.mkdir(parents=True, exist_ok=True)
    rig.csi.up(volume)
    rig.server.stop()
    return volume


def move(plugin, old, new):
    assert plugin(f"os.rename('{old}', '{new}')") == "ok"


@pytest.mark.parametrize("early", [True, False], ids=["from before", "made since"])
def test_a_mount_that_a_rename_brings_is_not_its_own(rig, plugin, early):
    device, _ = plugin.host_disk(mounted=False)
    theirs = early and neighbour(rig, device, "ext4")
    base = plugin.start().directory("a")
    theirs = theirs or neighbour(rig, device, "ext4")
    move(plugin, theirs, base / "moved")
    moved = base / "moved/mount"
    os.mknod(base / "node", 0o60600, os.stat(device).st_rdev)
    before = rig.mounts()

    for restarted in (False, True):
        for call in (f"unmount('{moved}')", f"unmount('{moved}', lazy=True)",
                     f"mount(None, '{moved}', flags=MS_REMOUNT | MS_RDONLY)",
                     f"mount(None, '{moved}', flags=MS_REMOUNT | MS_BIND | MS_RDONLY)",
                     f"mount(None, '{moved}', flags=MS_PRIVATE)",
                     f"mount('{moved}', '{base}/a', flags=MS_BIND)",
                     f"mount('{moved}/lost+found', '{base}/a', flags=MS_BIND)",
                     f"mount('{base}/moved', '{base}/a', flags=MS_BIND | MS_REC)",
                     f"mount('none', '{moved}', 'tmpfs')",
                     f"mount('{base}/a', '{moved}/lost+found', flags=MS_BIND)"):
            assert plugin(call) == "EPERM" and NOT_ITS_OWN in plugin.refusals()[-1], call
        assert plugin(f"mount('{base}/node', '{base}/a', 'ext4')") == "EPERM"
        assert "not permitted" in plugin.sh(f"fstrim {moved}", status=1)
        assert rig.mounts() == before
        if not restarted:
            rig.server.restart()
    assert plugin(f"can_open('{device}')") == "ENOENT"


def test_a_call_that_finds_such_a_mount_does_not_make_it_its_own(rig, plugin):
    plugin.start()
    volume = rig.csi.create()
    volume.staging.mkdir(parents=True, exist_ok=True)
    move(plugin, neighbour(rig), volume.staging / "moved")
    rig.plugin.lie("NodeStageVolume")
    rig.csi.stage(volume)
    rig.server.restart()
    assert plugin(f"unmount('{volume.staging}/moved/mount')") == "EPERM"
    assert NOT_ITS_OWN in plugin.refusals()[-1]


def test_nor_does_the_place_of_a_bind_from_the_same_filesystem(rig, plugin):
    base = plugin.start().directory("d", "d/mount")
    assert plugin(f"mount('{rig.plugin.data_dir}', '{base}/d/mount', flags=MS_BIND)") == "ok"
    theirs = neighbour(rig, rig.logs, None, 0x1000)  # MS_BIND
    move(plugin, base / "d", base / "aside")
    move(plugin, theirs, base / "d")
    assert plugin(f"unmount('{base}/d/mount')") == "EPERM"


@pytest.mark.parametrize("by", ["the plugin", "the host, during a stop"])
def test_nor_does_the_device_and_place_of_one_that_has_gone(rig, plugin, by):
    device, _ = plugin.host_disk(mounted=False)
    base = plugin.start().directory("d", "d/mount")
    assert plugin(f"mount('{device}', '{base}/d/mount', 'ext4')") == "ok"
    if by == "the plugin":
        assert plugin(f"unmount('{base}/d/mount')") == "ok"
    else:
        rig.server.kill()
        mounts.unmount(base / "d/mount")
        rig.server.start()
    (base / "d/mount").rmdir()
    move(plugin, neighbour(rig, device, "ext4"), base / "d")
    assert plugin(f"unmount('{base}/d/mount')") == "EPERM"


def test_a_record_is_dropped_when_the_host_unmounts(rig, plugin):
    device, _ = plugin.host_disk(mounted=False)
    base = plugin.start().directory("a")
    assert plugin(f"mount('{device}', '{base}/a', 'ext4')") == "ok"
    checkpoint = rig.state_dir / "checkpoint"
    size = checkpoint.stat().st_size
    mounts.unmount(base / "a")
    wait_for(lambda: checkpoint.stat().st_size > size, "nssup to notice")
    mounts.mount(device, base / "a", "ext4")
    assert plugin(f"unmount('{base}/a')") == "EPERM"


def test_a_swap_after_the_check_unmounts_its_own(rig, plugin):
    rig.serve_faults()
    base = plugin.start().directory("d", "d/mount")
    assert plugin(f"mount('own', '{base}/d/mount', 'tmpfs')") == "ok"
    checked = rig.faults.hold("broker.checked")
    result = plugin(f"unmount('{base}/d/mount')", wait=False)
    checked.wait()
    move(plugin, base / "d", base / "aside")
    move(plugin, neighbour(rig), base / "d")
    checked.release()
    assert result() == "ok" and mounts.at(base / "aside/mount") == []
    assert [entry.source for entry in mounts.at(base / "d/mount")] == ["neighbour"]


def test_a_bind_of_a_directory_does_not_follow_its_rename(rig, plugin):
    base = plugin.start().directory("d", "a")
    assert plugin(f"mount('{base}/d', '{base}/a', flags=MS_BIND)") == "ok"
    move(plugin, base / "d", rig.staging_root / "neighbour")
    theirs = neighbour(rig) / "mount"
    assert plugin(f"unmount('{base}/a', lazy=True)") == "ok"
    assert mounts.at(theirs)


def test_another_subvolume_in_the_place_of_its_bind_is_not_its_own(rig, plugin):
    """The roots of all subvolumes have one inode number."""
    disk, own = rig.dir / "disk", rig.plugin.data_dir / "subvolume"
    for directory in disk, own:
        directory.mkdir(parents=True)
    run("truncate", "--size", "128M", rig.dir / "disk.img")
    run("mkfs.btrfs", "-q", rig.dir / "disk.img")
    run("mount", "-o", "loop", rig.dir / "disk.img", disk)
    for name in "own", "other":
        run("btrfs", "subvolume", "create", disk / name)
    run("mount", "--bind", disk / "own", own)
    path = plugin.start().directory("a") / "a"
    assert plugin(f"mount('{own}', '{path}', flags=MS_BIND)") == "ok"
    rig.server.restart()
    run("mount", "--bind", disk / "other", path)
    assert plugin(f"unmount('{path}')") == "EPERM" and NOT_ITS_OWN in plugin.refusals()[-1]
    mounts.unmount(path)
    assert plugin(f"unmount('{path}')") == "ok"


def test_what_the_broker_made_stays_its_own_after_a_restart(rig, plugin):
    """No call has left these mounts, so no volume path records them."""
    device, _ = plugin.host_disk(mounted=False)
    base = plugin.start().directory(*"abcde")
    plugin.sh(f"cd {base}; mount -t ext4 {device} a; mount -t tmpfs none b; mount --bind a c; "
              f"mkdir {rig.plugin.data_dir}/x; mount --bind {rig.plugin.data_dir}/x d; "
              f"umount a; rmdir {rig.plugin.data_dir}/x")
    rig.server.restart()
    plugin.sh(f"cd {base}; fstrim c; mount -o remount,ro b; umount b c d")
    assert plugin.refusals() == [] and mounts.below(base) == [*mounts.at(plugin.volume.staged)]


def test_the_disk_of_a_volume_that_only_a_workload_holds_is_its_own(rig, plugin):
    plugin.start()
    volume = rig.csi.create(fs_type="ext4")
    rig.csi.stage(volume)
    with open(volume.staged / "file", "w"):
        mounts.unmount(volume.staged, lazy=True)
        rig.server.restart()
        rig.server.restart()
        rig.csi.stage(volume)
        assert (volume.staged / "file").exists()
    rig.csi.unstage(volume)
    rig.assert_no_leaks()


def test_but_not_the_next_disk_with_that_number(rig, plugin):
    plugin.start()
    volume = rig.csi.create(fs_type="ext4")
    rig.csi.stage(volume)
    device = mounts.at(volume.staged)[0].source
    with open(volume.staged / "file", "w"):
        mounts.unmount(volume.staged, lazy=True)
        # A stand-in, since any other test could take a loop device that this one gave up.
        (rig.dir / "diskseq").write_text(f"{1 << 40}\n")
        mounts.bind(rig.dir / "diskseq", f"/sys/block/{os.path.basename(device)}/diskseq")
        rig.server.restart()
        assert plugin(f"can_open('{device}')") == "ENOENT"


def test_it_can_unmount_a_filesystem_that_has_shut_down(rig, plugin):
    plugin.start()
    volume = rig.csi.create(fs_type="xfs")
    rig.csi.stage(volume)
    shut_down(volume.staged)
    assert plugin(f"os.stat('{volume.staged}')") == "EIO"
    assert plugin(f"unmount('{volume.staged}')") == "ok"


@pytest.mark.parametrize("victim", ["supervisor", "worker"])
def test_a_mount_whose_result_was_lost_is_its_own(rig, plugin, victim):
    rig.serve_faults()
    base = plugin.start().directory("a")
    done = rig.faults.hold("broker.done")
    result = plugin(f"mount('none', '{base}/a', 'tmpfs')", wait=False)
    done.wait()
    if victim == "worker":
        process.kill(done.fired.pid)
        assert result() == "EIO"
    else:
        rig.server.restart()
    assert plugin(f"unmount('{base}/a')") == "ok"


def test_what_it_mounted_without_a_broker_is_its_own(rig, plugin):
    plugin.start()
    rig.server.stop()
    volume = up_without_nssup(rig, fs_type="ext4")

    # Nothing tells this from a mount that was moved there, until it has run under nssup unbrokered.
    plugin.start()
    with refused("INTERNAL"):
        rig.csi.unpublish(volume)
    assert NOT_ITS_OWN in plugin.refusals()[-1]
    rig.server.stop()
    plugin.start(profile="default")
    rig.server.stop()
    plugin.start()
    rig.csi.down(volume)
    rig.assert_no_leaks(directories=False)


def test_what_was_there_at_its_first_start_is_its_own(rig, plugin):
    volumes = [up_without_nssup(rig, "disk", fs_type="ext4"), up_without_nssup(rig)]
    plugin.start()
    rig.server.restart()
    for volume in volumes:
        rig.csi.down(volume)
    rig.assert_no_leaks(directories=False)
