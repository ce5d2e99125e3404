"""What `nssup package kubernetes` writes, under a real kubelet."""

import json
import os
import pathlib
import shutil
import time

import pytest
import yaml

from . import HOST_ADDRESS, kubelet
from ..rig import build, images, installed, run, wait_for
from ..rig.cluster import Cluster, needs_kubernetes
from ..rig.docker import busybox_root
from ..rig.manual import Reader, shown

pytestmark = [needs_kubernetes, pytest.mark.timeout(3600)]

DRIVER = "test.csi.nssup"
DRIVER_IMAGE = "localhost/driver:1"
CONTROLLERS = "daemonset,attachdetach,persistentvolume-binder,serviceaccount,garbagecollector"


class Node:
    """A cluster on the host whose one node is the guest."""

    driver, namespace = DRIVER, "kube-system"

    def __init__(self, guest, root_dir, with_test_plugin=True):
        self.guest = guest
        self.root_dir = root_dir
        self.socket_dir = f"{root_dir}/plugins/{DRIVER}"
        self.kubectl = Cluster(guest.rig, HOST_ADDRESS)
        self.kubectl.start("kube-scheduler")
        self.kubectl.start("kube-controller-manager", f"--controllers={CONTROLLERS}")
        shutil.copy(self.kubectl.kubeconfig, guest.shared)

        if with_test_plugin:
            driver = images.driver_root(guest.dir / "driver")
            shutil.copy(pathlib.Path(__file__).with_name("registrar"), driver / "opt")
            kubelet.write_image(driver, DRIVER_IMAGE, guest.shared)
        shutil.copy(installed.package("image", "-*.oci.tar"), guest.shared)
        kubelet.write_image(busybox_root(guest.dir / "busybox"), kubelet.PAUSE_IMAGE, guest.shared,
                            ["/bin/sleep", "86400"])
        guest.boot().call(kubelet.start, guest.shared, root_dir)

    def wait(self, condition, what):
        def check():
            time.sleep(2)
            return condition()

        return wait_for(check, what, timeout=600)

    def is_registered(self):
        nodes = self.kubectl.get("csinodes")["items"]
        return any(driver["name"] == self.driver and driver["nodeID"] == kubelet.NODE
                   for node in nodes for driver in node["spec"]["drivers"] or [])

    def wait_plugin(self, other_than=None):
        """Returns the plugin's pod once it is the only one, and ready."""
        def ready():
            pods = self.kubectl.get("pods", "-n", self.namespace)["items"]
            states = [container["ready"] for pod in pods
                      for container in pod["status"].get("containerStatuses", [])]
            return (len(pods) == 1 and states and all(states) and self.is_registered()
                    and not (other_than and uid(pods[0]) == uid(other_than)) and pods[0])

        return self.wait(ready, "the plugin's pod")

    def log(self, pod, container):
        return self.guest.call(kubelet.pod_log, uid(pod), container)

    def add_volume(self, name):
        self.guest.call(kubelet.create_volume, f"{self.socket_dir}/csi.sock", name)
        size, common = {"storage": "32Mi"}, {"accessModes": ["ReadWriteOnce"],
                                             "storageClassName": ""}
        self.kubectl.apply(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
             "spec": {**common, "capacity": size, "csi": {"driver": DRIVER, "volumeHandle": name}}},
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
             "spec": {**common, "resources": {"requests": size}, "volumeName": name}})

    def attach(self):
        """In place of external-attacher."""
        for item in self.kubectl.get("volumeattachments")["items"]:
            if not item["status"]["attached"]:
                self.kubectl("patch", "volumeattachment", item["metadata"]["name"],
                             "--subresource=status", "-p", '{"status": {"attached": true}}')

    def start_writer(self, name):
        """A pod that writes to a new volume until that fails. Returns it once it has started."""
        self.add_volume(name)
        self.kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
            "nodeName": kubelet.NODE, "hostNetwork": True, "restartPolicy": "Never",
            "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 999},
            "containers": [{
                "name": "writer", "image": kubelet.PAUSE_IMAGE,
                "command": ["/bin/sh", "-ec", "while :; do echo >>/volume/log; sleep 1; done"],
                "volumeMounts": [{"name": "volume", "mountPath": "/volume"}]}],
            "volumes": [{"name": "volume", "persistentVolumeClaim": {"claimName": name}}]}})
        self.wait(lambda: self.attach() or self.phase(name) != "Pending", f"pod {name} to start")
        return self.kubectl.get("pod", name)

    def phase(self, name):
        return self.kubectl.get("pod", name)["status"]["phase"]

    def target(self, pod):
        return (f"{self.root_dir}/pods/{uid(pod)}/volumes/kubernetes.io~csi/"
                f"{pod['metadata']['name']}/mount")

    def assert_writing(self, *pods):
        """Each is in its first run, and has its volume staged once and published once."""
        for pod in pods:
            self.guest.call(kubelet.wait_growth, f"{self.target(pod)}/log")
            assert self.phase(pod["metadata"]["name"]) == "Running"
        self.wait(lambda: len(self.guest.call(kubelet.volume_mounts, self.root_dir))
                  == 2 * len(pods), "no other mounts to be left")

    def remove(self, pod):
        name = pod["metadata"]["name"]
        self.kubectl("delete", "pod", name, "--wait=false")
        self.wait(lambda: not any(f"/{name}" in path for path
                                  in self.guest.call(kubelet.volume_mounts, self.root_dir)),
                  f"volume {name} to be unmounted")

    def status(self, state_name):
        return json.loads(self.guest.run(build.nssup(), "status", "--json", "--state-dir",
                                         f"/var/lib/nssup/{state_name}", status=None).stdout)


def uid(pod):
    return pod["metadata"]["uid"]


@pytest.fixture
def start_node(guest):
    yield lambda root_dir: Node(guest, root_dir)
    if guest.qemu and guest.qemu.running:
        print(guest.call(kubelet.logs))


def package(*words, **options):
    return run(build.nssup(), "package", "kubernetes", "--bundle-image", installed.image_name(),
               *words, **options).stdout


def without_csi_driver(*options):
    text = package("--name", DRIVER, "--image", DRIVER_IMAGE, *options, "--", images.DRIVER,
                   "--data-dir", "/nssup/socket/data", "--node-id", "{node}")
    return [item for item in yaml.safe_load_all(text) if item["kind"] != "CSIDriver"]


def test_generated_daemon_set(start_node):
    node = start_node("/var/lib/kubelet")
    node.kubectl.apply(*without_csi_driver())
    plugin = node.wait_plugin()
    refused = node.start_writer("refused")
    node.wait(lambda: node.phase("refused") == "Failed", "the pod to fail")
    assert "Permission denied" in node.log(refused, "writer")
    node.remove(refused)

    node.kubectl.apply(*without_csi_driver("--mount-group"))
    plugin = node.wait_plugin(other_than=plugin)
    first = node.start_writer("first")
    node.assert_writing(first)
    root = node.guest.call(os.stat, node.target(first))
    assert (root.st_uid, root.st_gid, root.st_mode & 0o7777) == (0, 999, 0o2775)

    reader = Reader(node.guest.rig)
    reader.provide("kubectl", *node.kubectl.kubectl)
    assert "PUBLISHED" in reader.type(shown("guides/kubernetes.md", "kubectl exec"),
                                      {"POD": plugin["metadata"]["name"]}, timeout=300).stdout

    node.kubectl("delete", "pod", "-n", "kube-system", plugin["metadata"]["name"], "--wait=false")
    plugin = node.wait_plugin(other_than=plugin)
    node.assert_writing(first)

    before = node.log(plugin, "plugin").count("kubelet has registered")
    node.guest.call(kubelet.restart_kubelet)
    node.wait(lambda: node.log(plugin, "plugin").count("kubelet has registered") > before,
              "the new kubelet to register the driver")
    second = node.start_writer("second")
    node.assert_writing(first, second)

    node.remove(first)
    node.remove(second)
    node.wait(lambda: node.status(DRIVER)["volumes"] == [], "the checkpoint to be empty")
    assert "probably '/absent/csi.sock' is not --listen" in node.guest.call(
        kubelet.refusal, f"{node.root_dir}/plugins_registry", "/run/astray")


def vendor_daemon_set(node):
    def host_path(name, path):
        return {"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}

    labels = {"app": "vendor"}
    return {
        "apiVersion": "apps/v1", "kind": "DaemonSet",
        "metadata": {"name": "vendor", "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels},
            "spec": {
                "hostNetwork": True, "automountServiceAccountToken": False,
                "tolerations": [{"operator": "Exists"}],
                "containers": [
                    {"name": "driver", "image": DRIVER_IMAGE, "command": [images.DRIVER],
                     "args": ["--endpoint=unix:///csi/csi.sock", "--data-dir=/csi/data",
                              f"--node-id={kubelet.NODE}"],
                     "securityContext": {"privileged": True},
                     "volumeMounts": [{"name": "socket", "mountPath": "/csi"},
                                      {"name": "dev", "mountPath": "/dev"},
                                      {"name": "kubelet", "mountPath": node.root_dir,
                                       "mountPropagation": "Bidirectional"}]},
                    {"name": "registrar", "image": DRIVER_IMAGE,
                     "command": ["/opt/registrar", f"--name={DRIVER}",
                                 "--csi-address=/csi/csi.sock",
                                 f"--kubelet-registration-path={node.socket_dir}/csi.sock"],
                     "volumeMounts": [{"name": "socket", "mountPath": "/csi"},
                                      {"name": "registry", "mountPath": "/registration"}]}],
                "volumes": [host_path("socket", node.socket_dir), host_path("dev", "/dev"),
                            host_path("kubelet", node.root_dir),
                            host_path("registry", f"{node.root_dir}/plugins_registry")]}}}}


def test_added_to_a_live_plugin_and_taken_off(start_node, tmp_path):
    node = start_node("/var/lib/k0s/kubelet")
    vendor = vendor_daemon_set(node)
    node.kubectl.apply(vendor, {
        "apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": DRIVER},
        "spec": {"attachRequired": False, "fsGroupPolicy": "File"}})
    plugin = node.wait_plugin()
    early, kept = node.start_writer("early"), node.start_writer("kept")
    node.assert_writing(early, kept)

    (tmp_path / "vendor.json").write_text(json.dumps(vendor))
    package("--patch", "vendor.json", "--output", "nssup.yaml", cwd=tmp_path)
    (tmp_path / "kustomization.yaml").write_text(
        "resources: [vendor.json]\npatches:\n  - path: nssup.yaml\n")
    node.kubectl("apply", "-k", tmp_path)
    plugin = node.wait_plugin(other_than=plugin)
    assert [container["name"] for container in plugin["spec"]["containers"]] == ["driver"]
    late = node.start_writer("late")
    node.assert_writing(early, kept, late)
    assert "late" in [volume["id"] for volume in node.status("kube-system.vendor")["volumes"]]
    node.remove(early)
    node.assert_writing(kept, late)

    # The manual gives two ways to take it off, which must lead to the same pod.
    unpatched = json.loads(node.kubectl("apply", "--dry-run=server", "-o", "json", "-f",
                                        tmp_path / "vendor.json").stdout)
    node.kubectl("rollout", "undo", "-n", "kube-system", "daemonset/vendor")
    undone = node.kubectl.get("-n", "kube-system", "daemonset/vendor")
    assert undone["spec"]["template"] == unpatched["spec"]["template"]
    plugin = node.wait_plugin(other_than=plugin)
    assert "initContainers" not in plugin["spec"]
    node.assert_writing(kept, late)
    node.remove(kept)
    node.remove(late)
    node.assert_writing()
