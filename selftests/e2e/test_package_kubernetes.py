"""`nssup package kubernetes`, and what the real API server makes of it."""

import json
import re

import pytest
import yaml

from selftests.rig import wait_for
from selftests.rig.cluster import Cluster, needs_kubernetes
from selftests.rig.manifests import VENDOR, package, pod_of, variables

K0S = "/var/lib/k0s/kubelet"
NEW = ["--name", "test.csi.nssup", "--image", "driver:1"]
AWKWARD = ["", "no", "0750", "~", "a: b # c", "'\"\\", "$(HOME) $$ $", "x\n---\n- y\r\t", "%s %q",
           "é\x7f\x85\u2028\ufeff😀", "{endpoint}", "*a"]


def patch(*words, text=VENDOR, **options):
    return package("--patch", "-", *words, input=text, **options)


def objects(*words):
    return {item["kind"]: item for item in yaml.safe_load_all(package(*words).stdout)}


def expanded(word):
    """As kubelet would have it, if no variable is named."""
    assert "$" not in word.replace("$$", "")
    return word.replace("$$", "$")


def test_the_defaults_ask_for_no_more_than_is_needed():
    made = objects(*NEW, "--", "/driver")
    assert list(made) == ["CSIDriver", "ServiceAccount", "DaemonSet", "StorageClass"]
    assert made["CSIDriver"]["spec"]["fsGroupPolicy"] == "File"
    assert made["ServiceAccount"]["automountServiceAccountToken"] is False
    assert "annotations" not in made["StorageClass"]["metadata"]
    plugin, = pod_of(made["DaemonSet"])["containers"]
    assert plugin["image"] == "driver:1"
    assert variables(plugin)["NSSUP_HTTP_ENDPOINT"] == "9808"
    assert plugin["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": 9808,
                                                   "host": "127.0.0.1"}


def test_only_healing_workloads_takes_the_hosts_process_namespace():
    for heal, wanted in ("node", None), ("workloads", True):
        made = objects(*NEW, "--heal", heal, "--", "/driver")
        assert pod_of(made["DaemonSet"]).get("hostPID") == wanted
        assert pod_of(yaml.safe_load(patch("--heal", heal).stdout)).get("hostPID") == wanted


@pytest.mark.parametrize("words, wanted", [
    (["walk"], None), (["Map"], "true"), (["auto"], "true"),
    (["map", "--mount-group=false"], "false")])
def test_a_map_has_kubelet_send_each_pods_group(words, wanted):
    words = ["--ownership-method", *words]
    for made in (objects(*NEW, *words, "--", "/driver")["DaemonSet"],
                 yaml.safe_load(patch(*words).stdout)):
        assert [entry["value"] for entry in pod_of(made)["containers"][0]["env"]
                if entry["name"] == "NSSUP_MOUNT_GROUP"] == ([wanted] if wanted else [])


@pytest.mark.parametrize("words, on_host", [
    ([], "/run/nssup/secrets/test.csi.nssup"), (["--secret-store", "/memory/"], "/memory"),
    (["--secret-store", "None"], None)])
def test_the_secret_store_outlasts_the_pod(words, on_host):
    pod = pod_of(objects(*NEW, *words, "--", "/driver")["DaemonSet"])
    plugin, = pod["containers"]
    sources = {volume["name"]: volume.get("hostPath", {}).get("path") for volume in pod["volumes"]}
    mounted = {mount["mountPath"]: sources[mount["name"]] for mount in plugin["volumeMounts"]}
    store = variables(plugin).get("NSSUP_SECRET_STORE")
    assert (store and mounted[store]) == on_host


def test_another_kubelet_directory_is_followed_everywhere():
    text = package(*NEW, "--kubelet-dir", f"{K0S}/", "--", "/driver").stdout
    assert "/var/lib/kubelet" not in text
    plugin, = pod_of(list(yaml.safe_load_all(text))[2])["containers"]
    shared = [mount["mountPath"] for mount in plugin["volumeMounts"] if "mountPropagation" in mount]
    assert shared == [f"{K0S}/pods", f"{K0S}/plugins/kubernetes.io/csi"]
    assert json.loads(variables(plugin)["NSSUP_STAGING_ROOT"]) == shared[1:]
    assert json.loads(variables(plugin)["NSSUP_TARGET_ROOT"]) == [
        shared[0], f"{shared[1]}/volumeDevices/publish"]


def test_a_patch_follows_the_drivers_own_layout():
    made = yaml.safe_load(patch(text=VENDOR.replace("/var/lib/kubelet", K0S)).stdout)
    given = variables(pod_of(made)["containers"][0])
    assert given["NSSUP_REGISTRATION_PATH"] == f"{K0S}/plugins/vendor/nssup.sock"
    assert given["NSSUP_PLUGIN_SOCKET"] == "/nssup/socket/csi.sock"
    assert given["NSSUP_HTTP_ENDPOINT"] == "[$(NSSUP_POD_IP)]:29653"
    # The driver does not mount the staging directory, so nssup must not demand it.
    assert json.loads(given["NSSUP_TARGET_ROOT"]) == [f"{K0S}/pods"]
    assert "NSSUP_STAGING_ROOT" not in given


def test_a_patch_is_the_same_from_any_form_of_the_file():
    listed = json.dumps({"kind": "List", "items": [yaml.safe_load(VENDOR)]})
    for text in (listed, "\ufeff---\r\n" + VENDOR.replace("\n", "\r\n")):
        assert patch(text=text).stdout == patch().stdout


def test_an_images_entrypoint_is_asked_for():
    text = re.sub(r".*command:.*\n", "", VENDOR)
    assert "give that after '--'" in patch(text=text, status=2).stderr
    made = yaml.safe_load(patch("--", "/entry", text=text).stdout)
    assert pod_of(made)["containers"][0]["command"][1:] == ["run", "--", "/entry"]


@pytest.mark.parametrize("text, words, message", [
    ("", [], "kubectl get daemonset NAME"),
    ("NAME  DESIRED\nnode  3\n", [], "kubectl get daemonset NAME"),
    (VENDOR.replace("kind: DaemonSet", "kind: Job"), [], "holds no CSI node plugin"),
    (VENDOR.replace("--kubelet-reg", "--reg"), [], "holds no CSI node plugin"),
    (VENDOR.replace("name: SOCKET", "name: OTHER"), [], "cannot tell the socket"),
    (VENDOR.replace("Bidirectional", "None"), [], "name the plugin's with --container"),
    (VENDOR.replace("name: vendor-node", "name: ../x"), [], "is not the name of a DaemonSet"),
    (VENDOR.replace("[/driver,", "[[/driver],"), [], "expected a single value"),
    (VENDOR, ["--container", "absent"], "no plugin named 'absent'"),
    (VENDOR, ["--container", "exporter"], "no Bidirectional mount that holds"),
    (VENDOR, ["--http-endpoint", "9808"], "not on the host's network"),
    (VENDOR, ["--default-class"], "--patch' does not take --default-class"),
], ids=lambda value: "" if "\n" in value else None)
def test_a_wrong_daemon_set_is_refused(text, words, message):
    done = patch(*words, text=text, status=2)
    assert message in done.stderr and not done.stdout


@pytest.mark.parametrize("words, message", [
    (["--image", "x", "--", "x"], "needs --name NAME"),
    (NEW, "no plugin to start"),
    *(([*NEW, "--name", name, "--", "x"], "Kubernetes would refuse")
      for name in ("Upper", "a..b", "a.", "-a", "a/b", "a\nb: c", "a" * 64)),
    ([*NEW, "--namespace", "a.b", "--", "x"], "--namespace: Kubernetes would refuse"),
    ([*NEW, "--rbac-get", "*", "--", "x"], "--rbac-get: Kubernetes would refuse"),
    ([*NEW, "--kubelet-dir", "/a/../b", "--", "x"], "--kubelet-dir"),
    ([*NEW, "--kubelet-dir", "/" + "a" * 90, "--", "x"], "a socket's path has at most 107 bytes"),
    ([*NEW, "--state-dir", "state", "--", "x"], "--state-dir"),
    ([*NEW, "--listen", "/x", "--", "x"], "does not take --listen"),
    ([*NEW, "--node-only", "--", "x"], "does not take --node-only"),
    ([*NEW, "--http-endpoint", "x", "--", "x"], "--http-endpoint"),
    ([*NEW, "--profile", "absent", "--", "x"], "unknown profile"),
    ([*NEW, "--", "\udcff"], "not UTF-8"),
])
def test_wrong_usage(words, message):
    done = package(*words, status=2)
    assert message in done.stderr and not done.stdout


def test_a_file_is_not_replaced(tmp_path):
    words = [*NEW, "--output", tmp_path / "out.yaml", "--", "/driver"]
    assert package(*words).stdout == ""
    assert "exists" in package(*words, "more", status=2).stderr
    assert (tmp_path / "out.yaml").read_text() == package(*NEW, "--", "/driver").stdout


def check_pod(cluster, daemon_set):
    """Admission looks at pods, not at their templates."""
    cluster("create", "--dry-run=server", "--warnings-as-errors", "-f", "-", input=json.dumps({
        "apiVersion": "v1", "kind": "Pod", "spec": pod_of(daemon_set),
        "metadata": {"name": "pod", "namespace": daemon_set["metadata"]["namespace"]}}))


def check_every_option(cluster):
    cluster("create", "namespace", "123")
    cluster.apply(package(
        "--name", "1e3", "--image", "x:1", "--namespace", "123", "--kubelet-dir", K0S,
        "--storage-class", "true", "--default-class", "--attach-required=no", "--rbac-get", "nodes",
        "--rbac-get", "volumeattachments.storage.k8s.io", "--fs-type", "xfs", "--mount-flag", "off",
        "--fs-group-policy", "readwriteoncewithfstype", "--http-endpoint", ":1", "--mode", "750",
        "--state-dir", "/a: #b", "--stop-timeout", "1m", "--secrets", "/$(HOME)",
        *(f"--parameter={word}key={word}" for word in AWKWARD), "--", *AWKWARD).stdout)

    driver, daemon_set, storage_class = cluster.get(
        "-n", "123", "csidriver/1e3", "daemonset/1e3-node", "storageclass/true")["items"]
    assert driver["spec"]["attachRequired"] is False
    assert driver["spec"]["fsGroupPolicy"] == "ReadWriteOnceWithFSType"
    assert storage_class["parameters"] == {"csi.storage.k8s.io/fstype": "xfs",
                                           **{f"{word}key": word for word in AWKWARD}}
    assert storage_class["mountOptions"] == ["off"]
    assert "true (default)" in cluster("get", "storageclass").stdout
    plugin, = pod_of(daemon_set)["containers"]
    assert [expanded(word) for word in plugin["command"][3:]] == AWKWARD
    assert expanded(variables(plugin)["NSSUP_SECRETS"]) == "/$(HOME)"
    assert variables(plugin)["NSSUP_MODE"] == "0750"
    assert pod_of(daemon_set)["terminationGracePeriodSeconds"] > 60
    check_pod(cluster, daemon_set)

    def may(*request):
        return cluster("auth", "can-i", *request, "--as=system:serviceaccount:123:1e3-node",
                       status=None).stdout.strip()

    wait_for(lambda: may("get", "nodes") == may("get", "volumeattachments") == "yes", "the role")
    assert may("list", "nodes") == may("get", "secrets") == "no"


def check_patch(cluster, directory):
    cluster("create", "serviceaccount", "-n", "kube-system", "default")
    cluster.apply(VENDOR)
    live = cluster("get", "daemonset", "vendor-node", "-n", "kube-system", "-o", "yaml").stdout
    (directory / "vendor.yaml").write_text(VENDOR)
    (directory / "nssup.yaml").write_text(patch("--mount-group", text=live).stdout)
    (directory / "kustomization.yaml").write_text(
        "resources: [vendor.yaml]\npatches:\n  - path: nssup.yaml\n")
    by_kubectl = json.loads(cluster(
        "patch", "daemonset", "vendor-node", "-n", "kube-system", "--dry-run=server", "-o", "json",
        "--patch-file", directory / "nssup.yaml").stdout)
    cluster.apply(cluster("kustomize", directory).stdout)

    for daemon_set in (by_kubectl, cluster.get("daemonset", "vendor-node", "-n", "kube-system")):
        plugin, other = pod_of(daemon_set)["containers"]
        assert (plugin["name"], other["name"]) == ("driver", "exporter")
        assert plugin["command"] + plugin["args"] == [
            "/nssup/bundle/nssup", "run", "--", "/driver", "--node=$(NODE)",
            "--endpoint=$(CSI_ENDPOINT)"]
        assert plugin["livenessProbe"]["httpGet"]["port"] == 29653
        assert plugin["startupProbe"]["httpGet"]["path"] == "/healthz"
        assert plugin["readinessProbe"]["httpGet"]["path"] == "/readyz"
        names = list(variables(plugin))
        assert {"NODE", "CSI_ENDPOINT", "NSSUP_MOUNT_GROUP"} <= set(names)
        assert names.index("NSSUP_POD_IP") < names.index("NSSUP_HTTP_ENDPOINT")
        check_pod(cluster, daemon_set)

    upgrade = patch("--bundle-image", "nssup:2", text=json.dumps(daemon_set)).stdout
    cluster("patch", "daemonset", "vendor-node", "-n", "kube-system", "--patch", upgrade)
    pod_of(daemon_set)["initContainers"][0]["image"] = "nssup:2"
    upgraded = cluster.get("daemonset", "vendor-node", "-n", "kube-system")
    assert pod_of(upgraded) == pod_of(daemon_set)


@needs_kubernetes
@pytest.mark.native
@pytest.mark.timeout(600)
def test_the_api_server_accepts_every_manifest(rig, tmp_path):
    cluster = Cluster(rig)
    cluster.apply(package(*NEW, "--", "/driver").stdout)
    check_pod(cluster, cluster.get("daemonset", "-n", "kube-system", "test-csi-nssup-node"))
    check_every_option(cluster)
    check_patch(cluster, tmp_path)
