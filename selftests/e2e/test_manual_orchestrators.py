"""Follows the docs for Swarm, Kubernetes and Nomad, with the real ones and the test plugin."""

import pytest

from selftests.rig import build, images, wait_for
from selftests.rig.cluster import Cluster, needs_kubernetes
from selftests.rig.docker import Docker, needs_docker
from selftests.rig.kubernetes import write
from selftests.rig.manifests import VENDOR, containers, pod_of
from selftests.rig.manual import Reader, shown
from selftests.rig.nomad import NOMAD, Nomad, needs_nomad

pytestmark = [pytest.mark.native, pytest.mark.timeout(600)]

HELM = build.conda_program("kubernetes-helm", "helm")

# The test plugin under another name, and with the other spelling of --node-id.
ALIAS = """#!/usr/bin/python3
import os, sys
words = [word.replace("--nodeid", "--node-id") for word in sys.argv[1:]]
os.execv("%s", ["plugin", "--kind", "dir", "--data-dir", "%s", *words])
"""


def import_driver(node, program, data_dir, *tags):
    root = images.driver_root(node.rig.dir / "driver")
    (root / program).write_text(ALIAS % (images.DRIVER, data_dir))
    (root / program).chmod(0o755)
    image = node.import_image(root)
    for tag in tags:
        node("tag", image, tag)


def reader_on(node, **env):
    """In a checkout where the build is done."""
    reader = Reader(node.rig, node.enter, node.env | env)
    (reader.home / "build").symlink_to(build.directory())
    reader.provide("make", "test", "-x", "build/dist/nssup", "-a")
    return reader


@needs_docker
@pytest.mark.needs("clone")
def test_swarm(rig):
    rig.adapt_test_profile(directories=["/data/published/.driver"])
    node = Docker(rig)
    registry = {"example.com": node.start_registry()}
    import_driver(node, "driver", "/data/published/.driver", "my/driver:1.0",
                  "quay.io/cephcsi/cephcsi:v3.12.2")
    reader = reader_on(node)
    reader.provide("ceph", "echo", "key", "from")
    reader.type(shown("guides/swarm.md", "package swarm ceph-rbd"),
                {"sudo scripts/setup build && ": ""})
    assert "cephcsi" in (reader.home / "rbd/config.json").read_text()

    # Ceph needs a kernel module, so the other driver goes on in its place.
    reader.type(shown("guides/swarm.md", "--image my/driver"))
    reader.type("rm -r rbd; mv mine rbd; docker plugin create example.com/rbd:2 rbd; "
                "docker plugin push example.com/rbd:2; docker plugin rm example.com/rbd:2",
                registry)
    reader.type(shown("guides/swarm.md", "docker plugin install"), registry)
    node.init_swarm()
    reader.type(shown("guides/swarm.md", "docker service create"), {
        "my/app": f"--name app --detach --network host --no-resolve-image --stop-grace-period 0s "
                  f"{node.image} sleep 3600"})
    first = node.wait_container("app")
    node("exec", first, "touch", "/data/file")
    assert "PUBLISHED" in reader.type(shown("guides/swarm.md", "nssup logs")).stdout

    drain, *upgrade = shown("guides/swarm-upgrade.md", "docker plugin upgrade").splitlines()
    reader.type(drain, {"NODE": node.name})
    wait_for(lambda: not node.volume("data").get("PublishStatus"), "the volume to be released")
    reader.type("\n".join(upgrade), {"NODE": node.name, **registry})
    node("exec", node.wait_container("app", other_than=first), "stat", "/data/file")


@needs_docker
@needs_nomad
def test_the_bundles_image_and_nomad(rig):
    rig.adapt_test_profile(stock=True)
    nomad = Nomad(rig)
    node = Docker(rig)
    registry = {"registry.example.com": node.start_registry()}
    import_driver(node, "my-plugin", "/local/csi/data", "my-driver:1.0")
    nomad.add_client(node)
    reader = reader_on(node, **nomad.env)
    reader.provide("nomad", NOMAD)
    reader.type(shown("guides/kubernetes.md", "docker push"), registry)

    reader.type(shown("guides/nomad.md", "nssup package nomad"), registry, timeout=300)
    nomad.wait(lambda: [plugin for plugin in nomad.get("plugins?type=csi")
                        if plugin["ControllersHealthy"]], "the plugin")
    reader.type(shown("guides/nomad.md", "nomad volume create"))
    assert nomad.get("volume/csi/pg-data")["Context"]["nssup.owner"] == "999"
    allocation, = nomad.get("allocations")
    assert "test.csi" in reader.type(shown("guides/nomad.md", "nomad alloc exec"),
                                     {"ALLOCATION": allocation["ID"]}).stdout


def assert_wrapped(cluster, name, tag="0.1.0"):
    item = cluster.get("daemonset", name, "-n", "kube-system")
    assert list(containers(item)) == ["driver", "exporter"]
    assert pod_of(item)["initContainers"][0]["image"] == f"registry.example.com/nssup:{tag}"


def check_helm(cluster, reader, helm, command):
    """The chart is installed as it is, and then wrapped."""
    reader.provide("helm", "env", f"HOME={reader.home}", f"KUBECONFIG={cluster.kubeconfig}", helm)
    write(reader.home / "nssup-helm/plugin.yaml",
          shown("guides/kubernetes-helm.md", "postrenderer/v1", "yaml"))
    write(reader.home / "chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n")
    write(reader.home / "chart/templates/node.yaml",
          VENDOR.replace("vendor-node", "{{ .Release.Name }}-node"))
    reader.type("helm install my-driver ./chart")
    reader.type(command)
    assert_wrapped(cluster, "my-driver-node")


@needs_kubernetes
@pytest.mark.skipif(not build.peer("helm3"), reason="needs helm3 in NSSUP_PEERS")
def test_helm_3(rig):
    check_helm(Cluster(rig), Reader(rig), build.peer("helm3"),
               shown("guides/kubernetes-helm.md", "{package,kubernetes,--wrap}"))


@needs_kubernetes
@pytest.mark.skipif(not HELM, reason="needs Helm from conda-forge: run scripts/setup")
def test_kubernetes(rig):
    cluster = Cluster(rig)
    reader = Reader(rig)
    reader.provide("kubectl", *cluster.kubectl)
    reader.type(shown("guides/kubernetes-new.md", "--default-class"))
    assert "my.csi.example.com" in cluster("get", "csidrivers").stdout
    findings = reader.type(shown("guides/doctor.md", "kubectl get")).stdout
    assert "csidriver-missing" not in findings

    cluster.apply(VENDOR.replace("vendor-node", "my-node"))
    reader.type(shown("guides/kubernetes-patch.md", "kubectl patch"))
    patched = cluster.get("daemonset", "my-node", "-n", "kube-system")
    plugin, _ = pod_of(patched)["containers"]
    # With no kubelet there is no pod to enter; the guest's test runs it.
    assert f" -- {plugin['command'][0]} status" in shown("guides/kubernetes.md", "kubectl exec")
    reader.type(shown("guides/kubernetes-patch.md", "kubectl replace"))
    assert_wrapped(cluster, "my-node", "0.1.0-2")

    write(reader.home / "driver.yaml", VENDOR)
    reader.type(shown("guides/kubernetes.md", "<driver.yaml"))
    assert_wrapped(cluster, "vendor-node")
    check_helm(cluster, reader, HELM, shown("guides/kubernetes-helm.md", "helm plugin install"))
