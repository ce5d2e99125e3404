"""Short of descriptors, processes or memory, nssup still tears down and reports."""

import functools
import resource
import socket

import pytest

from selftests.rig import build, proc, process, sidecars, wait_for
from selftests.rig.volumes import canary_lives, kill_daemons, second_target, wait_idle, with_canary

OTHER_ROOT = 100000


def connect_many(address, count):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    is_tcp = isinstance(address, tuple)
    clients = [socket.socket(socket.AF_INET if is_tcp else socket.AF_UNIX) for _ in range(count)]
    for client in clients:
        client.setblocking(False)
        client.connect_ex(address if is_tcp else str(address))
    return clients


def assert_reports_and_tears_down(rig, *volumes):
    assert len(rig.status()["volumes"]) == len(volumes)
    for send in rig.csi.unpublish, rig.csi.unstage:
        for future in [send(volume, wait=False) for volume in volumes]:
            future.result()
    rig.assert_no_leaks()


@pytest.mark.parametrize("flooded", ["csi", "control", "registration", "http"])
def test_idle_clients_leave_descriptors_for_work(rig, flooded):
    registry = sidecars.Registry(rig)
    rig.start("--registration-dir", registry.dir, "--http-endpoint", sidecars.PORT,
              prefix=["prlimit", "--nofile=1024" if flooded != "http" else "--nofile=100"])
    registry.register()
    volume = with_canary(rig)
    address = {"csi": rig.socket, "control": rig.state_dir / "control",
               "registration": registry.socket, "http": ("127.0.0.1", sidecars.PORT)}[flooded]
    clients = connect_many(address, 1100)

    status = rig.status()
    assert status["healthy"] and status["volumes"][0]["health"] == "ok"
    assert_reports_and_tears_down(rig, volume)
    for client in clients:
        client.close()


@pytest.mark.needs("alter")
def test_dead_filesystems_leave_descriptors_for_work(rig):
    rig.start(prefix=["prlimit", "--nofile=96"])
    volume = with_canary(rig, kind="fuse", mode="MULTI_NODE_MULTI_WRITER")
    targets = [second_target(rig, volume, f"pod-{number}").target for number in range(20)]
    for target in targets:
        rig.spawn("unshare", "--mount", "sleep", "infinity", cwd=target)
    for _ in range(3):
        kill_daemons(rig, volume)
        wait_for(lambda: all(map(canary_lives, targets)), "the heal")
        wait_idle(rig)
    rig.server.wait_log("raise nssup's limit on open files")
    assert proc.descriptors(rig.server.pid) < 96 - 16


def start_as_another_root(rig):
    """The machine's root is exempt from the limit on processes."""
    process.run("chown", "-R", f"{OTHER_ROOT}:{OTHER_ROOT}", rig.dir)
    rig.start(prefix=["setpriv", f"--reuid={OTHER_ROOT}", f"--regid={OTHER_ROOT}",
                      "--clear-groups", "unshare", "--map-root-user", "--mount"])
    rig.nssup = functools.partial(rig.nssup, user=OTHER_ROOT, group=OTHER_ROOT, cwd="/")


def publish_and_go_idle(rig):
    volumes = [rig.csi.create(f"vol-{number}") for number in range(8)]
    for send in rig.csi.stage, rig.csi.publish:
        for future in [send(volume, wait=False) for volume in volumes]:
            future.result()
    rig.server.wait_until(lambda: len(process.workers()) <= 1, "idle workers to exit")
    return volumes


def assert_says_that_no_worker_starts(rig):
    rig.nssup("recover", "--dry-run", status=None)  # its probes want a worker of their own
    status = rig.status()
    assert not status["healthy"] and "cannot start a worker" in status["worker_error"]


def test_teardown_needs_no_new_process(rig):
    rig.use_default_profile()  # the broker needs more privilege, and a second idle worker
    start_as_another_root(rig)
    volumes = publish_and_go_idle(rig)
    process.run_as(OTHER_ROOT, OTHER_ROOT, "prlimit", "--pid", rig.server.pid, "--nproc=1")
    assert_says_that_no_worker_starts(rig)
    assert_reports_and_tears_down(rig, *volumes)


@pytest.mark.skipif(build.VARIANT == "sanitize", reason="the sanitizer maps memory as it goes")
def test_teardown_needs_no_more_memory(rig):
    rig.use_default_profile()  # the broker needs more privilege, and a second idle worker
    rig.start()
    volumes = publish_and_go_idle(rig)
    size = proc.total(rig.server.pid, "status", "VmSize") << 10
    resource.prlimit(rig.server.pid, resource.RLIMIT_AS, (size, size))
    assert_says_that_no_worker_starts(rig)
    assert_reports_and_tears_down(rig, *volumes)


def test_the_spare_worker_goes_with_the_last_volume(rig):
    rig.start()
    rig.csi.down(with_canary(rig))
    rig.server.wait_until(lambda: not process.workers(), "the spare worker to exit")
