"""Ownership by an ID-mapped mount, under a real kubelet and on Linux 6.1."""

import os

import pytest

from . import kubelet
from .test_kubelet import DRIVER, Node, uid, without_csi_driver
from ..rig import maps
from ..rig.cluster import needs_kubernetes

pytestmark = [needs_kubernetes, pytest.mark.timeout(3600)]

ROOT_DIR = "/var/lib/kubelet"
# Each line has the writer's name, and the group that the file has for it.
WRITE = "umask 002; while :; do echo $0 $(stat -c %g /volume) >>/volume/log; sleep 1; done"


@pytest.fixture
def node(guest):
    yield Node(guest, ROOT_DIR)
    if guest.qemu and guest.qemu.running:
        print(guest.call(kubelet.logs))


def start_pod(node, name, user, group, script=WRITE, read_only=False):
    """Returns its target."""
    node.kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
        "nodeName": kubelet.NODE, "hostNetwork": True, "restartPolicy": "Never",
        "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsUser": user, "runAsGroup": user, "fsGroup": group},
        "containers": [{"name": "main", "image": kubelet.PAUSE_IMAGE,
                        "command": ["/bin/sh", "-ec", script, name],
                        "volumeMounts": [{"name": "volume", "mountPath": "/volume"},
                                         {"name": "volume", "mountPath": "/part",
                                          "subPath": "part"}]}],
        "volumes": [{"name": "volume",
                     "persistentVolumeClaim": {"claimName": "shared", "readOnly": read_only}}]}})
    node.wait(lambda: node.attach() or node.phase(name) != "Pending", f"pod {name} to start")
    pod = node.kubectl.get("pod", name)
    return f"{ROOT_DIR}/pods/{uid(pod)}/volumes/kubernetes.io~csi/shared/mount"


def test_pods_with_different_groups_write_to_one_volume(node):
    call = node.guest.call
    node.kubectl.apply(*without_csi_driver("--ownership-method", "map"))
    plugin = node.wait_plugin()
    node.add_volume("shared")
    first = start_pod(node, "first", 1000, 2000)
    call(kubelet.wait_growth, f"{first}/log")
    second = start_pod(node, "second", 1001, 3000)

    def assert_all_write(*lines):
        def written():
            return node.guest.run("cat", f"{first}/log").stdout.splitlines()

        before = len(written())
        node.wait(lambda: set(written()[before:]) == set(lines), f"{lines} to be written")
        assert {node.phase(line.split()[0]) for line in lines} == {"Running"}

    assert_all_write("first 2000", "second 3000")
    assert [call(maps.layers, target) for target in (first, second)] == [[False], [True]]
    assert call(os.stat, f"{first}/log").st_gid == 2000
    [volume] = node.status(DRIVER)["volumes"]
    assert {path["path"]: path["ownership_method"] for path in volume["paths"]
            if path["kind"] == "target"} == {first: "walk", second: "map"}

    # Group 0 may be mapped for a reader, and the runtime must put up with the locked mount.
    node.guest.run("sh", "-c", f"cd {first}/part; echo hidden >note; chmod 640 note")
    reader = start_pod(node, "reader", 1002, 0,
                       "cat /part/note /volume/part/note; ! touch /volume/log /part/new", True)
    node.wait(lambda: node.phase("reader") != "Running", "the reader to end")
    assert node.phase("reader") == "Succeeded", reader

    node.kubectl("delete", "pod", "-n", "kube-system", plugin["metadata"]["name"], "--wait=false")
    node.wait_plugin(other_than=plugin)
    call(kubelet.restart_kubelet)
    start_pod(node, "third", 1003, 4000)
    assert_all_write("first 2000", "second 3000", "third 4000")
    assert call(maps.layers, second) == [True]

    node.kubectl("delete", "pod", "first", "second", "third", "reader", "--wait=false")
    node.wait(lambda: call(kubelet.volume_mounts, ROOT_DIR) == [], "the volume to be unmounted")
    node.wait(lambda: node.status(DRIVER)["volumes"] == [], "the checkpoint to be empty")
