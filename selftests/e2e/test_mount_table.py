"""The mount table is read off the event loop, however long that takes."""

import concurrent.futures
import errno

import pytest

from selftests.rig import mounts, sidecars, wait_for
from selftests.rig.volumes import canary_lives, wait_idle, with_canary

in_background = concurrent.futures.ThreadPoolExecutor(16).submit


def hold_read(rig):
    return rig.faults.hold("table.read", kind="error")


def start(rig, *options):
    rig.serve_faults()
    rig.start("--http-endpoint", sidecars.PORT, *options)


def assert_answers(rig):
    rig.csi.probe()
    assert sidecars.get("/healthz")[0] == 200


ASKERS = {
    "status": lambda rig: rig.status()["healthy"],
    "recover": lambda rig: "healthy" in rig.nssup("recover").stdout,
    "volume": lambda rig: rig.nssup("volume", "create", "new").returncode == 0,
    "metrics": lambda rig: sidecars.Metrics().total("volumes") == 0,
}


@pytest.mark.parametrize("asker", ASKERS)
def test_probes_are_answered_while_the_table_is_read(rig, asker):
    start(rig)
    hold = hold_read(rig)
    answer = in_background(ASKERS[asker], rig)
    hold.wait()
    assert_answers(rig)
    assert not answer.done()
    hold.release()
    assert answer.result()


def test_probes_are_answered_while_a_change_is_looked_into(rig):
    start(rig)
    volume = with_canary(rig)
    hold = hold_read(rig)
    mounts.unmount(volume.target)
    hold.wait()
    assert_answers(rig)
    hold.release()
    rig.server.wait_log("has gone")


def test_a_call_that_waited_for_the_plugin_also_waits_for_recovery_to_begin(rig):
    start(rig)
    volume = with_canary(rig)
    rig.server.kill()
    mounts.unmount(volume.staged)
    hold = hold_read(rig)
    rig.server.start()
    hold.wait()
    unpublished = rig.csi.unpublish(volume, wait=False)
    assert_answers(rig)
    hold.release()
    unpublished.result()
    assert rig.plugin.methods(volume)[-2:] == ["NodeStageVolume", "NodeUnpublishVolume"]


def test_those_who_ask_together_share_a_read(rig):
    start(rig)
    hold = hold_read(rig)
    first = in_background(rig.status)
    hold.wait()
    names = [f"new-{number}" for number in range(4)]
    others = [in_background(rig.nssup, "volume", "create", name) for name in names]
    rig.plugin.wait_call("CreateVolume", count=len(names))
    rig.plugin.fail("NodeStageVolume", times=None)
    for name in names:  # each takes its turn after the create, and fails with no read
        rig.nssup("volume", "publish", name, "--target", rig.target_root / name, status=1)
    hold.release()
    for answer in first, *others:
        answer.result()
    assert rig.faults.names().count("table.read") == 2


def test_what_calls_do_during_a_read_is_not_taken_for_a_fault(rig):
    start(rig)
    hold = hold_read(rig)
    status = in_background(rig.status)
    hold.wait()
    with_canary(rig)
    hold.release()
    entry, = status.result()["volumes"]
    assert entry["health"] == "ok" and all(path["mounts"] for path in entry["paths"])


@pytest.mark.parametrize("lacking", [["worker.spawn"], ["worker.spawn", "table.thread"]],
                         ids=["processes", "threads"])
def test_status_reads_the_table_with_no_worker(rig, lacking):
    start(rig)
    volume = with_canary(rig)
    rig.server.kill()
    triggers = [rig.faults.inject(errno.EAGAIN, name, times=None) for name in lacking]
    rig.server.start()
    mounts.unmount(volume.target)
    rig.nssup("recover", "--dry-run", status=1)
    assert [len(path["mounts"]) for path in rig.volume_status(volume)["paths"]] == [1, 0]
    assert all(trigger.fired for trigger in triggers)


def test_a_recovery_whose_read_fails_is_tried_again(rig):
    start(rig)
    volume = with_canary(rig)
    rig.server.kill()
    mounts.unmount(volume.target)
    rig.faults.inject(errno.ENOMEM, "table.read", times=None)
    rig.server.start()
    rig.server.wait_log("recovery is tried again")
    rig.faults.clear()
    wait_for(lambda: canary_lives(volume.target))
    assert wait_idle(rig)["healthy"]
