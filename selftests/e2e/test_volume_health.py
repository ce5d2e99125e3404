"""What kubelet is told of a volume's health, by the call of either version of CSI."""

import errno

from selftests.rig import mounts, process, refused, wait_for
from selftests.rig.volumes import kill_daemons, second_target, with_canary

VOLUME_CONDITION, GET_VOLUME_HEALTH = 4, 7
INACCESSIBLE, DEGRADED = 1, 3


def ask(rig, volume, **more):
    fields = {"volume_publish_path": volume.target, "staging_target_path": volume.staging} | more
    return rig.csi.call("NodeGetVolumeHealth", volume_id=volume.id, **fields)


def faults(rig, volume, **more):
    """None if the call fails."""
    reply = ask(rig, volume, wait=False, **more)
    if reply.exception():
        return None
    assert reply.result().volume_health.volume_id == volume.id
    return [(entry.status, entry.reason) for entry in reply.result().volume_health.health_statuses]


def test_the_statistics_of_a_dead_mount_have_a_usage_a_cause_and_a_remedy(rig):
    rig.start("--heal", "off")
    volume = with_canary(rig, kind="fuse")
    kill_daemons(rig, volume)
    path = wait_for(lambda: (path := rig.volume_status(volume)["paths"][1])["health"] == "dead"
                    and path)
    stats = rig.csi.stats(volume)
    assert [(usage.unit, usage.total, usage.used) for usage in stats.usage] == [(1, 0, 0)]
    assert stats.volume_condition.abnormal
    assert path["description"] in stats.volume_condition.message
    assert path["remedy"] in stats.volume_condition.message


def test_nssup_reports_health_for_a_plugin_that_does_not(rig):
    rig.start("--volume-condition")
    assert {VOLUME_CONDITION, GET_VOLUME_HEALTH} <= set(rig.csi.node_capabilities())
    volume = with_canary(rig)
    second = second_target(rig, volume)
    assert faults(rig, volume) == [] and len(rig.csi.stats(volume).usage) == 2

    mounts.unmount(second.target)
    wait_for(lambda: faults(rig, second) == [(INACCESSIBLE, "Unmounted")])
    assert "nssup recover" in ask(rig, second).volume_health.health_statuses[0].message
    assert faults(rig, volume) == faults(rig, second, volume_publish_path="") == []
    no_path = {"volume_publish_path": "", "staging_target_path": ""}
    assert faults(rig, volume, **no_path) == faults(rig, second)
    rig.csi.publish(second)
    assert faults(rig, second) == []

    with refused("NOT_FOUND"):
        ask(rig, rig.csi.volume("stranger"))
    with refused("INVALID_ARGUMENT"):
        rig.csi.call("NodeGetVolumeHealth")
    assert not rig.plugin.calls("NodeGetVolumeHealth")


def test_a_plugin_that_reports_health_is_asked_unless_nssup_knows_of_a_fault(rig):
    rig.start("--volume-condition", "--heal", "off",
              plugin=["--node-caps", "STAGE_UNSTAGE_VOLUME,GET_VOLUME_HEALTH"])
    assert rig.csi.node_capabilities().count(GET_VOLUME_HEALTH) == 1
    volume = with_canary(rig, kind="fuse")
    assert faults(rig, volume) == [(DEGRADED, "SlowServer")]
    kill_daemons(rig, volume)
    wait_for(lambda: faults(rig, volume) == [(INACCESSIBLE, "DaemonDied")])


def test_without_the_option_a_plugin_that_lacks_the_call_still_lacks_it(rig):
    rig.start()
    assert GET_VOLUME_HEALTH not in rig.csi.node_capabilities()
    with refused("UNIMPLEMENTED"):
        ask(rig, with_canary(rig))


def test_a_mount_that_cannot_be_probed_is_not_reported_as_healthy(rig):
    rig.serve_faults()
    rig.start("--volume-condition", "--probe-interval", "100ms")
    volume = with_canary(rig, kind="fuse")
    wait_for(lambda: faults(rig, volume) == [])
    rig.faults.inject(errno.EAGAIN, "worker.spawn", times=None)
    for pid in process.workers():
        process.kill(pid)
    wait_for(lambda: faults(rig, volume) is None)
    with refused("UNAVAILABLE", "unknown"):
        ask(rig, volume)
    stats = rig.csi.stats(volume)
    assert stats.usage[0].total > 0 and not stats.volume_condition.abnormal
