"""What works with the plugin alone works behind nssup. test_differential.py searches for more."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from selftests.rig import mounts, process, refused, wait_for
from selftests.rig.volumes import (canary_lives, heal, kill_daemons, scratch_mounts, second_target,
                                   signal_daemons, wait_idle, with_canary)

MULTI_WRITER = "MULTI_NODE_MULTI_WRITER"
UNSTAGED = ["--node-caps", ""]


def succeeds(future, what):
    wait_for(future.done, what)
    future.result()


@pytest.mark.parametrize("hung_verb", ["publish", "unpublish"])
def test_a_call_that_hangs_on_one_target_holds_up_no_other(rig, hung_verb):
    rig.plugin.quirk("lock_path")
    rig.start()
    volume = with_canary(rig, mode=MULTI_WRITER)
    stuck, new = rig.target_root / "stuck", rig.target_root / "new"
    if hung_verb == "unpublish":
        rig.csi.publish(volume, stuck)
    with rig.plugin.gate(f"Node{hung_verb.title()}Volume", path=stuck) as gate:
        hung = getattr(rig.csi, hung_verb)(volume, stuck, wait=False, timeout=None)
        gate.wait()
        succeeds(rig.csi.publish(volume, new, wait=False, timeout=None), "another publish")
        succeeds(rig.csi.unpublish(volume, wait=False, timeout=None), "another unpublish")
        assert canary_lives(new) and not mounts.at(volume.target)
        assert not hung.done()
    succeeds(hung, "the hung call")
    assert canary_lives(stuck) == (hung_verb == "publish")
    for target in stuck, new:
        rig.csi.unpublish(volume, target)
    rig.csi.unstage(volume)
    rig.assert_no_leaks()


def test_calls_that_arrive_together_succeed_with_a_driver_that_locks_the_whole_volume(rig):
    rig.plugin.quirk("lock_volume")
    rig.start()
    volume = with_canary(rig, kind="fuse", mode=MULTI_WRITER)
    targets = [rig.target_root / f"pod-{number}" for number in range(16)]
    for send, shown in (rig.csi.publish, True), (rig.csi.unpublish, False):
        for future in [send(volume, target, wait=False) for target in targets]:
            future.result()
        assert [canary_lives(target) for target in targets] == [shown] * len(targets)


@pytest.mark.parametrize("guards", ["enforce", "warn"])
def test_the_next_pod_gets_a_staging_mount_that_was_too_busy_to_unstage(rig, guards):
    rig.start("--guards", guards)
    volume = with_canary(rig)
    holder = rig.spawn("sleep", "infinity", cwd=volume.staged)
    rig.csi.unpublish(volume)
    with refused("INTERNAL", "busy"):
        rig.csi.unstage(volume)

    rig.csi.up(volume)
    assert canary_lives(volume.target)
    holder.kill()
    # The unstage that failed is not finished behind the new pod's back.
    rig.server.restart()
    assert wait_idle(rig)["healthy"]
    assert canary_lives(volume.staged) and canary_lives(volume.target)
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_a_target_that_was_too_busy_to_unpublish_can_be_published_again(rig):
    rig.start()
    volume = with_canary(rig)
    rig.spawn("sleep", "infinity", cwd=volume.target)
    with refused("INTERNAL", "busy"):
        rig.csi.unpublish(volume)
    rig.csi.publish(volume)
    assert canary_lives(volume.target) and len(mounts.at(volume.target)) == 1


def kill_daemon_of_a_driver_that_parses_its_target(rig, *options):
    rig.plugin.quirk("parse_target")
    rig.start(*options, plugin=UNSTAGED)
    volume = rig.csi.create(kind="fuse", mode=MULTI_WRITER)
    volume.staging = ""
    volume.target = rig.target_root / "pods/1/volumes/kubernetes.io~csi/pv/mount"
    rig.csi.publish(volume)
    (volume.target / "canary").write_text("alive")
    kill_daemons(rig, volume)
    return volume


def assert_works_and_goes(rig, volume):
    assert canary_lives(volume.target)
    assert wait_idle(rig)["healthy"]
    rig.csi.unpublish(volume)
    rig.assert_no_leaks()


@pytest.mark.parametrize("heal", ["node", "off"])
def test_a_repeated_publish_reaches_a_driver_that_parses_its_target(rig, heal):
    volume = kill_daemon_of_a_driver_that_parses_its_target(rig, "--heal", heal)
    rig.csi.publish(volume)
    assert_works_and_goes(rig, volume)


def test_force_recovers_the_target_of_a_driver_that_parses_it(rig):
    volume = kill_daemon_of_a_driver_that_parses_its_target(rig, "--heal", "off")
    rig.nssup("recover", "--force", volume.id)
    assert_works_and_goes(rig, volume)


def test_a_heal_reaches_a_driver_that_parses_its_target(rig):
    volume = kill_daemon_of_a_driver_that_parses_its_target(rig)
    wait_for(lambda: canary_lives(volume.target), "the heal")
    assert_works_and_goes(rig, volume)


@pytest.mark.parametrize("plugin", [[], UNSTAGED], ids=["staged", "unstaged"])
def test_a_live_daemon_that_answers_enotconn_is_reported_and_left_alone(rig, plugin):
    rig.plugin.quirk("disconnecting_daemon")
    rig.start("--probe-interval", "100ms", plugin=plugin)
    volume = rig.csi.create(kind="fuse", mode=MULTI_WRITER)
    if not plugin:
        rig.csi.stage(volume)
    rig.csi.publish(volume)
    (volume.target / "canary").write_text("alive")

    def observe():
        return rig.mounts(), rig.plugin.daemons(volume), rig.plugin.methods(volume)

    before = observe()
    with open(volume.target / "canary") as held:
        with rig.plugin.outage(volume):
            wait_for(lambda: rig.volume_status(volume)["health"] != "ok", "the outage to show")
            # It does all that a heal would, and returns when that is done.
            report = json.loads(rig.nssup("recover", "--json", status=1).stdout)
            wait_idle(rig)
            assert observe() == before
            assert {step["kernel"] for step in report["steps"]} == {"failing"}
        wait_for(lambda: wait_idle(rig)["healthy"], "the volume to be healthy")
        assert held.read() == "alive"
    assert observe() == before


def test_a_target_that_is_a_symlink_is_adopted_and_never_followed(rig):
    rig.plugin.quirk("symlink_target")
    rig.start_plugin("--stage-at", "nothing")
    volume = rig.csi.create()
    volume.staging.mkdir()
    rig.csi.up(volume)
    (volume.target / "canary").write_text("alive")
    rig.server.stop()

    rig.start("--owner", "1000", plugin=["--stage-at", "nothing"])
    rig.csi.up(volume)
    assert volume.target.is_symlink() and canary_lives(volume.target)
    assert rig.volume_status(volume)["target_paths"] == [str(volume.target)]
    rig.csi.down(volume)
    assert not os.path.lexists(volume.target)
    files = rig.plugin.files(volume)
    assert canary_lives(files)
    assert [path.stat().st_uid for path in (files, files / "canary")] == [0, 0]


@pytest.mark.needs("alter")
def test_a_scratch_target_goes_with_its_target_after_the_checkpoint_is_lost(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    other = second_target(rig, volume)
    kill_daemons(rig, volume)
    wait_for(lambda: canary_lives(volume.target) and canary_lives(other.target), "the heal")
    wait_idle(rig)

    assert len(scratch_mounts(rig)) == 2
    rig.server.kill()
    shutil.rmtree(rig.state_dir)
    rig.server.start()

    rig.csi.unpublish(volume)
    assert len(scratch_mounts(rig)) <= 1 and canary_lives(other.target)
    rig.csi.unpublish(other)
    # kubelet does not unstage while the filesystem is mounted anywhere else.
    assert [entry.path for entry in rig.mounts()] == [str(volume.staged)]
    rig.csi.unstage(volume)
    assert rig.mounts() == []
    wait_for(lambda: not rig.plugin.daemons(volume), "the daemon to end")


@pytest.mark.parametrize("restart", [False, True], ids=["at-once", "after-a-restart"])
@pytest.mark.parametrize("remedy", ["create", "delete"])
def test_a_create_with_a_mistyped_parameter_leaves_its_name_usable(rig, remedy, restart):
    rig.plugin.quirk("check_parameters")
    rig.start()
    failed = rig.nssup("volume", "create", "data", "--parameter", "knid=dir", status=1)
    assert "invalid parameter 'knid'" in failed.stderr
    if restart:
        rig.server.restart()
        wait_idle(rig)

    if remedy == "create":
        rig.nssup("volume", "create", "data", "--parameter", "kind=dir")
        rig.nssup("volume", "publish", "data", "--target", rig.target_root / "data")
        assert mounts.at(rig.target_root / "data")
    # nssup may have forgotten the name by itself.
    if rig.status()["volumes"]:
        rig.nssup("volume", "delete", "data")
    rig.server.restart()
    assert wait_idle(rig)["volumes"] == []
    assert not rig.plugin.files("data").exists()


def test_a_volume_that_was_never_created_is_not_shown_as_created(rig):
    rig.plugin.quirk("check_parameters")
    rig.start()
    rig.nssup("volume", "create", "data", "--parameter", "knid=dir", status=1)
    shown = [(entry["state"], entry["health"]) for entry in rig.status()["volumes"]]
    assert ("CREATED", "ok") not in shown


def test_a_call_behind_a_slow_one_succeeds_with_a_driver_that_locks_the_whole_volume(rig):
    rig.plugin.quirk("lock_volume")
    rig.start()
    volume = with_canary(rig, mode=MULTI_WRITER)
    slow, other = rig.target_root / "slow", rig.target_root / "other"
    with rig.plugin.gate("NodePublishVolume", path=slow) as gate:
        first = rig.csi.publish(volume, slow, wait=False, timeout=None)
        gate.wait()
        second = rig.csi.publish(volume, other, wait=False, timeout=None)
        wait_for(lambda: rig.plugin.methods(volume).count("NodePublishVolume") == 3,
                 "the second call to meet the lock")
    succeeds(first, "the slow publish")
    succeeds(second, "the publish behind it")
    assert canary_lives(slow) and canary_lives(other)


def test_an_unstage_waits_for_a_call_on_one_of_its_targets(rig):
    rig.start()
    volume = with_canary(rig)
    other = second_target(rig, volume)
    with rig.plugin.gate("NodeUnpublishVolume", when="after", path=volume.target) as gate:
        unpublish = rig.csi.unpublish(volume, wait=False, timeout=None)
        gate.wait()
        rig.csi.unpublish(other)
        unstage = rig.csi.unstage(volume, wait=False, timeout=None)
        # This one comes later, and is answered while the unstage waits.
        rig.csi.unpublish(other)
        assert "NodeUnstageVolume" not in rig.plugin.methods(volume)
    succeeds(unpublish, "the unpublish")
    succeeds(unstage, "the unstage")
    rig.assert_no_leaks()


@pytest.mark.needs("alter")
def test_a_heal_that_hangs_does_not_hold_up_the_unpublish_or_undo_it(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    with rig.plugin.gate("NodePublishVolume") as gate:
        kill_daemons(rig, volume)
        gate.wait()
        succeeds(rig.csi.unpublish(volume, wait=False, timeout=None), "the unpublish")
    wait_idle(rig)
    assert [entry.path for entry in rig.mounts()] == [str(volume.staged)]
    rig.csi.unstage(volume)
    rig.assert_no_leaks()


@pytest.mark.needs("alter")
def test_an_unpublish_succeeds_though_the_plugin_fails_that_of_the_scratch_mount(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    heal(rig, volume)
    [scratch] = scratch_mounts(rig)
    rig.plugin.fail("NodeUnpublishVolume", "INTERNAL", path=scratch.path, times=None)
    rig.csi.down(volume)
    assert rig.mounts() == []


def test_an_unpublish_that_recovery_has_finished_succeeds_when_its_caller_repeats_it(rig):
    rig.plugin.quirk("error_if_unmounted")
    rig.start()
    volume = with_canary(rig)
    rig.plugin.fail("NodeUnpublishVolume", "INTERNAL")
    with refused("INTERNAL"):
        rig.csi.unpublish(volume)
    rig.server.restart()
    assert wait_idle(rig)["healthy"] and not mounts.at(volume.target)
    rig.csi.unpublish(volume)


@pytest.mark.parametrize("other_is_known", [True, False])
def test_force_leaves_alone_another_volume_on_the_same_filesystem(rig, other_is_known):
    rig.use_default_profile()  # a sandbox would not see the binds below
    rig.start()
    share = with_canary(rig, "share", kind="fuse")
    volume, other = rig.csi.create("a"), rig.csi.create("b")
    for each in volume, other:
        (share.target / each.id).mkdir()
        mounts.bind(share.target / each.id, rig.plugin.files(each))
    daemons = rig.plugin.daemons(share)
    rig.nssup("recover", "--forget", share.id)
    rig.csi.up(volume)
    if other_is_known:
        rig.csi.up(other)
    writer = os.open(rig.plugin.files(other) / "log", os.O_WRONLY | os.O_CREAT)

    signal_daemons(rig, share, signal.SIGSTOP)
    plan = rig.nssup("recover", "--dry-run", "--force", volume.id, status=1).stdout
    assert (f"shared with volume '{other.id}'" in plan) == other_is_known
    rig.plugin.fail("NodeStageVolume", "UNAVAILABLE", times=None)
    rig.nssup("recover", "--force", volume.id, status=1)
    assert not mounts.at(volume.staged)
    signal_daemons(rig, share, signal.SIGCONT)
    assert all(map(process.is_alive, daemons)) and os.write(writer, b"alive") == 5


@pytest.mark.parametrize("spelling", ["real", "another-link"])
def test_nothing_is_mounted_on_a_state_directory_that_is_named_through_a_symlink(rig, spelling):
    (rig.dir / "real/state").mkdir(parents=True)
    for name in "link", "another-link":
        (rig.dir / name).symlink_to("real")
    rig.state_dir = rig.dir / "link/state"
    rig.start(roots=False)
    volume = rig.csi.create()
    rig.csi.stage(volume)
    with refused("INVALID_ARGUMENT", "state directory"):
        rig.csi.publish(volume, rig.dir / spelling / "state")
    assert not mounts.at(rig.dir / "real/state")


@pytest.mark.needs("clone")
def test_unstacking_keeps_a_target_directory_that_nssup_did_not_make(rig):
    rig.plugin.quirk("leave_target")
    rig.start()
    volume = rig.csi.create()
    volume.target.mkdir()
    os.utime(volume.target, (1, 1))
    before = volume.target.stat()
    rig.csi.up(volume)
    other = second_target(rig, volume)
    assert rig.plugin.attempt(rig.csi, f"mount('newer', '{volume.target}', 'tmpfs')") == "ok"
    (volume.target / "newer").touch()
    rig.csi.unpublish(volume)
    after = volume.target.stat()
    assert (after.st_ino, after.st_mtime) == (before.st_ino, 1)
    assert os.listdir(other.target) == ["newer"]


def test_a_publish_behind_a_slow_unstage_does_not_stage_the_volume_again(rig):
    rig.start()
    volume = with_canary(rig)
    rig.csi.unpublish(volume)
    with rig.plugin.gate("NodeUnstageVolume") as gate:
        unstage = rig.csi.unstage(volume, wait=False, timeout=None)
        gate.wait()
        publish = rig.csi.publish(volume, wait=False, timeout=None)
        # This one comes later, and is answered while the publish waits.
        rig.csi.unpublish(volume, rig.target_root / "unknown")
    succeeds(unstage, "the unstage")
    assert "stage it first" in publish.exception().details()
    rig.assert_no_leaks()


def test_a_commands_unpublish_behind_its_slow_publish_unpublishes(rig):
    rig.start()
    target = rig.target_root / "data"
    rig.nssup("volume", "create", "data")
    with ThreadPoolExecutor() as threads:
        with rig.plugin.gate("NodePublishVolume") as gate:
            threads.submit(rig.nssup, "volume", "publish", "data", "--target", target)
            gate.wait()
            unpublish = threads.submit(rig.nssup, "volume", "unpublish", "data")
            wait_for(lambda: any(call["seconds"] >= 2 for entry in rig.status()["volumes"]
                                 for call in entry["calls"]), "the publish to be slow")
        unpublish.result()
    assert rig.mounts() == []


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_target_that_its_caller_made_outlives_the_repeat_of_a_failed_unpublish(rig, when):
    rig.plugin.quirk("demand_target")
    rig.start()
    volume = rig.csi.create()
    volume.target.mkdir(parents=True)
    rig.csi.up(volume)
    with rig.plugin.fail("NodeUnpublishVolume", when=when), refused("INTERNAL"):
        rig.csi.unpublish(volume)
    volume.target.mkdir(exist_ok=True)
    rig.csi.publish(volume)
    assert mounts.at(volume.target)
    rig.csi.down(volume)
    rig.assert_no_leaks()


@pytest.mark.needs("alter")
def test_a_scratch_mount_goes_though_the_checkpoint_is_lost_after_its_target_went(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    heal(rig, volume)
    with rig.plugin.gate("NodeUnpublishVolume", "after", path=volume.target) as gate:
        rig.csi.unpublish(volume, wait=False)
        gate.wait()
        rig.server.kill()
    shutil.rmtree(rig.state_dir)
    rig.start()
    rig.csi.unpublish(volume)
    assert scratch_mounts(rig) == []


def test_an_unpublish_succeeds_after_nssup_has_detached_its_dead_mount_and_restarted(rig):
    rig.plugin.quirk("error_if_unmounted")
    rig.start("--heal", "off")
    volume = with_canary(rig, kind="fuse")
    kill_daemons(rig, volume)
    with rig.plugin.fail("NodeUnpublishVolume", "ABORTED", times=None), refused("ABORTED"):
        rig.csi.unpublish(volume)
    assert not mounts.at(volume.target)
    rig.server.restart()
    wait_idle(rig)
    rig.csi.down(volume)
    assert rig.mounts() == []


def test_an_unstage_succeeds_after_a_heal_has_detached_its_dead_mount_in_vain(rig):
    rig.plugin.quirk("remember_stage")
    rig.plugin.quirk("error_if_unmounted")
    rig.start(plugin=["--stage-at", "staging"])
    volume = rig.csi.create(kind="fuse")
    rig.csi.stage(volume)
    kill_daemons(rig, volume)
    rig.server.wait_log("the plugin answered OK, but nothing is mounted")
    rig.csi.unstage(volume)
    assert rig.mounts() == [] and wait_idle(rig)["volumes"] == []


def test_a_symlink_that_the_plugin_has_left_can_be_published_again(rig):
    rig.plugin.quirk("symlink_target")
    rig.plugin.quirk("leave_target")
    rig.start()
    volume = with_canary(rig)
    rig.csi.unpublish(volume)
    with rig.plugin.fail("NodePublishVolume", when="after"), refused("INTERNAL"):
        rig.csi.publish(volume)
    rig.csi.unpublish(volume)
    assert volume.target.is_symlink()
    rig.csi.publish(volume)
    assert canary_lives(volume.target)

    rig.csi.unpublish(volume)
    left = volume.target.lstat().st_ctime_ns
    wait_for(lambda: volume.target.unlink() or volume.target.symlink_to(rig.dir)
             or volume.target.lstat().st_ctime_ns != left, "another link")
    with refused("INVALID_ARGUMENT", "symbolic link"):
        rig.csi.publish(volume)


def test_an_unstage_that_may_have_left_a_disk_attached_is_not_taken_for_done(rig):
    rig.plugin.quirk("remember_stage")
    rig.start(plugin=["--stage-at", "staging"])
    volume = rig.csi.create(kind="fuse")
    volume.publish_context = {"device": "/dev/sdb"}
    rig.csi.stage(volume)
    kill_daemons(rig, volume)
    rig.server.wait_log("the plugin answered OK, but nothing is mounted")
    with rig.plugin.fail("NodeUnstageVolume", times=None), refused("INTERNAL"):
        rig.csi.unstage(volume)


@pytest.mark.parametrize("staged", [False, True], ids=["no stage", "a stage without a mount"])
@pytest.mark.parametrize("left", ["an inline volume", "a disk"])
def test_an_unpublish_that_may_have_left_something_is_not_taken_for_done(rig, left, staged):
    rig.start("--heal", "off", plugin=["--stage-at", "nothing"] if staged else UNSTAGED)
    volume = rig.csi.create(kind="fuse")
    if left == "a disk":
        volume.publish_context = {"device": "/dev/sdb"}
    else:
        volume.context["csi.storage.k8s.io/ephemeral"] = "true"
    if staged:
        rig.csi.stage(volume)
    else:
        volume.staging = ""
    rig.csi.publish(volume)
    kill_daemons(rig, volume)
    with rig.plugin.fail("NodeUnpublishVolume", times=None):
        for _ in range(2):
            with refused("INTERNAL"):
                rig.csi.unpublish(volume)
    assert not mounts.at(volume.target)
    rig.csi.unpublish(volume)


def test_nor_is_that_of_an_inline_volume_whose_publish_has_failed(rig):
    rig.start("--heal", "off", plugin=UNSTAGED)
    volume = rig.csi.create(kind="fuse")
    volume.staging = ""
    volume.context["csi.storage.k8s.io/ephemeral"] = "true"
    with rig.plugin.fail("NodePublishVolume", when="after"), refused("INTERNAL"):
        rig.csi.publish(volume)
    kill_daemons(rig, volume)
    with rig.plugin.fail("NodeUnpublishVolume", times=None), refused("INTERNAL"):
        rig.csi.unpublish(volume)
    assert not mounts.at(volume.target)


def test_an_adopted_target_that_nssup_has_detached_can_be_unpublished(rig):
    mounts.replace_root()
    pod = mounts.tmpfs("/var/lib/kubelet", "shared") / "pods/u1/volumes/kubernetes.io~csi/vol"
    pod.mkdir(parents=True)
    rig.start_plugin(*UNSTAGED)
    volume = rig.csi.create(kind="fuse")
    volume.staging, volume.target = "", pod / "mount"
    (pod / "vol_data.json").write_text(
        json.dumps({"driverName": "test.csi.nssup", "volumeHandle": volume.id}))
    rig.csi.publish(volume)
    rig.server.stop()
    rig.start("--orchestrator", "kubernetes", "--heal", "off", roots=False, plugin=UNSTAGED)
    assert wait_idle(rig)["volumes"]
    kill_daemons(rig, volume)
    rig.plugin.quirk("error_if_unmounted")
    rig.plugin.fail("NodeUnpublishVolume")
    rig.csi.unpublish(volume)
    assert not mounts.at(volume.target)


def test_an_unpublish_that_fails_after_its_unmount_still_fails_after_a_restart(rig):
    rig.start(plugin=UNSTAGED)
    volume = rig.csi.create(kind="fuse")
    volume.staging = ""
    rig.csi.publish(volume)
    rig.plugin.fail("NodeUnpublishVolume", when="after", times=None)
    for _ in range(2):
        with refused("INTERNAL"):
            rig.csi.unpublish(volume)
        rig.server.restart()
        wait_idle(rig)


def test_a_publish_that_nssup_has_refused_can_be_undone(rig):
    rig.plugin.quirk("error_if_unmounted")
    rig.start()
    volume = rig.csi.create()
    rig.csi.stage(volume)
    mounts.unmount(volume.staged)
    with rig.plugin.lie("NodeStageVolume", times=None), refused("UNAVAILABLE"):
        rig.csi.publish(volume)
    rig.csi.unpublish(volume)
    assert rig.plugin.calls("NodePublishVolume") == [] and rig.plugin.calls("NodeUnpublishVolume")


@pytest.mark.needs("alter")
def test_a_scratch_mount_goes_though_its_target_was_published_anew_without_a_checkpoint(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    heal(rig, volume)
    rig.server.kill()
    kill_daemons(rig, volume)
    shutil.rmtree(rig.state_dir)
    rig.server.start()
    rig.csi.up(volume)
    assert canary_lives(volume.target)
    rig.csi.down(volume)
    assert rig.mounts() == []
