"""A plugin's start holds nothing up, and its helpers never work beside those of the last one."""

import signal

import pytest

from selftests.rig import mounts, process, refused, sidecars, wait_for
from selftests.rig.volumes import canary_lives, with_canary


@pytest.mark.parametrize("start", [1, 2], ids=["first", "restart"])
def test_nssup_answers_while_the_start_of_the_plugin_hangs(rig, start):
    hang = rig.faults.hold("plugin.start", nth=start)
    rig.start("--http-endpoint", sidecars.PORT, wait="ready" if start == 2 else "listening")
    if start == 2:
        rig.plugin.kill()
    hang.wait()
    assert sidecars.get("/healthz")[0] == 503
    assert rig.status()["plugin"]["pid"] is None
    hang.release()
    rig.csi.probe()


def test_a_stop_ends_a_start_that_hangs(rig):
    hang = rig.faults.hold("plugin.start")
    rig.start(wait="listening")
    hang.wait()
    assert rig.server.stop() == 128 + signal.SIGTERM
    assert rig.plugin.starts == 0


def restart_plugin(rig):
    starts = rig.plugin.starts
    rig.plugin.kill()
    wait_for(lambda: rig.plugin.starts > starts, "the next plugin")
    rig.csi.probe()


@pytest.mark.parametrize("brokered", [False, pytest.param(True, marks=pytest.mark.needs("broker"))],
                         ids=["default", "brokered"])
def test_a_helper_of_a_dead_plugin_keeps_its_path_and_no_other(rig, brokered):
    rig.start(*(["--profile", rig.profile()] if brokered else []))
    slow, other = rig.csi.create("slow"), rig.csi.create("other")
    for volume in slow, other:
        rig.csi.stage(volume)
    with rig.plugin.gate("NodePublishVolume", volume=other, times=1) as other_gate, \
            rig.plugin.gate("NodePublishVolume", when="helper", volume=slow, times=1) as gate:
        calls = [rig.csi.publish(other, wait=False)]
        other_gate.wait()
        calls.append(rig.csi.publish(slow, wait=False))
        gate.wait()
        [helper] = gate.helpers
        restart_plugin(rig)
        assert all(call.exception() for call in calls)

        for send in rig.csi.publish, rig.csi.unpublish:
            with refused("UNAVAILABLE", f"process {helper} (flock)"):
                send(slow)
        assert len(rig.plugin.calls("NodePublishVolume", slow)) == 1
        assert "--shared" not in rig.server.log
        rig.csi.publish(other)
        assert gate.helpers == [helper]
    wait_for(lambda: not process.is_alive(helper), "the helper to finish")
    rig.csi.publish(slow)
    assert len(mounts.at(slow.target)) == 1
    for volume in slow, other:
        rig.csi.down(volume)
    rig.assert_no_leaks()


def interrupt_publish(rig, volume, script, ready):
    """Kills the plugin in the middle of a publish, once a shell of its own is `ready`."""
    with rig.plugin.gate("NodePublishVolume", times=1) as gate:
        call = rig.csi.publish(volume, wait=False)
        gate.wait()
        pid = rig.plugin.attempt(rig.csi, f"__import__('subprocess').Popen({script!r}, "
                                          "shell=True).pid")
        wait_for(lambda: ready(pid), "the script")
        restart_plugin(rig)
        assert call.exception()
    return pid


@pytest.mark.parametrize("timeout", ["10m", "5s"])
def test_a_helper_that_names_no_path_holds_the_call_back_until_its_timeout(rig, timeout):
    rig.start("--call-timeout", timeout)
    volume = rig.csi.create()
    rig.csi.stage(volume)
    helper = interrupt_publish(rig, volume, "exec sleep infinity",
                               lambda pid: process.processes()[pid][0] == "sleep")
    if timeout == "10m":
        with refused("UNAVAILABLE", f"process {helper} (sleep)"):
            rig.csi.publish(volume)
    else:
        wait_for(lambda: not rig.csi.publish(volume, wait=False).exception(), "the publish")
    assert process.is_alive(helper)


def test_a_fuse_daemon_in_the_foreground_is_no_helper(rig):
    rig.start()
    volume = with_canary(rig)
    rig.csi.unpublish(volume)
    script = f"mkdir {volume.target}; bindfs -f {volume.staged} {volume.target}; true"
    wrapper = interrupt_publish(rig, volume, script, lambda _: canary_lives(volume.target))
    rig.csi.publish(volume)
    assert process.is_alive(wrapper) and canary_lives(volume.target)
