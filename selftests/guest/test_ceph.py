"""Unmodified ceph-csi rbd as a managed plugin of a Swarm, against a real Ceph cluster."""

import contextlib
import json
import os
import pathlib
import tempfile

import pytest

from ..rig import Rig, build, process, run, wait_for
from ..rig.docker import Docker
from . import GUEST_ADDRESS
from .ceph_cluster import POOL, USER, Cluster

CEPH_CSI = build.peer("cephcsi")
pytestmark = [pytest.mark.timeout(3600),
              pytest.mark.skipif(not CEPH_CSI, reason="needs cephcsi in NSSUP_PEERS")]

SERVICE = "echo started >>/volume/log && exec sleep 3600"
FIRST, SECOND = "10.9.9.1", "10.9.9.2"

node = other = None  # in the guest: the manager, and a worker with a network of its own


def mapped_images():
    return [path.read_text().strip() for path in pathlib.Path("/sys/bus/rbd").glob("*/*/name")]


def package(node, under_nssup):
    """The shipped recipe. In place of the driver's image stand binds of this machine's files."""
    root = pathlib.Path(tempfile.mkdtemp(dir=node.dir))
    root.chmod(0o755)
    for name in ("etc", "opt", "tmp"):
        (root / name).mkdir()
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    directory = node.package("ceph-rbd", "--rootfs", root)

    config = json.loads((directory / "config.json").read_text())
    config["env"].append({"name": "PATH", "value": "/opt:/usr/sbin:/usr/bin"})
    for source, destination in (("/usr", "/usr"), (str(CEPH_CSI), "/opt/cephcsi")):
        config["mounts"].append({"type": "bind", "options": ["rbind", "ro"], "source": source,
                                 "destination": destination})
    if not under_nssup:
        endpoint = f"unix:///run/docker/plugins/{config['interface']['socket']}"
        words = config["entrypoint"][config["entrypoint"].index("--") + 1:]
        config["entrypoint"] = [word.format(node=node.name, endpoint=endpoint) for word in words]
    (directory / "config.json").write_text(json.dumps(config))
    return directory


def start_swarm(cluster_id, monitor, key):
    global node, other
    node = Docker(Rig())
    other = Docker(node.rig, "node-2", own_network=True)
    node.link(other, FIRST, SECOND)
    run(*other.enter, "ip", "route", "add", "default", "via", FIRST)
    pathlib.Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    node.init_swarm(FIRST)
    # The guest needs no protection, so containers get real cgroups, with their device rules.
    for each in (node, other):
        run(*each.enter, "mount", "-o", "remount,bind,rw", "/sys/fs/cgroup")
        (each.dir / "bin/runc").unlink()
    os.mkdir("/etc/ceph-csi-config")
    pathlib.Path("/etc/ceph-csi-config/config.json").write_text(
        json.dumps([{"clusterID": cluster_id, "monitors": [monitor]}]))
    node("secret", "create", "userID", "-", input=USER)
    node("secret", "create", "userKey", "-", input=key)


def secret(name):
    """A volume takes a secret by its id alone."""
    return "--secret", f"{name}={node('secret', 'inspect', '-f', '{{.ID}}', name).stdout.strip()}"


def deploy(name, cluster_id, under_nssup):
    """A plugin, a volume and a service, all of that name."""
    node.install(f"{name}:latest", package(node, under_nssup))
    node.create_volume(name, f"{name}:latest", "--required-bytes", "64M",
                       *secret("userID"), *secret("userKey"),
                       "--opt", f"clusterID={cluster_id}", "--opt", f"pool={POOL}",
                       "--opt", "imageFeatures=layering", "--opt", "nssup.fs-group=999",
                       "--opt", "nssup.mount-flag=noatime")
    node.create_service(name, name, SERVICE)


def mounted(node):
    """A set, since Docker binds the propagated mount onto itself, and each mount shows twice."""
    return {("staged" if "/.nssup/staged/" in entry.path else "published", entry.source,
             entry.fs_type) for entry in node.volume_mounts()}


def wait_written(name, lines, moved=False):
    """By the service, which is not root."""
    here, away = (other, node) if moved else (node, other)
    # The kernel is asked first, since each docker command takes time from the plugin.
    wait_for(lambda: len(mounted(here)) >= 2, "the volume to be staged and published")
    assert mounted(here) == {("staged", "/dev/rbd0", "ext4"), ("published", "/dev/rbd0", "ext4")}
    assert all("noatime" in entry.options for entry in here.volume_mounts()) and not mounted(away)
    container = here.wait_container(name)
    wait_for(lambda: here("exec", container, "cat", "/volume/log", status=None).stdout
             == "started\n" * lines, f"{lines} lines on the volume")
    owners = here("exec", container, "stat", "-c", "%u:%g", "/volume", "/volume/log")
    assert owners.stdout.split() == ["0:999", "1000:999"]


def remove_service(name):
    node("service", "rm", name)
    wait_for(lambda: not node.volume(name).get("PublishStatus"), "Swarm to release the volume")
    assert not mounted(node) and not mounted(other) and not mapped_images()


def supervisor_of(node):
    """Its process, which is the first of the plugin's container."""
    def is_it(pid, words):
        return ("--type=rbd" in words and "run" in words and
                os.path.samefile(f"/proc/{pid}/ns/net", f"/proc/{node.holder.pid}/ns/net"))

    return min(pid for pid, words in process.processes().items() if is_it(pid, words))


def kill_nssup_and_write(name):
    """The service does not notice, and Docker starts the plugin again."""
    def is_healthy():
        done = node.nssup("status", "--json", "--docker-plugin", f"{name}:latest", status=None)
        status = json.loads(done.stdout or "{}")
        return status.get("running") and status["plugin"]["ready"] and status["healthy"]

    container = node.wait_container(name)
    process.kill(supervisor_of(node))
    node("exec", container, "sh", "-c", "echo started >>/volume/log")
    wait_for(is_healthy, "the plugin to be back")
    assert node.containers(name) == [container]


def move_service(name):
    """nssup is killed on the new node as soon as the image is mapped there."""
    def clients():
        with contextlib.suppress(OSError):  # while it is being unmapped
            return [path.read_text()
                    for path in pathlib.Path("/sys/bus/rbd").glob("*/*/client_addr")]

    other.install(f"{name}:latest", package(other, under_nssup=True))
    other.join(node, FIRST)
    supervisor = supervisor_of(other)
    node("node", "update", "--availability", "drain", node.name)
    wait_for(lambda: any(SECOND in client for client in clients() or []), "the image to move")
    process.kill(supervisor)


def move_back():
    node("node", "update", "--availability", "active", node.name)
    node("node", "update", "--availability", "drain", other.name)


def start_service_again(name):
    node.create_service(name, name, SERVICE)


def wait_refusal(name):
    staging = f"/data/staged/{node.volume(name)['ID']}"
    refusal = node.daemon.wait_log(f"staging path {staging} does not exist on node")
    assert node.containers(name) == [] and mapped_images() == []
    return refusal[0]


def test_rbd_serves_a_service_only_under_nssup(rig, guest):
    """One test, since the boot and the start of dockerd take most of the time."""
    guest.boot(own_time=True)
    run("ip", "route", "add", SECOND, "via", GUEST_ADDRESS)
    cluster = Cluster(rig)
    guest.call(start_swarm, cluster.id, cluster.monitor, cluster.key)
    print("swarm is up")

    assert not guest.call(os.path.exists, "/sys/module/rbd")
    guest.call(deploy, "supervised", cluster.id, under_nssup=True)
    print("the plugin is enabled, and the volume created")
    guest.call(wait_written, "supervised", lines=1)
    image, = cluster.images()
    assert guest.call(mapped_images) == [image] and len(cluster.watchers(image)) == 1
    print(f"{image} is mapped, and the service has written to it")

    guest.call(kill_nssup_and_write, "supervised")
    print("the service has outlived nssup")
    guest.call(move_service, "supervised")
    guest.call(wait_written, "supervised", lines=3, moved=True)
    assert [watcher["address"].split(":")[0] for watcher in cluster.watchers(image)] == [SECOND]
    print("it has moved to the other node, whose nssup was killed on the way")

    guest.call(remove_service, "supervised")
    assert cluster.watchers(image) == []
    print("it is unmapped")
    guest.call(move_back)
    guest.call(start_service_again, "supervised")
    guest.call(wait_written, "supervised", lines=4)
    guest.call(remove_service, "supervised")
    print("a second service has found the data")

    guest.call(deploy, "bare", cluster.id, under_nssup=False)
    print("without nssup:", guest.call(wait_refusal, "bare"))
