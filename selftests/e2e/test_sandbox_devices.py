"""Which block devices a brokered plugin gets. All are loop devices of the test's own."""

import os
import pathlib
import stat

import pytest

from selftests.rig import mounts, refused, run, wait_for
from selftests.rig.strict import Strict

pytestmark = pytest.mark.needs("broker")


def mount_elsewhere(rig, device, point):
    """Returns the one process of a namespace that has it mounted."""
    holder = rig.spawn("unshare", "--mount", "sh", "-c",
                       f"mount {device} {point} && echo mounted && exec sleep 600")
    holder.wait_log("mounted")
    return holder


def test_a_partition_is_withheld_if_its_disk_is_in_use(rig):
    def partition(disk, number):
        run("addpart", disk, number, 2048 * number, 2048)
        numbers = pathlib.Path(f"/sys/class/block/{os.path.basename(disk)}p{number}/dev")
        return os.makedev(*map(int, numbers.read_text().split(":")))

    def new_disk(name):
        run("truncate", "--size=4M", rig.dir / name)
        return run("losetup", "--find", "--show", "--partscan", rig.dir / name).stdout.strip()

    used, spare = new_disk("used.img"), new_disk("spare.img")
    nodes = {"root": partition(used, 1), "boot": partition(used, 2), "spare": partition(spare, 1)}
    # A stand-in for /dev, with no node for either disk.
    mounts.mount("dev", "/dev", "tmpfs")
    try:
        os.mknod("/dev/null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        for name, number in nodes.items():
            os.mknod(f"/dev/{name}", stat.S_IFBLK | 0o600, number)
        with open(os.open("/dev/root", os.O_RDONLY | os.O_EXCL)):
            plugin = Strict(rig).start()
        assert [plugin(f"can_open('/dev/{name}')") for name in nodes] == ["ENOENT", "ENOENT", "ok"]
    finally:
        mounts.unmount("/dev", lazy=True)


def test_a_loop_device_is_withheld_if_another_namespace_has_mounted_it(rig):
    plugin = Strict(rig)
    used, point = plugin.host_disk("used", mounted=False)
    spare, _ = plugin.host_disk("spare", mounted=False)
    mount_elsewhere(rig, used, point)
    plugin.start()
    assert [plugin(f"can_open('{device}')") for device in (used, spare)] == ["ENOENT", "ok"]


def test_a_disk_that_has_become_free_is_given_after_a_failed_call(rig):
    plugin = Strict(rig)
    used, _ = plugin.host_disk("used")
    freed, point = plugin.host_disk("freed", mounted=False)
    workload = mount_elsewhere(rig, freed, point)
    plugin.start()
    workload.kill()
    assert plugin(f"can_open('{freed}')") == "ENOENT"
    rig.plugin.fail("NodeStageVolume", "INTERNAL", times=None)
    volume = rig.csi.create()

    def retry():
        with refused("INTERNAL"):
            rig.csi.stage(volume)
        return plugin(f"can_open('{freed}')") == "ok"

    wait_for(retry, "the device")
    assert plugin(f"can_open('{used}')") == "ENOENT"


def test_no_start_without_sysfs(rig):
    mounts.mount("stand-in", "/sys", "tmpfs")
    try:
        done = rig.nssup("run", "--restart", "never", "--profile", "strict", "--listen", rig.socket,
                         "--", "true", status=None)
    finally:
        mounts.unmount("/sys")
    assert done.returncode != 0 and "it needs sysfs to be mounted on /sys" in done.stderr


def test_no_volume_may_ask_for_a_panic(rig):
    plugin = Strict(rig)
    device, _ = plugin.host_disk(mounted=False)
    # Stands for "panic", which a failing test must not leave in force.
    run("tune2fs", "-e", "continue", device)
    base = plugin.start().directory("a")
    shown = pathlib.Path(f"/proc/fs/ext4/{os.path.basename(device)}/options")
    for data, behaviour in (("", "remount-ro"), ("errors=continue", "continue")):
        assert plugin(f"mount('{device}', '{base}/a', 'ext4', data='{data}')") == "ok"
        assert f"errors={behaviour}" in shown.read_text().split()
        assert plugin(f"unmount('{base}/a')") == "ok"
    for option in ("errors=panic", "fatal_errors=panic", "onerror=panic"):
        assert plugin(f"mount('none', '{base}/a', 'tmpfs', data='size=1m,{option}')") == "EPERM"


def test_a_passing_claim_is_not_taken_for_the_hosts(rig):
    plugin = Strict(rig)
    device, _ = plugin.host_disk(mounted=False)
    faults = rig.faults
    base = plugin.start().directory("a")
    with open(os.open(device, os.O_RDONLY | os.O_EXCL)) as claim:
        assert plugin(f"mount('{device}', '{base}/a', 'ext4')") == "EPERM"
        faults.at(lambda point: claim.close(), "broker.device_busy")
        assert plugin(f"mount('{device}', '{base}/a', 'ext4')") == "ok"


def test_a_start_that_hangs_is_given_up(rig):
    rig.faults.hold("sandbox.entering")
    done = rig.nssup("run", "--profile", "strict", "--listen", rig.socket, "--", "true", status=126)
    assert "a disk or mount may hang" in done.stderr
