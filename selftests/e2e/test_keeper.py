"""A keeper's place in publish, heal, recovery and unpublish."""

import dataclasses
import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from selftests.rig import build, mounts, process, refused, wait_for
from selftests.rig.keepers import assert_nothing_left, keepers, read_anew, wait_resumed
from selftests.rig.volumes import (canary_lives, kill_daemons, second_target, target_status,
                                   wait_idle, with_canary)
from selftests.rig.workload import Workload

pytestmark = pytest.mark.needs("keep")
UNSTAGED = ["--node-caps", ""]


def unstaged_canary(rig, **options):
    volume = dataclasses.replace(rig.csi.create(kind="fuse", **options), staging="")
    rig.csi.publish(volume)
    (volume.target / "canary").write_text("alive")
    return volume


@pytest.mark.parametrize("brokered", [False, True])
def test_no_mount_of_a_workload_needs_a_repair(rig, brokered):
    rig.start("--heal", "keep", *(["--profile", rig.profile("fuse")] if brokered else []))
    volume = with_canary(rig, kind="fuse")
    (volume.target / "sub").mkdir()
    (volume.target / "sub/canary").write_text("alive")
    workload = Workload(rig, "private", volume.target / "sub", "rprivate", "ro")
    before = workload.table()
    with open(workload.data / "canary", "rb") as held:
        for deaths in (1, 2):
            kill_daemons(rig, volume)
            assert read_anew(held) == b"alive"
            assert wait_resumed(rig, volume, deaths)["failed_count"] == 0
    assert workload.table() == before and len(mounts.at(volume.target)) == 2
    status = wait_idle(rig)
    assert status["healthy"] and status["volumes"][0]["needs_restart"] == []
    assert rig.server.log.count("has died") == 2
    process.kill(workload.pid)
    rig.csi.down(volume)
    assert_nothing_left(rig)


@pytest.mark.parametrize("option, key, kept", [
    ("node", None, False), ("node", "Keep\n", True), ("keep", "node", False),
    ("off", "keep", False)])
def test_the_option_or_the_key_asks_for_it(rig, option, key, kept):
    rig.start("--heal", option)
    volume = with_canary(rig, kind="fuse", parameters={"nssup.heal": key} if key else {})
    assert bool(target_status(rig, volume)["keeper"]) == bool(keepers()) == kept
    with refused("INVALID_ARGUMENT", "nssup.heal: 'always' is neither keep nor node"):
        rig.csi.create("other", parameters={"nssup.heal": "always"})


def test_only_a_fuse_mount_that_can_be_healed_is_kept(rig):
    rig.start("--heal", "keep")
    plain, inline = with_canary(rig), rig.csi.ephemeral("inline", kind="fuse")
    rig.csi.publish(inline)
    for volume in (plain, inline):
        assert target_status(rig, volume)["keeper"] is None
        assert target_status(rig, volume)["warnings"] == []
    assert keepers() == []


def test_targets_of_one_mount_share_a_keeper_and_have_their_own_flags(rig):
    rig.start("--heal", "keep")
    reader = rig.csi.create(kind="fuse", parameters={"bindfs": "-o noexec"})
    rig.csi.stage(reader)
    rig.csi.publish(reader, readonly=True)
    first, second = (second_target(rig, reader, name) for name in ("first", "second"))
    assert len(keepers()) == 1
    flags = os.ST_RDONLY | os.ST_NOEXEC
    assert [os.statvfs(each.target).f_flag & flags for each in (reader, first)] == [
        flags, os.ST_NOEXEC]
    with open(first.target / "log", "ab", 0) as one, open(second.target / "log", "ab", 0) as two:
        for file in (one, two, one, two):
            file.write(b"x")
    assert (reader.target / "log").read_bytes() == b"xxxx"

    with open(second.target / "log", "rb") as held:
        rig.csi.unpublish(first)
        kill_daemons(rig, reader)
        assert read_anew(held) == b"xxxx"
        wait_resumed(rig, reader, 1)
        rig.csi.unpublish(reader)
        kill_daemons(rig, reader)
        assert read_anew(held) == b"xxxx"
    wait_resumed(rig, second, 2)
    assert rig.server.log.count("has died") == 2
    rig.csi.down(second)
    assert_nothing_left(rig)


def test_targets_with_a_daemon_each_have_a_keeper_each(rig):
    rig.start("--heal", "keep", plugin=UNSTAGED)
    volume = unstaged_canary(rig)
    other = second_target(rig, volume)
    assert len(keepers()) == 2
    with open(volume.target / "canary", "rb") as one, open(other.target / "canary", "rb") as two:
        kill_daemons(rig, volume)
        assert read_anew(one) == read_anew(two) == b"alive"
    for each in (volume, other):
        wait_resumed(rig, each, 1)
        rig.csi.unpublish(each)
    assert_nothing_left(rig)


@pytest.mark.parametrize("code", ["FAILED_PRECONDITION", "INTERNAL"])
def test_a_driver_that_takes_no_scratch_mount_is_kept_too(rig, code):
    rig.start("--heal", "keep", plugin=UNSTAGED)
    volume = unstaged_canary(rig)
    rig.plugin.fail("NodePublishVolume", code)
    with open(volume.target / "canary", "rb") as held:
        kill_daemons(rig, volume)
        assert read_anew(held) == b"alive"
        wait_resumed(rig, volume, 1)
    assert len(keepers()) == 1 and mounts.at(volume.target)[-1].fs_type == "fuse.nssup"
    rig.csi.unpublish(volume)
    assert_nothing_left(rig)


@pytest.mark.parametrize("mounts_anew", [False, True])
def test_a_keeper_that_the_plugin_unmounts_still_serves_its_workloads(rig, mounts_anew):
    rig.use_default_profile()  # the mounts below are not made through a broker
    rig.start("--heal", "keep", plugin=UNSTAGED)
    volume = unstaged_canary(rig)
    with open(volume.target / "canary", "rb") as held:
        rig.server.kill()
        kill_daemons(rig, volume)
        process.run("umount", "--lazy", "--no-canonicalize", volume.target)
        if mounts_anew:
            process.run("umount", "--no-canonicalize", volume.target)
            process.run("bindfs", rig.plugin.files(volume), volume.target)
        rig.server.start()
        assert read_anew(held) == b"alive"
        wait_resumed(rig, volume, 1)
        assert os.stat(volume.target).st_dev == os.fstat(held.fileno()).st_dev
    rig.csi.unpublish(volume)
    assert_nothing_left(rig)


def test_after_the_death_of_a_keeper_the_target_is_healed_like_any_other(rig):
    rig.start("--heal", "keep")
    volume = with_canary(rig, kind="fuse")
    workload = Workload(rig, "slave", volume.target, "rslave")
    process.kill(*keepers())
    rig.server.wait_log("healed at")
    assert workload.reads() and "the keeper of" in rig.server.log
    assert target_status(rig, volume)["keeper"]["state"] == "gone"
    kill_daemons(rig, volume)
    rig.server.wait_log("healed at", 2)
    assert workload.reads() and len(mounts.at(volume.target)) == 3
    process.kill(workload.pid)
    rig.csi.down(volume)
    assert_nothing_left(rig)


def test_a_keeper_does_not_serve_a_daemon_that_checks_permissions_otherwise(rig):
    rig.start("--heal", "keep", plugin=UNSTAGED)
    quirk = rig.plugin.quirk("disconnecting_daemon")  # it has no default_permissions
    volume = unstaged_canary(rig)
    quirk.remove()
    kill_daemons(rig, volume)
    wait_for(lambda: (target := target_status(rig, volume))["health"] == "ok"
             and target["keeper"]["state"] == "gone")
    assert canary_lives(volume.target) and keepers() == []


def test_an_unpublish_waits_for_no_pause_and_no_keeper(rig):
    rig.start("--heal", "keep", "--heal-delay", "1h")
    paused, stopped = (with_canary(rig, name, kind="fuse") for name in ("paused", "stopped"))
    kill_daemons(rig, paused)
    wait_for(lambda: target_status(rig, paused)["keeper"]["state"] == "paused", "the pause")
    assert target_status(rig, paused)["health"] == "dead"
    rig.csi.down(paused)
    keeper, = wait_for(lambda: len(found := keepers()) == 1 and found)
    process.freeze(keeper)
    assert target_status(rig, stopped)["health"] != "ok"
    rig.csi.down(stopped)
    os.kill(keeper, signal.SIGCONT)
    assert_nothing_left(rig)


def test_a_plugin_that_looks_at_a_paused_target_does_not_keep_its_lock_from_the_heal(rig):
    rig.plugin.quirk("lock_volume")
    rig.plugin.quirk("stat_before_setup")
    rig.start("--heal", "keep", "--keep-timeout", "1h", "--keep-cache", "0s")
    volume = with_canary(rig, kind="fuse")
    with open(volume.target / "canary", "rb", buffering=0) as file:
        with rig.plugin.gate("NodePublishVolume", path=volume.target) as gate:
            repeat = rig.csi.publish(volume, wait=False, timeout=None)
            gate.wait()
            kill_daemons(rig, volume)
        wait_for(repeat.done, "the repeated publish")
        wait_resumed(rig, volume, 1)
        assert read_anew(file) == b"alive"
    rig.csi.down(volume)
    assert_nothing_left(rig)


def test_a_long_pause_shows_the_root_as_it_was_last_seen(rig):
    rig.start("--heal", "keep", "--heal-delay", "1h", "--keep-timeout", "1h", "--keep-cache", "0s")
    volume = with_canary(rig, kind="fuse")

    def look():
        return os.stat(volume.target), os.statvfs(volume.target).f_blocks

    before = look()
    kill_daemons(rig, volume)
    with ThreadPoolExecutor() as thread:
        seen = thread.submit(look)
        try:
            assert wait_for(seen.done, "an answer") and seen.result() == before
            assert target_status(rig, volume)["health"] == "dead"
            doctor = rig.nssup("doctor", "--target-root", rig.target_root, status=1)
            assert re.search(f"dead-mount.*{volume.target}", doctor.stdout)
        finally:
            process.kill(*keepers())


def test_a_target_that_is_in_use_is_not_unpublished(rig):
    rig.start("--heal", "keep")
    volume = with_canary(rig, kind="fuse")
    with open(volume.target / "canary", "rb") as held:
        with refused("UNAVAILABLE", f"process {os.getpid()} "):
            rig.csi.unpublish(volume)
        kill_daemons(rig, volume)
        assert read_anew(held) == b"alive"
    wait_idle(rig)
    rig.csi.down(volume)
    assert_nothing_left(rig)


@pytest.mark.parametrize("point", ["attach.before", "attach.after"])
def test_a_publish_that_is_interrupted_ends_with_one_keeper(rig, point):
    rig.serve_faults()
    rig.start("--heal", "keep")
    volume = rig.csi.create(kind="fuse")
    rig.csi.stage(volume)
    trigger = rig.faults.kill(point, nth=2, victim=rig.server)  # the first isolates it
    rig.csi.publish(volume, wait=False)
    trigger.wait()
    rig.server.restart()
    rig.csi.publish(volume)
    wait_resumed(rig, volume, 0)
    wait_for(lambda: len(keepers()) == 1)
    assert len(mounts.at(volume.target)) == 2
    rig.csi.down(volume)
    assert_nothing_left(rig)


def test_a_reboot_leaves_no_socket(rig):
    rig.start("--heal", "keep")
    with_canary(rig, kind="fuse")
    assert len(list(rig.state_dir.glob("keeper-*"))) == 1
    rig.reboot()
    rig.server.start()
    assert list(rig.state_dir.glob("keeper-*")) == []


def test_a_target_that_cannot_be_kept_is_published_with_a_warning(rig):
    rig.use_default_profile()  # the broker needs that capability too
    rig.start("--heal", "keep", prefix=["setpriv", "--bounding-set", "-sys_chroot"])
    volume = with_canary(rig, kind="fuse")
    target = target_status(rig, volume)
    assert target["keeper"] is None and "CAP_SYS_CHROOT" in target["warnings"][0]
    rig.csi.down(volume)
    assert_nothing_left(rig)


def test_a_kept_target_is_walked_and_never_mapped(rig):
    rig.start("--heal", "keep", "--owner", "1000")
    walked = with_canary(rig, kind="fuse", parameters={"nssup.ownership-method": "auto"})
    target = target_status(rig, walked)
    assert (target["ownership_method"], target["keeper"]["state"]) == ("walk", "serving")
    assert rig.plugin.files(walked).stat().st_uid == 1000
    mapped = rig.csi.create("mapped", kind="fuse", parameters={"nssup.ownership-method": "map"})
    rig.csi.stage(mapped)
    with refused("FAILED_PRECONDITION", "cannot be mapped"):
        rig.csi.publish(mapped)
    rig.csi.unstage(mapped)
    rig.csi.down(walked)
    assert_nothing_left(rig)


@pytest.mark.needs("enter")
def test_a_plugin_in_another_mount_namespace_is_kept(rig):
    inner = rig.dir / "inner.sock"
    plugin = rig.serve("unshare", "--mount", "--propagation", "unchanged",
                       *rig.plugin.command("--endpoint", inner), socket=inner)
    rig.serve(build.nssup(), "run", "--heal", "keep", "--pid", plugin.pid, "--plugin-socket", inner,
              "--listen", rig.socket, "--state-dir", rig.state_dir,
              "--staging-root", rig.staging_root, "--target-root", rig.target_root)
    volume = with_canary(rig, kind="fuse")
    with open(volume.target / "canary", "rb") as held:
        kill_daemons(rig, volume)
        assert read_anew(held) == b"alive"
    wait_resumed(rig, volume, 1)
    rig.csi.down(volume)
    assert_nothing_left(rig)


@pytest.mark.needs("broker")
def test_a_brokered_plugin_does_not_see_the_services_socket(rig):
    (rig.dir / "service").mkdir()
    path = rig.dir / "service/keeper.sock"
    rig.start("--keeper-socket", path, "--profile", rig.profile("fuse"))
    rig.spawn(build.nssup(), "keeper", "--keeper-socket", path).wait_log("starting keepers")
    assert rig.plugin.attempt(rig.csi, f"os.path.exists('{path}')") is False


def test_a_keeper_answers_a_later_release(rig):
    """The bytes are spelled out, since no release may change them."""
    rig.start("--heal", "keep")
    volume = rig.csi.up(rig.csi.create(kind="fuse"))

    def ask(request):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.connect(str(*rig.state_dir.glob("keeper-*")))
            connection.send(request)
            return connection.recv(4096)

    assert ask(b"\x08\x63").startswith(b"\x0a\x1dit does not know this request")
    kill_daemons(rig, volume)
    wait_resumed(rig, volume, 1)
    status_with_unknown_field = b"\x08\x02\x78\x01"
    reply = ask(status_with_unknown_field)
    assert reply.startswith(b"\x10") and reply.endswith(b"\x20\x01")


def test_the_keepers_of_the_service_outlive_the_plugins_container_and_the_service(rig):
    rig.use_default_profile()  # a sandbox would hide all of the socket's directory
    path = rig.dir / "keeper.sock"
    granted = re.findall(r"CAP_(\w+)", (build.TOP / "scripts/nssup-keeper.service").read_text())
    service = rig.spawn("setpriv", "--bounding-set", ",+".join(["-all", *granted]).lower(),
                        build.nssup(), "keeper", "--keeper-socket", path)
    service.wait_log("starting keepers")
    assert path.stat().st_mode & 0o777 == 0o600
    rig.start("--heal", "keep", "--keeper-socket", path,
              prefix=["unshare", "--pid", "--mount-proc", "--propagation", "unchanged",
                      "--kill-child"])
    volume = with_canary(rig, kind="fuse")
    assert service.stop() == 0 and not path.exists()
    with open(volume.target / "canary", "rb") as held:
        rig.server.kill()
        wait_for(lambda: not rig.plugin.daemons(volume) and not process.accepts(rig.socket))
        rig.server.start()
        assert read_anew(held) == b"alive"
    wait_resumed(rig, volume, 1)
    assert target_status(rig, volume)["warnings"] == []

    late = target_status(rig, with_canary(rig, "late", kind="fuse"))
    assert late["keeper"]["state"] == "serving"
    assert "ends with the plugin's container" in late["warnings"][0]
