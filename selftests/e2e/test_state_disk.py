"""A state disk that is slow, frozen, full or read-only."""

import concurrent.futures
import contextlib
import errno
import glob
import os
import signal

import pytest

from selftests.rig import disk, mounts, process, refused, wait_for
from selftests.rig.sidecars import PORT, Metrics, get
from selftests.rig.volumes import (canary_lives, kill_daemons, restart_and_recover, wait_idle,
                                   with_canary)

# --worker-timeout is also the time after which a state disk is taken for stuck.
OPTIONS = "--http-endpoint", PORT, "--worker-timeout", "1s"


def assert_every_view_says(rig, words):
    rig.csi.probe()
    assert words in rig.status()["checkpoint_error"]
    assert words in rig.nssup("status", status=1).stdout
    assert words in rig.server.log
    for page, code in ("/healthz", 200), ("/readyz", 503):
        assert get(page)[0] == code and words in get(page)[1]
    assert Metrics().total("checkpoint_writable") == 0


def wait_writable(rig):
    wait_for(lambda: rig.status()["checkpoint_error"] is None, "the checkpoint to catch up")
    assert get("/readyz") == (200, "ok\n")
    assert Metrics().total("checkpoint_writable") == 1


def recorded_ids(rig):
    rig.server.kill()
    return [entry["id"] for entry in rig.status()["volumes"]]


def only_teardown_and_heals_go_on(rig, healed, leaving, words):
    late = rig.csi.create("late")
    late.context["padding"] = "x" * 40000  # more than a full disk has to spare
    with refused("UNAVAILABLE", words):
        rig.csi.stage(late)
    assert rig.plugin.calls("NodeStageVolume", late) == []
    kill_daemons(rig, healed)
    wait_for(lambda: rig.status() and canary_lives(healed.target), "the heal")
    rig.csi.down(leaving)
    assert_every_view_says(rig, words)


@pytest.mark.parametrize("brokered", [False, pytest.param(True, marks=pytest.mark.needs("broker"))])
def test_a_frozen_disk_holds_up_only_new_work(rig, brokered):
    disk.put_state_on_ext4(rig)
    rig.start(*OPTIONS, *(["--profile", rig.profile()] if brokered else []))
    healed, leaving = with_canary(rig, "healed", kind="fuse"), with_canary(rig, "leaving")
    with disk.frozen(rig.state_dir):
        only_teardown_and_heals_go_on(rig, healed, leaving, "may be frozen")
    wait_writable(rig)
    assert recorded_ids(rig) == ["healed"]
    restart_and_recover(rig)
    rig.csi.down(healed)
    assert rig.mounts() == []


@pytest.mark.parametrize("spoiled, words", [(disk.frozen, "may be frozen"),
                                            (disk.read_only, "Read-only file system")])
def test_it_starts_on_a_disk_that_takes_no_writes(rig, spoiled, words):
    disk.put_state_on_ext4(rig)
    rig.start(*OPTIONS)
    healed, leaving = with_canary(rig, "healed", kind="fuse"), with_canary(rig, "leaving")
    rig.server.kill()
    with spoiled(rig.state_dir):
        first = rig.server.start()
        only_teardown_and_heals_go_on(rig, healed, leaving, words)
        assert rig.start("--listen", rig.dir / "second.sock", wait=None).wait() == 1
        assert "in use by another nssup" in rig.server.log
        rig.server = first
    wait_writable(rig)
    rig.csi.stage(rig.csi.create("new"))
    assert recorded_ids(rig) == ["healed", "new"]


@pytest.mark.parametrize("brokered", [False, pytest.param(True, marks=pytest.mark.needs("broker"))])
def test_the_plugin_is_restarted_on_a_frozen_disk(rig, brokered):
    disk.put_state_on_ext4(rig)
    rig.start(*OPTIONS, "--restart", "always", *(["--profile", rig.profile()] if brokered else []))
    volume = with_canary(rig)
    plugin = wait_idle(rig)["plugin"]["pid"]
    with disk.frozen(rig.state_dir):
        process.kill(plugin)
        rig.server.wait_log("the plugin is ready", count=2)
        rig.csi.down(volume)


@pytest.mark.parametrize("parent", ["/run", "/dev/shm"])
@pytest.mark.needs("broker")
def test_a_brokered_plugin_cannot_reach_the_control_socket_that_has_moved(rig, parent):
    mounts.tmpfs("/dev/shm")
    mounts.tmpfs(rig.state_dir, options="mode=700")
    rig.start("--profile", rig.profile()).kill()
    with disk.read_only(rig.state_dir), contextlib.ExitStack() as stack:
        if parent != "/run":
            stack.enter_context(disk.read_only("/run"))
        rig.server.start()
        moved, = glob.glob(f"{parent}/nssup-*-control/control")
        assert not os.path.exists(f"/proc/{rig.status()['plugin']['pid']}/root{moved}")


def test_a_heal_goes_on_when_not_even_the_reserve_can_be_written(rig):
    faults = rig.faults
    rig.start(*OPTIONS)
    healed, leaving = with_canary(rig, "healed", kind="fuse"), with_canary(rig, "leaving")
    faults.inject(errno.ENOSPC, "store.write", times=None)
    only_teardown_and_heals_go_on(rig, healed, leaving, "No space")
    faults.clear()
    wait_writable(rig)
    assert recorded_ids(rig) == ["healed"]


def test_a_result_that_was_not_recorded_is_not_reported_on_a_retry(rig):
    faults = rig.faults
    rig.start()
    volume = rig.csi.create()
    faults.at(lambda _: faults.inject(errno.EIO, "store.write", times=None) and 0, "call.after")
    for _ in range(2):
        with refused("UNAVAILABLE", "Input/output error"):
            rig.csi.stage(volume)
    faults.clear()
    rig.csi.stage(volume)


@pytest.mark.parametrize("verb", ["unpublish", "detach", "delete"])
def test_a_command_that_is_not_recorded_says_that_the_volume_will_come_back(rig, verb):
    faults = rig.faults
    rig.start()
    target = rig.target_root / "t"
    rig.nssup("volume", "create", "data", "--parameter", "kind=dir")
    rig.nssup("volume", "publish", "data", "--target", target)
    faults.inject(errno.EROFS, "store.write", times=None)
    assert "will come back" in rig.nssup("volume", verb, "data", status=1).stderr
    assert mounts.at(target) == []


def test_calls_that_arrive_during_a_sync_share_the_next(rig):
    faults = rig.faults
    rig.start(*OPTIONS[:2])
    first, *others = volumes = [rig.csi.create(f"volume-{n}") for n in range(9)]
    slow = faults.hold("store.sync.before")
    with concurrent.futures.ThreadPoolExecutor(len(volumes)) as pool:
        try:
            calls = [pool.submit(rig.client().stage, first)]
            slow.wait()
            calls += [pool.submit(rig.client().stage, volume) for volume in others]
            wait_for(lambda: Metrics().total("volumes", state="NODE_STAGE") == len(volumes),
                     "every intent")
            assert get("/healthz") == (200, "ok\n")
            assert rig.plugin.calls("NodeStageVolume") == []
            third = faults.hold("store.sync.before", nth=2)
            slow.release()
            third.wait()
            wait_for(lambda: len(rig.plugin.calls("NodeStageVolume")) == len(volumes),
                     "two syncs to serve all")
        finally:
            faults.clear()
        for call in calls:
            call.result()


def test_a_stop_does_not_wait_for_a_frozen_disk_that_it_need_not_write(rig):
    disk.put_state_on_ext4(rig)
    rig.start()
    with_canary(rig)
    with disk.frozen(rig.state_dir):
        rig.server.signal(signal.SIGTERM)
        assert rig.server.wait() == 0


def test_a_stop_that_must_wait_for_the_disk_ends_the_plugin_first(rig):
    disk.put_state_on_ext4(rig)
    rig.start(*OPTIONS)
    volume = with_canary(rig)
    plugin = wait_idle(rig)["plugin"]["pid"]
    with disk.frozen(rig.state_dir):
        rig.csi.unpublish(volume)
        rig.server.signal(signal.SIGTERM)
        rig.server.wait_log("cannot end before the disk")
        assert not process.is_alive(plugin) and not process.accepts(rig.socket)
    assert rig.server.wait() == 0


def test_a_log_file_on_a_frozen_disk_does_not_hold_up_the_plugin(rig):
    disk.put_state_on_ext4(rig)
    go, log = rig.dir / "go", rig.state_dir / "output"
    os.mkfifo(go)
    script = f"read _ <{go}; seq 200000; echo flooded; read _ <{go}; yes thawed | head -c 1000000"
    rig.start("--log-file", log, "--restart", "never", command=["sh", "-c", script], wait=None)
    wait_for(lambda: log.exists() and "started the plugin" in log.read_text(), "the first lines")
    with disk.frozen(rig.state_dir):
        go.write_text("\n")
        wait_for(lambda: "flooded\n" in rig.server.log, "the plugin's output")
    go.write_text("\n")
    wait_for(lambda: " thawed\n" in log.read_text(), "the file to be written again")
