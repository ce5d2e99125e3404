"""The power fails in mid-publish. Nothing is written for nssup that it has not synced itself."""

import functools
import os
import shutil

import pytest

from . import Guest
from ..rig import Rig, mounts, run, run_as
from ..rig.plugin import Plugin

pytestmark = pytest.mark.timeout(1800)

CANARY = "written before the power cut\n" * 1000
OWNERSHIP = ("--fs-group", "999")


@functools.cache
def node():
    """This boot's rig, with its roots, state and volumes on the disk. The cache keeps it alive."""
    rig = Rig()
    rig.state_dir = Guest.disk / "state"
    rig.staging_root, rig.target_root = Guest.disk / "staging", Guest.disk / "targets"
    for root in (rig.staging_root, rig.target_root):
        root.mkdir(exist_ok=True)
    rig.csi = rig.client()
    shutil.rmtree(Guest.disk / "plugin/rules", ignore_errors=True)
    (Guest.disk / "plugin/journal").unlink(missing_ok=True)
    rig.plugin = Plugin(Guest.disk / "plugin")
    return rig


def write_canary(volume):
    run_as(1000, 999, "dd", f"of={volume.target}/canary", "conv=fsync", input=CANARY)


def stop_in_mid_publish():
    """Leaves one volume in use, and three publishes at different points. All four hold data."""
    rig = node()
    faults = rig.faults
    rig.start(*OWNERSHIP)
    volumes = [rig.csi.create(name, fs_type="ext4")
               for name in ("settled", "unmounted", "mounted", "unanswered")]
    settled, unmounted, mounted, unanswered = volumes
    os.sync()  # the plugin stands for storage elsewhere, which does not forget its volumes
    for volume in volumes:
        write_canary(rig.csi.up(volume))
        if volume is not settled:
            rig.csi.unpublish(volume)

    rig.pending = []  # a future that is dropped cancels its call
    for volume, when in ((unmounted, "before"), (mounted, "after"), (unanswered, None)):
        obstacle = (rig.plugin.gate("NodePublishVolume", when, volume) if when
                    else faults.hold("answer.before"))
        rig.pending.append(rig.csi.publish(volume, wait=False))
        obstacle.wait()
    assert [len(mounts.at(volume.target)) for volume in volumes] == [1, 0, 1, 1]
    return volumes


def recover(volumes):
    rig = node()
    settled, *interrupted = volumes
    assert rig.mounts() == []
    recorded = {entry["id"]: entry["target_paths"] for entry in rig.status()["volumes"]}
    assert recorded == {volume.id: [str(volume.target)] for volume in volumes}

    # What had not succeeded is undone. Another node may have the disks by now: none is mounted.
    rig.start(*OWNERSHIP)
    rig.nssup("recover", status=None)
    heard = [rig.plugin.methods(volume) for volume in volumes]
    assert heard == [[], ["NodeUnpublishVolume"], ["NodeUnpublishVolume"], []]
    assert rig.mounts() == []
    assert rig.volume_status(settled)["health"] == "missing"

    # The orchestrator repeats its calls, and the operator asks for the last volume.
    for volume in interrupted:
        rig.csi.up(volume)
    rig.nssup("recover", settled.id)
    for volume in volumes:
        assert len(mounts.at(volume.staged)) == len(mounts.at(volume.target)) == 1
        assert run_as(1000, 999, "cat", volume.target / "canary").stdout == CANARY
        run_as(1000, 999, "touch", volume.target / "later")
    rig.nssup("status")

    for volume in volumes:
        rig.csi.down(volume)
    assert rig.status()["volumes"] == []
    rig.assert_no_leaks()
    assert run("losetup", "--list").stdout == ""


def test_power_cut_in_mid_publish(guest):
    volumes = guest.boot().call(stop_in_mid_publish)
    guest.power_cut()
    guest.boot().call(recover, volumes)
