"""What nssup does about orchestrators that forget, and plugins that lie."""

import dataclasses
import os
import signal

import grpc
import pytest

from selftests.rig import mounts, refused, run, wait_for
from selftests.rig.volumes import (kill_daemons, second_target, signal_daemons, wait_idle,
                                   with_canary)


@pytest.mark.parametrize("place", ["subdir", "staging", "nothing"])
def test_what_a_stage_really_mounted_is_recorded(rig, place):
    rig.start(plugin=["--stage-at", place])
    volume = with_canary(rig)
    staging, target = rig.volume_status(volume)["paths"]
    expected = {"subdir": [str(volume.staged)], "staging": [str(volume.staging)], "nothing": []}
    assert [mount["path"] for mount in staging["mounts"]] == expected[place]
    assert (staging["state"], staging["health"]) == ("VOL_READY", "ok")
    assert target["state"] == "PUBLISHED"
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_a_publish_stages_again_when_the_staging_mount_has_gone(rig):
    rig.plugin.quirk("bind_unmounted")
    rig.start()
    volume = with_canary(rig, fs_type="ext4")
    rig.csi.unpublish(volume)
    mounts.unmount(volume.staged)
    assert rig.volume_status(volume)["health"] == "missing"
    rig.csi.publish(volume)
    assert (volume.target / "canary").read_text() == "alive"
    assert rig.plugin.methods(volume)[-2:] == ["NodeStageVolume", "NodePublishVolume"]


@pytest.mark.parametrize("how", ["fails", "lies", "replaced", "unstaged"])
def test_a_publish_never_binds_an_empty_directory(rig, how):
    rig.plugin.quirk("bind_unmounted")
    rig.start()
    volume = rig.csi.create(fs_type="ext4")
    volume.staging.mkdir()
    rig.csi.stage(volume)
    if how == "unstaged":
        rig.csi.unstage(volume)
    else:
        mounts.unmount(volume.staged)
    if how == "replaced":
        mounts.tmpfs(volume.staged)
    (rig.plugin.lie if how == "lies" else rig.plugin.fail)("NodeStageVolume")
    with refused("UNAVAILABLE" if how == "lies" else "FAILED_PRECONDITION", volume.staging):
        rig.csi.publish(volume)
    assert rig.plugin.calls("NodePublishVolume") == []
    assert not volume.target.exists()


def test_a_publish_that_mounted_nothing_is_not_passed_off_as_done(rig):
    rig.start()
    volume = rig.csi.create()
    rig.csi.stage(volume)
    rig.plugin.lie("NodePublishVolume")
    with refused("UNAVAILABLE", "nothing is mounted"):
        rig.csi.publish(volume)
    rig.csi.publish(volume)
    assert len(mounts.at(volume.target)) == 1


def test_one_volumes_path_is_never_given_to_another(rig):
    rig.plugin.quirk("delete_recursively")
    rig.start()
    first = with_canary(rig, "first")
    second = rig.csi.create("second")
    with refused("ALREADY_EXISTS", first.id):
        rig.csi.stage(second, first.staging)
    rig.csi.stage(second)
    for target in first.target, first.target / "inside":
        with refused("ALREADY_EXISTS", first.id):
            rig.csi.publish(second, target)
    with refused("ALREADY_EXISTS", first.id):
        rig.csi.publish(second, staging_target_path=first.staging)
    rig.csi.unpublish(second, first.target)
    assert rig.plugin.methods(second) == ["CreateVolume", "NodeStageVolume"]
    assert os.listdir(first.target) == ["canary"]

    mounts.unmount(first.target)
    rig.csi.publish(second, first.target)
    assert rig.volume_status(first)["target_paths"] == []


def test_a_mount_is_not_hidden_from_above(rig):
    rig.start()
    first = rig.csi.up(dataclasses.replace(rig.csi.create("a"), target=rig.target_root / "x/y"))
    second = rig.csi.create("b")
    rig.csi.stage(second)
    with refused("ALREADY_EXISTS", first.target):
        rig.csi.publish(second, rig.target_root / "x")


@pytest.mark.parametrize("kind, caps", [("dir", "STAGE_UNSTAGE_VOLUME"), ("fuse", ""),
                                        ("loop", "STAGE_UNSTAGE_VOLUME")])
def test_repeated_publishes_do_not_stack(rig, kind, caps):
    rig.plugin.quirk("stack")
    rig.start(plugin=["--node-caps", caps])
    volume = rig.csi.create(kind=kind, parameters={"bindfs": "-o nonempty"})
    if caps:
        rig.csi.stage(volume)
    rig.csi.publish(volume)
    other = second_target(rig, volume)
    before = rig.mounts()
    for _ in range(3):
        rig.csi.publish(volume)
        rig.csi.publish(other)
    assert rig.mounts() == before
    assert len(rig.plugin.calls("NodePublishVolume")) == 8


@pytest.mark.parametrize("busy", [False, True])
def test_layers_are_peeled_before_a_plugin_that_deletes(rig, busy):
    rig.plugin.quirk("delete_recursively")
    rig.start()
    volume = with_canary(rig, fs_type="ext4")
    other = second_target(rig, volume)
    for _ in range(3):
        mounts.bind(volume.staged, volume.target)
    assert len(mounts.at(other.target)) > 3
    held = open(other.target / "canary") if busy else None
    rig.csi.unpublish(volume)
    assert mounts.at(volume.target) == []
    assert len(mounts.at(other.target)) == 1
    assert (other.target / "canary").read_text() == "alive"
    if held:
        assert held.read() == "alive"
        held.close()
    rig.csi.down(other)
    rig.assert_no_leaks()


@pytest.mark.needs("clone")
def test_unstacking_one_target_does_not_expose_an_old_mount_in_another(rig):
    rig.plugin.quirk("delete_recursively")
    rig.start()
    volume = with_canary(rig)
    other = second_target(rig, volume)
    assert rig.plugin.attempt(rig.csi, f"mount('newer', '{volume.target}', 'tmpfs')") == "ok"
    (volume.target / "newer").write_text("kept")
    assert os.listdir(other.target) == ["newer"]
    rig.csi.unpublish(volume)
    assert mounts.at(volume.target) == []
    assert (other.target / "newer").read_text() == "kept"
    assert (rig.plugin.files(volume) / "canary").read_text() == "alive"
    rig.csi.down(other)
    rig.assert_no_leaks()


def test_an_ok_going_down_needs_the_kernels_word(rig):
    rig.start()
    volume = with_canary(rig)
    for method, call, state in (("NodeUnpublishVolume", rig.csi.unpublish, "NODE_UNPUBLISH"),
                                ("NodeUnstageVolume", rig.csi.unstage, "NODE_UNSTAGE")):
        rig.plugin.lie(method)
        with refused("UNAVAILABLE", "still mounted"):
            call(volume)
        entry = rig.volume_status(volume)
        assert entry["state"] == state and "still mounted" in entry["last_error"]
        rig.nssup("status", status=1)
        call(volume)
    rig.assert_no_leaks()


def test_unstage_waits_for_the_last_target(rig):
    rig.start()
    volume = with_canary(rig)
    other = second_target(rig, volume)
    rig.csi.unpublish(volume)
    rig.server.restart()
    with refused("UNAVAILABLE", other.target):
        rig.csi.unstage(volume)
    assert rig.plugin.calls("NodeUnstageVolume") == []
    rig.csi.down(other)
    rig.assert_no_leaks()


def test_unstage_first_undoes_a_publish_that_failed(rig):
    rig.start()
    volume = rig.csi.create()
    rig.csi.stage(volume)
    rig.plugin.fail("NodePublishVolume")
    with refused("INTERNAL", "failed on request"):
        rig.csi.publish(volume)
    rig.csi.unstage(volume)
    assert rig.plugin.methods(volume)[-2:] == ["NodeUnpublishVolume", "NodeUnstageVolume"]
    assert rig.status()["volumes"] == []


def test_a_failed_call_going_down_is_repeated_before_anything_goes_up(rig):
    rig.start()
    volume = with_canary(rig)
    rig.csi.unpublish(volume)
    rig.plugin.fail("NodeUnstageVolume")
    with refused("INTERNAL"):
        rig.csi.unstage(volume)
    rig.csi.publish(volume)
    assert rig.plugin.methods(volume)[-4:] == ["NodeUnstageVolume", "NodeUnstageVolume",
                                               "NodeStageVolume", "NodePublishVolume"]
    assert (volume.target / "canary").read_text() == "alive"


def test_a_volume_may_have_several_staging_paths(rig):
    rig.start()
    volume = with_canary(rig)
    other = rig.csi.up(dataclasses.replace(volume, staging=rig.staging_root / "ro",
                                           target=rig.target_root / "ro"))
    rig.csi.down(volume)
    assert (other.target / "canary").read_text() == "alive"
    rig.csi.down(other)
    rig.assert_no_leaks()


def test_a_cancelled_unstage_finishes_before_the_next_stage_begins(rig):
    rig.start()
    volume = with_canary(rig)
    rig.csi.unpublish(volume)
    gate = rig.plugin.gate("NodeUnstageVolume", volume=volume)
    unstage = rig.csi.unstage(volume, wait=False)
    gate.wait()
    unstage.cancel()
    stage = rig.csi.stage(volume, wait=False)
    rig.csi.down(with_canary(rig, "beside"))
    assert not stage.done()
    gate.open()
    stage.result()
    slow, following = rig.plugin.calls(volume=volume)[-2:]
    assert (slow.code, slow.cancelled) == ("OK", False)
    assert slow.ended <= following.started
    assert len(mounts.at(volume.staged)) == 1


def test_a_call_outlives_its_caller(rig):
    rig.start()
    volume = rig.csi.create()
    gate = rig.plugin.gate("NodeStageVolume")
    stage = rig.csi.stage(volume, wait=False, timeout=50)
    gate.wait()
    stage.cancel()
    assert rig.plugin.calls("NodeStageVolume")[0].time_remaining > 500
    assert rig.volume_status(volume)["state"] == "NODE_STAGE"
    rig.server.signal(signal.SIGTERM)
    rig.server.wait_log("stopping")
    gate.open()
    assert rig.server.wait() == 0
    assert rig.volume_status(volume)["state"] == "VOL_READY"


def test_statistics_pass_while_the_volume_is_busy(rig):
    rig.start()
    volume = with_canary(rig)
    gate = rig.plugin.gate("NodeExpandVolume")
    expand = rig.csi.expand(volume, 1 << 30, wait=False)
    gate.wait()
    unpublish = rig.csi.unpublish(volume, wait=False)
    assert rig.csi.stats(volume).usage
    assert rig.plugin.calls("NodeUnpublishVolume") == []
    gate.open()
    expand.result()
    unpublish.result()


def insist(call, volume):
    """A short --call-timeout also binds the calls that are meant to succeed."""
    wait_for(lambda: not call(volume, wait=False).exception(), "the call to succeed")


def test_after_the_call_timeout_a_call_is_uncertain(rig):
    rig.start("--call-timeout", "2s")
    volume = rig.csi.create()
    gate = rig.plugin.gate("NodeStageVolume", when="after")
    with pytest.raises(grpc.RpcError) as failure:
        rig.csi.stage(volume)
    assert failure.value.code().name in ("UNAVAILABLE", "DEADLINE_EXCEEDED")
    assert rig.volume_status(volume)["state"] == "NODE_STAGE"
    gate.wait()
    gate.open()
    insist(rig.csi.unstage, volume)
    rig.assert_no_leaks()


def test_a_plugin_that_dies_in_a_call_is_unavailable_and_not_internal(rig):
    rig.start()
    volume = rig.csi.create()
    rig.plugin.crash("NodeStageVolume", when="after")
    with refused("UNAVAILABLE"):
        rig.csi.stage(volume)
    wait_for(lambda: rig.volume_status(volume)["state"] == "VOL_READY")


@pytest.mark.parametrize("lenient", [False, True])
def test_a_plugin_that_fails_on_what_is_not_mounted(rig, lenient):
    rig.plugin.quirk("error_if_unmounted")
    rig.start(*["--unmounted-ok"] * lenient)
    volume = with_canary(rig)
    mounts.unmount(volume.target)
    if lenient:
        rig.csi.unpublish(volume)
    else:
        with refused("INTERNAL", "not mounted"):
            rig.csi.unpublish(volume)
    assert len(rig.plugin.calls("NodeUnpublishVolume")) == 1
    rig.csi.unstage(volume)
    assert rig.status()["volumes"] == []


def test_a_dead_mount_blocks_neither_publish_nor_teardown(rig):
    rig.start("--heal", "off")
    volume = with_canary(rig, kind="fuse")
    kill_daemons(rig, volume)
    rig.csi.publish(volume)
    assert (volume.target / "canary").read_text() == "alive"
    wait_idle(rig)  # a new staging mount is followed by a recovery, which would heal the next death
    kill_daemons(rig, volume)
    rig.plugin.fail("NodeUnpublishVolume", message="stat: transport endpoint is not connected")
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_hung_volumes_hold_up_nothing_else(rig):
    rig.start()
    hung = [with_canary(rig, f"hung-{i}", kind="fuse") for i in range(10)]
    for volume in hung:
        signal_daemons(rig, volume, signal.SIGSTOP)
    recovering = rig.spawn(rig.server.command[0], "recover", "--state-dir", rig.state_dir)
    assert rig.csi.probe().ready.value
    rig.csi.down(with_canary(rig, "well"))
    assert recovering.wait() == 1
    assert [entry["health"] for entry in rig.status()["volumes"]] == ["hung"] * 10
    rig.csi.unpublish(hung[0])
    assert mounts.at(hung[0].target) == []
    assert len(rig.mounts()) == 19

    for volume in hung:
        signal_daemons(rig, volume, signal.SIGCONT)
    wait_for(lambda: rig.status()["healthy"], "the volumes to answer again")


def test_it_can_be_added_to_a_live_node_and_taken_off_again(rig):
    rig.start_plugin()
    volumes = [rig.csi.create(name) for name in ("kept", "dropped")]
    for volume in volumes:
        volume.staging.mkdir()
        rig.csi.up(volume)
    rig.server.stop()

    rig.start("--fs-group", "999")
    kept, dropped = volumes
    rig.csi.publish(kept)
    assert rig.volume_status(kept)["state"] == "PUBLISHED"
    assert kept.target.stat().st_gid == 0
    rig.csi.down(dropped)
    before = rig.mounts()
    assert len(before) == 2
    assert rig.server.stop() == 0
    assert rig.mounts() == before

    rig.start_plugin()
    rig.csi.down(kept)
    rig.assert_no_leaks(directories=False)


def test_raw_block_volumes(rig):
    rig.start("--owner", "1000", "--fs-group", "999")
    volume = rig.csi.up(rig.csi.create(block=True))
    assert volume.target.is_block_device() and volume.target.stat().st_uid == 0
    with open(volume.target, "r+b") as device:
        device.write(b"alive")
    mounts.bind(volume.target, volume.target)
    rig.server.restart()
    wait_for(lambda: len(mounts.at(volume.target)) == 1, "the copy to be peeled")
    assert rig.volume_status(volume)["block"]
    rig.csi.down(volume)
    with open(rig.csi.up(volume).target, "rb") as device:
        assert device.read(5) == b"alive"
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_ephemeral_inline_volumes(rig):
    rig.start()
    volume = rig.csi.ephemeral("inline", kind="loop", fs_type="ext4")
    rig.csi.publish(volume)
    (volume.target / "canary").write_text("alive")
    rig.server.restart()
    entry = rig.volume_status(volume)
    assert (entry["state"], entry["ephemeral"], entry["staging_paths"]) == ("PUBLISHED", True, [])
    rig.csi.publish(volume)
    assert (volume.target / "canary").read_text() == "alive"
    rig.csi.unpublish(volume)
    rig.assert_no_leaks()


def test_xfs_grows(rig):
    rig.start()
    volume = with_canary(rig, fs_type="xfs")
    before = os.statvfs(volume.target).f_blocks
    assert rig.csi.expand(volume, 1 << 30).capacity_bytes == 1 << 30
    assert os.statvfs(volume.target).f_blocks > 2 * before
    assert run("cat", volume.target / "canary").stdout == "alive"
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_a_publish_over_a_leftover_mount_shows_the_volume(rig):
    rig.plugin.quirk("stack")
    leftover = mounts.tmpfs(rig.target_root / "vol", "shared")
    rig.start()
    volume = rig.csi.create(fs_type="ext4")
    assert volume.target == leftover
    rig.csi.stage(volume)
    rig.csi.publish(volume)
    assert (volume.target / "lost+found").exists()


def test_different_layers_on_a_path_that_nssup_does_not_know_are_left_alone(rig):
    rig.start()
    volume = rig.csi.volume("nobody")
    for _ in range(2):
        mounts.tmpfs(volume.target)
    with refused("NOT_FOUND"):
        rig.csi.unpublish(volume)
    assert len(mounts.at(volume.target)) == 2


def test_layers_over_a_directory_that_is_not_empty_are_peeled_too(rig):
    rig.use_default_profile()  # a brokered plugin may not unmount the layer that is left
    rig.start()
    volume = rig.csi.create()
    volume.target.mkdir()
    (volume.target / "stray").touch()
    rig.csi.up(volume)
    second_target(rig, volume)
    mounts.tmpfs(volume.target)
    with refused("INTERNAL", "not empty"):
        rig.csi.unpublish(volume)
    assert os.listdir(volume.target) == ["stray"]


def test_a_refused_call_changes_no_record(rig):
    rig.start_plugin()
    volume = rig.csi.create()
    volume.staging.mkdir()
    rig.csi.stage(volume)
    rig.server.stop()
    rig.start()
    with refused("NOT_FOUND"):
        rig.csi.publish(dataclasses.replace(volume, id="typo"))
    rig.csi.publish(volume)
    mounts.unmount(second_target(rig, volume).target)
    with refused("INVALID_ARGUMENT"):
        rig.csi.publish(volume, staging_target_path="")
    with refused("UNAVAILABLE", "still published"):
        rig.csi.unstage(volume)
    assert len(rig.volume_status(volume)["target_paths"]) == 2


def test_a_live_target_never_gets_a_final_code_for_its_staging_path(rig):
    rig.start()
    volume = with_canary(rig)
    mounts.unmount(volume.staged)
    rig.plugin.fail("NodeStageVolume")
    with refused("UNAVAILABLE", "cannot be staged again"):
        rig.csi.publish(volume)


def test_a_mount_that_comes_after_its_timeout_and_its_unpublish_is_taken_down(rig):
    rig.start("--call-timeout", "3s")
    volume = rig.csi.create()
    insist(rig.csi.stage, volume)
    late = rig.plugin.gate("NodePublishVolume")
    assert rig.csi.publish(volume, wait=False).exception()
    insist(rig.csi.unpublish, volume)
    late.open()
    rig.plugin.wait_call("NodePublishVolume")
    wait_for(lambda: rig.volume_status(volume)["state"] == "VOL_READY")
    assert mounts.at(volume.target) == []
