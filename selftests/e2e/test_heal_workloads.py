"""A heal reaches every workload or lists it, whatever interrupts it, and leaves nothing behind."""

import contextlib
import dataclasses
import errno
import os
import pathlib
import shutil
import signal
import tempfile

import pytest

from selftests.plugin import kernel
from selftests.rig import mounts, process, wait_for
from selftests.rig.volumes import (canary_lives, heal, kill_daemons, pids_to_restart,
                                   scratch_mounts, second_target, signal_daemons, wait_idle,
                                   with_canary)
from selftests.rig.workload import Workload, observer

pytestmark = pytest.mark.needs("alter")

POD = pathlib.Path("/var/lib/kubelet/pods/u1")


def test_volumes_that_die_together_share_their_searches(rig):
    faults = rig.faults
    rig.start("--heal", "workloads")
    volumes = [with_canary(rig, f"vol-{number}", kind="fuse") for number in range(6)]
    workloads = [Workload(rig, volume.id, volume.target, kind, "ro")
                 for volume, kind in zip(volumes, ["rslave", "rprivate"] * 3)]
    observer(rig)
    first_search = faults.hold("holders.before")
    for volume in volumes:
        kill_daemons(rig, volume)
    first_search.wait()
    rig.server.wait_log("healed at", len(volumes))
    first_search.release()
    assert wait_idle(rig)["healthy"]
    for workload in workloads:
        assert workload.reads() and os.statvfs(workload.data).f_flag & os.ST_RDONLY
    assert faults.names().count("holders.before") < len(volumes)


def test_a_search_that_fails_is_made_again(rig):
    faults = rig.faults
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse")
    private = Workload(rig, "private", volume.target, "rprivate")
    slave = Workload(rig, "slave", volume.target, "rslave", "ro")
    faults.kill("holders.before")
    kill_daemons(rig, volume)
    rig.server.wait_log("cannot look for its workloads")
    wait_for(private.reads, "the second search")
    assert wait_idle(rig)["healthy"] and slave.reads() and not slave.writes()


def test_work_that_hangs_in_a_workload_is_ended_and_not_repeated_for_the_others(rig):
    faults = rig.faults
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse")
    workloads = [Workload(rig, name, volume.target, "rprivate") for name in "ab"]
    namespace, hung = os.readlink(f"/proc/{workloads[0].first_pid}/ns/mnt"), []

    def hang_in_first_workload(point):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{point.pid}/ns/mnt") == namespace:
                hung.append(point.pid)
                trigger.released.wait()

    # Any job may miss this deadline, so all that follows waits for what a retry brings too.
    rig.server.kill()
    rig.start("--heal", "workloads", "--worker-timeout", "1s")
    trigger = faults.at(hang_in_first_workload, "attach.before", times=None)
    kill_daemons(rig, volume)
    wait_for(lambda: hung and not process.is_alive(hung[0]), "the hung process to be ended")
    pids = [workload.first_pid for workload in workloads]
    wait_for(lambda: pids_to_restart(rig, volume) == pids, "both to be listed")
    faults.clear()
    wait_for(lambda: all(workload.reads() for workload in workloads), "the next attempt")


def heal_up_to_workloads(rig, volume):
    """Returns the hold on the first workload's job."""
    hold = rig.faults.hold("holder.open", kind="error")
    kill_daemons(rig, volume)
    hold.wait()
    return hold


def test_a_workload_never_gets_the_directory_beneath_a_target(rig):
    rig.serve_faults()
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse")
    workload = Workload(rig, "private", volume.target, "rprivate")
    before = workload.table()
    job = heal_up_to_workloads(rig, volume)
    while mounts.at(volume.target):
        mounts.unmount(volume.target)
    job.release()
    wait_idle(rig)
    assert workload.table() == before and pids_to_restart(rig, volume) == [workload.first_pid]


def test_restrictions_are_put_back_although_the_new_mount_hangs(rig):
    rig.serve_faults()
    rig.start()
    volume = with_canary(rig, kind="fuse")
    slave = Workload(rig, "slave", volume.target, "rslave", "ro")

    def is_read_only():
        lines = pathlib.Path(f"/proc/{slave.first_pid}/mountinfo").read_text().splitlines()
        return all(fields[5].startswith("ro") for fields in map(str.split, lines)
                   if fields[4] == "/data")

    job = heal_up_to_workloads(rig, volume)
    assert not is_read_only()
    signal_daemons(rig, volume, signal.SIGSTOP)
    job.release()
    try:
        wait_for(is_read_only)
    finally:
        signal_daemons(rig, volume, signal.SIGCONT)


def test_a_new_mount_that_does_not_work_is_not_counted_as_healed(rig):
    rig.serve_faults()
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse")
    workload = Workload(rig, "private", volume.target, "rprivate")
    job = heal_up_to_workloads(rig, volume)
    attached = rig.faults.hold("attach.after")
    job.release()
    attached.wait()
    kill_daemons(rig, volume)
    attached.release()
    rig.server.wait_log("the new mount does not work")
    wait_for(workload.reads, "the second heal")


def test_a_writer_waits_for_a_writable_target(rig):
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse")
    reader = second_target(rig, volume, readonly=True)
    writer = Workload(rig, "writer", volume.target, "rprivate")
    rig.csi.unpublish(volume)
    heal(rig, reader)
    assert not writer.reads() and pids_to_restart(rig, volume) == [writer.first_pid]


def test_a_workload_that_cannot_be_healed_yet_is_listed_until_it_is(rig):
    faults = rig.faults
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse")
    workload = Workload(rig, "private", volume.target, "rprivate")
    faults.inject(errno.EMFILE, "holder.open", times=None)
    assert not heal(rig, volume)["healthy"]
    assert pids_to_restart(rig, volume) == [workload.first_pid]
    faults.clear()
    wait_for(workload.reads, "the next attempt")
    assert wait_idle(rig)["healthy"] and pids_to_restart(rig, volume) == []


def test_every_workload_that_is_left_dead_is_listed(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    workload = Workload(rig, "many", volume.target, "rprivate")
    workload.run("sh", "-ec",
                 "for n in $(seq 20); do mkdir /tmp/$n; mount --bind /data /tmp/$n; done")
    heal(rig, volume)
    assert pids_to_restart(rig, volume) == [workload.first_pid] * 21


def test_a_heal_that_a_repeated_publish_has_made_reaches_workloads(rig):
    rig.start("--heal", "workloads", "--heal-delay", "1h")
    volume = with_canary(rig, kind="fuse")
    workload = Workload(rig, "private", volume.target, "rprivate")
    wait_idle(rig)
    kill_daemons(rig, volume)
    rig.server.wait_log("is dead")
    assert not workload.reads()
    rig.csi.publish(volume)
    wait_for(workload.reads, "the workload to read")


def interrupt_second_heal(rig, volume):
    """Kills nssup once the target no longer shows the first heal's layer."""
    overmounted = rig.faults.hold("attach.after")
    kill_daemons(rig, volume)
    overmounted.wait()
    rig.server.kill()
    overmounted.release()


@pytest.mark.needs("statmount")
def test_recovery_finishes_a_second_heal_that_was_interrupted(rig):
    rig.serve_faults()
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse")
    heal(rig, volume)
    workload = Workload(rig, "late", volume.target, "rprivate")
    interrupt_second_heal(rig, volume)
    assert not workload.reads()
    rig.server.start()
    wait_for(workload.reads, "recovery to heal the workload")
    assert wait_idle(rig)["healthy"]


def test_a_device_number_that_was_reused_while_nssup_was_away_gets_no_data(rig):
    rig.serve_faults()
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse")

    def mount_dead_filesystem():
        place = pathlib.Path(tempfile.mkdtemp(dir=rig.dir))
        with open("/dev/fuse", "r+b", buffering=0) as device:
            mounts.mount("foreign", place, "fuse",
                         data=f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0")
        return mounts.at(place)[0]

    def reuse_number():
        """Numbers belong to the whole machine, so another process may be quicker."""
        heal(rig, volume)
        number = mounts.at(volume.target)[-1].device
        interrupt_second_heal(rig, volume)
        for _ in range(50):
            if (entry := mount_dead_filesystem()).device == number:
                return entry.path
        rig.server.start()
        wait_idle(rig)

    foreign = wait_for(reuse_number, "the dead filesystem's number")
    stranger = observer(rig, "private")
    rig.server.start()
    rig.server.wait_log("it may be another volume's")
    wait_idle(rig)
    assert not canary_lives(pathlib.Path(f"/proc/{stranger.pid}/root{foreign}"))


def test_a_stale_share_reaches_its_own_workloads_and_no_other_on_its_device(rig):
    rig.start("--heal", "workloads")
    share = with_canary(rig, "share", kind="dir", mode="MULTI_NODE_MULTI_WRITER")
    fenced, sound = (with_canary(rig, name, kind="dir") for name in ("fenced", "sound"))
    assert len({volume.target.stat().st_dev for volume in (share, fenced, sound)}) == 1
    (share.target / "sub").mkdir()
    whole = Workload(rig, "whole", share.target, "rprivate", "ro")
    part = Workload(rig, "part", share.target / "sub", "rslave")
    others = [Workload(rig, volume.id, volume.target, "rprivate") for volume in (fenced, sound)]
    for volume in (fenced, share):
        files = rig.plugin.files(volume)
        shutil.rmtree(files)
        (files / "sub").mkdir(parents=True)
        (files / "canary").write_text("alive")
        (files / "sub/canary").write_text("alive")
    before = [workload.table() for workload in others]
    rig.nssup("recover", "--heal", "workloads", status=1)
    wait_idle(rig)
    assert whole.reads() and not whole.writes()
    assert part.reads() and not (part.data / "sub").exists()
    assert [workload.table() for workload in others] == before
    assert pids_to_restart(rig, share) == []


def test_a_volume_inside_a_healed_share_keeps_its_workloads_to_itself(rig):
    rig.start("--heal", "workloads")
    share = with_canary(rig, "share", kind="dir", mode="MULTI_NODE_MULTI_WRITER")
    inner, files = rig.csi.create("inner", kind="dir"), rig.plugin.files(share)
    rig.plugin.files(inner).rename(files / "inner")
    rig.plugin.files(inner).symlink_to(files / "inner")
    outside, inside = (Workload(rig, volume.id, volume.target, "rprivate")
                       for volume in (share, rig.csi.up(inner)))
    shutil.rmtree(files)
    (files / "inner").mkdir(parents=True)
    (files / "canary").write_text("alive")
    before = inside.table()
    rig.nssup("recover", "--heal", "workloads", status=1)
    wait_idle(rig)
    assert outside.reads() and inside.table() == before


def test_a_workload_of_either_of_two_volumes_on_one_directory_is_only_listed(rig):
    rig.start("--heal", "workloads")
    share = with_canary(rig, "share", kind="dir", mode="MULTI_NODE_MULTI_WRITER")
    twin, files = rig.csi.create("twin", kind="dir"), rig.plugin.files(share)
    shutil.rmtree(rig.plugin.files(twin))
    rig.plugin.files(twin).symlink_to(files)
    workload = Workload(rig, "twin", rig.csi.up(twin).target, "rprivate")
    shutil.rmtree(files)
    files.mkdir()
    (files / "canary").write_text("alive")
    before = workload.table()
    rig.nssup("recover", "--heal", "workloads", status=1)
    wait_idle(rig)
    assert canary_lives(share.target)
    assert workload.table() == before and pids_to_restart(rig, share) == [workload.first_pid]


def start_pod(rig, *options, read_only_root=False):
    """An unstaged FUSE volume at kubelet's paths."""
    mounts.replace_root()
    mounts.tmpfs(POD.parent, "shared")
    if read_only_root:
        mounts.mount(None, "/var/lib", flags=kernel.MS_REMOUNT | kernel.MS_BIND | kernel.MS_RDONLY)
    rig.start("--orchestrator", "kubernetes", *options, plugin=["--node-caps", ""], roots=False)
    volume = dataclasses.replace(rig.csi.create(kind="fuse"), staging=None,
                                 target=POD / "volumes/kubernetes.io~csi/pv/mount")
    volume.target.parent.mkdir(parents=True)
    rig.csi.publish(volume)
    (volume.target / "canary").write_text("alive")
    return volume


def bind_sub_path(volume, name, number):
    source, bind = volume.target / name, POD / f"volume-subpaths/pv/app/{number}"
    bind.parent.mkdir(parents=True, exist_ok=True)
    bind.mkdir() if source.is_dir() else bind.touch()
    mounts.bind(source, bind)
    return bind


def test_kubelets_binds_of_sub_paths_are_healed_and_come_off_as_before(rig):
    volume = start_pod(rig)
    (volume.target / "sub").mkdir()
    (volume.target / "sub/canary").write_text("alive")
    directory, file = bind_sub_path(volume, "sub", 0), bind_sub_path(volume, "canary", 1)
    agent = observer(rig)
    for _ in range(2):
        assert heal(rig, volume)["healthy"]
        assert canary_lives(directory) and not (directory / "sub").exists()
        assert file.read_text() == "alive"
        assert canary_lives(pathlib.Path(f"/proc/{agent.pid}/root{directory}"))
    mounts.unmount(directory)
    mounts.unmount(file)
    rig.csi.unpublish(volume)
    assert mounts.below(POD) == []


def test_a_sub_path_that_has_gone_or_is_a_symlink_by_now_is_not_bound(rig):
    volume = start_pod(rig)
    (volume.target / "gone").mkdir()
    (volume.target / "file").touch()
    gone, file = bind_sub_path(volume, "gone", 0), bind_sub_path(volume, "file", 1)
    files, before = rig.plugin.files(volume), mounts.at(file)
    (files / "gone").rmdir()
    (files / "file").unlink()
    (files / "file").symlink_to("canary")
    assert not heal(rig, volume)["healthy"]
    assert mounts.at(gone) == [] and mounts.at(file) == before
    assert rig.volume_status(volume)["needs_restart"] == [
        {"pid": None, "container": "", "path": str(file)}]
    mounts.unmount(file)
    wait_for(lambda: rig.status()["healthy"], "the bind to be forgotten")


def test_a_heal_needs_nothing_writable_but_kubelets_pods(rig):
    volume = start_pod(rig, read_only_root=True)
    heal(rig, volume)
    assert os.listdir(POD.parent) == [POD.name]
    rig.csi.unpublish(volume)
    assert os.listdir(volume.target.parent) == []


def test_a_scratch_target_that_the_driver_leaves_is_removed(rig):
    rig.plugin.quirk("leave_target")
    rig.start()
    volume = with_canary(rig, kind="fuse")
    heal(rig, volume)
    rig.csi.down(volume)
    assert os.listdir(rig.staging_root) == []


def test_two_supervisors_on_one_root_leave_each_other_no_scratch_directory(rig):
    volumes = []
    for name in "ab":
        socket = rig.dir / f"{name}.sock"
        rig.start("--listen", socket, "--state-dir", rig.dir / f"state-{name}", socket=socket)
        client = rig.client(socket)
        volume = client.up(client.create(name, kind="fuse"))
        kill_daemons(rig, volume)
        rig.server.wait_log("healed at")
        volumes.append((client, volume))
    assert len(scratch_mounts(rig)) == 2
    for client, volume in volumes:
        client.down(volume)
    rig.assert_no_leaks()


@pytest.mark.parametrize("case, warnings", [("unseen", 1), ("seen", 0), ("read-only", 0)])
def test_a_heal_warns_of_read_only_workloads_only_if_there_may_be_any(rig, case, warnings):
    rig.start()
    volume = rig.csi.create(kind="fuse")
    (rig.plugin.files(volume) / "canary").write_text("alive")
    rig.csi.stage(volume)
    rig.csi.publish(volume, readonly=case == "read-only")
    if case == "seen":
        Workload(rig, "slave", volume.target, "rslave", "ro")
    for _ in range(2):
        heal(rig, volume)
    assert rig.server.log.count("has it writable") == warnings
