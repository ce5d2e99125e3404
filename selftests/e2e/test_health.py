"""Health is what was seen, for every kind of mount; and a share that has failed is mounted anew."""

import errno
import json
import os
import pathlib
import shutil

import pytest

from selftests.rig import mounts, refused, run, wait_for
from selftests.rig.volumes import (canary_lives, kill_daemons, pids_to_restart, second_target,
                                   shut_down, wait_idle, with_canary)
from selftests.rig.workload import Workload

MULTI_WRITER = "MULTI_NODE_MULTI_WRITER"


def causes(rig, volume):
    return [(path["health"], path["cause"]) for path in rig.volume_status(volume)["paths"]]


def make_stale(rig, volume):
    """As when a share's directory is removed and made again on its server."""
    files = rig.plugin.files(volume)
    shutil.rmtree(files)
    files.mkdir()
    (files / "canary").write_text("alive")


def test_a_mount_that_could_not_be_probed_is_unknown_and_evidence_for_nothing(rig):
    faults = rig.faults
    rig.start("--probe", "none")
    volume = with_canary(rig, kind="fuse")
    wait_idle(rig)
    rig.server.kill()
    kill_daemons(rig, volume)
    mounts.unmount(volume.staged, lazy=True)
    faults.inject(errno.EAGAIN, "worker.spawn", times=None)
    rig.server.start()

    entry = wait_idle(rig)["volumes"][0]
    assert [(path["health"], path["cause"]) for path in entry["paths"]] == [
        ("missing", "unmounted"), ("unknown", "probe_failed")]
    report = json.loads(rig.nssup("recover", "--dry-run", "--json", status=1).stdout)
    assert [(step["kernel"], step["step"]) for step in report["steps"]] == [
        ("missing", "wait"), ("unknown", "wait")]


@pytest.mark.parametrize("fs_type", ["ext4", "xfs"])
def test_a_disk_that_has_shut_down_is_reported_and_given_to_no_new_workload(rig, fs_type):
    rig.start()
    volume = with_canary(rig, fs_type=fs_type)
    shut_down(volume.target)
    with refused("UNAVAILABLE", "I/O errors", "recover --force"):
        second_target(rig, volume)
    assert not mounts.at(rig.target_root / "second")
    wait_for(lambda: causes(rig, volume) == [("dead", "io_error")] * 2, "both to be reported")
    assert "it gives I/O errors; make sure" in rig.nssup("status", status=1).stdout
    assert len(mounts.at(volume.staged)) == 1


def ext4_with_an_error(rig, reaction):
    volume = with_canary(rig, fs_type="ext4")
    run("mount", "-o", f"remount,errors={reaction}", volume.staged)
    sysfs = pathlib.Path("/sys/fs/ext4", os.path.basename(mounts.at(volume.staged)[0].source))
    (sysfs / "trigger_fs_error").write_text("test")
    wait_for(lambda: int((sysfs / "errors_count").read_text()), "its record")
    return volume


def test_a_filesystem_that_the_kernel_has_made_read_only_is_a_fault(rig):
    rig.start()
    volume = ext4_with_an_error(rig, "remount-ro")
    with pytest.raises(OSError, match="Read-only"):
        (volume.target / "file").touch()
    assert causes(rig, volume) == [("dead", "read_only")] * 2


def test_a_filesystem_that_goes_on_after_an_error_is_no_fault(rig):
    rig.start()
    volume = ext4_with_an_error(rig, "continue")
    changed = volume.target.stat().st_ctime_ns
    assert causes(rig, volume) == [("ok", None)] * 2
    assert volume.target.stat().st_ctime_ns == changed


def test_a_stale_mount_that_one_node_may_have_is_refused_with_the_remedy(rig):
    rig.start()
    volume = with_canary(rig)
    make_stale(rig, volume)
    with refused("UNAVAILABLE", "stale", "recover --force"):
        rig.csi.stage(volume)
    with refused("UNAVAILABLE", "stale", "recover --force"):
        second_target(rig, volume)
    rig.nssup("recover", status=1)
    assert causes(rig, volume) == [("dead", "stale")] * 2
    rig.nssup("recover", "--force", volume.id)
    assert canary_lives(volume.target) and causes(rig, volume) == [("ok", None)] * 2


@pytest.mark.needs("alter")
def test_workloads_of_a_stale_mount_that_is_replaced_by_force_are_listed_or_healed(rig):
    rig.start()
    volume = with_canary(rig)
    workload = Workload(rig, "private", volume.target, "rprivate")
    make_stale(rig, volume)
    rig.nssup("recover", "--force", volume.id, status=1)
    assert canary_lives(volume.target) and not workload.reads()
    assert pids_to_restart(rig, volume) == [workload.first_pid]
    rig.nssup("recover", "--heal", "workloads")
    assert workload.reads()


@pytest.mark.needs("alter")
def test_a_stale_target_is_kept_from_the_plugin_while_its_directory_is_gone(rig):
    rig.start("--probe-interval", "100ms", plugin=["--node-caps", ""])
    volume = rig.csi.create(mode=MULTI_WRITER)
    rig.csi.publish(volume)
    files = rig.plugin.files(volume)
    shutil.rmtree(files)
    wait_for(lambda: rig.volume_status(volume)["last_error"], "a heal to fail")
    assert "giving the plugin the dead target" not in rig.server.log
    files.mkdir()
    (files / "canary").write_text("alive")
    wait_for(lambda: canary_lives(volume.target), "the heal")


def test_a_publish_from_a_stale_share_stages_it_anew(rig):
    rig.start("--probe", "none")
    volume = with_canary(rig, mode=MULTI_WRITER)
    make_stale(rig, volume)
    assert canary_lives(second_target(rig, volume).target)
    wait_for(lambda: canary_lives(volume.target), "the first target to follow")


@pytest.mark.needs("alter")
@pytest.mark.parametrize("plugin", [[], ["--node-caps", ""]], ids=["staged", "unstaged"])
@pytest.mark.parametrize("brokered", [False, pytest.param(True, marks=pytest.mark.needs("broker"))])
def test_a_stale_share_is_mounted_anew_unasked(rig, plugin, brokered):
    rig.start("--probe", "all", "--probe-interval", "100ms",
              *(["--profile", rig.profile()] if brokered else []), plugin=plugin)
    volume = rig.csi.create(mode=MULTI_WRITER)
    if not plugin:
        rig.csi.stage(volume)
    rig.csi.publish(volume)
    for _ in range(2):
        make_stale(rig, volume)
        wait_for(lambda: canary_lives(volume.target), "the heal")
        assert len(mounts.at(volume.target)) <= 2
        wait_for(lambda: wait_idle(rig)["healthy"], "the volume to be healthy")
    rig.csi.unpublish(volume)
    if not plugin:
        rig.csi.unstage(volume)
    rig.assert_no_leaks()


def test_a_repair_that_leaves_the_mount_failing_does_not_count(rig):
    rig.plugin.quirk("disconnecting_daemon")
    rig.start()
    volume = with_canary(rig, kind="fuse")
    with rig.plugin.outage(volume):
        report = json.loads(rig.nssup("recover", "--force", "--json", volume.id, status=1).stdout)
    assert {step["result"] for step in report["steps"]} == {"failed"}
    assert "cannot reach its server" in report["steps"][0]["reason"]


def test_a_call_that_has_hung_shows_in_status(rig):
    rig.start("--call-timeout", "8s")
    volume = with_canary(rig)
    with rig.plugin.gate("NodePublishVolume"):
        rig.csi.publish(volume, rig.target_root / "stuck", wait=False, timeout=None)
        entry = wait_for(lambda: (entry := rig.volume_status(volume))["needs_attention"] and entry,
                         "the call to count as hung")
    [call] = entry["calls"]
    assert (call["method"], call["path"], call["hung"]) == (
        "NodePublishVolume", str(rig.target_root / "stuck"), True)
