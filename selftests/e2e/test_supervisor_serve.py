"""The orchestrator's socket: holding calls, the plugin's readiness, and the orderly stop."""

import fcntl
import os
import pty
import signal
import termios

import pytest

from selftests.rig import build, mounts, process, refused, wait_for

USUAL_FACTS = "test.csi.nssup node stage stats expand controller create attach"


def test_calls_are_held_until_the_plugin_listens(rig):
    gate = rig.plugin.gate("start")
    server = rig.start("--log-level", "debug", wait="listening")
    calls = [rig.csi.probe(wait=False), rig.csi.call("GetPluginInfo", wait=False, timeout=None)]
    cancelled = rig.csi.call("NodeGetInfo", wait=False)
    server.wait_log("holding /csi", 3)
    cancelled.cancel()
    server.wait_log("waiting for the plugin: its socket '.*' does not exist")
    assert not any(call.done() for call in calls)
    gate.open()
    assert calls[0].result().ready.value and calls[1].result().name == "test.csi.nssup"
    assert rig.plugin.calls("NodeGetInfo") == []


def test_the_first_probe_is_held_until_the_plugin_is_ready(rig):
    rig.plugin.quirk("not_ready", times=2)
    rig.plugin.fail("Probe", "FAILED_PRECONDITION", times=3)
    rig.start(wait="listening")
    assert rig.csi.probe().ready.value


@pytest.mark.parametrize("quirk", ["not ready", "hangs"])
def test_a_plugin_that_is_never_ready_becomes_reachable(rig, quirk):
    if quirk == "hangs":
        rig.plugin.gate("Probe")
    else:
        rig.plugin.quirk("not_ready")
    server = rig.start(wait="listening")
    assert rig.csi.call("GetPluginInfo").name == "test.csi.nssup"
    assert "passing calls to the plugin after 10 s" in server.log
    if quirk == "not ready":
        assert not rig.csi.probe().ready.value


def test_a_plugin_that_dies_of_nssups_questions_still_serves(rig):
    rig.plugin.crash("ControllerGetCapabilities", times=None)
    rig.plugin.crash("NodeGetCapabilities", times=None)
    server = rig.start()
    assert "dies whenever it is asked /csi.v1.Node/NodeGetCapabilities" in server.log
    assert rig.plugin.starts == 4 and rig.plugin.calls("ControllerGetCapabilities") == []


def test_a_held_call_hears_why_and_repeats_are_limited(rig):
    server = rig.start("--call-timeout", "50ms", command=["sleep", "1000"], wait="listening")
    server.wait_log("waiting for the plugin")
    for _ in range(8):
        with refused("UNAVAILABLE", "the plugin is not ready", "does not exist"):
            rig.csi.probe(timeout=None)
    assert server.log.count("Probe ran out of time") == 5


def test_a_call_whose_deadline_passed_never_reaches_the_plugin(rig):
    gate = rig.plugin.gate("start")
    rig.start(wait="listening")
    late = rig.csi.call("NodeGetInfo", timeout=0.3, wait=False)
    assert late.exception().code().name in ("UNAVAILABLE", "DEADLINE_EXCEEDED")
    gate.open()
    rig.csi.probe()
    assert rig.plugin.calls("NodeGetInfo") == []


def test_a_second_supervisor_is_refused_harmlessly(rig):
    first = rig.start()
    second = rig.start(wait=None)
    assert second.wait() == 1
    assert str(rig.state_dir) in second.log
    assert rig.csi.probe().ready.value
    assert first.running and rig.plugin.starts == 1


def test_a_live_socket_is_not_taken_over(rig):
    rig.start_plugin()
    assert rig.start(wait=None).wait() == 1
    assert rig.csi.probe().ready.value


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_drains_calls_before_the_plugin_hears_of_it(rig, number):
    server = rig.start("--stop-timeout", "10m")
    gate = rig.plugin.gate("NodeGetInfo")
    call = rig.csi.call("NodeGetInfo", wait=False)
    gate.wait()
    server.signal(number)
    wait_for(lambda: not rig.socket.exists(), "the socket to go")
    with refused("UNAVAILABLE"):
        rig.csi.probe()
    assert rig.plugin.events("stop") == []
    gate.open()
    assert call.result().node_id == "node-1"
    assert server.wait() == 0


def test_a_stop_refuses_held_calls(rig):
    server = rig.start("--log-level", "debug", command=["sleep", "1000"], wait="listening")
    call = rig.csi.probe(wait=False)
    server.wait_log("holding /csi")
    assert server.stop() == 128 + signal.SIGTERM
    with refused("UNAVAILABLE", "stopping"):
        call.result()


def test_a_stop_ends_in_time_although_a_call_and_the_plugin_hang(rig):
    server = rig.start("--stop-timeout", "1s")
    gate = rig.plugin.gate("NodeGetInfo")
    rig.plugin.gate("stop")
    call = rig.csi.call("NodeGetInfo", wait=False)
    gate.wait()
    assert server.stop() == 128 + signal.SIGKILL
    with refused("UNAVAILABLE"):
        call.result()
    wait_for(lambda: not process.is_alive(rig.plugin.pid), "the plugin to end")


def test_a_stop_unmounts_nothing(rig):
    server = rig.start()
    volume = rig.csi.create()
    volume.staging.mkdir()
    rig.csi.up(volume)
    assert server.stop() == 0
    assert mounts.at(volume.staged) and mounts.at(volume.target)


@pytest.mark.parametrize("event", ["Ctrl-C", "hang-up"])
def test_a_terminal_signals_nssup_alone(rig, event):
    def take_terminal():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.dup2(0, 2)

    keyboard, terminal = pty.openpty()
    server = rig.start(stdin=terminal, preexec_fn=take_terminal)
    if event == "Ctrl-C":
        os.write(keyboard, b"\x03")
    else:
        os.close(keyboard)
    assert server.wait() == 0
    assert [event["signal"] for event in rig.plugin.events("stop")] == [signal.SIGTERM]


def watch_link(rig):
    return rig.spawn(build.tool("linkwatch"), rig.state_dir, rig.socket)


def test_the_link_follows_a_plugin_that_somebody_else_runs(rig):
    watcher = watch_link(rig)
    plugin = rig.start_plugin()
    watcher.wait_log("up: test.csi.nssup node stage stats expand\n")
    watcher.wait_log(f"learned: {USUAL_FACTS}\n")
    plugin.kill()
    watcher.wait_log("down: ")
    plugin = rig.start_plugin("--name", "other", "--controller-caps", "",
                              "--node-caps", "VOLUME_CONDITION,VOLUME_MOUNT_GROUP")
    watcher.wait_log("up: other node condition group( controller)?\n")
    assert watcher.stop() == 0
    assert rig.csi.probe().ready.value


@pytest.mark.parametrize("lacking, facts", [
    ("Probe", USUAL_FACTS),
    ("NodeGetCapabilities", "test.csi.nssup controller create attach"),
    ("ControllerGetCapabilities", "test.csi.nssup node stage stats expand"),
    ("GetPluginCapabilities", "test.csi.nssup node stage stats expand"),
])
def test_the_link_tolerates_missing_methods(rig, lacking, facts):
    rig.plugin.fail(lacking, "UNIMPLEMENTED", times=None)
    rig.start_plugin(wait="listening")
    watcher = watch_link(rig)
    watcher.wait_log("learned: ", 2)
    assert watcher.log.endswith(f"learned: {facts}\n")
    assert "warn" not in watcher.log.replace("warn: waiting", "")


def test_the_link_asks_again_for_what_was_withheld(rig):
    rig.plugin.fail("NodeGetCapabilities", "UNAVAILABLE", times=2)
    rig.start_plugin()
    watcher = watch_link(rig)
    watcher.wait_log(f"learned: {USUAL_FACTS}\n")
    assert "up: test.csi.nssup node?\n" in watcher.log
