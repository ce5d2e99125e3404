"""An unused target can always be unpublished, and what keeps a volume busy is named."""

import signal

import pytest

from selftests.rig import mounts, process, refused, wait_for
from selftests.rig.volumes import canary_lives, shut_down, signal_daemons, wait_idle, with_canary


def holders(rig, volume):
    return [(user["pid"], user["command"])
            for path in rig.volume_status(volume)["paths"] for user in path["held_by"]]


def test_a_disk_that_has_shut_down_is_torn_down_though_its_plugin_begins_with_stat(rig):
    rig.plugin.quirk("stat_before_teardown")
    rig.start()
    volume = with_canary(rig, fs_type="xfs")
    shut_down(volume.target)
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_a_mount_whose_daemon_has_lost_its_servers_is_unpublished_unless_it_is_in_use(rig):
    rig.plugin.quirk("disconnecting_daemon")
    rig.plugin.quirk("stat_before_teardown")
    rig.start()
    volume = with_canary(rig, kind="fuse")
    user = rig.spawn("sleep", "infinity", cwd=volume.target)
    with rig.plugin.outage(volume):
        with refused("INTERNAL", f"process {user.pid} "):
            rig.csi.unpublish(volume)
        assert mounts.at(volume.target)
        user.kill()
        rig.csi.unpublish(volume)
        assert not mounts.at(volume.target)


def test_a_target_that_the_plugin_keeps_leaving_mounted_is_unmounted_for_it(rig):
    rig.start()
    volume = with_canary(rig)
    rig.plugin.lie("NodeUnpublishVolume", times=None)
    with refused("UNAVAILABLE", "still mounted"):
        rig.csi.unpublish(volume)
    rig.csi.unpublish(volume)
    assert not mounts.at(volume.target) and canary_lives(volume.staged)


def test_a_mount_inside_a_target_does_not_keep_it_published(rig):
    rig.start()
    volume = with_canary(rig)
    mounts.tmpfs(volume.target / "inner")
    rig.csi.down(volume)
    assert canary_lives(rig.plugin.files(volume))
    rig.assert_no_leaks()


def test_files_beneath_a_target_are_kept_and_do_not_keep_it_published(rig):
    rig.start()
    volume = rig.csi.create()
    volume.target.mkdir()
    (volume.target / "canary").write_text("alive")
    rig.csi.up(volume)
    with refused("INTERNAL"):
        rig.csi.unpublish(volume)
    rig.csi.unpublish(volume)
    assert canary_lives(volume.target) and not mounts.at(volume.target)


def test_nssup_invents_no_ok_for_an_unstage(rig):
    rig.plugin.quirk("stat_before_teardown")
    rig.plugin.quirk("error_if_unmounted")
    rig.start()
    volume = with_canary(rig, fs_type="xfs")
    shut_down(volume.target)
    rig.csi.unpublish(volume)
    for _ in range(2):
        with refused("INTERNAL"):
            rig.csi.unstage(volume)
    assert rig.mounts() == []


def test_the_process_that_keeps_a_target_busy_is_named(rig):
    rig.start()
    volume = with_canary(rig)
    user = rig.spawn("sleep", "infinity", cwd=volume.target)
    with refused("INTERNAL", "busy", f"process {user.pid} (sleep, container", "is using it"):
        rig.csi.unpublish(volume)
    assert holders(rig, volume) == [(user.pid, "sleep")]
    assert f"is held by process {user.pid} (sleep" in rig.nssup("status", status=1).stdout
    user.kill()
    rig.csi.unpublish(volume)
    assert holders(rig, volume) == []


def test_the_container_whose_private_copy_keeps_a_disk_busy_is_named(rig):
    rig.start()
    volume = with_canary(rig, fs_type="ext4")
    other = rig.spawn("unshare", "--mount", "--propagation", "private", "sleep", "infinity")
    wait_for(lambda: mounts.at(volume.staged, other.pid)[0].tags == [], "the private copy")
    rig.csi.unpublish(volume)
    # The removal of a directory would take the copy with it.
    mounts.unmount(volume.staged)
    rig.plugin.fail("NodeUnstageVolume", "INTERNAL")
    with refused("INTERNAL", f"process {other.pid} ", "still has it mounted"):
        rig.csi.unstage(volume)
    assert [pid for pid, _ in holders(rig, volume)] == [other.pid]


@pytest.mark.parametrize("quirk", ["lock_volume", "stat_before_teardown"])
def test_force_tears_a_target_down_in_the_middle_of_its_unpublish(rig, quirk):
    rig.plugin.quirk(quirk)
    rig.start()
    volume = with_canary(rig, kind="fuse")
    signal_daemons(rig, volume, signal.SIGSTOP)
    with rig.plugin.gate("NodeUnpublishVolume") as gate:
        hung = rig.csi.unpublish(volume, wait=False, timeout=None)
        gate.wait()
        rig.nssup("recover", "--force", volume.id, status=None)
        assert "cancelled by 'nssup recover --force'" in hung.exception().details()
        assert not mounts.at(volume.target)
        assert rig.volume_status(volume)["target_paths"] == []
    wait_idle(rig)


def test_the_helper_that_a_call_waits_for_is_named_and_never_killed(rig):
    rig.plugin.quirk("lock_volume")
    rig.start("--call-timeout", "6s")
    volume = rig.csi.create()
    with rig.plugin.gate("NodeStageVolume", "helper") as gate:
        hung = rig.csi.stage(volume, wait=False, timeout=None)
        gate.wait()
        [call] = wait_for(lambda: rig.volume_status(volume)["calls"], "the call to be listed")
        helper = call["helper"]["pid"]
        assert helper in gate.helpers
        assert f"(process {helper})" in hung.exception().details()
        with refused("ABORTED", f"(process {helper})", "else end it"):
            rig.csi.stage(volume)
        rig.nssup("recover", "--restart-plugin", status=None)
        assert process.is_alive(helper)


def test_a_restart_of_the_plugin_clears_a_lock_that_it_has_leaked(rig):
    rig.plugin.quirk("lock_volume")
    rig.plugin.quirk("leak_lock")
    rig.start("--restart", "never")
    volume = with_canary(rig, kind="fuse")
    daemons = rig.plugin.daemons(volume)
    rig.plugin.fail("NodeUnpublishVolume", "INTERNAL")
    for code in "INTERNAL", "ABORTED":
        with refused(code):
            rig.csi.unpublish(volume)
    with refused("ABORTED", "nssup recover --restart-plugin"):
        rig.csi.unpublish(volume)
    rig.nssup("recover", "--restart-plugin")
    assert rig.status()["plugin"]["restarts"] == 1 and not mounts.at(volume.target)
    assert rig.plugin.daemons(volume) == daemons


def test_only_a_plugin_that_nssup_runs_can_be_restarted(rig):
    failed = rig.nssup("recover", "--restart-plugin", status=1)
    assert "restart the plugin where it was started" in failed.stderr


def test_a_mount_that_nssup_does_not_know_is_not_unmounted_for_the_plugin(rig):
    rig.start()
    volume = rig.csi.create()
    mounts.tmpfs(volume.target)
    mounts.tmpfs(volume.target / "inner")
    for _ in range(2):
        assert rig.csi.unpublish(volume, wait=False).exception()
    assert mounts.at(volume.target / "inner")
