"""Manifests as drivers ship them, and `nssup package kubernetes` to rewrite them."""

import json

import yaml

from . import build, process

VENDOR = (build.TOP / "selftests/e2e/data/daemonset.yaml").read_text()
PLUGINS = "/var/lib/kubelet/plugins"
NSSUP = "/nssup/bundle/nssup"


def package(*words, **options):
    return process.run(build.nssup(), "package", "kubernetes", "--bundle-image", "nssup:1", *words,
                       **options)


def wrap(*items, words=(), **options):
    """Each item is a manifest's text, or an object."""
    texts = [item if isinstance(item, str) else yaml.safe_dump(item) for item in items]
    return package("--wrap", *words, input="---\n".join(texts), **options)


def wrapped(*items, words=()):
    """The objects that come out. They must come out of a second wrapping unchanged."""
    text = wrap(*items, words=words).stdout
    assert wrap(text, words=words).stdout == text
    return [item for item in yaml.safe_load_all(text) if item]


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def containers(workload):
    return {container["name"]: container for container in pod_of(workload)["containers"]}


def variables(container):
    return {entry["name"]: entry.get("value") for entry in container["env"]}


def container(name, image, *args, mounts=None, env=None, **fields):
    """`mounts` has a path for each volume. That of "pods" is Bidirectional."""
    return {
        "name": name, "image": image, "args": list(args),
        "env": [{"name": key, "value": value} for key, value in (env or {}).items()],
        "volumeMounts": [{"name": volume, "mountPath": path,
                          **({"mountPropagation": "Bidirectional"} if volume == "pods" else {})}
                         for volume, path in (mounts or {}).items()], **fields}


def plugin(name, image, *args, sockets=("one",), **fields):
    """It has the directory of each of those drivers as /DRIVER."""
    mounts = {"pods": "/var/lib/kubelet/pods", **{driver: f"/{driver}" for driver in sockets}}
    return container(name, image, *args, mounts=mounts, securityContext={"privileged": True},
                     **fields)


def sidecar(program, driver="one", *args):
    return container(f"{program}-{driver}", f"sig-storage/{program}:1",
                     "--csi-address=/csi/csi.sock", *args, mounts={driver: "/csi"})


def registrar(driver="one"):
    return sidecar("registrar", driver, f"--kubelet-registration-path={PLUGINS}/{driver}/csi.sock")


def workload(name, *members, kind="DaemonSet", **fields):
    def source(volume):
        path = "/var/lib/kubelet/pods" if volume == "pods" else f"{PLUGINS}/{volume}"
        return {"hostPath": {"path": path}} if kind == "DaemonSet" else {"emptyDir": {}}

    names = sorted({mount["name"] for member in members for mount in member["volumeMounts"]})
    # Through JSON, so that YAML needs no aliases for it.
    return json.loads(json.dumps({
        "apiVersion": "apps/v1", "kind": kind,
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": {
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": members, **fields,
                     "volumes": [{"name": volume, **source(volume)} for volume in names]}}}}))
