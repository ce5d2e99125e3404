"""A Kubernetes node in the guest: containerd and kubelet. All but write_image() run there."""

import hashlib
import json
import os
import pathlib
import subprocess

from . import GUEST_ADDRESS
from ..rig import Client, build, cluster, mounts, process, run, wait_for

NODE = "guest"
PAUSE_IMAGE = "localhost/busybox:1"
SOCKET = "/run/containerd/containerd.sock"
TOOLS = build.CACHE / "docker/usr/bin"
CONTAINERD = f"""
version = 2
root = "/disk/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{SOCKET}", "cgroupDriver": "cgroupfs", "resolvConf": "",
    "makeIPTablesUtilChains": False, "evictionHard": {},
    "localStorageCapacityIsolation": False, "runtimeRequestTimeout": "10m",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}

_running = {}


def write_image(root, name, directory, command=()):
    """An archive for start(), as `docker save` would write it."""
    work = directory / name.replace("/", "-").replace(":", "-")
    work.mkdir()
    run("tar", "-C", root, "-cf", work / "layer.tar", ".")
    digest = hashlib.sha256((work / "layer.tar").read_bytes()).hexdigest()
    (work / "config.json").write_text(json.dumps({
        "architecture": "amd64", "os": "linux", "config": {"Cmd": command},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]}}))
    (work / "manifest.json").write_text(json.dumps(
        [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]))
    run("tar", "-C", work, "--remove-files", "-cf", f"{work}.tar", *os.listdir(work))


def _spawn(name, *command):
    _running[name] = process.Process(command, f"/var/log/{name}",
                                     env={"PATH": f"{TOOLS}:{os.environ['PATH']}"}).start()
    return _running[name]


def start(shared, root_dir):
    """`shared` holds the file kubeconfig, and the images."""
    pathlib.Path("/run/containerd.toml").write_text(CONTAINERD)
    pathlib.Path("/run/kubelet.json").write_text(json.dumps(KUBELET))
    _spawn("containerd", TOOLS / "containerd", "-c", "/run/containerd.toml").wait_listening(SOCKET)
    for archive in shared.glob("*.tar"):
        run(TOOLS / "ctr", "--timeout=0", "-n", "k8s.io", "images", "import", archive, timeout=900)
    _spawn("kubelet", cluster.program("kubelet"), "--config=/run/kubelet.json", "--kubeconfig",
           shared / "kubeconfig", "--root-dir", root_dir, "--node-ip", GUEST_ADDRESS)


def restart_kubelet():
    _running["kubelet"].kill()
    _running["kubelet"].start()


def kill_container(uid, name):
    """All of its processes at once, as when it runs out of memory."""
    ctr = [TOOLS / "ctr", "-n", "k8s.io"]
    labels = f'labels."io.kubernetes.pod.uid"=={uid},labels."io.kubernetes.container.name"=={name}'
    wanted, = (set(run(*ctr, "containers", "list", "-q", labels).stdout.split())
               & set(run(*ctr, "tasks", "list", "-q").stdout.split()))
    run(*ctr, "tasks", "kill", "--all", "--signal", "KILL", wanted)


def create_volume(socket, name):
    """In place of external-provisioner: an ext4 filesystem, of which no fsType tells."""
    Client(socket, pathlib.Path("/"), pathlib.Path("/")).create(name, kind="loop")


def pod_log(uid, container):
    return "".join(path.read_text(errors="replace") for path
                   in sorted(pathlib.Path("/var/log/pods").glob(f"*_{uid}/{container}/*.log")))


def volume_mounts(root_dir):
    return sorted(entry.path for entry in mounts.below(root_dir) if entry.fs_type == "ext4")


def wait_growth(path):
    size = wait_for(lambda: os.path.exists(path) and os.path.getsize(path), f"{path} to be written")
    wait_for(lambda: os.path.getsize(path) > size, f"{path} to grow")


def refusal(registry, directory):
    """What nssup logs when it sends kubelet to a socket that is not there."""
    server = _spawn("nssup", build.nssup(), "run", "--listen", f"{directory}/csi.sock",
                    "--state-dir", directory, "--registration-dir", registry,
                    "--registration-path", "/absent/csi.sock", "--", build.TEST_PLUGIN,
                    "--data-dir", f"{directory}/data", "--name", "astray.csi.nssup")
    line = server.wait_log(".*kubelet has refused.*")[0]
    server.stop()
    return line


def logs():
    return subprocess.run("tail -n 40 /var/log/*.[0-9] /var/log/pods/*/*/*.log", shell=True,
                          capture_output=True, text=True, errors="replace").stdout
