"""Ownership as part of a publish: where the wish comes from, and that it is applied once."""

import glob
import os
import signal
import stat

import pytest

from selftests.rig import refused, run_as, trees, wait_for
from selftests.rig.plugin import Plugin
from selftests.rig.client import capability
from selftests.rig.volumes import kill_daemons, restart_and_recover, second_target, wait_idle

OWN_CAPABILITY = ["--node-caps", "STAGE_UNSTAGE_VOLUME,VOLUME_MOUNT_GROUP"]
UNTOUCHED = (0, 0, 0o600)


def facts(path):
    status = path.lstat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def create(rig, name="vol", **options):
    """A volume with one file in it, and that file as the plugin's storage has it."""
    volume = rig.csi.create(name, **{"kind": "dir", **options})
    file = rig.plugin.files(volume) / "file"
    file.touch(0o600)
    return volume, file


def reasons(rig):
    return [line for line in rig.server.log.splitlines() if "not applied" in line]


@pytest.mark.parametrize("keys, group, expected", [
    ({}, "", (1, 2, 0o660)),
    ({}, "3", (1, 3, 0o660)),
    ({"nssup.fs-group": "4"}, "3", (1, 4, 0o660)),
    ({"nssup.owner": "5", "NSSUP.FS-GROUP": " 6\n", "nssup.mode": ""}, "", (5, 6, 0o660))])
def test_the_strongest_wish_wins(rig, keys, group, expected):
    rig.start("--owner", "1", "--fs-group", "2")
    volume, file = create(rig, parameters=keys, group=group)
    assert {key: volume.context[key] for key in keys} == keys
    rig.csi.attach(volume)
    rig.csi.call("ValidateVolumeCapabilities", volume_id=volume.id, volume_context=volume.context,
                 parameters=keys, volume_capabilities=[volume.capability])
    rig.csi.up(volume)
    assert facts(file) == expected
    assert not any(b"nssup." in call.raw.lower() for call in rig.plugin.calls())


def test_the_keys_for_mode_and_change(rig):
    rig.start()
    volume, file = create(rig, parameters={"nssup.owner": "7", "nssup.mode": "0700",
                                           "nssup.fs-group-change": "rootonly"})
    rig.csi.up(volume)
    assert (facts(volume.target), facts(file)) == ((7, 0, 0o700), UNTOUCHED)


@pytest.mark.parametrize("key, value", [("nssup.owner", "-1"), ("nssup.fs-group", "4294967295"),
                                        ("nssup.mode", "rwx"), ("nssup.fsgroup", "1"),
                                        ("nssup.owner", "1\0002")])
def test_a_bad_key_is_refused_by_name(rig, key, value):
    rig.start()
    with refused("INVALID_ARGUMENT", key):
        rig.csi.create(parameters={key: value})
    volume = rig.csi.create()
    volume.context[key] = value
    rig.csi.stage(volume)
    with refused("INVALID_ARGUMENT", key):
        rig.csi.publish(volume)


@pytest.mark.parametrize("volume_id, marked", [("inline", True), ("csi-" + "0f" * 32, False)])
def test_keys_on_an_inline_volume_are_ignored(rig, volume_id, marked):
    rig.start("--fs-group", "2", plugin=["--node-caps", ""])
    volume = rig.csi.ephemeral(volume_id) if marked else rig.csi.volume(volume_id)
    volume.context |= {"nssup.owner": "5", "nssup.fs-group": "6", "nssup.mode": "4777"}
    if not marked:
        volume.target.mkdir()
        rig.plugin.lie("NodePublishVolume")
    rig.csi.publish(volume, staging_target_path="")
    assert facts(volume.target)[:2] == (0, 2)
    assert b"nssup." not in rig.plugin.calls("NodePublishVolume")[0].raw


def test_mount_group_is_advertised_and_kept_from_the_plugin(rig):
    rig.start()
    own = rig.csi.node_capabilities()
    rig.server.stop()
    rig.start("--mount-group")
    assert rig.csi.node_capabilities() == [*own, 6]
    volume, file = create(rig, group=999)
    rig.csi.up(volume)
    assert facts(file) == (0, 999, 0o660)
    for method in "NodeStageVolume", "NodePublishVolume":
        assert rig.plugin.calls(method)[0].request.volume_capability.mount.volume_mount_group == ""


@pytest.mark.parametrize("keys, group, handed", [({}, "", "2"), ({}, "staff", "staff"),
                                                 ({"nssup.fs-group": "4"}, "3", "4")])
def test_a_plugin_with_the_capability_is_handed_the_group(rig, keys, group, handed):
    rig.start("--mount-group", "--fs-group", "2", "--owner", "1", plugin=OWN_CAPABILITY)
    assert rig.csi.node_capabilities() == [1, 6]
    volume, file = create(rig, parameters=keys, group=group)
    rig.csi.stage(volume)
    assert rig.plugin.calls("NodeStageVolume")[0].request.volume_capability.mount \
        .volume_mount_group == handed
    if handed.isdigit():
        rig.csi.publish(volume)
        assert (facts(volume.target)[1], facts(file)) == (int(handed), (1, 0, 0o600))
        assert "is handed the group" in reasons(rig)[0]


RWO = ["--fs-group-policy", "ReadWriteOnceWithFSType"]
SHARED = {"mode": "MULTI_NODE_MULTI_WRITER"}


@pytest.mark.parametrize("options, access, reason", [
    ([], {}, "no owner, group or mode"),
    (["--fs-group", "9"], SHARED, None),
    ([], {"group": 9, **SHARED}, "multi-node"),
    (["--fs-group-policy", "File"], {"group": 9, **SHARED}, None),
    (["--fs-group-policy", "None"], {"group": 9}, "None"),
    (RWO, {"group": 9}, "no fs type"),
    (RWO, {"group": 9, "fs_type": "ext4"}, None),
    (RWO, {"group": 9, "fs_type": "ext4", **SHARED}, "multi-node"),
    (["--owner", "9"], {"mode": "SINGLE_NODE_READER_ONLY"}, "read-only")])
def test_policies_and_the_one_line_that_says_why_not(rig, options, access, reason):
    rig.start(*options)
    volume, file = create(rig, **access)
    rig.csi.up(volume)
    assert facts(file) == (UNTOUCHED if reason else (0, 9, 0o660))
    assert [reason in line for line in reasons(rig)] == [True] * bool(reason)


@pytest.mark.parametrize("change, first, again", [("Always", 9, 9), ("OnRootMismatch", 9, 0),
                                                  ("RootOnly", 0, 0)])
def test_change_modes(rig, change, first, again):
    rig.start("--fs-group", "9", "--fs-group-change", change)
    volume, file = create(rig)
    rig.csi.up(volume)
    assert (facts(volume.target)[1], facts(file)[1]) == (9, first)
    os.chown(file, 0, 0)
    rig.csi.unpublish(volume)
    rig.csi.publish(volume)
    assert facts(file)[1] == again


def test_a_repeated_publish_never_walks_again(rig):
    rig.start("--fs-group", "9", "--fs-group-change", "Always")
    volume = rig.csi.up(create(rig)[0])
    volume.target.chmod(0o700)
    rig.csi.publish(volume)
    restart_and_recover(rig)
    rig.csi.publish(volume)
    assert facts(volume.target) == (0, 9, 0o700)


def test_a_second_target_does_not_disturb_the_workload_of_the_first(rig):
    rig.start("--fs-group", "9")
    volume = rig.csi.up(create(rig)[0])
    volume.target.chmod(0o700)
    assert facts(second_target(rig, volume).target) == (0, 9, 0o700)


@pytest.mark.parametrize("between", ["published", "unpublished"])
def test_a_wish_is_applied_anew_after_another_has_replaced_it(rig, between):
    rig.start("--mount-group")
    volume, file = create(rig, group=9)
    rig.csi.up(volume)
    second = second_target(rig, volume, volume_capability=capability(group=8))
    assert facts(file)[1] == 8
    if between == "unpublished":
        rig.csi.unpublish(second)
        restart_and_recover(rig)
    rig.csi.publish(volume)
    assert facts(file)[1] == 8
    second_target(rig, volume, "third")
    assert facts(file)[1] == 9


def held_walk(rig, *options):
    """A publish whose walk stands still, after the files and before the root."""
    hold = rig.faults.hold("own.sync*")
    rig.start("--fs-group", "9", *options)
    volume, file = create(rig)
    rig.csi.stage(volume)
    publish = rig.csi.publish(volume, wait=False)
    hold.wait()
    return hold, volume, publish


def test_a_walk_outlives_its_call_and_retries_join_it(rig):
    hold, volume, publish = held_walk(rig)
    publish.cancel()
    rig.csi.stage(volume)

    def retry():
        """On a busy machine, the caller's own deadline may come first."""
        call = rig.csi.publish(volume, timeout=3, wait=False)
        return [call] if call.code().name != "DEADLINE_EXCEEDED" else None

    with refused("UNAVAILABLE", "still being applied", "entries seen"):
        wait_for(retry, "an answer before the deadline")[0].result()
    assert rig.volume_status(volume)["paths"][1]["pending_ownership"]["running"]
    joined = rig.csi.publish(volume, wait=False)
    rig.csi.probe()
    assert not joined.done()
    hold.release()
    joined.result()
    assert facts(volume.target)[1] == 9
    assert rig.server.log.count("ownership applied") == 1


def test_an_unpublish_stops_the_walk_and_the_next_publish_repeats_it(rig):
    hold, volume, publish = held_walk(rig, "--worker-timeout", "5s")
    rig.csi.unpublish(volume)
    assert publish.exception().code().name == "UNAVAILABLE"
    assert facts(rig.plugin.files(volume))[1] != 9
    rig.csi.publish(volume)
    assert facts(volume.target)[1] == 9


def test_recovery_finishes_a_walk_that_a_crash_interrupted(rig):
    hold, volume, _ = held_walk(rig)
    os.kill(hold.fired.pid, signal.SIGSTOP)
    rig.server.kill()
    os.kill(hold.fired.pid, signal.SIGKILL)
    assert rig.volume_status(volume)["needs_attention"]
    assert restart_and_recover(rig)["healthy"]
    assert facts(volume.target)[1] == 9


@pytest.mark.parametrize("point", ["own.probe", "own.mark.after", "own.root.before"])
def test_a_walk_whose_daemon_dies_is_repeated(rig, point):
    # Before Linux 6.6 tmpfs takes no attribute, and a root that is parked needs no probe.
    rig.plugin = Plugin(trees.filesystem(rig.dir / "ext4", "ext4"))
    rig.adapt_test_profile()
    hold = rig.faults.hold(point)
    rig.start("--fs-group", "9")
    volume, file = create(rig, kind="fuse")
    rig.csi.stage(volume)
    answer = rig.csi.publish(volume, wait=False)
    hold.wait()
    kill_daemons(rig, volume)
    hold.release()
    with refused("UNAVAILABLE", "ownership is not applied"):
        answer.result()
    rig.csi.publish(volume)
    assert facts(volume.target)[1] == facts(file)[1] == 9


@pytest.mark.parametrize("quirk", ["--chgrp-deny", "--chgrp-ignore"])
@pytest.mark.parametrize("errors", ["warn", "fail"])
def test_a_filesystem_that_will_not_have_it(rig, quirk, errors):
    rig.start("--fs-group", "9", "--ownership-errors", errors)
    volume, _ = create(rig, kind="fuse", parameters={"bindfs": quirk})
    rig.csi.stage(volume)
    if errors == "warn":
        rig.csi.publish(volume)
        assert len(reasons(rig)) == 1 and "warn" in reasons(rig)[0]
    for _ in range(2 * (errors == "fail")):
        with refused("UNAVAILABLE", "ownership is not applied"):
            rig.csi.publish(volume)
    rig.csi.down(volume)
    rig.assert_no_leaks()


@pytest.mark.parametrize("options, data", [(["--owner", "65534"], "."),
                                           (["--fs-group", "999"], "pgdata")])
def test_postgresql_initialises_runs_and_restarts_across_republishes(rig, options, data):
    programs = max(glob.glob("/usr/lib/postgresql/*/bin"))
    rig.start(*options)
    volume = rig.csi.up(rig.csi.create(fs_type="xfs"))
    directory = volume.target / data

    def postgres(program, *arguments):
        return run_as(65534, 999, f"{programs}/{program}", *arguments,
                      env={"PGDATA": directory, "PGHOST": "127.0.0.1", "LC_ALL": "C"}).stdout

    def serve(statement):
        postgres("pg_ctl", "start", "--wait", "--log", directory / "log",
                 "--options", "-k '' -c dynamic_shared_memory_type=mmap")
        rig.csi.publish(volume)
        result = postgres("psql", "--dbname=postgres", "-Atqc", statement)
        postgres("pg_ctl", "stop", "--wait")
        return result

    postgres("initdb", "--no-sync", "--auth=trust", "--wal-segsize=1")
    serve("create table t as select 42")
    rig.server.restart()
    wait_idle(rig)
    rig.csi.down(volume)
    wait_for(lambda: not rig.loop_devices())
    rig.csi.up(volume)
    assert serve("select * from t") == "42\n"
    assert directory.stat().st_mode & 0o777 == 0o700
