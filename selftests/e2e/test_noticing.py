"""Every mount is watched, from nssup's start on, and what others mount costs nothing."""

import dataclasses
import json
import os
import signal

import pytest

from selftests.rig import mounts, sidecars, wait_for
from selftests.rig.deaf_fuse import mount_deaf_fuse
from selftests.rig.volumes import (canary_lives, kill_daemons, lose_mounts, shut_down,
                                   signal_daemons, wait_idle, with_canary)

# No periodic probe comes to a test's help.
SELDOM = ["--probe-interval", "1h"]
REPORTING = ["--http-endpoint", sidecars.PORT, "--volume-condition"]


@pytest.fixture(params=["default", pytest.param("strict", marks=pytest.mark.needs("broker"))])
def profile(request, rig):
    return ["--profile", rig.profile()] if request.param == "strict" else []


def is_abnormal(rig, volume):
    reply = rig.csi.stats(volume, wait=False)
    return not reply.exception() and reply.result().volume_condition.abnormal


def assert_all_say(rig, volume, health):
    """`status` comes last, since it looks for itself."""
    assert is_abnormal(rig, volume)
    assert sidecars.Metrics().total("volumes", health=health) == 1
    assert rig.volume_status(volume)["health"] == health


def adopt_from_kubelet(rig, *options, **kind):
    mounts.replace_root()
    kubelet = mounts.tmpfs("/var/lib/kubelet", "shared")
    rig.start_plugin()
    volume = dataclasses.replace(
        rig.csi.create(**kind),
        staging=kubelet / "plugins/kubernetes.io/csi/test.csi.nssup/ab12/globalmount",
        target=kubelet / "pods/u1/volumes/kubernetes.io~csi/vol/mount")
    volume.staging.mkdir(parents=True)
    volume.target.parent.mkdir(parents=True)
    for path in volume.staging, volume.target:
        (path.parent / "vol_data.json").write_text(
            json.dumps({"driverName": "test.csi.nssup", "volumeHandle": volume.id}))
    rig.csi.up(volume)
    rig.server.stop()
    rig.start("--orchestrator", "kubernetes", *options, roots=False)
    rig.server.wait_log("adopting the mount", 2)
    return volume


def test_the_loss_of_an_adopted_mount_is_noticed(rig, profile):
    volume = adopt_from_kubelet(rig, *profile, *REPORTING, *SELDOM)
    mounts.unmount(volume.target)
    rig.server.wait_log("has gone")
    assert_all_say(rig, volume, "missing")


def test_an_adopted_mount_is_probed(rig):
    volume = adopt_from_kubelet(rig, *REPORTING, "--probe-interval", "100ms", fs_type="xfs")
    shut_down(volume.target)
    wait_for(lambda: is_abnormal(rig, volume))
    assert_all_say(rig, volume, "dead")


def test_a_mount_that_was_lost_before_the_start_is_missing_from_the_first_call_on(rig, profile):
    rig.start(*profile, *REPORTING, *SELDOM)
    volume = with_canary(rig)
    rig.server.kill()
    lose_mounts(volume)
    rig.server.start()
    assert_all_say(rig, volume, "missing")


@pytest.mark.parametrize("plugin", ["ready", "absent"])
def test_every_mount_is_probed_at_the_start(rig, plugin):
    rig.start()
    volume = with_canary(rig, fs_type="xfs")
    rig.server.kill()
    shut_down(volume.target)
    rig.start("--http-endpoint", sidecars.PORT, *SELDOM, wait="listening",
              command=["sleep", "infinity"] if plugin == "absent" else None)
    rig.server.wait_log("serving HTTP")
    wait_for(lambda: sidecars.Metrics().total("volumes", health="dead") == 1)


def test_a_new_fuse_mount_is_probed_once_whatever_the_option_says(rig):
    rig.start(*REPORTING, "--probe", "none", "--probe-interval", "100ms")
    with_canary(rig, kind="fuse")
    wait_for(lambda: sidecars.Metrics().total("volumes", health="ok") == 1)


def test_status_probes_every_kind_of_mount(rig):
    rig.start(*SELDOM)
    volume = with_canary(rig, fs_type="xfs")
    shut_down(volume.target)
    assert rig.volume_status(volume)["health"] == "dead"


def test_no_probes_pile_up_on_a_hung_mount(rig):
    rig.start("--probe-interval", "10ms")
    volume = with_canary(rig)
    mount_deaf_fuse(volume.target)
    rig.server.wait_log("does not answer")
    for _ in range(10):
        assert rig.volume_status(volume)["health"] == "hung"
    assert requests_waiting(rig, volume) == 1


@pytest.mark.needs("alter")
def test_a_daemon_from_before_a_restart_is_healed_with_no_periodic_probe(rig, profile):
    rig.start(*profile, *SELDOM)
    volume = with_canary(rig, kind="fuse")
    rig.server.restart()
    wait_idle(rig)
    kill_daemons(rig, volume)
    wait_for(lambda: canary_lives(volume.target), "the heal")


@pytest.mark.needs("broker")
def test_a_brokered_plugin_has_the_nodes_own_fuse_device_and_cannot_change_it(rig):
    rig.start("--profile", rig.profile())
    node = os.stat("/dev/fuse")
    assert os.path.samestat(node, os.stat(f"/proc/{rig.plugin.pid}/root/dev/fuse"))
    assert rig.plugin.attempt(rig.csi, f"os.chmod('/dev/fuse', {node.st_mode & 0o777})") == "EROFS"


@pytest.mark.needs("alter", "fsopen")
def test_the_death_of_a_daemon_has_no_other_volume_probed(rig):
    """So those that hang cannot hold the heal up."""
    rig.start(*SELDOM)
    hung = [with_canary(rig, f"hung-{number}", kind="fuse") for number in range(3)]
    volume = with_canary(rig, kind="fuse")
    for other in hung:
        signal_daemons(rig, other, signal.SIGSTOP)
    kill_daemons(rig, volume)
    wait_for(lambda: canary_lives(volume.target), "the heal")
    for other in hung:
        assert requests_waiting(rig, other) == 0


def requests_waiting(rig, volume):
    connections = rig.dir / "connections"
    if not connections.exists():
        connections.mkdir()
        mounts.mount("fusectl", connections, "fusectl")
    number = mounts.at(volume.target)[-1].device.removeprefix("0:")
    return int((connections / number / "waiting").read_text())


@pytest.mark.needs("fanotify_init", "statmount")
def test_the_mounts_of_others_have_no_table_read(rig, profile):
    faults = rig.faults
    rig.start(*profile, *SELDOM)
    volume = with_canary(rig)
    mounts.unmount(volume.staged)
    rig.server.wait_log("has gone")
    first = faults.names().count("table.read")
    foreign = rig.target_root / "foreign"
    foreign.mkdir()
    # A probe's round trip comes after the events before it have been taken in.
    for _ in range(300):
        mounts.mount("other", foreign, "tmpfs")
        rig.csi.probe()
        mounts.unmount(foreign)
    assert faults.names().count("table.read") - first <= 1
    mounts.unmount(volume.target)
    rig.server.wait_log("has gone", 2)
