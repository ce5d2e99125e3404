"""`nssup volume`: any driver on a plain host."""

import errno
import json

import pytest

from selftests.rig import build, mounts, refused, run_as, wait_for
from selftests.rig.volumes import canary_lives, kill_daemons, restart_and_recover, wait_idle

STRICT = ["--require-attach"]


def volume(rig, *words, **options):
    done = rig.nssup("volume", words[0], "data", "--json", *words[1:], **options)
    return json.loads(done.stdout)["volume"] if done.returncode == 0 else done.stderr


def changes(rig):
    return [call.method for call in rig.plugin.calls() if call.volume]


def test_each_verb_takes_the_steps_on_its_way(rig):
    rig.start(plugin=STRICT)
    target = rig.target_root / "srv/data"
    made = volume(rig, "create", "--fs-type", "ext4", "--size", "32Mi", "--mount-flag", "noatime",
                  "--parameter", "kind=loop", "--parameter", "nssup.owner=1000")
    assert made["state"] == "CREATED"
    request = rig.plugin.calls("CreateVolume")[0].request
    assert (dict(request.parameters), request.capacity_range.required_bytes) == (
        {"kind": "loop"}, 32 << 20)
    assert volume(rig, "publish", "--target", target, "--fs-group", "999")["state"] == "PUBLISHED"
    assert (target.stat().st_uid, target.stat().st_gid) == (1000, 999)
    run_as(1000, 999, "touch", target / "file")
    volume(rig, "publish", "--target", target)
    assert volume(rig, "detach")["state"] == "CREATED"
    rig.assert_no_leaks()
    assert volume(rig, "attach")["state"] == "NODE_READY"
    assert volume(rig, "delete") is None
    assert changes(rig) == [
        "CreateVolume", "ControllerPublishVolume", "NodeStageVolume", "NodePublishVolume",
        "NodeUnpublishVolume", "NodeUnstageVolume", "ControllerUnpublishVolume",
        "ControllerPublishVolume", "ControllerUnpublishVolume", "DeleteVolume"]
    assert not any(b"nssup." in call.raw for call in rig.plugin.calls())
    assert restart_and_recover(rig)["volumes"] == []


def test_the_last_unpublish_unstages(rig):
    rig.start()
    one, two = rig.target_root / "one", rig.target_root / "two"
    volume(rig, "create", "--parameter", "kind=dir")
    volume(rig, "publish", "--target", one)
    volume(rig, "publish", "--target", two, "--read-only")
    with pytest.raises(OSError, match="Read-only"):
        (two / "file").touch()
    assert "unpublish it first" in volume(rig, "publish", "--target", two, status=1)
    assert volume(rig, "unpublish", "--target", one)["target_paths"] == [str(two)]
    assert volume(rig, "unpublish")["state"] == "NODE_READY"
    rig.assert_no_leaks()


def test_a_step_that_the_plugin_lacks_is_a_plain_change_of_state(rig):
    rig.start(plugin=["--node-caps", "", "--controller-caps", "CREATE_DELETE_VOLUME"])
    volume(rig, "create", "--block")
    volume(rig, "publish", "--target", rig.target_root / "disk")
    assert (rig.target_root / "disk").is_block_device()
    volume(rig, "delete")
    assert changes(rig) == ["CreateVolume", "NodePublishVolume", "NodeUnpublishVolume",
                            "DeleteVolume"]
    rig.assert_no_leaks()


def test_it_works_with_no_supervisor_and_no_roots(rig):
    rig.use_default_profile()  # the broker needs roots
    plugin = ["--", *rig.plugin.command(*STRICT)]
    target = rig.dir / "mnt/data"
    assert "no supervisor is running" in volume(rig, "create", status=2)

    def alone(*words):
        rig.nssup("volume", words[0], "data", *words[1:], *plugin)

    alone("create", "--fs-type", "ext4")
    alone("publish", "--target", target)
    assert [entry.fs_type for entry in mounts.at(target)] == ["ext4"]
    assert rig.status()["volumes"][0]["state"] == "PUBLISHED"
    alone("delete")
    assert not target.parent.exists() and mounts.below("/run/nssup") == []
    rig.assert_no_leaks()


def test_a_volume_that_nssup_did_not_create_is_never_deleted(rig):
    rig.start()
    existing = rig.csi.create("existing")
    (rig.plugin.files(existing) / "canary").write_text("alive")
    volume(rig, "publish", "--volume-id", existing.id, "--context", "share=/a,b",
           "--access-mode", "MULTI_NODE_MULTI_WRITER", "--target", rig.target_root / "t")
    request = rig.plugin.calls("NodePublishVolume")[0].request
    assert (dict(request.volume_context), request.volume_capability.access_mode.mode) == (
        {"share": "/a,b"}, 5)
    volume(rig, "delete")
    assert canary_lives(rig.plugin.files(existing))
    assert rig.status()["volumes"] == []


def test_what_it_publishes_comes_back_after_a_reboot(rig):
    secrets = rig.dir / "secrets.json"
    secrets.write_text('{"key": "hunter2"}')
    needs = [*STRICT, "--require-secret", "key=hunter2"]
    target = rig.target_root / "data"
    rig.start(plugin=needs)
    volume(rig, "create", "--fs-type", "ext4", "--secrets", secrets)
    volume(rig, "publish", "--target", target)
    (target / "canary").write_text("alive")
    assert b"hunter2" not in (rig.state_dir / "checkpoint").read_bytes()
    rig.reboot()
    entry, = restart_and_recover(rig)["volumes"]
    assert (entry["state"], entry["needs_secrets"]) == ("NODE_READY", True)
    rig.reboot()
    rig.start("--secrets", secrets, plugin=needs)
    wait_for(lambda: canary_lives(target))


def test_refusals_leave_things_as_they_were(rig):
    rig.start()
    assert "create it first" in volume(rig, "attach", status=1)
    assert "nssup.owner" in volume(rig, "create", "--parameter", "nssup.owner=me", status=2)
    rig.plugin.fail("CreateVolume", "INVALID_ARGUMENT", "no such pool")
    assert "no such pool" in volume(rig, "create", status=1)
    assert rig.status()["volumes"] == []

    volume(rig, "create", "--parameter", "kind=dir")
    volume(rig, "create", "--parameter", "kind=dir")
    assert "other parameters" in volume(rig, "create", "--parameter", "kind=loop", status=1)
    assert "needs --target" in volume(rig, "publish", status=2)
    taken = mounts.tmpfs(rig.target_root / "taken")
    assert "something else is mounted" in volume(rig, "publish", "--target", taken, status=1)
    volume(rig, "unpublish")
    assert len(mounts.at(taken)) == 1
    assert "detach it first" in volume(rig, "attach", "--fs-type", "xfs", status=1)

    rig.plugin.fail("NodePublishVolume")
    volume(rig, "publish", "--target", rig.target_root / "t", status=1)
    restart_and_recover(rig)
    assert mounts.at(rig.target_root / "t") == []
    assert "cannot name a volume" in rig.nssup("volume", "create", "../x", status=2).stderr
    assert "unknown verb" in rig.nssup("volume", "mount", "x", status=2).stderr


def test_a_delete_that_was_refused_is_not_carried_out_later(rig):
    rig.start(plugin=["--stage-at", "nothing"])
    volume(rig, "create", "--parameter", "kind=dir")
    volume(rig, "publish", "--target", rig.target_root / "t")
    with rig.plugin.fail("NodeUnstageVolume", message="device is busy", times=None):
        assert "device is busy" in volume(rig, "delete", status=1)
    assert rig.plugin.calls("ControllerUnpublishVolume") == []
    assert [entry["state"] for entry in restart_and_recover(rig)["volumes"]] == ["CREATED"]
    assert rig.plugin.calls("DeleteVolume") == []


def test_a_target_cannot_hide_the_state_directory(rig):
    rig.use_default_profile()  # the broker needs roots
    rig.start(roots=False)
    volume(rig, "create", "--parameter", "kind=dir")
    assert "overlaps nssup's state" in volume(rig, "publish", "--target", rig.state_dir, status=2)
    assert rig.plugin.calls("NodePublishVolume") == []


def test_a_publish_that_could_not_be_recorded_is_not_carried_out_later(rig):
    faults = rig.faults
    rig.start()
    volume(rig, "create", "--parameter", "kind=dir")
    faults.inject(errno.ENOSPC, "store.write")
    assert "No space" in volume(rig, "publish", "--target", rig.target_root / "t", status=1)
    restart_and_recover(rig)
    rig.nssup("recover")
    assert rig.plugin.calls("NodePublishVolume") == []


def test_stats_pass_for_the_target_of_a_volume_that_has_no_id_yet(rig):
    rig.start()
    other = rig.csi.volume("other")
    rig.plugin.fail("CreateVolume", "UNAVAILABLE")
    volume(rig, "create", "--parameter", "kind=dir", status=1)
    with rig.plugin.gate("CreateVolume") as gate:
        publish = rig.spawn(build.nssup(), "volume", "publish", "data", "--target", other.target,
                            "--state-dir", rig.state_dir)
        gate.wait()
        with refused("NOT_FOUND"):
            rig.csi.stats(other)
    assert publish.wait() == 0


def test_a_heal_that_has_worked_leaves_no_error(rig):
    rig.start()
    target = rig.target_root / "data"
    volume(rig, "create", "--parameter", "kind=fuse")
    volume(rig, "publish", "--target", target)
    (target / "canary").write_text("alive")
    kill_daemons(rig, rig.status()["volumes"][0]["id"])
    wait_for(lambda: canary_lives(target), "the heal")
    assert wait_idle(rig)["volumes"][0]["last_error"] is None
    assert "cannot recover" not in rig.server.log
