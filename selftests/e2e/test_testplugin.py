"""The test plugin by itself: other tests prove nothing unless it works and fails as they ask."""

import contextlib
import os
import shutil
import stat

import grpc
import pytest

from selftests.rig import mounts, process, refused, wait_for


def create(rig, **options):
    volume = rig.csi.create(**options)
    volume.staging.mkdir()
    return volume


@pytest.fixture
def staged(rig):
    rig.start_plugin()
    volume = create(rig)
    rig.csi.stage(volume)
    (volume.staged / "canary").write_text("alive")
    return volume


@pytest.mark.parametrize("stage_at", ["subdir", "staging", "nothing"])
def test_every_kind_keeps_its_data_and_repeats_calls_after_a_kill(rig, stage_at):
    server = rig.start_plugin("--stage-at", stage_at)
    volumes = [create(rig, name="ext4", fs_type="ext4"), create(rig, name="xfs", fs_type="xfs"),
               create(rig, name="fuse", kind="fuse"), create(rig, name="tmpfs", kind="dir")]
    for volume in volumes:
        rig.csi.up(volume)
        (volume.target / "canary").write_text(volume.id)
    server.restart()
    for volume in volumes:
        rig.csi.up(volume)
        assert [entry.fs_type for entry in mounts.at(volume.target)] == [volume.id]
        assert len(mounts.at(volume.staged)) == (stage_at == "subdir")
        assert len(mounts.at(volume.staging)) == (stage_at == "staging")
        rig.csi.down(volume)
        rig.csi.down(volume)
        rig.csi.up(volume)
        assert (volume.target / "canary").read_text() == volume.id
        rig.csi.down(volume)
        volume.staging.rmdir()
    rig.assert_no_leaks()


def test_staging_path_must_exist(rig):
    rig.start_plugin()
    volume = rig.csi.create()
    with refused("INVALID_ARGUMENT", f"staging path {volume.staging} does not exist on node"):
        rig.csi.stage(volume)


@pytest.mark.parametrize("stage_at", ["subdir", "nothing"])
def test_block_device_stays_while_a_target_has_it(rig, stage_at):
    rig.start_plugin("--stage-at", stage_at)
    volume = rig.csi.up(create(rig, block=True))
    second = rig.target_root / "second"
    rig.csi.publish(volume, second)
    assert stat.S_ISBLK(second.stat().st_mode)
    volume.target.write_bytes(b"canary")
    rig.csi.unpublish(volume)
    assert second.read_bytes().startswith(b"canary")
    rig.csi.unpublish(volume, second)
    rig.csi.unstage(volume)
    rig.assert_no_leaks(directories=False)


def test_ephemeral_volume_ends_with_its_target(rig):
    rig.start_plugin()
    volume = rig.csi.ephemeral("inline", kind="loop")
    for _ in range(2):
        rig.csi.publish(volume)
        assert os.listdir(volume.target) == ["lost+found"]
        (volume.target / "file").touch()
        rig.csi.unpublish(volume)
    rig.assert_no_leaks()


def test_xfs_grows(rig):
    rig.start_plugin()
    volume = rig.csi.up(create(rig, fs_type="xfs"))
    before = rig.csi.stats(volume).usage[0].total
    rig.csi.expand(volume, 640 << 20)
    assert rig.csi.stats(volume).usage[0].total == before + (320 << 20)


def test_dead_fuse_mounts_are_replaced(rig):
    rig.start_plugin()
    volume = rig.csi.up(create(rig, kind="fuse"))
    (volume.target / "canary").touch()
    process.kill(*rig.plugin.daemons(volume))
    rig.csi.up(volume)
    assert os.listdir(volume.target) == ["canary"]
    assert len(rig.mounts()) == 2


def test_attachment_secrets_and_capabilities(rig):
    rig.start_plugin("--require-attach", "--require-secret", "key=value",
                     "--node-caps", "STAGE_UNSTAGE_VOLUME")
    volume = create(rig, secrets={"key": "value"})
    with refused("FAILED_PRECONDITION", "not attached"):
        rig.csi.stage(volume)
    rig.csi.attach(volume)
    with refused("INVALID_ARGUMENT", "secret 'key'"):
        rig.csi.stage(volume, secrets={})
    rig.csi.stage(volume)
    rig.csi.publish(volume, readonly=True)
    assert "ro" in mounts.at(volume.target)[0].options
    with refused("UNIMPLEMENTED"):
        rig.csi.stats(volume)
    rig.csi.down(volume)
    with refused("FAILED_PRECONDITION", "attached"):
        rig.csi.delete(volume)
    rig.csi.detach(volume)
    rig.csi.delete(volume)
    assert not rig.plugin.files(volume).exists()


def test_fails_and_lies_on_request(rig, staged):
    rig.plugin.fail("NodePublishVolume", volume="another", times=None)
    for when, layers in ("before", 0), ("after", 1):
        rig.plugin.fail("NodePublishVolume", "ABORTED", "no", when=when)
        with refused("ABORTED", "no"):
            rig.csi.publish(staged)
        assert len(mounts.at(staged.target)) == layers
    with rig.plugin.lie("NodeUnpublishVolume", times=None):
        rig.csi.unpublish(staged)
        rig.csi.unpublish(staged)
        assert mounts.at(staged.target)
    rig.csi.unpublish(staged)
    assert not staged.target.exists()
    assert [call.code for call in rig.plugin.calls("NodePublishVolume")] == ["ABORTED"] * 2


def test_gated_call_outlives_its_caller(rig, staged):
    gate = rig.plugin.gate("NodePublishVolume")
    future = rig.csi.publish(staged, wait=False, metadata=[("trace", "7")])
    gate.wait()
    future.cancel()
    wait_for(lambda: rig.plugin.calls("NodePublishVolume")[0].cancelled)
    assert not mounts.at(staged.target)
    gate.open()
    call = rig.plugin.wait_call("NodePublishVolume")
    assert (call.code, call.request.target_path) == ("OK", str(staged.target))
    assert ("trace", "7") in call.metadata
    assert mounts.at(staged.target)


def test_crashes_once_and_starts_late(rig, staged):
    rig.plugin.crash("NodePublishVolume", when="after")
    with refused("UNAVAILABLE"):
        rig.csi.publish(staged)
    with rig.plugin.gate("start") as gate:
        rig.server.restart(wait=None)
        gate.wait()
        assert not process.accepts(rig.socket)
    rig.server.wait_listening(rig.socket)
    rig.csi.publish(staged)
    assert (rig.plugin.starts, len(mounts.at(staged.target))) == (2, 1)


def test_stacking_and_recursive_delete_destroy_data(rig, staged):
    rig.plugin.quirk("stack")
    rig.plugin.quirk("delete_recursively")
    rig.csi.publish(staged)
    rig.csi.publish(staged)
    assert len(mounts.at(staged.target)) == 2
    with refused("INTERNAL", "busy"):
        rig.csi.unpublish(staged)
    assert os.listdir(rig.plugin.files(staged)) == []


def test_other_quirks(rig, staged):
    with rig.plugin.quirk("not_ready"):
        assert not rig.csi.probe().ready.value
    assert rig.csi.probe().ready.value
    with rig.plugin.quirk("demand_target"), refused("INVALID_ARGUMENT", "does not exist"):
        rig.csi.publish(staged)
    with rig.plugin.quirk("error_if_unmounted"), refused("INTERNAL", "not mounted"):
        rig.csi.unpublish(staged)
    mounts.unmount(staged.staged)
    with refused("FAILED_PRECONDITION", "not staged"):
        rig.csi.publish(staged)
    rig.plugin.quirk("bind_unmounted")
    rig.csi.publish(staged)
    assert mounts.at(staged.target) and os.listdir(staged.target) == []


def test_converges_after_a_kill_in_the_middle_of_any_call(rig):
    """Each program that the plugin runs kills it, once before and once after doing its work."""
    shims, armed = rig.dir / "shims", rig.dir / "armed"
    shims.mkdir()
    for name in ("losetup", "mkfs.ext4", "mount", "umount"):
        (shims / name).write_text(f"""#!/bin/sh
            once() {{ mkdir {armed}/{name}.$1 2>/dev/null && kill -9 $PPID; }}
            once before && exit 1
            {shutil.which(name)} "$@" || exit
            once after || true
            """)
        (shims / name).chmod(0o755)
    armed.mkdir()
    server = rig.start_plugin(env={"PATH": f"{shims}:{os.environ['PATH']}"})
    volume = create(rig, fs_type="ext4")

    def insist(step):
        for _ in range(8):
            with contextlib.suppress(grpc.RpcError):
                return step(volume)
            assert server.wait() == -9
            server.start()

    insist(rig.csi.up)
    assert (len(rig.mounts()), len(rig.loop_devices())) == (2, 1)
    insist(rig.csi.down)
    assert rig.plugin.starts == 9
    rig.assert_no_leaks(directories=False)
