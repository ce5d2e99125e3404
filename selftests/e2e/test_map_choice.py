"""When a target is mapped, when it is walked instead, and when it is refused."""

import errno
import os

import pytest

from selftests.rig import maps, mounts, refused, run, run_as, trees, wait_for
from selftests.rig.maps import GROUP, MAP, OWNER, asking, ids, layers
from selftests.rig.syscalls import without
from selftests.rig.volumes import target_status, wait_idle

pytestmark = [pytest.mark.needs("alter"), pytest.mark.native]

AUTO = ["--ownership-method", "auto"]


def test_the_method_is_shown_and_a_key_beats_the_option(rig):
    rig.start("--fs-group", "2")
    walked, mapped = maps.staged(rig, "walked"), maps.staged(
        rig, "mapped", parameters={"nssup.ownership-method": " Map\n"})
    for volume in walked, mapped:
        rig.csi.publish(volume)
    assert [ids(volume.staged)[1] for volume in (walked, mapped)] == [2, GROUP]
    assert [[target_status(rig, volume)[key]
             for key in ("ownership_method", "mapped_owner", "mapped_group")]
            for volume in (walked, mapped)] == [["walk", None, None],
                                                ["map", None, {"on_disk": GROUP, "shown": 2}]]
    assert (f"ownership by map at '{mapped.target}': group {GROUP} shows as 2"
            in rig.nssup("status").stdout)
    with refused("INVALID_ARGUMENT", "nssup.ownership-method", "is not walk, map or auto"):
        rig.csi.create(parameters={"nssup.ownership-method": "shift"})


def test_a_tree_that_does_not_fit_is_walked_once(rig):
    rig.start(*MAP, "--fs-group-change", "Always")
    for number, (root, keys, why) in enumerate([
            ((OWNER, GROUP, 0o2750), {"fs_group": 2}, "not group-writable"),
            ((OWNER, GROUP, 0o770), {"fs_group": 2}, "not group-writable"),
            ((OWNER, 0, 0o2770), {"fs_group": 2}, "never maps id 0"),
            ((0, GROUP, 0o2770), {"owner": 2}, "never maps id 0"),
            ((OWNER, GROUP, 0o2770), {"owner": 2, "mode": "0700"}, "another mode"),
            ((OWNER, GROUP, 0o2770), {"fs_group": 2}, "unfinished")]):
        volume = maps.staged(rig, f"vol{number}", root)
        if why == "unfinished":
            os.setxattr(volume.staged, "user.nssup.unfinished-group", b"1")
        rig.csi.publish(asking(volume, **keys))
        rig.server.wait_log(f"walked and not mapped at '{volume.target}': .*{why}")
        assert layers(volume.target) == [False] and 2 in ids(volume.staged / "canary")

        before = maps.inodes(volume.staged)
        same = asking(volume, f"same{number}", **keys)
        other = asking(volume, f"other{number}", **keys | {next(iter(keys)): 3})
        rig.csi.publish(same)
        rig.csi.publish(other)
        assert (layers(same.target), layers(other.target)) == ([False], [True])
        assert 3 in ids(other.target / "canary") and maps.inodes(volume.staged) == before


def test_a_writer_that_asks_for_id_0_gets_a_walk(rig):
    rig.start(*MAP, "--owner", "0")
    volume = maps.staged(rig)
    rig.csi.publish(volume)
    assert layers(volume.target) == [False] and ids(volume.staged) == (0, GROUP)


def test_a_target_that_waits_for_anothers_walk_is_mapped(rig):
    rig.serve_faults()
    rig.start(*MAP)
    volume = maps.staged(rig, root=(0, 0, 0o755))
    first, second = asking(volume, "a", fs_group=2), asking(volume, "b", fs_group=3)
    walk = rig.faults.hold("own.sync.before")
    calls = [rig.csi.publish(first, wait=False)]
    walk.wait()
    calls.append(rig.csi.publish(second, wait=False))
    # Calls on a volume take turns, so the second has had its first by now.
    rig.csi.unpublish(asking(volume, "c"))
    assert not calls[1].done() and layers(second.target) == []
    walk.release()
    for call in calls:
        call.result()
    assert [ids(path / "canary")[1] for path in (volume.staged, first.target, second.target)] == [
        2, 2, 3]


@pytest.mark.parametrize("method, errors, code", [
    ("map", "warn", "FAILED_PRECONDITION"), ("auto", "fail", "UNAVAILABLE"),
    ("walk", "warn", None)])
def test_no_walk_runs_under_a_live_map(rig, method, errors, code):
    rig.start("--ownership-errors", errors)
    volume = maps.staged(rig, root=(0, 0, 0o750))
    reader = asking(volume, "reader", fs_group=2, ownership_method="map")
    writer = asking(volume, "writer", fs_group=3, ownership_method=method)
    rig.csi.publish(reader, readonly=True)
    before = maps.inodes(volume.staged)
    why = f"it is not walked while it is mapped at '{reader.target}'"
    if code:
        with refused(code, why):
            rig.csi.publish(writer)
    else:
        rig.csi.publish(writer)
        assert why in target_status(rig, writer)["warnings"][0]
    assert maps.inodes(volume.staged) == before
    run_as(5, 2, "cat", reader.target / "canary")

    rig.csi.unpublish(reader)
    if not code:
        rig.csi.unpublish(writer)
    rig.csi.publish(writer)
    assert ids(volume.staged / "canary") == (0, 3)


def test_a_map_outlasts_the_checkpoint(rig):
    rig.start(*MAP)
    volume = maps.staged(rig)
    rig.csi.publish(asking(volume, fs_group=2))
    rig.server.kill()
    run("rm", "-r", rig.state_dir)
    rig.start()
    rig.csi.publish(volume)
    rig.csi.publish(asking(volume, "walked", fs_group=3))
    assert ids(volume.target / "canary") == (OWNER, 2)


def test_a_second_target_gets_its_peers_map_whatever_the_workload_has_done(rig):
    rig.start(*MAP, "--owner", "2000", "--fs-group", "2")
    volume = maps.staged(rig)
    rig.csi.publish(volume)
    run_as(2000, 2, "chmod", "00700", volume.target)
    second = asking(volume, "second")
    rig.csi.publish(second)
    assert trees.entry(second.target) == (2000, 2, 0o700) and ids(volume.staged) == (OWNER, GROUP)


def test_a_requests_group_is_mapped_onto_a_shared_tree_and_never_walked(rig):
    rig.start(*AUTO, "--mount-group")
    for mode, shown in (0o2770, 2), (0o750, GROUP):
        volume = maps.staged(rig, f"vol{mode}", (OWNER, GROUP, mode), group=2,
                             mode="MULTI_NODE_MULTI_WRITER")
        before = maps.inodes(volume.staged)
        rig.csi.publish(volume)
        assert ids(volume.target)[1] == shown and maps.inodes(volume.staged) == before
    rig.server.wait_log("the group is not applied.*--fs-group-policy")


def test_a_reader_is_never_walked(rig):
    rig.start(*AUTO, "--fs-group", "2")
    private = maps.staged(rig, "private", (0, 0, 0o700))
    rig.csi.publish(private, readonly=True)
    assert "not readable by its group" in target_status(rig, private)["warnings"][0]
    assert ids(private.target) == (0, 0)

    # Under this access mode alone, the mount stays writable.
    writable = maps.staged(rig, "writable", (0, 0, 0o750), mode="MULTI_NODE_READER_ONLY")
    rig.csi.publish(writable)
    assert "never maps id 0" in target_status(rig, writable)["warnings"][-1]
    assert layers(writable.target) == [False] and ids(writable.target) == (0, 0)

    snapshot = maps.staged(rig, "snapshot", (0, 0, 0o750), mode="MULTI_NODE_READER_ONLY", group=7)
    rig.csi.publish(snapshot, readonly=True)
    run_as(5, 7, "cat", snapshot.target / "canary")

    # Nor does a reader pass for a target that has had its walk.
    rig.csi.unpublish(private)
    os.chown(private.staged, 0, 2)
    os.chmod(private.staged, 0o750)
    rig.csi.publish(private, readonly=True)
    rig.csi.publish(asking(private, "writer"))
    assert trees.not_right(private.staged, 2) == []


@pytest.mark.parametrize("kind, hidden, why", [
    ("fuse", None, "fuse has no ID-mapped mounts"),
    ("dir", ("mount_setattr", errno.ENOSYS), "needs the system call mount_setattr"),
    ("dir", ("unshare", errno.EPERM), "cannot make a user namespace.*seccomp"),
    ("dir", ("unshare", errno.ENOSPC), "user.max_user_namespaces")])
def test_where_it_cannot_work(rig, kind, hidden, why):
    rig.use_default_profile()
    rig.start(*MAP, "--fs-group", "2", prefix=without(*hidden) if hidden else ())
    volume = maps.staged(rig, root=(0, 0, 0o755), kind=kind)
    with refused("FAILED_PRECONDITION", "its ownership cannot be mapped"):
        rig.csi.publish(volume)
    rig.server.wait_log(f"cannot be mapped: .*{why}")
    assert not volume.target.exists() and ids(volume.staged) == (0, 0)
    assert wait_idle(rig)["healthy"]
    rig.csi.unpublish(volume)

    rig.csi.publish(asking(volume, ownership_method="auto"))
    rig.server.wait_log(f"walked and not mapped .*{why}")
    assert trees.not_right(volume.staged, 2) == []
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_a_refusal_is_not_final_while_the_target_is_mounted(rig):
    rig.start(*MAP, "--fs-group", "2")
    volume = maps.staged(rig, kind="fuse")
    rig.plugin.fail("NodeUnpublishVolume", "INVALID_ARGUMENT", times=None)
    with refused("UNAVAILABLE", "its ownership cannot be mapped"):
        rig.csi.publish(volume)


def test_a_refused_inline_volume_is_not_deleted(rig):
    rig.start(*MAP, "--fs-group", "2")
    volume = rig.csi.ephemeral("inline", kind="fuse")
    with refused("UNAVAILABLE", "its ownership cannot be mapped"):
        rig.csi.publish(volume)
    assert not rig.plugin.calls("NodeUnpublishVolume")
    rig.csi.unpublish(volume)
    rig.assert_no_leaks()


def test_a_mount_inside_the_target_is_not_hidden(rig):
    rig.start(*AUTO, "--fs-group", "2")
    volume = maps.staged(rig)
    gate = rig.plugin.gate("NodePublishVolume", when="after")
    call = rig.csi.publish(volume, wait=False)
    gate.wait()
    mounts.tmpfs(volume.target / "inner")
    gate.open()
    call.result()
    rig.server.wait_log("walked and not mapped .*something is mounted inside")
    assert mounts.at(volume.target / "inner") and ids(volume.staged)[1] == 2
    assert target_status(rig, volume)["ownership_method"] == "walk"


def test_a_shortage_is_no_reason_to_walk(rig):
    rig.faults.inject(errno.EAGAIN, "userns.fork")
    rig.start(*AUTO, "--fs-group", "2")
    volume = maps.staged(rig)
    with refused("UNAVAILABLE", "ownership is not applied"):
        rig.csi.publish(volume)
    assert layers(volume.target) == [], "Nomad would take the mount for a success"
    rig.csi.publish(volume)
    assert layers(volume.target) == [True] and ids(volume.staged)[1] == GROUP


def test_the_volume_command(rig):
    rig.start()
    target = rig.target_root / "data"
    rig.nssup("volume", "create", "data", "--parameter", "kind=dir", "--fs-group", "2", *MAP)
    maps.fill(rig.plugin.files("data"))
    rig.nssup("volume", "publish", "data", "--target", target)
    assert ids(target / "canary") == (OWNER, 2)
    rig.reboot()
    rig.server.start()
    wait_for(lambda: rig.status()["healthy"] and layers(target) == [True], "the map to be back")
    assert ids(target / "canary") == (OWNER, 2) and ids(rig.plugin.files("data"))[1] == GROUP


def test_a_block_volume_is_left_alone(rig):
    rig.start(*MAP, "--fs-group", "2")
    volume = rig.csi.up(rig.csi.create(block=True))
    assert layers(volume.target) == [False]
