"""On a plain host and on Swarm. `scripts/guest upgrade` does it under kubelet."""

import os

import pytest

from . import released
from ..e2e.test_swarm_docker import DRIVER, STAY, package, shell, status, wait_released
from ..rig import process, run, wait_for
from ..rig.docker import Docker, needs_docker
from ..rig.volumes import kill_daemons, wait_idle, with_canary
from ..rig.workload import Workload

pytestmark = pytest.mark.timeout(2400)


def test_on_a_plain_host_no_workload_notices(rig):
    old = released() / "nssup"
    rig.start("--fs-group", "999", program=old)
    volumes = [with_canary(rig, kind, kind=kind) for kind in ("loop", "dir", "fuse")]
    managed = rig.target_root / "managed"
    for verb in ("create", "managed"), ("publish", "managed", "--target", managed):
        run(old, "volume", *verb, "--state-dir", rig.state_dir)
    workloads = [Workload(rig, volume.id, volume.target) for volume in volumes]
    files = [open(workload.data / "canary", "rb", buffering=0) for workload in workloads]
    before, calls = rig.mounts(), len(rig.plugin.calls("NodePublishVolume"))

    rig.server.stop()
    rig.start("--fs-group", "999")
    wait_for(lambda: rig.status()["healthy"], "every volume to be healthy")
    assert len(rig.status()["volumes"]) == 4
    assert rig.mounts() == before and len(rig.plugin.calls("NodePublishVolume")) == calls
    for file, workload in zip(files, workloads):
        with file:
            assert file.read() == b"alive" and workload.writes()

    daemon, = (pid for pid, words in process.processes().items() if words[0] == "bindfs")
    process.kill(daemon)
    wait_for(workloads[-1].reads, "the release's FUSE volume to be healed")

    for workload, volume in zip(workloads, volumes):
        process.kill(workload.first_pid)
        rig.csi.down(volume)
    rig.nssup("volume", "delete", "managed")
    assert rig.mounts() == []


@pytest.mark.parametrize("heal", ["node", "workloads"])
def test_fuse_volumes_whose_daemons_end_with_the_old_container(rig, heal):
    """As docs/guides/upgrade.md has it."""
    rig.start(program=released() / "nssup")
    plain = with_canary(rig, "plain", kind="fuse")
    secret = with_canary(rig, "secret", kind="fuse", secrets={"key": "value"})
    slave, private = (Workload(rig, kind, plain.target, kind) for kind in ("rslave", "rprivate"))
    waiting = Workload(rig, "waiting", secret.target, "rslave")

    with open(slave.data / "canary", "rb", buffering=0) as file:
        rig.server.stop()
        for volume in plain, secret:
            kill_daemons(rig, volume)
        rig.start("--heal", heal)
        wait_for(slave.reads, "the heal")
        with pytest.raises(OSError):
            os.fsync(file.fileno())
    volumes = {entry["id"]: entry for entry in wait_idle(rig)["volumes"]}
    assert private.reads() == (heal == "workloads")
    assert len(volumes["plain"]["needs_restart"]) == (heal == "node")
    assert volumes["secret"]["needs_secrets"] and not waiting.reads()

    (rig.dir / "secrets.yaml").write_text("key: value\n")
    rig.nssup("recover", "--secrets", rig.dir / "secrets.yaml", "secret",
              status=int(heal == "node"))
    assert waiting.reads()


@needs_docker
def test_on_swarm_a_running_service_keeps_its_volume(rig, monkeypatch):
    node = Docker(rig)
    registry = node.start_registry()

    def push(version):
        node("plugin", "create", f"{registry}/driver:{version}", package(node, "--fs-group", "999"))
        node("plugin", "push", f"{registry}/driver:{version}")
        node("plugin", "rm", f"{registry}/driver:{version}")

    push("new")
    with monkeypatch.context() as old:
        old.setenv("NSSUP_BUILD", str(released()))
        push("old")
    node("plugin", "install", "--grant-all-permissions", "--alias", DRIVER,
         f"{registry}/driver:old")
    node.init_swarm()
    node.create_volume("data", DRIVER)
    node.create_service("writer", "data", STAY)
    container = node.wait_container("writer")
    shell(node, container, "echo old >/volume/log")

    starts = rig.plugin.starts
    node("plugin", "disable", "--force", DRIVER)
    shell(node, container, "echo between >>/volume/log")
    node("plugin", "upgrade", "--grant-all-permissions", "--skip-remote-check", DRIVER,
         f"{registry}/driver:new")
    node("plugin", "enable", DRIVER)
    wait_for(lambda: rig.plugin.starts > starts and status(node), "the new plugin")
    node.nssup("recover", "--docker-plugin", DRIVER, "data")

    assert status(node)["healthy"] and node.containers("writer") == [container]
    shell(node, container, "echo new >>/volume/log")
    assert shell(node, container, "cat /volume/log").stdout.split() == ["old", "between", "new"]
    node("service", "rm", "writer")
    wait_released(node)
    run("e2fsck", "-fn", *rig.plugin.data_dir.glob("volumes/*/*.img"))
