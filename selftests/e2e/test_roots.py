"""Roots, their propagation, and the orchestrators' presets."""

import dataclasses
import pathlib

import pytest

from selftests.rig import mounts, refused, run

KUBELET = "/var/lib/kubelet"
KUBELET_CSI = f"{KUBELET}/plugins/kubernetes.io/csi"

# The mount that the orchestrator shares, a staging path, a target, and a word of the remedy.
PRESETS = {
    "swarm": ("/data/published", "/data/staged/x1", "/data/published/x1", "propagatedMount"),
    "kubernetes": (KUBELET, f"{KUBELET_CSI}/test.csi.nssup/ab12/globalmount",
                   f"{KUBELET}/pods/u1/volumes/kubernetes.io~csi/pv/mount", "Bidirectional"),
    "nomad": ("/local/csi", "/local/csi/staging/default/vol/rw-file-system-single-node-writer",
              "/local/csi/per-alloc/a1/vol/rw-file-system-single-node-writer", "csi_plugin"),
    "mesos": ("/var/lib/mesos/csi", "/var/lib/mesos/csi/type/name/mounts/vol/staging",
              "/var/lib/mesos/csi/type/name/mounts/vol/target", "BIDIRECTIONAL"),
}


def start_preset(rig, name, *options, **more):
    return rig.start("--orchestrator", name, *options, roots=False, **more)


def at_paths(volume, staging, target):
    return dataclasses.replace(volume, staging=pathlib.Path(staging), target=pathlib.Path(target))


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.needs("clone")
def test_a_preset_serves_its_orchestrators_paths(rig, name):
    shared, staging, target, _ = PRESETS[name]
    mounts.replace_root()
    mounts.tmpfs(shared, "shared")
    start_preset(rig, name)
    volume = rig.csi.up(at_paths(rig.csi.create(), staging, target))
    assert mounts.propagation(target) == "shared"
    with refused("INVALID_ARGUMENT", shared):
        rig.csi.publish(volume, rig.target_root / "elsewhere")
    rig.csi.down(volume)
    assert not volume.staging.exists() and not volume.target.exists()


def test_kubelets_raw_block_paths(rig):
    mounts.replace_root()
    mounts.tmpfs(KUBELET, "shared")
    start_preset(rig, "kubernetes")
    volume = rig.csi.up(at_paths(rig.csi.create(block=True),
                                 f"{KUBELET_CSI}/volumeDevices/staging/pv",
                                 f"{KUBELET_CSI}/volumeDevices/publish/pv/u1"))
    assert volume.target.is_block_device()
    rig.csi.down(volume)
    assert mounts.below(KUBELET) == []


def test_a_root_that_the_container_lacks_is_mentioned_only_when_it_is_needed(rig):
    mounts.replace_root()
    mounts.tmpfs(f"{KUBELET}/pods", "shared")
    assert "volumeDevices" not in start_preset(rig, "kubernetes").log
    with refused("INVALID_ARGUMENT", "the host would not see mounts beneath", "volumeDevices"):
        rig.csi.publish(rig.csi.create(block=True), f"{KUBELET_CSI}/volumeDevices/publish/pv/u1")


def arrive(path, how):
    if how == "private":
        mounts.tmpfs(path)
    elif "slave" in how:
        pathlib.Path(path).mkdir(parents=True)
        mounts.bind(mounts.tmpfs("/run/host", "shared"), path)
        mounts.set_propagation(path, "slave")
    if how == "shared slave":
        mounts.set_propagation(path, "shared")
    if how == "root filesystem":
        mounts.set_propagation("/", "shared")


@pytest.mark.parametrize("name, how", [
    *((name, "private") for name in PRESETS),
    ("swarm", "slave"), ("swarm", "shared slave"), ("swarm", "root filesystem")])
@pytest.mark.needs("clone")
def test_a_target_root_that_would_not_reach_the_host_stops_the_start(rig, name, how):
    shared, _, _, remedy = PRESETS[name]
    mounts.replace_root()
    arrive(shared, how)
    before = mounts.table()
    server = start_preset(rig, name, wait=None)
    assert server.wait() == 1
    for text in shared, how.removeprefix("shared "), "the host would not see its mounts", remedy:
        assert text in server.log
    assert (mounts.table(), rig.plugin.starts) == (before, 0)

    start_preset(rig, name, "--guards", "warn")
    assert "the host would not see its mounts" in rig.server.log


@pytest.mark.parametrize("start", ["absent", "private mount", "in a shared mount", "in use"])
def test_roots_become_shared_and_a_second_start_adds_no_mount(rig, start):
    base = mounts.tmpfs(rig.dir / "base", "shared" if start == "in a shared mount" else "private")
    root = base / "a/root"
    if start == "private mount":
        mounts.tmpfs(root)
    if start in ("private mount", "in use"):
        mounts.tmpfs(root / "older")
    before = len(mounts.table())
    rig.start("--target-root", root)
    assert len(mounts.table()) == before + (start == "absent")
    first = mounts.table()
    rig.server.restart()
    assert mounts.table() == first

    observer = rig.spawn("unshare", "--mount", "--propagation", "unchanged", "sh", "-c",
                         "echo ready; exec sleep infinity")
    observer.wait_log("ready")
    volume = rig.csi.up(dataclasses.replace(rig.csi.create(), target=root / "target"))
    assert len(mounts.at(volume.target, observer.pid)) == 1


@pytest.mark.parametrize("option, path", [("--state-dir", "targets/state"),
                                          ("--listen", "staging/csi.sock"),
                                          ("--target-root", "state/targets")])
def test_nested_state_socket_and_roots_are_refused(rig, option, path):
    server = rig.start(option, rig.dir / path, wait=None)
    assert server.wait() == 2
    assert "are nested" in server.log


def test_roots_in_a_socket_directory_that_the_orchestrator_deletes_are_refused(rig):
    server = rig.start("--orchestrator", "nomad", wait=None)
    assert server.wait() == 2
    assert "the socket's directory" in server.log


def test_the_checkpoint_records_the_roots(rig):
    rig.start().stop()
    done = rig.nssup("volume", "publish", "v", "--target", rig.dir / "outside", status=2)
    assert f"'{rig.target_root}'" in done.stderr
    assert run("stat", "-c", "%a", rig.state_dir / "checkpoint").stdout == "600\n"
