"""`nssup flexvolume`, on a node whose Kubernetes programs are stand-ins."""

import json
import os
import pathlib

import pytest

from selftests.plugin import kernel
from selftests.rig import build, mounts
from selftests.rig.kubernetes import empty_node, stand_in, write

DEFAULT = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
FALLBACK = "/var/lib/kubelet/plugins/volume/exec"
CONFIG = "/var/lib/kubelet/config.yaml"
MANIFEST = "/etc/kubernetes/manifests/kube-controller-manager.yaml"
MANAGER = "kube-controller-manager"
MS_NOEXEC = 8
GOOD = '#!/bin/sh\n[ "$1" = init ] && echo \'{"status": "Success", "capabilities": {}}\'\n'


def config(extra=""):
    return f"""apiVersion: kubelet.config.k8s.io/v1beta1
authentication:
  anonymous:
    enabled: false
clusterDNS:
- 10.96.0.10
kind: KubeletConfiguration
staticPodPath: /etc/kubernetes/manifests
{extra}
"""


def manifest(flag="--leader-elect=true", mount=DEFAULT, host=DEFAULT):
    return f"""apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: null
  name: kube-controller-manager
  namespace: kube-system
spec:
  containers:
  - command:
    - kube-controller-manager
    - --controllers=*,bootstrapsigner,tokencleaner
    - {flag}
    image: registry.example.com/kube-controller-manager:v1.31.0
    name: kube-controller-manager
    volumeMounts:
    - mountPath: /etc/ssl/certs
      name: ca-certs
      readOnly: true
    - mountPath: {mount}
      name: flexvolume-dir
  hostNetwork: true
  volumes:
  - hostPath:
      path: /etc/ssl/certs
      type: DirectoryOrCreate
    name: ca-certs
  - hostPath:
      path: {host}
      type: DirectoryOrCreate
    name: flexvolume-dir
status: {{}}
"""


@pytest.fixture
def node(rig):
    empty_node()
    return rig


def restrict(path, flag):
    mounts.mount(None, path, flags=kernel.MS_REMOUNT | kernel.MS_BIND | flag)


def flex(node, *arguments, **options):
    return json.loads(node.nssup("flexvolume", *arguments, "--json", **options).stdout)


def check(node, *options):
    """The directory of each program, and the remedy of each finding."""
    done = node.nssup("flexvolume", "check", "--json", *options, status=None)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == any(found["severity"] == "error" for found in report["findings"])
    return ({row["user"]: row["path"] for row in report["directories"]},
            {found["id"].removeprefix("flexvolume-"): found["remedy"]
             for found in report["findings"]})


def tree(path):
    return sorted(str(entry.relative_to(path)) for entry in pathlib.Path(path).rglob("*"))


def test_following_the_advice_mends_a_read_only_node(node):
    write(CONFIG, config())
    write(MANIFEST, manifest())
    stand_in(node, "kubelet", f"--config={CONFIG}")
    assert check(node) == ({"kubelet": DEFAULT, MANAGER: DEFAULT}, {})

    restrict("/usr/libexec", kernel.MS_RDONLY)
    [(kind, remedy)] = check(node)[1].items()
    assert kind == "read-only"
    assert f'"volumePluginDir: {FALLBACK}" in {CONFIG}' in remedy
    assert f"in {MANIFEST}, set --flex-volume-plugin-dir={FALLBACK} " in remedy
    assert flex(node, "install", "a/b", write(node.dir / "b", GOOD)) == {
        "result": "installed", "path": f"{FALLBACK}/a~b/b", "remedy": remedy}
    assert [driver["path"] for driver in flex(node, "list")["drivers"]] == [f"{FALLBACK}/a~b/b"]
    assert flex(node, "remove", "a/b")["path"] == f"{FALLBACK}/a~b/b"

    write(CONFIG, config(f"volumePluginDir: {FALLBACK}/"))
    findings = check(node)[1]
    assert set(findings) == {"differs", "read-only"} and CONFIG not in findings["differs"]
    flag = f"--flex-volume-plugin-dir={FALLBACK}"
    write(MANIFEST, manifest(flag))
    directories, findings = check(node)
    assert directories[MANAGER] is None and set(findings) == {"not-mounted"}
    write(MANIFEST, manifest(flag, FALLBACK, FALLBACK))
    assert check(node)[1] == {}
    assert "no problem found" in node.nssup("flexvolume", "check").stdout


def test_kubelets_sources_in_order(node):
    def found():
        return check(node)[0]["kubelet"]

    assert check(node) == ({"nssup": DEFAULT}, {})
    write(CONFIG, b"\xef\xbb\xbf" + config('volumePluginDir: "/opt/file"').replace(
        "\n", "\r\n").encode())
    assert found() == "/opt/file"
    write("/var/lib/kubelet/kubeadm-flags.env",
          'KUBELET_KUBEADM_ARGS="--volume-plugin-dir=/opt/kubeadm --node-ip=10.0.0.2"\n')
    assert found() == "/opt/kubeadm"
    write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--volume-plugin-dir /opt/extra\r\n"
          "# KUBELET_EXTRA_ARGS=--volume-plugin-dir=/opt/old\r\n")
    stand_in(node, "kubelet", "--volume-plugin-dir=/opt/impostor", user=1000)
    assert found() == "/opt/extra"

    kubelet = stand_in(node, "kubelet", "--config", "config.yaml", "--config-dir=/etc/drop",
                       cwd="/var/lib/kubelet")
    assert found() == "/opt/file"
    write("/etc/drop/10-a.conf", "volumePluginDir: /opt/first\n")
    write("/etc/drop/20-b.conf", "volumePluginDir: /opt/second\n")
    write("/etc/drop/30-c.conf", "maxPods: 50\n")
    write("/etc/drop/40-d.conf.bak", "volumePluginDir: /opt/ignored\n")
    assert found() == "/opt/second"
    kubelet.kill()
    stand_in(node, "kubelet", "--volume-plugin-dir=/opt/early", "--volume_plugin_dir", "/opt/a b",
             "--config", CONFIG)
    assert found() == "/opt/a b"

    write(CONFIG, "volumePluginDir: [\n")
    assert CONFIG in node.nssup("flexvolume", "check", status=2).stderr
    assert check(node, "--dir", "/opt/given") == ({"nssup": "/opt/given"}, {})


def test_the_managers_sources(node):
    stand_in(node, "kubelet", "--volume-plugin-dir=/opt/flex", "--pod-manifest-path=/etc/pods")
    stand_in(node, MANAGER, "--flex-volume-plugin-dir", "/opt/other")
    directories, findings = check(node)
    assert directories[MANAGER] == "/opt/other"
    assert findings == {"differs": f"start {MANAGER} with --flex-volume-plugin-dir=/opt/flex"}

    write("/etc/pods/broken.yaml", "{")
    write("/etc/pods/.hidden.yaml", manifest())
    write("/etc/pods/kcm.manifest", json.dumps({"kind": "Pod", "spec": {
        "containers": [{"name": MANAGER, "volumeMounts": [
            {"name": "root", "mountPath": "/"},
            {"name": "opt", "mountPath": "/host/", "subPath": "."}],
            "command": ["/bin/sh", "-c", f"exec {MANAGER} --flex-volume-plugin-dir='/host/flex'"]}],
        "volumes": [{"name": "root", "emptyDir": {}},
                    {"name": "opt", "hostPath": {"path": "/opt"}}]}}))
    os.mkdir("/opt/flex")
    assert check(node)[1] == {}
    write("/etc/pods/kcm.manifest.bak", manifest())
    assert set(check(node)[1]) == {"two-manifests"}
    write(f"/etc/pods/{MANAGER}.yaml", "spec:\n\tcontainers:\n")
    assert f"{MANAGER}.yaml:2" in node.nssup("flexvolume", "check", status=2).stderr


def test_k3s(node):
    stand_in(node, "k3s-server")
    assert check(node) == ({"kubelet": DEFAULT, MANAGER: DEFAULT}, {})
    write("/etc/rancher/k3s/config.yaml", 'kubelet-arg:\n  - "volume-plugin-dir=/opt/k3s"\n')
    write("/etc/rancher/k3s/config.yaml.d/a.yaml", "kubelet-arg+: max-pods=50\n")
    directories, findings = check(node)
    assert directories["kubelet"] == "/opt/k3s"
    assert '"flex-volume-plugin-dir=/opt/k3s" under kube-controller-manager-arg' in (
        findings["differs"])

    write("/etc/systemd/system/k3s.service", "[Service]\nExecStart=/usr/local/bin/k3s \\\n"
          "    server \\\n\t'--kube-controller-manager-arg' \\\n"
          "\t'flex-volume-plugin-dir=/opt/k3s' \\\n\n")
    assert check(node) == ({"kubelet": "/opt/k3s", MANAGER: "/opt/k3s"}, {})
    write("/etc/rancher/k3s/config.yaml.d/b.yaml", "kubelet-arg: [max-pods=60]\n")
    assert check(node)[0]["kubelet"] == DEFAULT


def test_a_given_directory(node):
    driver = write(node.dir / "driver", GOOD)
    restrict(mounts.tmpfs("/opt/noexec"), MS_NOEXEC)
    assert set(check(node, "--dir", "/opt/noexec/not/yet")[1]) == {"noexec"}
    assert "noexec" in node.nssup("flexvolume", "install", "a/b", driver, "--dir=/opt/noexec",
                                  status=1).stderr

    variable = {"FLEXVOLUME_DIR_PATH": "/opt/variable"}
    assert flex(node, "install", "a/b", driver, env=variable) == {
        "result": "installed", "path": "/opt/variable/a~b/b", "remedy": None}
    stand_in(node, "kubelet", "--volume-plugin-dir=/opt/used")
    assert flex(node, "install", "a/b", driver)["path"] == "/opt/used/a~b/b"
    result = flex(node, "install", "a/b", driver, "--dir", "given", env=variable, cwd="/opt")
    assert result["path"] == "/opt/given/a~b/b"
    assert "--volume-plugin-dir=/opt/given" in result["remedy"]
    assert set(check(node, "--dir", "/opt/given")[1]) == {"differs"}


def test_install_list_and_remove(node):
    program = pathlib.Path(DEFAULT, "example.com~cifs/cifs")
    flex(node, "install", "example.com/cifs", write(node.dir / "v1", GOOD, 0o600), umask=0o077)
    assert program.read_text() == GOOD
    assert [path.stat().st_mode & 0o7777 for path in (program, program.parent)] == [0o755] * 2

    write(program.parent / "helper", GOOD, 0o755)
    second = '#!/bin/sh\nexec "${0%/*}/helper" "$@"\n'
    flex(node, "install", "example.com~cifs", write(node.dir / "v2", second))
    assert program.read_text() == second
    write(f"{DEFAULT}/x~plain/plain", GOOD)
    write(f"{DEFAULT}/y~gone/other", GOOD)
    write(f"{DEFAULT}/.hidden/hidden", GOOD)
    assert [(driver["name"], driver["state"]) for driver in flex(node, "list")["drivers"]] == [
        ("example.com/cifs", "ok"), ("x/plain", "not-executable"), ("y/gone", "missing")]

    assert "other files" in node.nssup("flexvolume", "remove", "example.com/cifs").stderr
    assert tree(program.parent) == ["helper"]
    flex(node, "remove", "x/plain")
    assert "no driver 'x/plain'" in node.nssup("flexvolume", "remove", "x/plain", status=1).stderr
    for words in (["remove", "../x"], ["remove", "a/b/c"], ["remove", "a/"], ["remove", ".a/b"],
                  ["remove", "a/" + "b" * 300], ["remove"], ["list", "x"], ["frobnicate"],
                  ["install", "a/b", "/absent"], ["install", "a/b", "/opt"]):
        node.nssup("flexvolume", *words, status=2)


def test_a_driver_that_fails_init_changes_nothing(node):
    flex(node, "install", "a/old", write(node.dir / "good", GOOD))
    for content, cause in [
            ('#!/bin/sh\necho \'{"status": "Failure", "message": "no jq"}\'\n', "no jq"),
            (GOOD + "exit 3\n", "status 3"), (GOOD + "echo debug >&2\n", "nothing else"),
            (GOOD.replace("Success", "success"), '"Success"'), (GOOD.replace("\n", "\r\n"), "CRLF"),
            ("\ufeff" + GOOD, "byte order mark"), ("#!/absent\n", "interpreter"), ("", "#!"),
            ("#!/bin/sh\nyes\n", "more than"), ("#!/bin/sh\nsleep 600\n", "not ended after 0.2 s")]:
        for name in ("a/old", "a/new"):
            done = node.nssup("flexvolume", "install", name, write(node.dir / "bad", content),
                              "--init-timeout", "200ms" if "sleep" in content else "1m", status=1)
            assert cause in done.stderr
    assert tree(DEFAULT) == ["a~old", "a~old/old"]
    assert pathlib.Path(DEFAULT, "a~old/old").read_text() == GOOD


def test_kubelet_never_sees_half_a_driver(node):
    def visible():
        return {name: pathlib.Path(DEFAULT, name).read_text() for name in tree(DEFAULT)
                if "/" in name and not any(part.startswith(".") for part in name.split("/"))}

    node.faults
    before = {}
    for content in (GOOD, GOOD + "# two\n" * 100000):
        command = ("flexvolume", "install", "a/b", write(node.dir / "driver", content))
        node.faults.kill("flexvolume.rename.before")
        assert node.spawn(build.nssup(), *command).wait() == -9
        assert visible() == before
        assert len(flex(node, "list")["drivers"]) == len(before)
        node.nssup(*command)
        before = {"a~b/b": content}
        assert visible() == before and tree(DEFAULT) == ["a~b", "a~b/b"]
