"""`nssup recover` and `nssup status`, as an operator uses them."""

import json
import re
import signal

import pytest

from selftests.rig import mounts, proc, process, run_as
from selftests.rig.deaf_fuse import mount_deaf_fuse
from selftests.rig.volumes import (canary_lives, lose_mounts, second_target, signal_daemons,
                                   with_canary)


def recover(rig, *words, status=0):
    return json.loads(rig.nssup("recover", "--json", *words, status=status).stdout)


def steps(report):
    return [(step["kernel"], step["step"], step["result"]) for step in report["steps"]]


def test_status_with_and_without_a_supervisor(rig):
    assert "no volumes" in rig.nssup("status").stdout
    assert not rig.state_dir.exists()
    rig.start()
    volume = with_canary(rig, fs_type="ext4")
    rig.plugin.kill()
    rig.server.wait_until(lambda: rig.plugin.starts == 2)
    rig.csi.probe()
    live = rig.status()
    assert (live["running"], live["plugin"]["pid"], live["plugin"]["restarts"]) == (
        True, rig.plugin.pid, 1)
    assert re.search(rf"{volume.id} +PUBLISHED +ok +ext4 7:\d+ +{volume.target}\n",
                     rig.nssup("status").stdout)
    rig.server.kill()
    dead = rig.status()
    assert (dead["running"], dead["plugin"]["pid"]) == (False, None)
    assert dead["volumes"] == live["volumes"]
    mounts.unmount(volume.target)
    assert re.search(r"PUBLISHED +missing +unmounted", rig.nssup("status", status=1).stdout)


def test_another_user_is_told_why_there_is_no_status(rig):
    rig.start()
    program = rig.dir / "nssup"
    program.write_bytes(open(rig.server.command[0], "rb").read())
    program.chmod(0o755)
    done = run_as(1000, 1000, program, "status", "--state-dir", rig.state_dir, status=1)
    assert "Permission denied" in done.stderr


def test_it_shows_the_plan_and_then_takes_it(rig):
    rig.start()
    volume = with_canary(rig)
    assert "everything is healthy" in rig.nssup("recover").stdout
    mounts.unmount(volume.target)
    checkpoint = (rig.state_dir / "checkpoint").read_bytes()
    table = (rf"VOLUME +RECORDED +KERNEL +STEP +PATH\n{volume.id} +VOL_READY +mounted +none .*\n"
             rf"{volume.id} +PUBLISHED +missing +publish +{volume.target}\n")
    assert re.match(table, rig.nssup("recover", "--dry-run", status=1).stdout)
    assert mounts.at(volume.target) == []
    assert (rig.state_dir / "checkpoint").read_bytes() == checkpoint
    assert re.match(table + r"\n.*publish at .*: done\n", rig.nssup("recover").stdout)
    assert canary_lives(volume.target)


@pytest.mark.parametrize("way", ["supervisor", "socket", "command"])
def test_a_volume_that_may_be_elsewhere_comes_back_only_by_name(rig, way):
    rig.start()
    volume, other = (with_canary(rig, name, fs_type="ext4") for name in ("named", "other"))
    words = []
    if way != "supervisor":
        rig.server.kill()
        words = ["--", *rig.plugin.command()]
    if way == "socket":
        rig.start_plugin(socket=rig.dir / "plugin.sock")
        words = ["--plugin-socket", rig.dir / "plugin.sock"]
    lose_mounts(volume)
    lose_mounts(other)
    assert steps(recover(rig, *words, status=1)) == [("missing", "wait", "waiting")] * 4
    assert steps(recover(rig, volume.id, *words, status=1)) == [("missing", "stage", "done"),
                                                                ("missing", "publish", "done")]
    assert canary_lives(volume.target) and mounts.at(other.target) == []
    assert recover(rig, other.id, *words)["healthy"]


def test_with_no_plugin_it_does_what_needs_none_and_lists_the_rest(rig):
    rig.start()
    stacked, lost = with_canary(rig, "stacked"), with_canary(rig, "lost")
    rig.server.kill()
    mounts.bind(stacked.target, stacked.target)
    mounts.unmount(lost.target)
    report = recover(rig, status=1)
    assert sorted(steps(report)) == [("missing", "publish", "waiting"), ("mounted", "none", "none"),
                                     *[("stacked", "peel", "done")] * 2]
    assert "--plugin-socket" in json.dumps(report)
    assert len(mounts.at(stacked.target)) == 1


def test_a_step_that_fails_is_shown_with_the_plugins_words(rig):
    rig.start()
    volume = with_canary(rig)
    mounts.unmount(volume.target)
    rig.plugin.fail("NodePublishVolume", message="the array \x1b[2J is down")
    done = rig.nssup("recover", status=1)
    assert "answered NodePublishVolume with INTERNAL: the array \\x1b" in done.stdout
    assert "is down" in rig.nssup("status", status=1).stdout


def test_orphans_are_reported_and_only_its_own_empty_directories_pruned(rig):
    rig.start()
    emptied, full, kept = (with_canary(rig, name) for name in ("emptied", "full", "kept"))
    for volume in emptied, full:
        (volume.staging / "left").touch()
        rig.csi.down(volume)
    (emptied.staging / "left").unlink()
    (rig.staging_root / "foreign").mkdir()
    mounts.tmpfs(rig.target_root / "foreign")
    (rig.target_root / "stray").mkdir()
    mounts.bind(kept.staged, rig.target_root / "stray")

    def orphans(*words):
        return {(orphan["kind"], orphan["path"]) for orphan in recover(rig, *words)["orphans"]}

    lasting = {("directory", str(full.staging)), ("mount", f"{rig.target_root}/stray")}
    for words in [], ["--prune", "--dry-run"]:
        assert orphans(*words) == lasting | {("directory", str(emptied.staging))}
    before = rig.mounts()
    assert orphans("--prune") == lasting
    assert not emptied.staging.exists() and (rig.staging_root / "foreign").exists()
    assert rig.mounts() == before


def test_forget_drops_the_record_and_nothing_else(rig):
    rig.start()
    live, lost = with_canary(rig, "live"), with_canary(rig, "lost")
    lose_mounts(lost)
    recover(rig, "--forget", "--dry-run", live.id, status=1)
    assert len(rig.status()["volumes"]) == 2
    recover(rig, "--forget", "--prune", live.id, lost.id)
    rig.server.restart()
    assert rig.status()["volumes"] == []
    assert canary_lives(live.target) and not lost.target.exists()
    rig.csi.down(live)
    assert rig.mounts() == []


def test_force_replaces_a_mount_that_hangs(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    signal_daemons(rig, volume, signal.SIGSTOP)
    assert steps(recover(rig, volume.id, status=1)) == [("hung", "wait", "waiting")] * 2
    assert steps(recover(rig, "--force", volume.id)) == [("hung", "replace", "done")] * 2
    assert canary_lives(volume.target)


def test_a_worker_that_cannot_be_killed_is_the_volumes_only_one_and_force_frees_it(rig):
    rig.use_default_profile()  # the broker keeps an idle worker too
    rig.start()
    volume = rig.csi.create(kind="fuse")
    rig.csi.stage(volume)
    mounts.unmount(volume.staged)
    mount_deaf_fuse(volume.staged)
    for _ in range(3):
        assert steps(recover(rig, status=1)) == [("hung", "wait", "waiting")]

    rig.server.wait_until(lambda: len(process.workers()) == 2, "all idle workers but one to exit")
    stuck = [pid for pid in process.workers() if proc.state(pid) == "D"]
    assert len(stuck) == 1
    assert steps(recover(rig, "--force", volume.id)) == [("hung", "replace", "done")]
    rig.server.wait_until(lambda: not process.is_alive(stuck[0]))


def test_force_ends_when_the_plugin_dies(rig):
    rig.start()
    volume = with_canary(rig)
    other = second_target(rig, volume)
    rig.plugin.fail("NodeUnpublishVolume", "UNAVAILABLE", when="after", times=2)
    for each in volume, other:
        assert rig.csi.unpublish(each, wait=False).exception()
    rig.server.kill()
    rig.start_plugin()
    rig.plugin.crash("NodeUnpublishVolume")
    report = recover(rig, "--force", volume.id, "--plugin-socket", rig.socket, status=1)
    assert steps(report)[1:] == [("unmounted", "unpublish", "failed")] * 2


def test_force_finishes_a_teardown_that_the_plugin_cannot(rig):
    rig.start()
    volume = with_canary(rig)
    with open(volume.target / "canary"):
        assert rig.csi.unpublish(volume, wait=False).exception()
        recover(rig, volume.id, status=1)
        assert len(mounts.at(volume.target)) == 1
        recover(rig, "--force", volume.id)
    assert rig.volume_status(volume)["state"] == "VOL_READY"
    assert canary_lives(volume.staged)


def test_a_volume_that_stays_busy_is_reported_and_not_waited_for(rig):
    rig.start("--worker-timeout", "2s")
    gate = rig.plugin.gate("NodeStageVolume")
    rig.csi.stage(rig.csi.create(), wait=False)
    gate.wait()
    assert "still in progress" in recover(rig, status=1)["steps"][0]["reason"]


@pytest.mark.parametrize("words, status, text", [
    (["--force"], 2, "--force needs the names"), (["--forget"], 2, "--forget needs the names"),
    (["absent"], 1, "there is no volume 'absent'"), (["--secrets", "/absent"], 2, "/absent")])
def test_wrong_use(rig, words, status, text):
    assert text in rig.nssup("recover", *words, status=status).stderr


@pytest.mark.parametrize("command", ["status", "recover"])
def test_a_command_says_when_it_has_found_no_checkpoint(rig, command):
    assert "holds no checkpoint; give the driver's --state-dir" in rig.nssup(command).stderr
    rig.start().stop()
    assert rig.nssup(command).stderr == ""
