"""What a start, or a restart of the plugin, brings back, and what it leaves alone."""

import dataclasses
import fcntl
import json
import shutil
import struct
import time

import pytest

from selftests.rig import mounts, proc, refused, run, wait_for
from selftests.rig.plugin import Plugin
from selftests.rig.volumes import (canary_lives, kill_daemons, lose_mounts, restart_and_recover,
                                   second_target, wait_idle, with_canary)

SECRET = {"key": "hunter2-secret"}
NEEDS_SECRET = ["--require-secret", "key=hunter2-secret"]


def summary(rig, volume):
    entry = rig.volume_status(volume)
    return entry["state"], entry["health"]


def test_healthy_volumes_cost_the_plugin_no_call(rig):
    rig.start()
    volumes = [with_canary(rig, kind, kind=kind) for kind in ("dir", "fuse")]
    calls = [rig.plugin.methods(volume) for volume in volumes]
    assert restart_and_recover(rig)["healthy"]
    assert [rig.plugin.methods(volume) for volume in volumes] == calls


@pytest.mark.parametrize("trigger", ["supervisor", "plugin"])
def test_staging_comes_back_while_a_target_is_live(rig, trigger):
    rig.start()
    volume = with_canary(rig, fs_type="ext4")
    mounts.unmount(volume.staged)
    (rig.server.restart if trigger == "supervisor" else rig.plugin.kill)()
    wait_for(lambda: canary_lives(volume.staged))


def test_a_target_comes_back_while_its_staging_is_live(rig):
    rig.start()
    volume = with_canary(rig, fs_type="ext4")
    mounts.unmount(volume.target)
    restart_and_recover(rig)
    assert canary_lives(volume.target)


@pytest.mark.parametrize("mode, returns", [
    ("SINGLE_NODE_WRITER", False), ("SINGLE_NODE_MULTI_WRITER", False),
    ("MULTI_NODE_SINGLE_WRITER", False), ("MULTI_NODE_MULTI_WRITER", True),
    ("MULTI_NODE_READER_ONLY", True), ("SINGLE_NODE_READER_ONLY", True)])
def test_a_vanished_volume_returns_unasked_only_if_it_can_be_shared(rig, mode, returns):
    rig.start()
    volume = rig.csi.up(rig.csi.create(mode=mode))
    lose_mounts(volume)
    restart_and_recover(rig)
    assert summary(rig, volume) == ("PUBLISHED", "ok" if returns else "missing")
    assert len(rig.mounts()) == 2 * returns
    rig.csi.publish(volume)
    assert len(rig.mounts()) == 2


@pytest.mark.parametrize("fs_type", ["ext4", "xfs"])
def test_a_volume_that_gives_io_errors_is_not_mounted_again(rig, fs_type):
    rig.start()
    volume = with_canary(rig, fs_type=fs_type)
    with open(volume.target / "canary") as file:
        fcntl.ioctl(file, 0x8004587d, struct.pack("I", 1))  # shuts the filesystem down
    mounts.unmount(volume.staged)
    restart_and_recover(rig)
    assert summary(rig, volume) == ("PUBLISHED", "dead")
    assert len(rig.plugin.calls("NodeStageVolume")) == 1


def test_a_volume_whose_daemon_died_comes_back(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    other = second_target(rig, volume)
    rig.server.kill()
    kill_daemons(rig, volume)
    assert summary(rig, volume) == ("PUBLISHED", "dead")
    assert restart_and_recover(rig)["healthy"]
    assert canary_lives(volume.target) and canary_lives(other.target)
    rig.csi.unpublish(other)
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_an_ephemeral_volume_is_never_brought_back_or_unpublished(rig):
    rig.start()
    volume = rig.csi.ephemeral("inline", mode="MULTI_NODE_MULTI_WRITER")
    rig.csi.publish(volume)
    (volume.target / "canary").write_text("alive")
    mounts.unmount(volume.target)
    restart_and_recover(rig)
    assert summary(rig, volume) == ("PUBLISHED", "missing")
    assert rig.plugin.methods(volume) == ["NodePublishVolume"]
    assert canary_lives(rig.plugin.files(volume))


def test_a_target_whose_parent_has_gone_is_never_brought_back(rig):
    rig.start()
    volume = dataclasses.replace(rig.csi.create(), target=rig.target_root / "pod/mount")
    rig.csi.up(volume)
    rig.server.kill()
    mounts.unmount(volume.target)
    shutil.rmtree(volume.target.parent)
    restart_and_recover(rig)
    rig.nssup("recover", volume.id)
    assert not volume.target.parent.exists()
    assert summary(rig, volume) == ("VOL_READY", "ok")


@pytest.mark.parametrize("when, last, state", [("after", "NodeStageVolume", "VOL_READY"),
                                               ("before", "NodeUnstageVolume", None)])
def test_an_interrupted_stage_is_repeated_or_undone(rig, when, last, state):
    rig.start()
    volume = rig.csi.create(fs_type="ext4")
    gate = rig.plugin.gate("NodeStageVolume", when=when, times=1)
    rig.csi.stage(volume, wait=False)
    gate.wait()
    rig.server.kill()
    assert summary(rig, volume)[0] == "NODE_STAGE"
    restart_and_recover(rig)
    assert rig.plugin.methods(volume)[1:] == ["NodeStageVolume", last]
    assert (rig.volume_status(volume) or {}).get("state") == state


def test_a_stage_whose_caller_heard_a_failure_is_undone(rig):
    rig.start()
    volume = rig.csi.create(fs_type="ext4")
    rig.plugin.fail("NodeStageVolume", when="after")
    with refused("INTERNAL"):
        rig.csi.stage(volume)
    assert len(rig.mounts()) == 1
    restart_and_recover(rig)
    rig.assert_no_leaks()


def test_a_step_that_fails_is_tried_again(rig):
    rig.start()
    volume = with_canary(rig)
    mounts.unmount(volume.target)
    rig.plugin.fail("NodePublishVolume", "UNAVAILABLE")
    rig.server.restart()
    wait_for(lambda: canary_lives(volume.target))
    assert rig.plugin.calls("NodePublishVolume")[1].code == "UNAVAILABLE"


@pytest.mark.parametrize("place", ["subdir", "nothing"])
def test_after_a_reboot_volumes_wait_for_their_orchestrator(rig, place):
    rig.plugin.quirk("bind_unmounted")
    rig.start(plugin=["--stage-at", place])
    volume = with_canary(rig, fs_type="ext4", mode="MULTI_NODE_MULTI_WRITER")
    rig.reboot()
    assert summary(rig, volume) == ("NODE_READY", "missing")
    for _ in range(2):
        restart_and_recover(rig)
        assert summary(rig, volume) == ("NODE_READY", "missing")
        assert rig.mounts() == []
    rig.csi.publish(volume)
    assert rig.plugin.methods(volume)[-2:] == ["NodeStageVolume", "NodePublishVolume"]
    assert canary_lives(volume.target)
    rig.csi.down(volume)
    rig.assert_no_leaks()


def remote_volume_that_is_lost(rig, *options):
    """With a comma in its path, bindfs does not give a local directory as its source."""
    rig.plugin = Plugin(rig.dir / "far,away")
    rig.start(*options)
    volume = with_canary(rig, kind="fuse", mode="MULTI_NODE_MULTI_WRITER")
    lose_mounts(volume)
    return volume


def test_recovery_waits_for_a_route_unless_the_volume_is_local(rig):
    remote = remote_volume_that_is_lost(rig, "--network-timeout", "10m")
    local = with_canary(rig, "local", fs_type="ext4", mode="MULTI_NODE_MULTI_WRITER")
    lose_mounts(local)
    rig.server.restart()
    rig.server.wait_log("waiting for a usable route")
    wait_for(lambda: canary_lives(local.target))
    assert len(rig.plugin.calls("NodeStageVolume", remote)) == 1
    run("ip", "-batch", "-", input="link add v0 type veth peer name v1\nlink set v0 up\n"
                                   "link set v1 up\naddress add 192.0.2.1/24 dev v0\n")
    wait_for(lambda: canary_lives(remote.target))


def test_the_wait_for_a_route_is_bounded(rig):
    volume = remote_volume_that_is_lost(rig, "--network-timeout", "200ms")
    rig.server.restart()
    wait_for(lambda: canary_lives(volume.target))
    assert "no route after --network-timeout" in rig.server.log


def test_a_route_that_came_and_went_is_waited_for_again(rig):
    volume = remote_volume_that_is_lost(rig, "--network-timeout", "200ms")
    rig.server.restart()
    for command in ("link add v0 type veth peer name v1\nlink set v0 up\nlink set v1 up\n"
                    "address add 192.0.2.1/24 dev v0\n", "link delete v0\n"):
        wait_for(lambda: canary_lives(volume.target))
        wait_idle(rig)
        run("ip", "-batch", "-", input=command)
        lose_mounts(volume)
        rig.plugin.kill()
    rig.server.wait_log("waiting for a usable route", count=2)


def test_one_volumes_timeouts_do_not_keep_another_waiting(rig):
    rig.start("--call-timeout", "2s")
    volume = rig.csi.create()
    gate = rig.plugin.gate("NodeStageVolume", when="after", volume=volume, times=1)
    call = rig.csi.stage(volume, wait=False)
    gate.wait()
    others = set()

    def settled_among_timeouts():
        if (name := f"stuck-{int(time.monotonic())}") not in others:
            others.add(name)
            rig.plugin.gate("NodeStageVolume", volume=name)
            rig.csi.stage(rig.csi.volume(name), wait=False)
        if call.done():
            gate.open()
        return (rig.volume_status(volume) or {}).get("state") != "NODE_STAGE"

    wait_for(settled_among_timeouts, "the second look")
    assert call.exception()


def test_secrets_outlive_the_plugin_but_not_the_supervisor(rig):
    rig.start(plugin=NEEDS_SECRET)
    volume = with_canary(rig, secrets=SECRET)
    mounts.unmount(volume.staged)
    rig.plugin.kill()
    wait_for(lambda: canary_lives(volume.staged))
    assert not rig.volume_status(volume)["needs_secrets"]

    wait_idle(rig)
    mounts.unmount(volume.staged)
    restart_and_recover(rig)
    entry = rig.volume_status(volume)
    assert (entry["needs_secrets"], entry["health"]) == (True, "missing")
    with refused("UNAVAILABLE", "--secrets"):
        rig.csi.publish(volume, secrets={})
    rig.csi.publish(volume)
    entry = rig.volume_status(volume)
    assert (entry["needs_secrets"], entry["health"]) == (False, "ok")


@pytest.mark.parametrize("command", ["recover", "run"])
def test_lost_secrets_can_be_given_in_a_file(rig, command):
    rig.start(plugin=NEEDS_SECRET)
    volume = with_canary(rig, secrets=SECRET)
    mounts.unmount(volume.target)
    restart_and_recover(rig)
    assert "--secrets FILE" in rig.nssup("recover", status=1).stdout
    secrets = rig.dir / "secrets.yaml"
    secrets.write_bytes(b"\xef\xbb\xbfkey: hunter2-secret\r\n")
    if command == "recover":
        rig.nssup("recover", "--secrets", secrets)
    else:
        rig.server.stop()
        rig.start("--secrets", secrets, plugin=NEEDS_SECRET)
    wait_for(lambda: canary_lives(volume.target))


def test_secrets_and_mount_flags_stay_where_they_belong(rig):
    rig.start("--log-level", "debug", variant="release")
    volume = rig.csi.create(secrets=SECRET, flags=["password=flag-secret"])
    volume.context["csi.storage.k8s.io/serviceAccount.tokens"] = '{"a":{"token":"token-secret"}}'
    words = ["hunter2-secret", "token-secret", "flag-secret"]
    rig.csi.stage(volume)
    rig.plugin.fail("NodePublishVolume", message="cannot use " + " or ".join(words))
    with refused("INTERNAL", *words):
        rig.csi.publish(volume)
    assert "cannot use ***" in rig.volume_status(volume)["last_error"]
    shown = rig.server.log + json.dumps(rig.status()) + rig.nssup("recover", "--dry-run",
                                                                  status=1).stdout
    assert not any(word in shown for word in words)
    written = (rig.state_dir / "checkpoint").read_bytes()
    assert [word.encode() in written for word in words] == [False, False, True]

    assert proc.memory_holds(rig.server.pid, b"hunter2-secret")
    rig.csi.down(volume)
    wait_for(lambda: not any(proc.memory_holds(rig.server.pid, word.encode())
                             for word in words[:2]), "the secrets to be wiped")


def start_among_labelled_mounts(rig, *options):
    """Returns this driver's volume and another's."""
    mounts.replace_root()
    kubelet = mounts.tmpfs("/var/lib/kubelet", "shared")
    rig.start_plugin()
    volumes = {}
    for driver in "test.csi.nssup", "other.csi.example":
        volume = volumes[driver] = dataclasses.replace(
            rig.csi.create(driver),
            staging=kubelet / f"plugins/kubernetes.io/csi/{driver}/ab12/globalmount",
            target=kubelet / f"pods/u1/volumes/kubernetes.io~csi/{driver}/mount")
        volume.staging.mkdir(parents=True)
        volume.target.parent.mkdir(parents=True)
        for path in volume.staging, volume.target:
            (path.parent / "vol_data.json").write_text(
                json.dumps({"driverName": driver, "volumeHandle": volume.id}))
        rig.csi.up(volume)
    rig.server.stop()

    rig.start("--orchestrator", "kubernetes", *options, roots=False)
    return volumes.values()


@pytest.mark.needs("broker")
def test_a_brokered_plugin_gains_no_mount_by_labelling_it(rig):
    profile = "--profile", rig.profile()
    ours, other = start_among_labelled_mounts(rig, *profile)
    assert [entry["id"] for entry in rig.status()["volumes"]] == [ours.id]
    (other.target.parent / "vol_data.json").write_text(
        json.dumps({"driverName": "test.csi.nssup", "volumeHandle": other.id}))
    rig.server.stop()
    rig.start("--orchestrator", "kubernetes", *profile, roots=False)
    assert rig.plugin.attempt(rig.csi, f"unmount('{other.target}')") == "EPERM"


def test_mounts_that_kubelet_labelled_with_this_driver_are_adopted(rig):
    ours, _ = start_among_labelled_mounts(rig)
    entry, = rig.status()["volumes"]
    assert (entry["id"], entry["staging_paths"], entry["target_paths"]) == (
        ours.id, [str(ours.staging)], [str(ours.target)])
    with refused("UNAVAILABLE", "still published"):
        rig.csi.unstage(ours)


def test_a_disk_that_is_mounted_only_at_publish_is_not_mounted_again_unasked(rig):
    rig.start(plugin=["--stage-at", "nothing"])
    volume = with_canary(rig, fs_type="ext4")
    mounts.unmount(volume.target)
    restart_and_recover(rig)
    assert summary(rig, volume) == ("PUBLISHED", "missing")


def test_a_stage_is_repeated_with_the_newest_publish_context(rig):
    rig.start()
    volume = rig.csi.create(mode="MULTI_NODE_MULTI_WRITER")
    for device in "/dev/xvdb", "/dev/xvdc":
        rig.csi.stage(volume, publish_context={"device": device})
    mounts.unmount(volume.staged)
    restart_and_recover(rig)
    mounts.unmount(volume.staged)
    rig.csi.publish(volume, publish_context={"device": "/dev/xvdd"})
    assert [call.request.publish_context["device"][-1]
            for call in rig.plugin.calls("NodeStageVolume")] == list("bccd")


def test_a_failed_repeat_for_a_volume_from_before_nssup_is_not_undone(rig):
    rig.start_plugin("--stage-at", "nothing")
    staged, inline = rig.csi.create(), rig.csi.ephemeral("inline")
    staged.staging.mkdir()
    rig.csi.up(staged)
    rig.csi.publish(inline)
    rig.server.stop()
    mounts.unmount(inline.target)
    rig.start(plugin=["--stage-at", "nothing"])
    for method, call, volume in (("NodeStageVolume", rig.csi.stage, staged),
                                 ("NodePublishVolume", rig.csi.publish, inline)):
        rig.plugin.fail(method)
        with refused("INTERNAL"):
            call(volume)
    assert restart_and_recover(rig)["volumes"] == []
    assert rig.plugin.calls("NodeUnstageVolume") == rig.plugin.calls("NodeUnpublishVolume") == []


def test_secrets_from_a_file_replace_good_ones_only_for_a_named_volume(rig):
    rig.start()
    volume = with_canary(rig, secrets=SECRET)
    (rig.dir / "secrets").write_text("key: other\n")
    for names, expected in ([], SECRET), ([volume.id], {"key": "other"}):
        mounts.unmount(volume.staged)
        rig.nssup("recover", "--secrets", rig.dir / "secrets", *names)
        assert dict(rig.plugin.calls("NodeStageVolume")[-1].request.secrets) == expected


def test_no_error_shows_a_secret_of_another_call_or_a_piece_of_one(rig):
    rig.start()
    volume = rig.csi.create(secrets={"a": "admin", "b": "admin-S3cr3t", "c": "admin"},
                            flags=["password=FLAGGED"])
    rig.csi.stage(volume)
    volume.secrets = {}
    for method, call in (("NodePublishVolume", lambda: rig.csi.publish(volume)),
                         ("NodeExpandVolume", lambda: rig.csi.expand(volume, 1))):
        rig.plugin.fail(method, message="admin-S3cr3t FLAGGED")
        with refused("INTERNAL"):
            call()
        assert rig.volume_status(volume)["last_error"].endswith(": ************ *******")
    assert "S3cr3t" not in rig.server.log and "FLAGGED" not in rig.server.log


def test_calls_that_failed_for_good_do_not_pile_up(rig):
    rig.start()
    unmounted = with_canary(rig)
    mounts.unmount(unmounted.target)
    rig.plugin.fail("NodePublishVolume", times=None)
    failing = dataclasses.replace(unmounted, target=rig.target_root / "failing")
    # With its stage and publish, they make the 64 calls after which nssup counts.
    for volume in failing, *(rig.csi.ephemeral(f"inline-{pod}") for pod in range(61)):
        with refused("INTERNAL"):
            rig.csi.publish(volume)
    wait_for(lambda: [entry["target_paths"] for entry in wait_idle(rig)["volumes"]] == [
        [str(unmounted.target)]])
    assert [call.request.target_path for call in rig.plugin.calls("NodeUnpublishVolume")] == [
        str(failing.target)]
    assert len(rig.plugin.calls("NodePublishVolume", unmounted)) == 2


def test_an_orphan_that_somebody_has_removed_is_struck_off(rig):
    rig.start()
    gone, emptied = with_canary(rig, "gone"), with_canary(rig, "emptied")
    for volume in gone, emptied:
        (volume.staging / "left").touch()
        rig.csi.down(volume)
        (volume.staging / "left").unlink()
    gone.staging.rmdir()
    orphans = json.loads(rig.nssup("recover", "--json").stdout)["orphans"]
    assert [orphan["path"] for orphan in orphans] == [str(emptied.staging)]
    assert emptied.staging.exists()


def test_the_back_off_starts_over_after_a_success(rig):
    rig.start()
    volume = with_canary(rig)
    other = second_target(rig, volume)
    for turn in 1, 2:
        mounts.unmount(other.target)
        lose_mounts(volume)
        rig.plugin.fail("NodePublishVolume")
        rig.csi.stage(volume)  # which has recovery see to the targets
        rig.server.wait_log("recovery is tried again in 1 s", turn)
        wait_for(lambda: canary_lives(volume.target) and canary_lives(other.target))
        rig.server.wait_log("recovery has finished\n", turn)
