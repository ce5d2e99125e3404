"""The test plugin by itself: other tests prove nothing unless it works and fails as they ask."""

import contextlib
import errno
import os
import shutil
import stat

import grpc
import pytest

from selftests.rig import mounts, process, refused, wait_for
from selftests.rig.volumes import canary_lives, kill_daemons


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


@pytest.mark.parametrize("quirk", ["lock_path", "lock_volume"])
def test_a_call_that_finds_its_lock_taken_is_aborted(rig, staged, quirk):
    rig.plugin.quirk(quirk)
    second = rig.target_root / "second"
    with rig.plugin.gate("NodePublishVolume", "helper", path=staged.target) as gate:
        hung = rig.csi.publish(staged, wait=False)
        gate.wait()
        with refused("ABORTED"):
            rig.csi.unpublish(staged)
        with refused("ABORTED") if quirk == "lock_volume" else contextlib.nullcontext():
            rig.csi.publish(staged, second)
    hung.result()
    rig.csi.publish(staged, second)
    assert canary_lives(staged.target) and canary_lives(second)


def test_a_leaked_lock_lasts_until_a_restart(rig, staged):
    rig.plugin.quirk("lock_volume")
    rig.plugin.quirk("leak_lock")
    rig.csi.publish(staged)
    rig.plugin.fail("NodePublishVolume")
    for code in "INTERNAL", "ABORTED", "ABORTED":
        with refused(code):
            rig.csi.publish(staged)
    rig.server.restart()
    rig.csi.publish(staged)


def test_a_slow_helper_outlives_the_plugin_and_a_retry_starts_another(rig, staged):
    with rig.plugin.gate("NodePublishVolume", "helper") as gate:
        for count in 1, 2:
            rig.csi.publish(staged, wait=False)
            gate.wait(count)
            rig.server.restart()
        assert not mounts.at(staged.target)
    wait_for(lambda: not gate.helpers)
    assert len(mounts.at(staged.target)) == 2


def test_only_kubelets_targets_are_parsed_and_a_dead_one_is_repaired(rig):
    rig.plugin.quirk("parse_target")
    rig.start_plugin("--node-caps", "")
    volume = rig.csi.create(kind="fuse")
    with refused("INTERNAL", "cannot find the pod"):
        rig.csi.publish(volume)
    volume.target = rig.target_root / "pods/1/volumes/kubernetes.io~csi/pv/mount"
    volume.target.parent.mkdir(parents=True)
    rig.csi.publish(volume)
    (volume.target / "canary").write_text("alive")
    kill_daemons(rig, volume)
    rig.csi.publish(volume)
    assert canary_lives(volume.target)


def test_a_daemon_answers_enotconn_during_an_outage_and_lives(rig):
    rig.plugin.quirk("disconnecting_daemon")
    rig.start_plugin()
    volume = rig.csi.up(create(rig, kind="fuse"))
    for text in "a longer text", "alive":
        (volume.target / "canary").write_text(text)
    daemon, = rig.plugin.daemons(volume)
    with rig.plugin.outage(volume):
        for look in os.stat, os.statvfs, os.listdir:
            with pytest.raises(OSError) as failure:
                look(volume.target)
            assert failure.value.errno == errno.ENOTCONN
    assert canary_lives(volume.target) and os.listdir(volume.target) == ["canary"]
    assert rig.plugin.daemons(volume) == [daemon]
    rig.csi.down(volume)
    wait_for(lambda: not process.is_alive(daemon))


def test_quirks_of_the_target(rig, staged):
    with rig.plugin.quirk("symlink_target"):
        rig.csi.publish(staged)
        rig.csi.publish(staged)
    assert staged.target.readlink() == staged.staged
    rig.csi.unpublish(staged)
    assert not staged.target.is_symlink() and canary_lives(staged.staged)
    with rig.plugin.quirk("ignore_readonly"):
        rig.csi.publish(staged, readonly=True)
    (staged.target / "written").touch()
    with rig.plugin.quirk("leave_target"):
        rig.csi.unpublish(staged)
    assert os.listdir(staged.target) == []


def test_quirks_on_a_dead_mount(rig):
    rig.start_plugin()
    volume = rig.csi.up(create(rig, kind="fuse", parameters={"bindfs": "-o attr_timeout=0"}))
    kill_daemons(rig, volume)
    with rig.plugin.quirk("stat_before_teardown"), refused("INTERNAL", "not connected"):
        rig.csi.unpublish(volume)
    with rig.plugin.quirk("stat_before_setup"), refused("INTERNAL", "not connected"):
        rig.csi.stage(volume)
    with rig.plugin.quirk("keep_broken_mount"):
        rig.csi.up(volume)
    assert len(rig.mounts()) == 2 and not rig.plugin.daemons(volume)
    rig.plugin.quirk("fail_after_clearing")
    with refused("INTERNAL", "was broken"):
        rig.csi.stage(volume)
    assert not mounts.at(volume.staged)
    rig.csi.stage(volume)
    assert rig.plugin.daemons(volume)


def test_a_stage_is_remembered_until_a_restart_and_then_made_up_for_at_publish(rig, staged):
    rig.plugin.quirk("remember_stage")
    rig.plugin.quirk("stage_at_publish")
    rig.csi.stage(staged)
    mounts.unmount(staged.staged)
    with refused("FAILED_PRECONDITION", "not staged"):
        rig.csi.up(staged)
    rig.server.restart()
    rig.csi.publish(staged)
    assert canary_lives(staged.target)


@pytest.mark.parametrize("quirk", ["secret_names_data", "context_names_data"])
def test_the_request_names_the_data(rig, staged, quirk):
    rig.plugin.quirk(quirk)
    other = create(rig, name="other", secrets={"remote": staged.id},
                   parameters={"source": staged.id})
    assert canary_lives(rig.csi.up(other).target)


def test_says_ok_and_mounts_no_disk(rig):
    rig.plugin.quirk("mount_no_disk")
    rig.start_plugin()
    volume = rig.csi.up(create(rig, fs_type="ext4"))
    assert volume.target.stat().st_dev == rig.dir.stat().st_dev
    assert mounts.at(volume.target) and not rig.loop_devices()


def test_a_mistyped_parameter_is_an_internal_error(rig):
    rig.plugin.quirk("check_parameters")
    rig.start_plugin()
    with refused("INTERNAL", "sorce"):
        rig.csi.create(parameters={"sorce": "a"})
    rig.csi.create(parameters={"source": "a"})


@pytest.mark.parametrize("quirk, capability", [("chroot_helper", "sys_chroot"),
                                               ("mount_to_create", "sys_admin")])
def test_quirks_that_need_a_capability(rig, quirk, capability):
    rig.plugin.quirk(quirk)
    rig.serve("setpriv", f"--bounding-set=-{capability}", f"--inh-caps=-{capability}",
              *rig.plugin.command("--endpoint", rig.socket))
    with refused("INTERNAL", "not permitted"):
        rig.csi.stage(create(rig, name="first"))
    rig.server.kill()
    rig.start_plugin()
    rig.csi.up(create(rig))
    assert len(rig.mounts()) == 2 and not mounts.below(rig.plugin.data_dir)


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
