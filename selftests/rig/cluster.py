"""A real Kubernetes control plane from conda-forge, in the test's own network namespace."""

import json

import pytest

from . import build, process

ETCD = build.conda_program("etcd")
KUBECTL = build.conda_program("kubernetes-client", "kubectl")
needs_kubernetes = pytest.mark.skipif(
    not (ETCD and KUBECTL and build.conda_program("kubernetes-server", "kube-apiserver")),
    reason="needs Kubernetes from conda-forge: run scripts/setup with micromamba")

PORT = 6443
DIRECT = {"NO_PROXY": "*", "no_proxy": "*"}


def program(name):
    return build.conda_program("kubernetes-server", name)


class Cluster:
    """etcd and kube-apiserver. Calling it runs kubectl."""

    def __init__(self, rig, address="127.0.0.1"):
        self.rig = rig
        self.dir = rig.dir / "cluster"
        self.dir.mkdir()
        self.kubeconfig = self.dir / "kubeconfig"
        self.kubeconfig.write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "users": [{"name": "test", "user": {"token": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"https://{address}:{PORT}",
                                                      "insecure-skip-tls-verify": True}}],
        }))
        self.kubectl = ["env", "NO_PROXY=*", "no_proxy=*", KUBECTL, "--kubeconfig", self.kubeconfig,
                        "--cache-dir", self.dir / "cache"]
        (self.dir / "tokens").write_text("test,test,1,system:masters\n")
        key = self.dir / "key"
        process.run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", key)

        store = "http://127.0.0.1:2379"
        rig.spawn(ETCD, "--data-dir", self.dir / "etcd", "--listen-client-urls", store,
                  "--advertise-client-urls", store, "--listen-peer-urls", "http://127.0.0.1:2380")
        server = rig.spawn(
            program("kube-apiserver"), "--etcd-servers", store, "--cert-dir", self.dir,
            "--bind-address", address, "--advertise-address", address, "--secure-port", PORT,
            "--endpoint-reconciler-type=none", "--service-cluster-ip-range=198.51.100.0/24",
            "--token-auth-file", self.dir / "tokens", "--authorization-mode=RBAC",
            "--service-account-key-file", key, "--service-account-signing-key-file", key,
            "--service-account-issuer=test", "--allow-privileged",
            "--kubelet-preferred-address-types=InternalIP", env=DIRECT)
        server.wait_until(lambda: "Serving securely" in server.log, "the API server", timeout=240)
        server.wait_until(lambda: self("get", "--raw", "/readyz", status=None).returncode == 0,
                          "the API server to be ready", timeout=240)

    def __call__(self, *words, **options):
        return process.run(*self.kubectl, *words, **options)

    def apply(self, *objects):
        """Each is a manifest's text, or an object. An unknown field or a warning is an error."""
        texts = [item if isinstance(item, str) else json.dumps(item) for item in objects]
        self("apply", "--validate=strict", "--warnings-as-errors", "-f", "-",
             input="# YAML\n" + "\n---\n".join(texts))

    def get(self, *words):
        return json.loads(self("get", "-o", "json", *words).stdout)

    def start(self, name, *options):
        """kube-scheduler or kube-controller-manager."""
        return self.rig.spawn(program(name), "--kubeconfig", self.kubeconfig, "--secure-port=0",
                              "--leader-elect=false", *options, env=DIRECT)
