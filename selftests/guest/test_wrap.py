"""Real drivers under a real kubelet, from their own manifests and one pipe."""

import shutil

import pytest

from . import HOST_ADDRESS, kubelet
from .file_servers import Ganesha, overlay_programs
from .test_kubelet import Node, package, uid
from ..rig import build, images, run
from ..rig.cluster import needs_kubernetes
from ..rig.manifests import containers, pod_of, wrapped

pytestmark = [needs_kubernetes, pytest.mark.timeout(3600)]

ROOT_DIR = "/var/lib/kubelet"
WRITE = "while :; do echo $(id -u) >/volume/$0 && echo wrote || echo failed; sleep 1; done"


def needs(program, manifest):
    return pytest.mark.skipif(not (build.peer(program) and build.peer(f"manifests/{manifest}")),
                              reason=f"needs {program} and manifests/{manifest} in NSSUP_PEERS")


@pytest.fixture
def start_driver(guest):
    """Its image holds the driver's program, and the machine's helpers."""
    def start(program, manifest, helpers, files=(), options=()):
        text = build.peer(f"manifests/{manifest}").read_text()
        item, = wrapped(text)
        plugin, = containers(item).values()
        root = images.programs_root(guest.dir / "image", helpers, files)
        shutil.copy(build.peer(program), root)
        # mount looks for its helpers there.
        (root / "sbin").symlink_to("usr/sbin")
        kubelet.write_image(root, plugin["image"], guest.shared)

        node = Node(guest, ROOT_DIR, with_test_plugin=False)
        node.namespace = item["metadata"]["namespace"]
        node.kubectl("create", "namespace", node.namespace, status=None)
        node.kubectl("create", "serviceaccount", "-n", node.namespace,
                     pod_of(item)["serviceAccountName"])
        # Pods with a token wait for it. Neither driver calls the API server.
        node.kubectl("create", "configmap", "-n", node.namespace, "kube-root-ca.crt",
                     "--from-literal=ca.crt=none")
        node.kubectl.apply(package("--wrap", "--add-csi-driver", *options, input=text))
        node.driver = node.kubectl.get("csidrivers")["items"][0]["metadata"]["name"]
        node.state_name = f"{node.namespace}.{item['metadata']['name']}"
        return node

    yield start
    if guest.qemu and guest.qemu.running:
        print(guest.call(kubelet.logs))


def add_volume(node, name, csi, **fields):
    size = {"storage": "32Mi"}
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    node.kubectl.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
         "spec": {**common, **fields, "capacity": size,
                  "csi": {"driver": node.driver, "volumeHandle": name, **csi}}},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
         "spec": {**common, "resources": {"requests": size}, "volumeName": name}})


def start_writer(node, name):
    """It has the volume of that name, privately, as most pods do."""
    node.kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
        "nodeName": kubelet.NODE, "hostNetwork": True, "restartPolicy": "Never",
        "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 999},
        "containers": [{"name": "main", "image": kubelet.PAUSE_IMAGE,
                        "command": ["/bin/sh", "-c", WRITE, name],
                        "volumeMounts": [{"name": "volume", "mountPath": "/volume"}]}],
        "volumes": [{"name": "volume", "persistentVolumeClaim": {"claimName": name}}]}})
    return node.kubectl.get("pod", name)


def wait_written(node, name, path):
    """To the server, from now on."""
    path.unlink(missing_ok=True)
    node.wait(lambda: path.exists() and path.read_text() == "1000\n", f"{name} to write")
    assert node.phase(name) == "Running"


def remove_all(node):
    node.kubectl("delete", "pods", "--all", "--wait=false")
    node.wait(lambda: node.kubectl.get("pods")["items"] == [], "the pods to be gone")
    node.wait(lambda: node.status(node.state_name)["volumes"] == [], "the checkpoint to be empty")
    assert "kubernetes.io~csi" not in node.guest.run("cat", "/proc/self/mounts").stdout


@needs("nfsplugin", "nfs.yaml")
@pytest.mark.parametrize("options", [[], ["--profile", "nfs"]], ids=["catalogue", "nfs"])
def test_nfs_serves_a_pod_that_is_not_root(rig, start_driver, options):
    overlay_programs(rig)
    server = Ganesha(rig)
    server.make("data", "")
    node = start_driver("nfsplugin", "nfs.yaml", ["mount", "umount", "mount.nfs"],
                        ["/etc/netconfig", "/etc/protocols", "/etc/services"], options)
    node.wait_plugin()
    add_volume(node, "data", {"volumeAttributes": {**server.context, "subdir": "data"}},
               mountOptions=["nfsvers=4.1"])
    start_writer(node, "data")
    node.wait(lambda: (server.export / "data/data").exists(), "the pod to write")
    written = (server.export / "data/data").stat()
    assert (written.st_uid, written.st_gid) == (1000, 999)
    # Under emulation a probe can miss its deadline.
    node.wait(lambda: node.status(node.state_name)["healthy"], "a healthy status")
    assert [volume["id"] for volume in node.status(node.state_name)["volumes"]] == ["data"]
    remove_all(node)


@needs("rcloneplugin", "velox.yaml")
def test_rclone_heals_running_pods_after_its_container_is_killed(rig, start_driver):
    served, password = rig.dir / "served", "only-for-this-test"
    served.mkdir()
    rig.spawn("rclone", "serve", "webdav", "--config", "/dev/null", "--addr",
              f"{HOST_ADDRESS}:8080", "--dir-cache-time", "0", "--user", "me", "--pass", password,
              served).wait_log("started on")
    obscured = run("rclone", "obscure", password).stdout.strip()
    node = start_driver("rcloneplugin", "velox.yaml", ["mount", "umount", "fusermount3"],
                        options=["--heal", "workloads"])
    plugin = node.wait_plugin()

    # Only its secret says where a volume's data is.
    names = ["first", "second"]
    for name in names:
        (served / name).mkdir()
        node.kubectl.apply({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
            "stringData": {"remote": name, "remotePath": name, "configData": (
                f"[{name}]\ntype = webdav\nurl = http://{HOST_ADDRESS}:8080\n"
                f"user = me\npass = {obscured}\n")}})
        add_volume(node, name, {"nodePublishSecretRef": {"name": name, "namespace": "default"}})
    pods = [start_writer(node, name) for name in names]

    def assert_writing():
        for name in names:
            wait_written(node, name, served / name / name)
        assert all(path.name == path.parent.name for path in served.glob("*/*"))

    assert_writing()
    for restarts in 1, 2:
        failures = [node.log(pod, "main").count("failed") for pod in pods]
        node.guest.call(kubelet.kill_container, uid(plugin), "rclone")
        node.wait(lambda: all(node.log(pod, "main").count("failed") > before
                              for pod, before in zip(pods, failures)), "the mounts to die")
        node.wait(lambda: node.wait_plugin()["status"]["containerStatuses"][0]["restartCount"]
                  == restarts, "the container to start again")
        assert_writing()

    node.kubectl("delete", "pod", "-n", node.namespace, plugin["metadata"]["name"], "--wait=false")
    node.wait_plugin(other_than=plugin)
    assert_writing()
    assert [uid(node.kubectl.get("pod", name)) for name in names] == list(map(uid, pods))
    assert obscured not in node.guest.run("sh", "-c", "cat /var/lib/nssup/*/checkpoint").stdout
    remove_all(node)
