"""What the swarm preset makes up for, with a client that calls as Swarm does."""

import dataclasses
import errno
import itertools
import json
import pathlib
import select
import shutil

import pytest

from selftests.rig import build, mounts, process, refused, run
from selftests.rig.container import Container
from selftests.rig.volumes import wait_idle

SWARM = ("--orchestrator", "swarm")
READER = "MULTI_NODE_READER_ONLY"
# nssup and its plugin get a mount namespace of their own, so that the test's is the host's.
CONTAINED = ("unshare", "--mount", "--propagation", "unchanged")


@pytest.fixture(autouse=True)
def socket_apart(rig):
    rig.move_socket_apart()


def is_read_only_on_the_host(volume):
    mount, = mounts.at(volume.target)
    return "ro" in mount.options


def crashes(rig, prepare, call):
    """For each fault point of call(), kills nssup there and starts it again. Yields the volume."""
    tried = set()
    for nth in itertools.count(1):
        volume = prepare(f"vol-{nth}")
        trigger = rig.faults.at_untried(lambda _: process.kill(rig.server.pid), tried, "crash")
        future = call(volume, wait=False)
        future.exception()
        rig.faults.clear()
        if not trigger.fired:
            assert nth > 5 and not future.exception()
            rig.csi.unpublish(volume)
            return
        rig.server.restart()
        wait_idle(rig)
        yield volume


def test_the_last_unpublish_unstages_before_it_is_answered(rig):
    rig.start(*SWARM)
    volume = rig.csi.up(rig.csi.create(fs_type="ext4"))
    rig.csi.publish(volume, rig.target_root / "second")
    rig.csi.unpublish(volume)
    assert mounts.at(volume.staged)

    with rig.plugin.gate("NodeUnstageVolume") as gate:
        answer = rig.csi.unpublish(volume, rig.target_root / "second", wait=False)
        gate.wait()
        assert not answer.done()
    answer.result()
    rig.assert_no_leaks()

    rig.plugin.quirk("error_if_unmounted")
    rig.csi.unstage(volume)
    assert rig.status()["volumes"] == []


def test_other_presets_leave_the_unstage_to_their_caller(rig):
    rig.start("--orchestrator", "nomad")
    volume = rig.csi.up(rig.csi.create())
    rig.csi.unpublish(volume)
    assert mounts.at(volume.staged)


def test_a_failed_unstage_fails_the_unpublish_until_it_works(rig):
    rig.start(*SWARM)
    volume = rig.csi.up(rig.csi.create())
    rig.plugin.quirk("error_if_unmounted")
    rig.plugin.fail("NodeUnstageVolume", "INTERNAL", "device is busy")
    with refused("FAILED_PRECONDITION", "NodeUnstageVolume", "device is busy"):
        rig.csi.unpublish(volume)
    assert rig.volume_status(volume)["needs_attention"]
    rig.csi.unpublish(volume)
    rig.assert_no_leaks()


def test_a_volume_that_is_wanted_again_stays_staged(rig):
    rig.start(*SWARM)
    volume = rig.csi.up(rig.csi.create())
    rig.plugin.fail("NodeUnpublishVolume")
    with refused("INTERNAL"):
        rig.csi.unpublish(volume)
    rig.csi.up(volume)
    rig.server.restart()
    wait_idle(rig)
    assert rig.status()["healthy"] and not rig.plugin.calls("NodeUnstageVolume")


def test_a_volume_that_was_never_published_is_unstaged_too(rig):
    rig.start(*SWARM)
    volume = rig.csi.create()
    rig.csi.stage(volume)
    rig.csi.unpublish(volume)
    rig.assert_no_leaks()


def test_a_volume_that_the_checkpoint_has_lost_is_unstaged_too(rig):
    rig.start(*SWARM)
    volume = rig.csi.up(rig.csi.create())
    rig.server.stop()
    shutil.rmtree(rig.state_dir)
    rig.server.start()
    rig.csi.unpublish(volume)
    rig.assert_no_leaks(directories=False)


def test_after_a_reboot_the_plugin_still_hears_the_unstage(rig):
    rig.start(*SWARM)
    volume = rig.csi.up(rig.csi.create())
    rig.reboot()
    rig.server.start()
    rig.csi.unpublish(volume)
    rig.assert_no_leaks()


@pytest.mark.sweep
def test_recovery_finishes_an_unstage_that_is_owed(rig):
    rig.faults.clear()
    rig.start(*SWARM)
    for volume in crashes(rig, lambda name: rig.csi.up(rig.csi.create(name)), rig.csi.unpublish):
        # Either it was as if the call had never come, or all of it has been done.
        assert len(rig.mounts()) in (0, 2) and rig.status()["healthy"]
        if rig.plugin.calls("NodeUnpublishVolume", volume):
            assert rig.mounts() == []
        rig.csi.unpublish(volume)
        assert rig.mounts() == []
    assert rig.status()["volumes"] == []


@pytest.mark.parametrize("kind", ["dir", "fuse"])
@pytest.mark.needs("alter")
def test_a_reader_cannot_write_from_the_host(rig, kind):
    rig.start(*SWARM, prefix=CONTAINED)
    reader = rig.csi.up(rig.csi.create("reader", kind, mode=READER))
    writer = rig.csi.up(rig.csi.create("writer", kind))
    publishes = rig.plugin.calls("NodePublishVolume")
    assert [call.request.readonly for call in publishes] == [True, False]
    (writer.target / "file").touch()
    with pytest.raises(OSError, match="Read-only"):
        (reader.target / "file").touch()

    before = mounts.at(reader.target)
    with open("/proc/self/mountinfo") as table:
        rig.csi.up(reader)
        assert not select.select([], [], [table], 0)[2], "a repeat changed the mounts"
    rig.plugin.quirk("stack")
    rig.csi.up(reader)
    assert mounts.at(reader.target) == before
    rig.csi.unpublish(reader)
    rig.csi.unpublish(writer)
    rig.assert_no_leaks()


@pytest.mark.needs("alter")
def test_a_target_that_cannot_be_made_read_only_is_not_published(rig):
    rig.faults.inject(errno.EPERM, "unmount")
    rig.start(*SWARM, prefix=CONTAINED)
    volume = rig.csi.create(mode=READER)
    with refused("UNAVAILABLE", "read-only, which cannot be enforced"):
        rig.csi.up(volume)
    rig.csi.up(volume)
    assert is_read_only_on_the_host(volume)


@pytest.mark.parametrize("secrets", [{}, {"key": "lost in the crash"}], ids=["plain", "secrets"])
@pytest.mark.needs("alter")
@pytest.mark.sweep
def test_no_crash_leaves_a_reader_able_to_write(rig, secrets):
    def staged(name):
        volume = rig.csi.create(name, mode=READER, secrets=secrets)
        rig.csi.stage(volume)
        return volume

    rig.faults.clear()
    rig.start(*SWARM, prefix=CONTAINED)
    for volume in crashes(rig, staged, rig.csi.publish):
        assert not mounts.at(volume.target) or is_read_only_on_the_host(volume)
        rig.csi.up(volume)
        assert is_read_only_on_the_host(volume)
        rig.csi.unpublish(volume)
        assert rig.mounts() == []


@pytest.mark.needs("alter")
def test_a_target_that_recovery_publishes_again_is_read_only(rig):
    rig.start(*SWARM, prefix=CONTAINED)
    volume = rig.csi.up(rig.csi.create(mode=READER))
    mounts.unmount(volume.target)
    rig.nssup("recover")
    assert is_read_only_on_the_host(volume)


def test_a_caller_that_always_runs_out_of_time_still_gets_there(rig):
    rig.start(*SWARM)
    volume = rig.csi.create()
    for method, call in (("NodeStageVolume", rig.csi.stage),
                         ("NodePublishVolume", rig.csi.publish)):
        with rig.plugin.gate(method) as gate:
            attempt = call(volume, wait=False)
            gate.wait()
            attempt.cancel()
            # The retry waits behind it in vain, too.
            with refused("DEADLINE_EXCEEDED"):
                rig.csi.stage(volume, timeout=0.3)
            rig.csi.probe()
        rig.plugin.wait_call(method)
        rig.csi.stage(volume)
    rig.csi.publish(volume)
    assert rig.plugin.methods(volume) == ["CreateVolume", "NodeStageVolume", "NodePublishVolume"]

    rig.csi.up(volume)
    assert rig.plugin.methods(volume)[3:] == ["NodeStageVolume", "NodePublishVolume"]


def test_probe_never_tells_of_trouble(rig):
    with rig.plugin.gate("start"):
        rig.start(*SWARM, wait="listening")
        first = rig.csi.probe(wait=False)
    assert first.result().ready.value
    rig.plugin.quirk("not_ready")
    assert rig.csi.probe().ready.value


def test_a_caller_whose_staging_is_off_is_staged_for(rig):
    rig.start(*SWARM, "--fs-group", "999",
              plugin=["--require-attach", "--require-secret", "k=hush"])
    volume = rig.csi.create(fs_type="ext4", secrets={"k": "hush"}, parameters={"pool": "fast"})
    rig.csi.attach(volume)
    unstaged = dataclasses.replace(volume, staging="")

    rig.plugin.fail("NodeStageVolume", "INTERNAL", "no such disk")
    with refused("FAILED_PRECONDITION", "no such disk"):
        rig.csi.publish(unstaged)
    for _ in range(2):
        rig.csi.publish(unstaged)
        assert mounts.at(volume.staged) and volume.target.stat().st_gid == 999
        assert b"hush" not in (rig.state_dir / "checkpoint").read_bytes()
        rig.csi.unpublish(unstaged)
        rig.assert_no_leaks()
    assert rig.plugin.calls("NodeStageVolume")[-1].request.volume_context["pool"] == "fast"


@pytest.mark.needs("clone")
def test_staging_mounts_outlive_the_container_and_never_multiply(rig):
    def start():
        container.start(container.NSSUP, "run", *SWARM, "--state-dir",
                        "/data/published/.nssup/state", "--", *container.plugin_command())

    def recover():
        return json.loads(run(build.nssup(), "recover", "--json", "--state-dir", state).stdout)

    container = Container(rig)
    container.bind(rig.target_root, "/data/published", "rshared")
    state = rig.target_root / ".nssup/state"
    start()
    volume = dataclasses.replace(container.csi.create(fs_type="ext4"),
                                 staging=pathlib.Path("/data/staged/id"),
                                 target=pathlib.Path("/data/published/id"))
    container.csi.up(volume)
    before = rig.mounts()
    assert [entry.path for entry in before] == [f"{rig.target_root}/.nssup/staged/id/vol",
                                                f"{rig.target_root}/id"]

    for damaged in (False, True, False):
        process.kill(container.pid)
        rig.server.wait()
        if damaged:
            with open(state / "checkpoint", "r+b") as checkpoint:
                checkpoint.write(b"rubbish")
        start()
        assert recover()["orphans"] == []
        container.csi.up(volume)
        assert [step["path"] for step in recover()["steps"]] == ["/data/staged/id",
                                                                 "/data/published/id"]
        assert rig.mounts() == before and len(mounts.at(volume.staged, container.pid)) == 1

    with refused("INVALID_ARGUMENT", "nssup's own directory"):
        container.csi.publish(volume, "/data/published/.nssup/staged/other")
    container.csi.unpublish(volume)
    rig.assert_no_leaks(directories=False)
