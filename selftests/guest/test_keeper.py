"""Under a real kubelet, a pod reads on through a rollout of the rclone driver."""

import shutil

import pytest
import yaml

from . import HOST_ADDRESS, kubelet
from .test_kubelet import DRIVER, DRIVER_IMAGE, Node, package, uid
from ..rig import build, images
from ..rig.cluster import needs_kubernetes
from ..rig.docker import busybox_root
from ..rig.keepers import keepers

PROGRAM = build.peer("rcloneplugin")
LINES = 100_000
# One descriptor and one working directory. The file is far longer than the kernel reads ahead.
READER = """cd /volume/work; exec 3<lines
while :; do
    echo "$(busybox dd bs=400000 count=1 iflag=fullblock status=none <&3 | busybox tail -c 100)" \\
         "$(cat relative)"
    sleep 5
done"""

pytestmark = [needs_kubernetes, pytest.mark.timeout(3600),
              pytest.mark.skipif(not PROGRAM, reason="NSSUP_PEERS does not hold rcloneplugin")]


def line(number):
    return f"{number:0999}\n"


def ready_pod(node, name, other_than=None):
    def ready():
        pods = node.kubectl.get("pods", "-n", "kube-system", "-l", f"app.kubernetes.io/name={name}")
        return [pod for pod in pods["items"] if not (other_than and uid(pod) == uid(other_than))
                and any(state["ready"] for state in pod["status"].get("containerStatuses", []))]

    return node.wait(ready, f"the pod of {name}")[0]


@pytest.fixture
def node(guest):
    root = images.add_programs(busybox_root(guest.dir / "driver"), "fusermount3", "umount")
    shutil.copy(PROGRAM, root)
    (root / "tmp").mkdir()
    kubelet.write_image(root, DRIVER_IMAGE, guest.shared)
    yield Node(guest, "/var/lib/kubelet", with_test_plugin=False)
    print(guest.call(kubelet.logs))


def test_a_pod_reads_on_through_a_rollout(rig, guest, node):
    served = rig.dir / "served/work"
    served.mkdir(parents=True)
    (served / "lines").write_text("".join(map(line, range(1, LINES + 1))))
    (served / "relative").write_text("found")
    rig.spawn("rclone", "serve", "webdav", "--config", "/dev/null", "--addr",
              f"{HOST_ADDRESS}:8080", served.parent).wait_log("started on")

    text = package("--name", DRIVER, "--image", DRIVER_IMAGE, "--attach-required=false", "--heal",
                   "keep", "--keep-timeout", "10m", "--network-timeout", "0", "--",
                   "/rcloneplugin", "--endpoint={endpoint}", "--nodeid={node}",
                   f"--drivername={DRIVER}")
    assert "hostPID" not in text
    node.kubectl.apply(*yaml.safe_load_all(text))
    plugin, service = ready_pod(node, DRIVER), ready_pod(node, "nssup-keeper")
    node.wait(lambda: "starting keepers" in node.log(service, "keeper"), "the service")

    size, common = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    remote = {"remote": "dav", "remotePath": "",
              "configData": f"[dav]\ntype = webdav\nurl = http://{HOST_ADDRESS}:8080\n"}
    node.kubectl.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"},
         "spec": {**common, "capacity": size,
                  "csi": {"driver": DRIVER, "volumeHandle": "data", "volumeAttributes": remote}}},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
         "spec": {**common, "resources": {"requests": size}, "volumeName": "data"}},
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "reader"}, "spec": {
            "nodeName": kubelet.NODE, "hostNetwork": True, "restartPolicy": "Never",
            "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "reader", "image": kubelet.PAUSE_IMAGE,
                            "command": ["/bin/sh", "-c", READER],
                            "volumeMounts": [{"name": "data", "mountPath": "/volume"}]}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}})
    reader = node.kubectl.get("pod", "reader")

    def rounds():
        """Each line of its log has the end of the next 400 lines, and nothing else is there."""
        printed = [entry.split(" ", 3)[3] for entry in node.log(reader, "reader").splitlines()]
        assert printed == [f"{line(400 * (number + 1))[-100:-1]} found"
                           for number in range(len(printed))]
        return len(printed)

    node.wait(rounds, "the pod to read")
    node.kubectl("rollout", "restart", "-n", "kube-system", "daemonset/test-csi-nssup-node",
                 "daemonset/test-csi-nssup-keeper")
    ready_pod(node, DRIVER, other_than=plugin)
    before = rounds()
    node.wait(lambda: rounds() > before + 2, "the pod to read on")
    assert uid(ready_pod(node, "nssup-keeper")) == uid(service)
    target, = node.status(DRIVER)["volumes"][0]["paths"]
    assert (target["keeper"], target["warnings"]) == (
        {"state": "serving", "daemon_deaths": 1, "failed_count": 0, "failed_files": []}, [])

    node.kubectl("delete", "pod", "reader", "--wait=false")
    node.wait(lambda: node.status(DRIVER)["volumes"] == [] and not guest.call(keepers),
              "the volume and its keeper to go")
