"""The profiles `iscsi` and `block`, with a disk of a real iSCSI target."""

import os
import pathlib

import pytest

from ..rig import build, mounts, run, wait_for
from ..rig.strict import Strict
from . import HOST_ADDRESS, driver
from .file_servers import overlay_programs

DRIVER = build.peer("iscsiplugin")
pytestmark = pytest.mark.timeout(3600)

IQN, PORTAL = "iqn.2024-01.org.example:volumes", f"{HOST_ADDRESS}:3260"
DISK = "/dev/sda"


@pytest.fixture
def node(rig, guest):
    """A guest that runs iscsid, and a target that has one disk for it."""
    overlay_programs(rig, "iscsi")
    run("truncate", "--size", "640M", rig.dir / "lun")
    rig.spawn("tgtd", "--foreground", "--iscsi", f"portal={PORTAL}")
    tgtadm = ("tgtadm", "--lld", "iscsi", "--tid", "1", "--mode")
    wait_for(lambda: run(*tgtadm, "target", "--op", "new", "--targetname", IQN,
                         status=None).returncode == 0, "tgtd to answer")
    run(*tgtadm, "logicalunit", "--op", "new", "--lun", "1", "--backing-store", rig.dir / "lun")
    run(*tgtadm, "target", "--op", "bind", "--initiator-address", "ALL")
    guest.boot().call(start_iscsid)
    return guest


def start_iscsid():
    run("modprobe", "--all", "iscsi_tcp", "sd_mod", "crc32c")
    pathlib.Path("/etc/iscsi/initiatorname.iscsi").write_text(f"InitiatorName={IQN}-guest\n")
    os.makedirs("/run/lock/iscsi")
    driver.rig().spawn("iscsid", "--foreground").wait_until(
        lambda: "ISCSIADM_ABSTRACT" in pathlib.Path("/proc/net/unix").read_text(), "its socket")


def use_driver():
    """As in its manifest, its iscsiadm runs the host's through chroot."""
    rig = driver.rig()
    wrapper = rig.dir / "bin/iscsiadm"
    wrapper.parent.mkdir()
    wrapper.write_text('#!/bin/sh\nexec chroot / /usr/sbin/iscsiadm "$@"\n')
    wrapper.chmod(0o755)
    os.environ["PATH"] = f"{wrapper.parent}:{os.environ['PATH']}"
    os.makedirs("/dev/disk/by-path")
    os.symlink(DISK, f"/dev/disk/by-path/ip-{PORTAL}-iscsi-{IQN}-lun-1")  # as udev would
    volume = rig.csi.volume("disk", {"targetPortal": PORTAL, "portals": "[]", "iqn": IQN,
                                     "lun": "1", "discovery": "true"}, fs_type="ext4")
    volume.staging = ""

    driver.start(DRIVER)
    # It quotes only chroot's exit status, so the log cannot tell.
    assert "exit status 125" in driver.log_of_failure(rig.csi.publish, volume)
    done = rig.nssup("doctor", status=None)
    assert "CAP_SYS_CHROOT" in done.stdout and "--profile iscsi" in done.stdout, done.stdout

    driver.start(DRIVER, "--profile", "iscsi")
    for _ in range(2):
        rig.csi.publish(volume)
        assert [mount.source for mount in mounts.at(volume.target)] == [DISK]
        with open(volume.target / "file", "a+") as file:
            file.write("x")
            size = file.tell()
        rig.csi.unpublish(volume)
        assert not os.path.exists(DISK)
    assert size == 2 and "refused the plugin" not in rig.server.log


@pytest.mark.skipif(not DRIVER, reason="needs iscsiplugin in NSSUP_PEERS")
def test_csi_driver_iscsi_logs_in_formats_and_logs_out(node):
    node.call(use_driver)


def use_hotplugged_disk():
    """The test plugin runs what Kubernetes' mount library does, on a disk that comes later."""
    plugin = Strict(driver.rig()).start(profile=driver.rig().profile("block"))
    path = plugin.directory("disk") / "disk"
    run("iscsiadm", "--mode", "discovery", "--type", "sendtargets", "--portal", PORTAL, "--login")
    wait_for(lambda: os.path.exists(DISK), "the disk")
    for make, check, grow in [
        (f"mkfs.ext4 -F -m0 {DISK} 320M", f"fsck -a {DISK}; dumpe2fs -h {DISK}",
         f"resize2fs {DISK}"),
        (f"mkfs.xfs -f -d size=320m {DISK}", "true", f"xfs_growfs -d {path}"),
        (f"mkfs.btrfs -f -b 320M {DISK}", f"btrfs inspect-internal dump-super -f {DISK}",
         f"btrfs filesystem resize max {path}"),
    ]:
        plugin.sh(f"set -e; {make}; blkid -p {DISK}; {check}; mount {DISK} {path}")
        before = os.statvfs(path).f_blocks
        plugin.sh(f"blockdev --getsize64 {DISK} && {grow}")
        assert os.statvfs(path).f_blocks > 1.9 * before, grow
        plugin.sh(f"umount {path}")
    assert plugin.refusals() == []


def test_block_formats_mounts_and_grows_each_filesystem(node):
    node.call(use_hotplugged_disk)
