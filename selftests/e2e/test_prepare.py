"""`nssup prepare` and --pid: working in a container from the host."""

import errno
import json
import os
import re
import stat

import pytest

from selftests.rig import build, mounts, process
from selftests.rig.outside import ROOTS, SHIFT, TARGETS, Plain
from selftests.rig.wait import wait_for

pytestmark = pytest.mark.needs("enter", "clone")


def running(rig, *command, name="plugin"):
    container = Plain(rig, name).write(*command)
    container.launch()
    return container


def prepare(container, *options, **more):
    return container.rig.nssup("prepare", "--pid", container.pid, *options, **more)


def layout(pid="self"):
    """Peer groups are numbered anew, so only their kinds count."""
    return sorted((entry.path, [tag.partition(":")[0] for tag in entry.tags])
                  for entry in mounts.table(pid))


def ownership(path):
    found = path.stat()
    return found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)


def test_a_private_bind_becomes_a_peer_once(rig):
    container = running(rig)
    options = [*container.share, *ROOTS, "--owner", "7", "--fs-group", "8"]
    prepare(container, *options)
    before = mounts.table(), mounts.table(container.pid)
    assert prepare(container, *options).stderr == ""
    assert (mounts.table(), mounts.table(container.pid)) == before
    assert len(mounts.at("/csi", container.pid)) == 1
    assert ownership(container.on_host(TARGETS)) == (7, 8, 0o2775)

    container.run("mount", "--mkdir", "-t", "tmpfs", "out", TARGETS / "out")
    mounts.tmpfs(container.host / "in", "shared")
    assert mounts.at(container.on_host(TARGETS / "out")) and mounts.at("/csi/in", container.pid)


@pytest.mark.parametrize("below", ["", "/part"])
def test_stale_copies_of_the_hosts_mounts_do_not_stay(rig, below):
    volume = mounts.tmpfs(rig.dir / "host/part/volume")
    container = running(rig)
    prepare(container, "--share", f"{container.host}{below}:/csi{below}")
    assert len(mounts.at("/csi/part/volume", container.pid)) == 1 == len(mounts.at(volume))
    mounts.unmount(volume)
    assert not mounts.at("/csi/part/volume", container.pid)


def test_a_mount_of_the_containers_own_is_never_hidden(rig):
    container = running(rig)
    container.run("mount", "--mkdir", "-t", "tmpfs", "own", "/csi/own")
    assert "would hide the container's mount at '/csi/own'" in prepare(
        container, *container.share, status=1).stderr
    assert mounts.at("/csi/own", container.pid)


@pytest.mark.parametrize("point, nth", [("bind.attach", 1), ("bind.attach", 2), ("mkdir", 2),
                                        ("mkdir", 4), ("prepare.own", 2)])
def test_a_failure_undoes_every_step(rig, point, nth):
    volume = mounts.tmpfs(rig.dir / "host/volume")
    other = mounts.tmpfs(rig.dir / "other")
    container = running(rig)

    def picture():
        return (layout(), layout(container.pid), sorted(os.listdir(container.rootfs)),
                os.listdir(container.host), ownership(container.host))

    before = picture()
    trigger = rig.faults.inject(errno.EIO, point, nth)
    failed = prepare(container, *container.share, "--share", f"{other}:/new/dir", "--target-root",
                     "/csi", "--staging-root", "/made/here", "--owner", "7", "--mode", "700",
                     status=1)
    assert trigger.fired and "Input/output error" in failed.stderr
    assert "not undone" not in failed.stderr
    assert picture() == before and mounts.at(volume)


def test_symlinks_in_the_image_lead_nowhere_outside(rig):
    outside = rig.dir / "outside"
    outside.mkdir()
    container = Plain(rig).write()
    (container.rootfs / "absolute").symlink_to(outside)
    (container.rootfs / "relative").symlink_to("../" * 20 + "tmp")
    (container.rootfs / "kernel").symlink_to("/proc")
    container.launch()
    refused = prepare(container, "--target-root", "/absolute/x", status=2)
    assert "'/absolute' is a symbolic link" in refused.stderr
    refused = prepare(container, "--share", f"{outside}:/kernel", status=2)
    assert "'/proc' cannot be mounted over" in refused.stderr
    prepare(container, "--staging-root", "/relative/nssup-root")
    assert (container.rootfs / "tmp/nssup-root").is_dir() and not os.listdir(outside)


def test_nothing_of_the_image_is_opened_or_executed(rig):
    # This source makes libmount look for the real device, and the log line wants a time zone.
    (rig.dir / "host").mkdir()
    mounts.mount("/dev/root", rig.dir / "host", "tmpfs")
    container = running(rig)
    process.run("strace", "-ff", "-o", rig.dir / "trace", "-e", "trace=%file,setns", build.nssup(),
                "prepare", "--pid", container.pid, *container.share, "--target-root", "/tmp",
                "--owner", "7", "--log-format", "json", env={"ASAN_OPTIONS": "detect_leaks=0"})
    inside, = [text.partition("setns(")[2] for trace in rig.dir.glob("trace.*")
               if "setns(" in (text := trace.read_text())]
    assert set(re.findall(r'^(?:open|exec)\w*\((?:AT_FDCWD, )?"(.*?)"', inside, re.M)) == {"/", "."}


def test_a_process_that_ends_meanwhile_is_not_entered(rig):
    container = running(rig)
    pid = container.pid
    rig.faults.at(lambda _: process.kill(pid), "container.pinned")
    assert f"process {pid}: it has ended" in prepare(container, *ROOTS, status=1).stderr
    assert not os.listdir(container.host)


def test_wrong_requests_are_named(rig):
    container = running(rig)
    for words, status, message in [
        ([], 2, "nothing to prepare"),
        (["--share", "/a"], 2, "expected HOSTDIR:DIR"),
        (["--share", "/a:/b:ro"], 2, "expected HOSTDIR:DIR"),
        (["--share", "/absent:/b"], 1, "on the host: cannot reach '/absent'"),
        (["--orchestrator", "nomad"], 1, "give --share HOSTDIR:/local/csi/per-alloc"),
        ([*ROOTS, "--pid", "12x"], 2, "'12x' is not a process id"),
        ([*ROOTS, "--pid", os.getpid()], 2, "in nssup's own mount namespace"),
        ([*ROOTS, "--pid", 999999], 1, "No such process"),
    ]:
        assert message in prepare(container, *words, status=status).stderr
    assert "nssup starts none" in rig.nssup("run", "--pid", container.pid, "--listen", rig.socket,
                                            "--", "true", status=2).stderr


def serve(container, *options):
    prepare(container, *container.share, *ROOTS)
    return container.rig.serve(build.nssup(), "run", "--pid", container.pid, *ROOTS,
                               *container.supervision, *options)


def test_ids_are_those_of_the_user_namespace(rig):
    container = Plain(rig)
    container.map_ids()
    container.write(*container.plugin_command()).launch()
    assert "has no user 2000" in prepare(container, *ROOTS, "--owner", "2000", status=2).stderr
    prepare(container, "--staging-root", "/dev/on/its/tmpfs", "--owner", "5", "--fs-group", "6")
    assert ownership(container.inside("/dev/on"))[:2] == (SHIFT, SHIFT)
    assert ownership(container.inside("/dev/on/its/tmpfs"))[:2] == (SHIFT + 5, SHIFT + 6)

    serve(container, "--owner", "1000", "--fs-group", "999")
    volume = container.csi.up(container.csi.create())
    assert ownership(container.on_host(volume.staging))[:2] == (SHIFT, SHIFT)
    assert ownership(container.on_host(volume.target))[:2] == (SHIFT + 1000, SHIFT + 999)
    assert container.run("stat", "-c", "%u:%g", volume.target).stdout == "1000:999\n"


def test_the_plugins_socket_is_reached_only_through_the_container(rig):
    decoy = rig.dir / "decoy.sock"
    rig.start_plugin(socket=decoy)
    container = running(rig)
    container.socket.symlink_to(decoy)
    heard = len(rig.plugin.calls("Probe"))
    server = rig.serve(build.nssup(), "run", "--pid", container.pid, *container.supervision,
                       "--plugin-socket", container.socket, wait="listening")
    server.wait_log(f"cannot connect to '{container.SOCKET}' in the container")
    assert len(rig.plugin.calls("Probe")) == heard


def test_commands_judge_volumes_only_from_the_right_place(rig):
    container = Plain(rig)
    container.write(*container.plugin_command()).launch()
    server = serve(container)
    volume = container.csi.up(container.csi.create())
    assert rig.status()["plugin"]["pid"] == container.pid
    server.kill()

    def health(*options, status):
        answer = json.loads(rig.nssup("status", "--json", *options, status=status).stdout)
        return [entry["health"] for entry in answer["volumes"]]

    stranger = Plain(rig, "stranger")
    stranger.config["mounts"].pop()
    stranger.write().launch()
    checkpoint = (rig.state_dir / "checkpoint").read_bytes()
    for elsewhere in [], ["--pid", stranger.pid]:
        assert health(*elsewhere, status=1) == ["unknown"]
        for command in ["recover"], ["recover", "--json"], ["volume", "detach", "x"]:
            assert "another mount namespace" in rig.nssup(*command, *elsewhere, status=1).stderr
    assert (rig.state_dir / "checkpoint").read_bytes() == checkpoint
    assert not os.path.exists("/csi") and not stranger.inside("/csi").exists()

    there = ["--pid", container.pid]
    assert health(*there, status=0) == ["ok"]
    mounts.unmount(container.on_host(volume.target))
    assert health(*there, status=1) == ["missing"]
    there += ["--plugin-socket", container.SOCKET]
    rig.nssup("recover", *there, volume.id)
    rig.nssup("volume", "create", "own", "--parameter", "kind=dir", *there)
    rig.nssup("volume", "publish", "own", "--target", TARGETS / "own", *there)
    assert mounts.at(container.on_host(volume.target))
    assert mounts.at(container.on_host(TARGETS / "own"))


def test_run_ends_with_its_container_and_the_next_can_recover(rig):
    first, second = Plain(rig, "first"), Plain(rig, "second")
    first.write(*first.plugin_command()).launch()
    server = serve(first)
    volume = first.csi.up(first.csi.create())
    first.kill()
    assert server.wait() == 0 and "the container has ended" in server.log
    assert mounts.at(first.on_host(volume.target)) and not rig.socket.exists()
    mounts.unmount_below(first.host)

    second.write(*second.plugin_command()).launch()
    prepare(second, *second.share)
    wait_for(lambda: process.accepts(second.socket), "the plugin to listen")
    rig.nssup("recover", "--pid", second.pid, "--plugin-socket", second.socket, volume.id)
    assert mounts.at(second.on_host(volume.target))
