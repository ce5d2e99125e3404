"""The directories that nssup makes before a call, and the paths that it refuses."""

import dataclasses
import os
import stat

import pytest

from selftests.rig import mounts, refused, run_as, wait_for


def test_the_staging_directory_that_swarm_never_makes(rig):
    rig.start_plugin()
    volume = rig.csi.create(fs_type="ext4")
    with refused("INVALID_ARGUMENT", "does not exist on node"):
        rig.csi.stage(volume)
    rig.server.stop()

    rig.start("--owner", "1000", "--fs-group", "999")
    rig.csi.up(volume)
    assert stat.S_IMODE(volume.staging.stat().st_mode) == 0o750
    run_as(1000, 999, "touch", volume.target / "written")
    rig.csi.down(volume)
    rig.assert_no_leaks()
    assert rig.status()["volumes"] == []


def test_parents_are_made_and_removed_with_their_last_user(rig):
    rig.start()
    one, two = (dataclasses.replace(rig.csi.create(name), staging=rig.staging_root / "a/b" / name,
                                    target=rig.target_root / "c/d" / name)
                for name in ("one", "two"))
    rig.csi.up(one)
    rig.csi.up(two)
    rig.csi.down(one)
    assert os.listdir(rig.staging_root / "a/b") == os.listdir(rig.target_root / "c/d") == ["two"]
    rig.server.restart()
    rig.csi.down(two)
    rig.assert_no_leaks()


def test_directories_of_the_orchestrator_stay(rig):
    rig.start()
    volume = dataclasses.replace(rig.csi.create(), target=rig.target_root / "pod/mount")
    volume.staging.mkdir()
    volume.target.parent.mkdir()
    rig.csi.down(rig.csi.up(volume))
    assert volume.staging.is_dir() and volume.target.parent.is_dir()


def test_a_directory_that_is_not_empty_stays(rig):
    rig.start()
    volume = rig.csi.up(rig.csi.create())
    (volume.staging / "note").write_text("kept")
    rig.csi.down(volume)
    assert (volume.staging / "note").read_text() == "kept"


def test_a_rejected_stage_leaves_nothing(rig):
    rig.start()
    with refused("NOT_FOUND"):
        rig.csi.stage(rig.csi.volume("absent"), rig.staging_root / "deep/er")
    rig.assert_no_leaks()
    assert rig.status()["volumes"] == []


def test_the_target_is_made_only_on_request(rig):
    rig.plugin.quirk("demand_target")
    rig.start()
    volume = rig.csi.create()
    rig.csi.stage(volume)
    with refused("INVALID_ARGUMENT", "target path"):
        rig.csi.publish(volume)
    rig.server.stop()

    rig.start("--create-target")
    rig.csi.publish(volume)
    block = rig.csi.create("block", block=True)
    rig.csi.stage(block)
    with refused("INVALID_ARGUMENT", "target path"):
        rig.csi.publish(block)
    rig.csi.unstage(block)
    rig.csi.down(volume)
    rig.assert_no_leaks()


@pytest.mark.parametrize("name", ["with space", "new\nline", "naïve-日本", "back\\slash", "end/",
                                  "./a//b"])
def test_odd_names_simply_work(rig, name):
    rig.start("--log-format", "json")
    volume = rig.csi.create()
    staging, target = f"{rig.staging_root}/{name}", f"{rig.target_root}/{name}"
    rig.csi.stage(volume, staging)
    rig.csi.publish(volume, target, staging_target_path=staging)
    assert rig.plugin.calls("NodePublishVolume")[0].request.target_path == target
    rig.server.restart()
    entry = rig.volume_status(volume)
    assert (entry["health"], entry["target_paths"]) == ("ok", [os.path.normpath(target)])
    assert len(rig.nssup("status").stdout.splitlines()) == 5
    rig.csi.unpublish(volume, target)
    rig.csi.unstage(volume, staging)
    rig.assert_no_leaks()


def escapes(rig, root):
    outside = rig.dir / "outside"
    outside.mkdir(exist_ok=True)
    (root / "link").symlink_to(outside)
    (root / "dangling").symlink_to(outside / "new")
    (root / "relative").symlink_to("../outside")
    (root / "file").touch()
    return [f"{outside}/new", f"{root}/../outside/new", f"{root}/a/../../outside/new",
            f"{root}/link/new", f"{root}/link", f"{root}/dangling", f"{root}/relative/new",
            f"{root}/file/new", f"{root}-twin/new", str(root), f"{root}/", "relative/new",
            f"{root}/new\0/../../outside", f"{root}/{'n' * 256}", f"{root}{'/name' * 1000}"]


def test_paths_that_leave_the_roots_are_refused(rig):
    rig.start()
    volume = rig.csi.create()
    for root, call in (rig.staging_root, rig.csi.stage), (rig.target_root, rig.csi.publish):
        for path in escapes(rig, root):
            with refused("INVALID_ARGUMENT", path.partition("\0")[0][:200], f"root: '{root}'"):
                call(volume, path)
        assert sorted(os.listdir(root)) == ["dangling", "file", "link", "relative"]
    for path in rig.dir / "outside", rig.staging_root / "link":
        with refused("INVALID_ARGUMENT", path):
            rig.csi.publish(volume, staging_target_path=path)
    assert os.listdir(rig.dir / "outside") == []
    assert rig.plugin.methods(volume) == ["CreateVolume"]
    assert rig.status()["volumes"] == []


def test_only_stage_and_publish_are_refused_for_their_path(rig):
    rig.start()
    volume = rig.csi.create()
    rig.csi.unpublish(volume, rig.dir / "outside")
    rig.csi.unstage(volume, rig.dir / "outside")
    assert rig.plugin.methods(volume)[1:] == ["NodeUnpublishVolume", "NodeUnstageVolume"]


def test_guards_warn_passes_such_a_path_on_but_makes_nothing(rig):
    rig.start("--guards", "warn")
    with refused("INVALID_ARGUMENT", "does not exist on node"):
        rig.csi.stage(rig.csi.create(), rig.dir / "outside")
    assert "--guards warn" in rig.server.log
    assert not (rig.dir / "outside").exists()


def test_a_request_that_lacks_a_field_is_the_plugins_to_judge(rig):
    rig.start()
    volume = rig.csi.create()
    for missing in {"volume_id": ""}, {"staging_target_path": ""}, {"volume_capability": None}:
        with refused("INVALID_ARGUMENT"):
            rig.csi.stage(volume, **missing)
    assert len(rig.plugin.calls("NodeStageVolume")) == 3
    rig.assert_no_leaks()


def test_a_broken_message_or_id_never_reaches_the_plugin(rig):
    rig.start()
    with refused("INVALID_ARGUMENT", "cannot be decoded"):
        rig.csi.raw("NodeStageVolume", b"\x0a\x7fshort")
    with refused("INVALID_ARGUMENT", "NUL"):
        rig.csi.stage(rig.csi.volume("a"), volume_id="a\0b")
    assert rig.plugin.calls("NodeStageVolume") == []


def test_unknown_fields_and_metadata_reach_the_plugin_as_they_came(rig):
    rig.start()
    volume = rig.csi.create()
    message = b"\xfa\x07\x03new" + rig.csi.encode(
        "NodeStageVolume", volume_id=volume.id, staging_target_path=volume.staging,
        volume_capability=volume.capability, secrets={"k": "v"}) + b"\xf8\x06\x01"
    rig.csi.raw("NodeStageVolume", message, metadata=[("x-trace", "7")])
    call, = rig.plugin.calls("NodeStageVolume")
    assert call.raw == message
    assert ("x-trace", "7") in call.metadata


def test_a_root_may_be_a_symlink(rig):
    (rig.dir / "alias").symlink_to(rig.target_root)
    rig.start("--target-root", rig.dir / "alias")
    volume = dataclasses.replace(rig.csi.create(), target=rig.dir / "alias/sub/target")
    rig.csi.up(volume)
    assert rig.volume_status(volume)["target_paths"] == [f"{rig.target_root}/sub/target"]
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_with_no_roots_any_path_but_the_state_directory_is_served(rig):
    rig.start(roots=False)
    volume = rig.csi.up(rig.csi.create())
    assert len(mounts.at(volume.target)) == 1
    for path in rig.state_dir / "inside", rig.dir:
        with refused("INVALID_ARGUMENT", "state directory"):
            rig.csi.publish(volume, path)
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_workers_exit_when_there_is_nothing_to_do(rig):
    rig.start()
    rig.csi.down(rig.csi.up(rig.csi.create()))
    children = f"/proc/{rig.server.pid}/task/{rig.server.pid}/children"
    wait_for(lambda: open(children).read().split() == [str(rig.plugin.pid)], "workers to exit")
