"""The checkpoint under a running supervisor: write-ahead, damage, versions and a full disk."""

import os
import pathlib
import signal
import struct
import zlib

from selftests.released import checkpoint
from selftests.rig import disk, mounts, proc, refused
from selftests.rig.volumes import canary_lives, restart_and_recover, second_target, with_canary

SAMPLES = pathlib.Path(__file__).parent / "data"


def test_intent_is_durable_before_the_plugin_hears_and_the_result_before_the_caller(rig):
    faults = rig.faults
    rig.start()
    volume = rig.csi.create()
    for call in rig.csi.stage, rig.csi.publish, rig.csi.unpublish, rig.csi.unstage:
        faults.clear()
        call(volume)
        order = [name for name in faults.names()
                 if name in ("store.sync.after", "call.before", "answer.before")]
        assert order == ["store.sync.after", "call.before", "store.sync.after", "answer.before"]


def test_it_compacts_itself(rig):
    rig.start()
    kept, busy = with_canary(rig, "kept"), rig.csi.create("busy")
    busy.context["padding"] = "x" * 3000
    for _ in range(20):
        rig.csi.down(rig.csi.up(busy))
    assert (rig.state_dir / "checkpoint").stat().st_size < 100_000
    assert [entry["id"] for entry in restart_and_recover(rig)["volumes"]] == [kept.id]


def publish_many(rig, volume, first, last):
    return [second_target(rig, volume, f"target-{n:03}") for n in range(first, last)]


def recorded_targets(rig):
    entry, = rig.status()["volumes"]
    return entry["target_paths"]


def test_what_a_change_writes_does_not_grow_with_the_targets(rig):
    def bytes_for_each_repeat(target, count):
        """With the compactions that they cause."""
        before = proc.total(f"{rig.server.pid}/task/{writer}", "io", "wchar")
        for _ in range(count):
            rig.csi.unpublish(target)
            rig.csi.publish(target)
        return (proc.total(f"{rig.server.pid}/task/{writer}", "io", "wchar") - before) / count

    rig.start()
    writer = max(map(int, os.listdir(f"/proc/{rig.server.pid}/task")))
    volume = rig.csi.create()
    volume.context["padding"] = "x" * 4000
    rig.csi.up(volume)
    target = publish_many(rig, volume, 0, 10)[0]
    few = bytes_for_each_repeat(target, 30)
    publish_many(rig, volume, 10, 60)
    assert bytes_for_each_repeat(target, 30) < 1.5 * few


def test_changes_to_single_paths_survive_a_kill(rig):
    rig.start()
    volume = with_canary(rig)
    targets = publish_many(rig, volume, 0, 12)
    rig.csi.unpublish(targets.pop(3))
    mounts.unmount(targets[5].target)
    rig.csi.publish(targets[5])
    rig.server.kill()
    assert recorded_targets(rig) == [str(each.target) for each in (volume, *targets)]


def test_the_first_release_never_sees_paths_that_have_changed_since(rig):
    """It takes a Volume with no paths for gone, and a record of an unknown kind for damage."""
    kind = checkpoint.record_class(SAMPLES / "released/0.1.0")

    def as_it_reads():
        records = list(checkpoint.records((rig.state_dir / "checkpoint").read_bytes(), kind))
        volumes = [record.volume for record in records if record.HasField("volume")]
        return len(volumes[-1].sites), all(record.WhichOneof("kind") for record in records)

    rig.start()
    volume = with_canary(rig)
    rig.csi.unpublish(publish_many(rig, volume, 0, 12)[0])
    assert as_it_reads() == (0, False)
    restart_and_recover(rig)
    rig.server.signal(signal.SIGTERM)
    assert rig.server.wait() == 0
    assert as_it_reads() == (13, True)


def test_damage_is_kept_aside_salvaged_and_made_up_from_the_kernel(rig):
    rig.start()
    volume = with_canary(rig, "hit")
    other = second_target(rig, volume)
    spared = with_canary(rig, "spared")
    rig.server.kill()
    path = rig.state_dir / "checkpoint"
    damaged = path.read_bytes().replace(b"second", b"SECOND")
    path.write_bytes(damaged)
    assert "damaged" in rig.nssup("status", status=1).stdout

    status = restart_and_recover(rig)
    assert "is damaged" in rig.server.log and "checkpoint.damaged.1" in rig.server.log
    assert (rig.state_dir / "checkpoint.damaged.1").read_bytes() == damaged
    assert {entry["id"]: entry["target_paths"] for entry in status["volumes"]} == {
        "hit": [str(volume.target), str(other.target)], "spared": [str(spared.target)]}
    rig.csi.unpublish(volume)
    with refused("UNAVAILABLE", other.target):
        rig.csi.unstage(volume)


def test_a_newer_format_is_refused_untouched(rig):
    rig.state_dir.mkdir()
    header = b"NSSUPCKP" + struct.pack("<I", 2)
    newer = header + struct.pack("<I", zlib.crc32(header)) + b"of the future"
    (rig.state_dir / "checkpoint").write_bytes(newer)
    assert rig.start(wait=None).wait() == 1
    assert "version 2" in rig.server.log
    assert "version 2" in rig.nssup("status", status=1).stderr
    assert (rig.state_dir / "checkpoint").read_bytes() == newer


def test_on_a_full_disk_new_work_is_refused_and_teardown_works(rig):
    mounts.tmpfs(rig.state_dir, options="size=512k,mode=700")
    rig.start()
    volume, late = with_canary(rig), rig.csi.create("late")
    late.context["padding"] = "x" * 40000
    with disk.full(rig.state_dir):
        with refused("UNAVAILABLE", "No space"):
            rig.csi.stage(late)
        assert rig.plugin.calls("NodeStageVolume", late) == []
        restart_and_recover(rig)
        assert canary_lives(volume.target)
        rig.csi.down(volume)
        rig.assert_no_leaks()
    rig.csi.stage(late)


def test_a_file_of_version_1_opens_whole(rig):
    """It was written in another boot, with roots in /run/v1, so all of it is to be brought back."""
    rig.state_dir.mkdir()
    (rig.state_dir / "checkpoint").write_bytes((SAMPLES / "checkpoint-v1").read_bytes())
    base = mounts.tmpfs("/run/v1", "shared")
    (base / "targets/pod").mkdir(parents=True)
    status = rig.status()
    assert status["plugin"]["name"] == "test.csi.nssup"
    assert {entry["id"]: (entry["name"], entry["block"], entry["ephemeral"], entry["needs_secrets"],
                          entry["target_paths"]) for entry in status["volumes"]} == {
        "plain": (None, False, False, True, ["/run/v1/targets/pod/plain"]),
        "block": (None, True, False, False, ["/run/v1/targets/block"]),
        "inline": (None, False, True, False, ["/run/v1/targets/inline"]),
        "managed": ("managed", False, False, False, ["/run/v1/targets/managed"])}

    rig.start_plugin()
    for name in "plain", "managed":
        rig.csi.create(name)
    (rig.dir / "secrets").write_text("key: value\n")
    rig.nssup("recover", "--plugin-socket", rig.socket, "--secrets", rig.dir / "secrets",
              "plain", "managed", status=1)
    request = rig.plugin.calls("NodePublishVolume", "plain")[0].request
    assert (dict(request.volume_context), dict(request.secrets),
            list(request.volume_capability.mount.mount_flags)) == (
        {"tier": "gold"}, {"key": "value"}, ["noatime"])
    assert rig.plugin.calls("NodePublishVolume", "managed")[0].request.readonly
    assert len(mounts.below(base)) == 4
