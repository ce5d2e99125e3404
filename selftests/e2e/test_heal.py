"""Noticing dead mounts, and healing them on the node and inside running workloads."""

import json
import os
import signal
import socket
import struct

import pytest

from selftests.rig import mounts, process, refused, wait_for
from selftests.rig.container import Container
from selftests.rig.volumes import (canary_lives, heal, kill_daemons, pids_to_restart, second_target,
                                   signal_daemons, wait_idle, with_canary)
from selftests.rig.workload import Workload

UNSTAGED = ["--node-caps", ""]


def start_workloads(rig, volume):
    (volume.target / "sub").mkdir(exist_ok=True)
    (volume.target / "sub/canary").write_text("alive")
    return {name: Workload(rig, name, volume.target / below, *options) for name, below, options in [
        ("slave", "", ["rslave"]), ("private", "", ["rprivate"]),
        ("read-only", "", ["rprivate", "ro", "noexec"]), ("read-only-slave", "", ["rslave", "ro"]),
        ("sub-path", "sub", ["rslave"])]}


def assert_all_work(workloads):
    for name, workload in workloads.items():
        wait_for(workload.reads, f"{name} to read")
    for name, workload in workloads.items():
        wait_for(lambda: workload.writes() != ("read-only" in name), f"{name} to have its rights")
        assert workload.pid == workload.first_pid
    assert os.statvfs(workloads["read-only"].data).f_flag & os.ST_NOEXEC
    assert not (workloads["sub-path"].data / "sub").exists()


@pytest.fixture(params=["bindfs", "rclone"])
def parameters(request, rig):
    if request.param == "bindfs":
        return {}
    (rig.dir / "served").mkdir()
    rig.spawn("rclone", "serve", "webdav", "--config", "/dev/null", "--addr", "127.0.0.1:8080",
              rig.dir / "served").wait_log("started on")
    return {"webdav": "http://127.0.0.1:8080"}


@pytest.mark.needs("alter")
def test_workloads_work_again_after_their_daemon_is_killed(rig, parameters):
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse", parameters=parameters)
    workloads = start_workloads(rig, volume)
    for _ in range(2):
        kill_daemons(rig, volume)
        assert_all_work(workloads)
        assert wait_idle(rig)["healthy"]


@pytest.mark.needs("alter")
def test_workloads_work_again_after_the_plugins_container_is_replaced(rig, parameters):
    def start_plugin(name):
        container = Container(rig, name)
        container.config["linux"]["namespaces"].remove({"type": "pid"})
        container.bind(rig.target_root, rig.target_root, "rshared")
        rig.state_dir.mkdir(exist_ok=True)
        container.bind(rig.state_dir, rig.state_dir)
        for names in container.config["process"]["capabilities"].values():
            names[:] = {*names, "CAP_SYS_PTRACE"}
        container.start(container.NSSUP, "run", "--heal", "workloads", "--network-timeout", "0",
                        "--state-dir", rig.state_dir, "--staging-root", rig.staging_root,
                        "--target-root", rig.target_root, "--", *container.plugin_command())
        rig.csi = container.csi
        return container

    first = start_plugin("first")
    volume = with_canary(rig, kind="fuse", parameters=parameters)
    workloads = start_workloads(rig, volume)
    process.kill(first.pid)
    for daemon in rig.plugin.daemons(volume):
        process.kill(daemon)
    wait_for(lambda: not any(workload.reads() for workload in workloads.values()))
    start_plugin("second")
    assert_all_work(workloads)


@pytest.mark.needs("alter")
def test_a_node_heal_reaches_slaves_and_lists_the_rest(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    workloads = start_workloads(rig, volume)
    held = open(volume.target / "canary", "rb", buffering=0)
    kill_daemons(rig, volume)
    wait_for(workloads["slave"].reads)
    entry, = wait_idle(rig)["volumes"]
    stranded = [workloads[name] for name in ("private", "read-only", "sub-path")]
    assert [(holder["pid"], holder["path"]) for holder in entry["needs_restart"]] == [
        (workload.first_pid, "/data") for workload in stranded]
    assert not any(workload.reads() for workload in stranded)
    assert workloads["read-only-slave"].reads() and not workloads["read-only-slave"].writes()
    assert f"process {stranded[0].first_pid} (container" in rig.nssup("status", status=1).stdout
    with pytest.raises(OSError):
        os.fsync(held.fileno())

    steps = json.loads(rig.nssup("recover", "--heal", "workloads", "--json").stdout)["steps"]
    assert [(step["step"], step["reason"]) for step in steps if step["result"] == "done"] == [
        ("heal", f"mounts in workloads: {len(stranded)}")]
    assert_all_work(workloads)


@pytest.mark.needs("alter")
def test_no_other_mount_of_a_workload_is_touched(rig):
    rig.start("--heal", "workloads")
    volume, other = (with_canary(rig, name, kind="fuse") for name in ("healed", "other"))
    (volume.target / "nest").mkdir()
    (volume.target / "sub").mkdir()
    bystander = Workload(rig, "bystander", other.target, "rprivate")
    nesting = Workload(rig, "nesting", volume.target, "rprivate")
    nesting.run("mount", "-t", "tmpfs", "tmpfs", "/data/nest")
    tricked = Workload(rig, "tricked", volume.target / "sub", "rprivate")
    (rig.plugin.files(volume) / "sub").rename(rig.plugin.files(volume) / "moved")
    (rig.plugin.files(volume) / "sub").symlink_to(other.target)
    before = [workload.table() for workload in (bystander, nesting, tricked)]
    kill_daemons(rig, volume)
    rig.server.wait_log("needs a restart", 2)
    assert [workload.table() for workload in (bystander, nesting, tricked)] == before


@pytest.mark.parametrize("plugin", [[], UNSTAGED], ids=["staged", "unstaged"])
@pytest.mark.needs("alter")
def test_a_hundred_rounds_leave_the_tables_flat_and_the_data_whole(rig, plugin):
    rig.start("--heal", "workloads", plugin=plugin)
    volume = rig.csi.create(kind="fuse")
    if not plugin:
        rig.csi.stage(volume)
    rig.csi.publish(volume)
    (volume.target / "canary").write_text("alive")
    workloads = [Workload(rig, kind, volume.target, kind) for kind in ("rslave", "rprivate")]
    sizes = set()
    for number in range(100):
        (workloads[number % 2].data / str(number)).write_text(str(number))
        kill_daemons(rig, volume)
        for workload in workloads:
            wait_for(workload.reads, f"round {number}")
        wait_idle(rig)
        sizes.add((len(mounts.table()), *(len(workload.table()) for workload in workloads)))
    assert len(sizes) == 1
    assert all((volume.target / str(n)).read_text() == str(n) for n in range(100))


@pytest.mark.needs("alter")
def test_nobody_can_write_to_the_directory_beneath_in_between(rig):
    faults = rig.faults
    rig.start()
    volume = with_canary(rig, kind="fuse")
    seen = []
    faults.at(lambda point: seen.append(len(mounts.at(volume.target))), times=None)
    for _ in range(2):
        kill_daemons(rig, volume)
        wait_for(lambda: canary_lives(volume.target))
    assert set(seen) == {1, 2}


def test_healed_targets_stay_apart_and_teardown_is_clean(rig):
    rig.plugin.quirk("delete_recursively")
    rig.start()
    volume = with_canary(rig, kind="fuse")
    reader = second_target(rig, volume, readonly=True)
    kill_daemons(rig, volume)
    wait_for(lambda: canary_lives(volume.target) and canary_lives(reader.target))
    assert wait_idle(rig)["volumes"][0]["target_paths"] == [str(volume.target), str(reader.target)]
    (volume.target / "written").touch()
    assert os.statvfs(reader.target).f_flag & os.ST_RDONLY
    rig.server.restart()
    rig.csi.publish(volume)
    rig.csi.unpublish(volume)
    assert canary_lives(reader.target)
    rig.csi.down(reader)
    rig.assert_no_leaks()
    assert rig.status()["volumes"] == [] and canary_lives(rig.plugin.files(volume))


def test_what_was_unmounted_by_hand_or_is_being_torn_down_is_not_brought_back(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    by_hand, leaving = second_target(rig, volume, "by-hand"), second_target(rig, volume, "leaving")
    mounts.unmount(by_hand.target)
    rig.server.wait_log("by-hand' has gone")
    rig.plugin.fail("NodeUnpublishVolume")
    assert rig.csi.unpublish(leaving, wait=False).exception()
    heal(rig, volume)
    assert mounts.at(by_hand.target) == [] and not canary_lives(leaving.target)


def test_a_plugin_that_heals_itself_is_left_to_do_so(rig):
    rig.start("--heal-delay", "1h")
    volume = with_canary(rig, kind="fuse")
    kill_daemons(rig, volume)
    rig.server.wait_log("is dead")
    plugin = rig.client(rig.plugin.socket)
    plugin.up(volume)
    before = rig.mounts(), rig.plugin.methods(volume)
    rig.nssup("recover")
    assert (rig.mounts(), rig.plugin.methods(volume)) == before


@pytest.mark.needs("alter")
def test_a_plugin_that_refuses_a_second_target_gets_its_own_again(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    rig.plugin.fail("NodePublishVolume", "FAILED_PRECONDITION")
    kill_daemons(rig, volume)
    wait_for(lambda: canary_lives(volume.target))
    assert "reaches no running workload" in rig.server.log
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_a_heal_that_fails_is_tried_again_later(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    rig.plugin.fail("NodeStageVolume", times=2)
    kill_daemons(rig, volume)
    wait_for(lambda: canary_lives(volume.target))
    first, second, third = (call.started for call in rig.plugin.calls("NodeStageVolume")[1:])
    assert second - first > 0.9 and third - second > 1.9


def condition(rig, volume):
    reply = rig.csi.stats(volume, wait=False)
    found = None if reply.exception() else reply.result().volume_condition
    return found and (found.abnormal, found.message.split()[4:5])


@pytest.mark.needs("alter")
def test_with_healing_off_a_dead_mount_is_reported_until_recover_is_run(rig):
    rig.start("--heal", "off", "--volume-condition")
    assert 4 in rig.csi.node_capabilities()
    volume = with_canary(rig, kind="fuse")
    assert condition(rig, volume) == (False, ["ok"]) and rig.csi.stats(volume).usage
    kill_daemons(rig, volume)
    wait_for(lambda: condition(rig, volume) == (True, ["dead"]))
    assert wait_idle(rig)["volumes"][0]["health"] == "dead"
    rig.nssup("recover")
    wait_for(lambda: condition(rig, volume) == (False, ["ok"]))
    mounts.unmount(volume.target)
    mounts.unmount(volume.target)
    wait_for(lambda: condition(rig, volume) == (True, ["missing"]))


def test_the_probe_finds_a_hung_mount_and_leaves_it_alone(rig):
    rig.start("--probe-interval", "100ms")
    volume = with_canary(rig, kind="fuse")
    before = rig.mounts()
    signal_daemons(rig, volume, signal.SIGSTOP)
    rig.server.wait_log("does not answer", 2)
    assert condition(rig, volume) == (True, ["hung"])
    signal_daemons(rig, volume, signal.SIGCONT)
    wait_for(lambda: condition(rig, volume) == (False, []))
    assert rig.mounts() == before and len(rig.plugin.calls("NodeStageVolume")) == 1


def test_the_probe_finds_a_death_that_no_exit_announces(rig):
    rig.start("--probe-interval", "100ms")
    volume = with_canary(rig, kind="fuse")
    signal_daemons(rig, volume, signal.SIGSTOP)
    connections = mounts.tmpfs(rig.dir / "connections")
    mounts.mount("fusectl", connections, "fusectl")
    minor = rig.volume_status(volume)["paths"][0]["mounts"][0]["device"].removeprefix("0:")
    (connections / minor / "abort").write_text("1")
    wait_for(lambda: canary_lives(volume.target))


def announce_removal(name, device):
    """A uevent sent this way reaches only the test's own network namespace."""
    fields = ["ACTION=remove", "SUBSYSTEM=block", f"DEVNAME={name}",
              f"MAJOR={os.major(device)}", f"MINOR={os.minor(device)}"]
    event = "\0".join([f"remove@/devices/virtual/block/{name}", *fields, ""]).encode()
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15) as sender:
        sender.sendto(struct.pack("IHHII", 16 + len(event), 16, 1, 0, 0) + event, (0, 0))


@pytest.mark.parametrize("access", [{"fs_type": "ext4"}, {"block": True}], ids=["mount", "block"])
def test_a_removed_device_is_reported_and_never_mounted_again_unasked(rig, access):
    rig.start()
    volume = rig.csi.up(rig.csi.create(mode="MULTI_NODE_MULTI_WRITER", **access))
    device, = rig.loop_devices()
    announce_removal(os.path.basename(device), os.stat(device).st_rdev)
    rig.server.wait_log("has been removed")
    rig.nssup("recover", status=1)
    assert rig.volume_status(volume)["health"] == "dead"
    assert len(rig.plugin.calls("NodeStageVolume")) == 1
    rig.csi.down(volume)
    rig.assert_no_leaks()


@pytest.mark.needs("alter")
def test_a_workload_that_started_after_one_heal_gets_the_next(rig):
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse")
    heal(rig, volume)
    late = Workload(rig, "late", volume.target, "rslave")
    heal(rig, volume)
    assert late.reads()


@pytest.mark.parametrize("more_targets", [False, True])
@pytest.mark.needs("alter")
def test_workloads_that_different_deaths_have_stranded_are_all_listed_once(rig, more_targets):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    workloads = []
    for name in "abc":
        workloads.append(Workload(rig, name, volume.target, "rprivate"))
        if more_targets:
            second_target(rig, volume, name)
        heal(rig, volume)
    entry, = heal(rig, volume)["volumes"]
    assert sorted(holder["pid"] for holder in entry["needs_restart"]) == [
        workload.first_pid for workload in workloads]
    rig.nssup("recover", "--heal", "workloads")
    assert all(workload.reads() for workload in workloads)


@pytest.mark.parametrize("plugin", [[], UNSTAGED], ids=["staged", "unstaged"])
@pytest.mark.needs("alter")
def test_a_daemon_that_dies_in_the_middle_of_its_heal(rig, plugin):
    rig.serve_faults()
    rig.start("--heal", "workloads", plugin=plugin)
    volume = rig.csi.create(kind="fuse")
    if not plugin:
        rig.csi.stage(volume)
    rig.csi.publish(volume)
    (volume.target / "canary").write_text("alive")
    heal(rig, volume)
    workload = Workload(rig, "private", volume.target, "rprivate")
    second_death = rig.faults.at(lambda point: kill_daemons(rig, volume), "attach.after")
    kill_daemons(rig, volume)
    second_death.wait()
    wait_for(workload.reads)
    assert wait_idle(rig)["healthy"]
    assert rig.server.log.count("healed at") == 2 and "keep changing" not in rig.server.log


@pytest.mark.needs("alter")
def test_the_number_of_a_dead_device_is_kept_until_its_workloads_have_been_seen_to(rig):
    rig.start("--heal", "off")
    volume = with_canary(rig, kind="fuse")
    number = volume.target.stat().st_dev
    rig.plugin.fail("NodePublishVolume", "INVALID_ARGUMENT", times=2)
    kill_daemons(rig, volume)
    rig.nssup("recover", status=1)
    assert mounts.at(volume.target) == []
    assert number not in [mounts.tmpfs(rig.dir / f"new-{i}").stat().st_dev for i in range(40)]


@pytest.mark.needs("alter")
def test_a_workload_keeps_the_restrictions_and_the_cover_of_all_its_layers(rig):
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse")
    restricted, layered = (Workload(rig, name, volume.target, "rprivate") for name in "ab")
    restricted.run("mount", "--bind", "-o", "ro", "/data", "/data")
    layered.run("sh", "-c", "mount --bind /data /tmp && mount -t tmpfs tmpfs /data && "
                "mount --bind /tmp /data && umount /tmp")
    for _ in range(2):
        heal(rig, volume)
        assert restricted.reads() and not restricted.writes() and layered.reads()


@pytest.mark.parametrize("mishap", ["crash", "writer"])
@pytest.mark.needs("alter")
def test_a_read_only_slave_does_not_stay_writable(rig, mishap):
    faults = rig.faults
    rig.start("--heal", "workloads")
    volume = with_canary(rig, kind="fuse")
    slave = Workload(rig, "slave", volume.target, "rslave", "ro")
    private = Workload(rig, "private", volume.target, "rprivate")
    hold = faults.hold("attach.after")
    kill_daemons(rig, volume)
    hold.wait()
    with open(slave.data / "sneaked", "w"):
        rig.server.restart() if mishap == "crash" else hold.release()
        assert wait_idle(rig)["healthy"]
    assert slave.reads() and not slave.writes() and private.reads()


@pytest.mark.needs("alter")
def test_a_publish_whose_mount_is_lost_while_it_is_set_apart_fails(rig):
    rig.faults.kill("attach.before")
    rig.start()
    volume = rig.csi.create(kind="fuse")
    rig.csi.stage(volume)
    with refused("UNAVAILABLE", "was lost"):
        rig.csi.publish(volume)
    rig.csi.publish(volume)
    assert len(mounts.at(volume.target)) == 1


@pytest.mark.needs("alter")
def test_the_anchor_stays_while_the_plugin_refuses_to_publish(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    with rig.plugin.fail("NodePublishVolume", "UNAUTHENTICATED", times=None):
        kill_daemons(rig, volume)
        rig.server.wait_log("cannot recover")
        assert len(mounts.at(volume.target)) == 1
    wait_for(lambda: canary_lives(volume.target))


@pytest.mark.needs("alter")
def test_a_healed_target_that_is_unmounted_by_hand_stays_so(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    other = second_target(rig, volume)
    heal(rig, volume)
    mounts.unmount(other.target)
    heal(rig, volume)
    assert not canary_lives(other.target)


@pytest.mark.parametrize("event", ["reboot", "force", "forget"])
def test_nothing_is_left_of_a_heal_after(rig, event):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    heal(rig, volume)
    if event == "reboot":
        rig.reboot()
        rig.start()
    elif event == "force":
        signal_daemons(rig, volume, signal.SIGSTOP)
        stopped = rig.plugin.daemons(volume)
        rig.nssup("recover", "--force", volume.id)
        assert len(rig.mounts()) == 2
        process.kill(*stopped)
    else:
        rig.nssup("recover", "--forget", volume.id)
        assert canary_lives(volume.target)
        mounts.unmount(volume.target)
    wait_idle(rig)
    rig.csi.down(volume)
    if event == "forget":
        rig.nssup("recover", "--prune")
    rig.assert_no_leaks()


@pytest.mark.needs("alter")
def test_a_volume_of_the_volume_command_is_healed(rig):
    rig.start()
    volume = rig.csi.volume("data")
    rig.nssup("volume", "create", "data", "--parameter", "kind=fuse")
    rig.nssup("volume", "publish", "data", "--target", volume.target)
    (volume.target / "canary").write_text("alive")
    workload = Workload(rig, "slave", volume.target, "rslave")
    heal(rig, volume)
    assert workload.reads()
    process.kill(workload.first_pid)
    rig.nssup("volume", "detach", "data")
    rig.assert_no_leaks()


@pytest.mark.needs("clone")
def test_under_swarm_the_last_unpublish_of_a_healed_volume_unstages(rig):
    mounts.replace_root()
    published = mounts.tmpfs("/data/published", "shared")
    rig.start("--orchestrator", "swarm", roots=False)
    volume = rig.csi.create(kind="fuse")
    volume.staging, volume.target = published.parent / "staged/x1", published / "x1"
    (rig.csi.up(volume).target / "canary").write_text("alive")
    for _ in range(2):
        assert heal(rig, volume)["healthy"]
    rig.csi.unpublish(volume)
    assert [entry for entry in mounts.table() if entry.fs_type.startswith("fuse")] == []
    assert rig.status()["volumes"] == []


@pytest.mark.needs("alter")
def test_a_process_that_inherits_a_stranded_workloads_id_needs_no_restart(rig):
    rig.start()
    volume = with_canary(rig, kind="fuse")
    pid = start_workloads(rig, volume)["private"].first_pid

    def take_id():
        with open("/proc/sys/kernel/ns_last_pid", "w") as last:  # of the test's own namespace
            last.write(str(pid - 1))
        return rig.spawn("sleep", "infinity").pid == pid

    kill_daemons(rig, volume)
    wait_for(lambda: pid in pids_to_restart(rig, volume))
    process.kill(pid)
    wait_for(lambda: not os.path.exists(f"/proc/{pid}"))
    wait_for(take_id)
    assert pid not in pids_to_restart(rig, volume)


def test_a_volume_whose_id_is_anothers_name_is_healed(rig):
    rig.start()
    rig.csi.create("other")
    rig.nssup("volume", "create", "vol", "--volume-id", "other")
    volume = with_canary(rig, "vol", kind="fuse")
    kill_daemons(rig, volume)
    wait_for(lambda: canary_lives(volume.target), "the heal")
