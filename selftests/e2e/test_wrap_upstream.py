"""Drivers' own manifests, wrapped and patched, before the real API server."""

import json

import pytest
import yaml

from selftests.rig import build
from selftests.rig.cluster import Cluster, needs_kubernetes
from selftests.rig.manifests import NSSUP, containers, package, pod_of, wrapped

MANIFESTS = build.peer("manifests")
pytestmark = [needs_kubernetes, pytest.mark.native, pytest.mark.timeout(1800), pytest.mark.skipif(
    not MANIFESTS, reason="needs manifests in NSSUP_PEERS")]


def check_node_plugin(item):
    assert "kubelet-registration-path" not in json.dumps(pod_of(item))
    plugin, = (member for member in containers(item).values() if NSSUP in member.get("command", []))
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        assert plugin[probe]["httpGet"]["path"] in ("/healthz", "/readyz")


def test_every_workload_is_accepted(rig, tmp_path):
    cluster = Cluster(rig)
    cluster("create", "namespace", "drivers")

    def create(item, *words):
        item = {**item, "metadata": {**item["metadata"], "namespace": "drivers"}}
        return json.loads(cluster("create", "--validate=strict", "-o", "json", "-f", "-", *words,
                                  input=json.dumps(item)).stdout)

    def is_node_plugin(item):
        return "kubelet-registration-path" in json.dumps(item)

    for path in sorted(MANIFESTS.glob("*.yaml")):
        print(path.name)
        text = path.read_text()
        originals = [item for item in yaml.safe_load_all(text) if item]
        made = wrapped(text)
        with_controllers = wrapped(text, words=["--wrap-controllers", "--add-csi-driver"])
        assert len(made) == len(originals) and any(map(is_node_plugin, originals))
        for added in with_controllers[len(originals):]:
            cluster("create", "--dry-run=server", "-f", "-", input=json.dumps(added))
        for original, item, more in zip(originals, made, with_controllers):
            assert (item != original) == is_node_plugin(original)
            if more != item:
                create(more, "--dry-run=server")
            if item == original:
                continue
            check_node_plugin(create(item, "--dry-run=server"))

            live = create(original)
            (tmp_path / "patch.yaml").write_text(
                package("--patch", "-", input=json.dumps(live)).stdout)
            check_node_plugin(json.loads(cluster(
                "patch", item["kind"], item["metadata"]["name"], "-n", "drivers", "-o", "json",
                "--patch-file", tmp_path / "patch.yaml").stdout))
