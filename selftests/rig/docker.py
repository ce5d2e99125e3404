"""A real dockerd, alone or in a swarm. scripts/setup unpacks it into NSSUP_CACHE.

Each node has mount and UTS namespaces of its own, held by a process that outlives its dockerd.
There the machine's root filesystem, cgroups and sysctls are read-only, and no module is loaded.
"""

import functools
import json
import os
import pathlib
import re
import shutil

import pytest

from . import build, mounts, process
from .wait import wait_for

PREFIX = build.CACHE / "docker"
COMPOSE = build.conda_program("docker-compose")
needs_docker = pytest.mark.skipif(not PREFIX.exists(), reason="needs Docker: run scripts/setup")

FURNISH = r"""
hostname "$1"
for dir in /run/docker /run/containerd; do
    mkdir -p $dir
    mount -t tmpfs tmpfs $dir
done
for dir in /proc/sys /proc/sys/net /sys/devices/virtual/net; do
    mount --rbind $dir $dir
done
for dir in / /proc/sys /sys/devices/virtual/net $(findmnt -Rrno TARGET /sys/fs/cgroup); do
    mount -o remount,bind,ro "$dir"
done
mount --make-rshared /
ip link set lo up
echo furnished
exec sleep infinity
"""

# A runtime that thinks itself rootless, and is given no path and no limits, goes without cgroups.
RUNC = r"""#!/bin/sh
for word; do
    [ "$last" != --bundle ] ||
        sed -Ei 's/"(cgroupsPath|resources)":/"unused-\1":/g' "$word/config.json"
    last=$word
done
exec %s --rootless=true "$@"
"""


def busybox_root(path):
    """A root filesystem with a shell and its tools."""
    busybox = shutil.which("busybox")
    for file in [busybox, *re.findall(r"/\S+", process.run("ldd", busybox, status=None).stdout)]:
        copy = path / ("bin/busybox" if file == busybox else file[1:])
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    for name in ("sh", "cat", "id", "sleep", "stat", "touch"):
        (path / "bin" / name).symlink_to("busybox")
    return path


def pid_of(name):
    def is_it(pid, words):
        if name == "nssup":
            return "run" in words and pathlib.Path(f"/proc/{pid}/comm").read_text() == "nssup\n"
        return name in words[:2]

    # The first, since a child that has only forked looks the same.
    return min(pid for pid, words in process.processes().items() if is_it(pid, words))


class Docker:
    """A node. Calling it runs the docker client: `node("service", "ls").stdout`.

    It shares the test's network namespace, unless it has `own_network`. `config` is daemon.json.
    """

    def __init__(self, rig, name="node-1", own_network=False, config=None):
        self.rig = rig
        self.own_network = own_network
        self.name = name
        self.dir = rig.dir / name
        self.data_root = self.dir / "data"
        self.socket = self.dir / "docker.sock"
        (self.dir / "bin").mkdir(parents=True)
        (self.dir / "daemon.json").write_text(json.dumps(config or {}))
        (self.dir / "bin/runc").write_text(RUNC % shutil.which("runc"))
        (self.dir / "bin/runc").chmod(0o755)
        (self.dir / "bin/modprobe").symlink_to("/bin/false")
        self.env = {
            "PATH": f"{self.dir}/bin:{PREFIX}/usr/sbin:{PREFIX}/usr/bin:/usr/sbin:/usr/bin",
            "DOCKER_HOST": f"unix://{self.socket}", "DOCKER_CONFIG": self.dir / "client",
            "XDG_RUNTIME_DIR": "/run/docker",
            "container": "test",  # or dockerd would load an AppArmor profile
        }
        if COMPOSE:
            (self.dir / "client/cli-plugins").mkdir(parents=True)
            (self.dir / "client/cli-plugins/docker-compose").symlink_to(COMPOSE)
        self.boot()

    def boot(self, before_dockerd=lambda: None):
        """Makes the node's namespaces and starts dockerd: at first, and after rig.reboot()."""
        rig = self.rig
        self.holder = rig.spawn("unshare", "--mount", "--uts", *["--net"] * self.own_network,
                                "sh", "-ec", FURNISH, "sh", self.name)
        self.holder.wait_log("furnished")
        self.enter = ["nsenter", "--target", self.holder.pid, "--mount", "--uts", "--net"]
        before_dockerd()
        self.daemon = rig.spawn(
            *self.enter, "dockerd", "--host", self.env["DOCKER_HOST"],
            "--data-root", self.data_root,
            "--config-file", self.dir / "daemon.json", "--pidfile", "/run/docker/pid",
            "--storage-driver=vfs", "--iptables=false", "--ip6tables=false", "--ip-forward=false",
            "--bridge=none", env=self.env)
        self._wait_ready()

    def _wait_ready(self):
        self.daemon.wait_listening(self.socket)
        self("version")

    def __call__(self, *words, **options):
        return process.run("docker", *words, env=self.env, **options)

    def nssup(self, *words, **options):
        """Runs nssup as an operator of this node would."""
        return process.run(*self.enter, build.nssup(), *words, env=self.env, **options)

    def restart(self):
        """kill -9 for dockerd if it still runs, and a new one on the same state."""
        self.daemon.kill()
        process.run(*self.enter, "rm", "-f", "/run/docker/pid")
        self.daemon.start()
        self._wait_ready()

    def init_swarm(self, address="127.0.0.1"):
        self("swarm", "init", "--advertise-addr", address, "--listen-addr", address)
        return self

    def join(self, manager, address):
        token = manager("swarm", "join-token", "-q", "worker").stdout.strip()
        self("swarm", "join", "--token", token, address)
        manager("save", "-o", self.dir / "image.tar", manager.image)
        self("load", "-i", self.dir / "image.tar")

    def link(self, other, address, others_address):
        """Joins it to a node that has a network of its own."""
        process.run("ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns",
                    other.holder.pid)
        for node, own in ((self, address), (other, others_address)):
            process.run(*node.enter, "sh", "-ec",
                        f"ip address add {own}/24 dev wire; ip link set wire up")

    def start_registry(self):
        """Returns the address of a registry on this node's loopback."""
        address = "127.0.0.1:5000"
        config = self.dir / "registry.yaml"
        config.write_text(json.dumps({
            "version": 0.1, "http": {"addr": address},
            "storage": {"filesystem": {"rootdirectory": str(self.dir / "registry")}}}))
        self.rig.spawn(*self.enter, "docker-registry", "serve", config,
                       env=self.env).wait_log("listening on")
        return address

    def import_image(self, root, *options):
        """Returns the id, by which a service needs no registry."""
        process.run("tar", "-C", root, "-cf", self.dir / "root.tar", ".")
        return self("import", *options, self.dir / "root.tar").stdout.strip()

    @functools.cached_property
    def image(self):
        return self.import_image(busybox_root(self.dir / "busybox"))

    def bound_driver(self, command, code=build.TEST_PLUGIN.parent):
        """Words for package(): an image that is little more than binds of the machine's own files,
        with `code` as its /opt."""
        root, recipe = self.dir / "driver", self.dir / "recipe.yaml"
        if not root.exists():
            root.mkdir()
            for name in ("bin", "sbin", "lib", "lib64"):
                (root / name).symlink_to(f"usr/{name}")
        recipe.write_text(json.dumps({
            "command": command,
            "environment": {name: os.environ[name] for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS")},
            "mounts": {
                "usr": {"source": "/usr", "read-only": True},
                "code": {"source": code, "destination": "/opt"},
                "data": {"source": self.rig.plugin.data_dir},
                "logs": {"source": self.rig.logs},
            },
        }, default=str))
        return [recipe, "--rootfs", root]

    def package(self, *words, target="swarm"):
        """Runs `nssup package TARGET WORDS`, and returns its directory."""
        output = self.dir / "package"
        shutil.rmtree(output, ignore_errors=True)
        self.nssup("package", target, "--output", output, *words)
        return output

    def install(self, name, package, *settings):
        """Creates, sets and enables a plugin. `name` needs its tag, as in "driver:latest".

        Do it before the node is in a swarm, which looks for new plugins only every 20 s.
        """
        self("plugin", "create", name, package)
        if settings:
            self("plugin", "set", name, *settings)
        self("plugin", "enable", name)

    def create_volume(self, name, driver, *options):
        """Waits until the driver has made it."""
        self("volume", "create", "--driver", driver, "--type", "mount", *options, name)
        wait_for(lambda: self.volume(name).get("Info"), f"volume {name} to be created")

    def volume(self, name):
        return json.loads(self("volume", "inspect", name).stdout)[0]["ClusterVolume"]

    def create_service(self, name, volume, script, *options):
        """Runs a shell script as 1000:999, with the volume at /volume. Does not wait for it."""
        self("service", "create", "--detach", "--name", name, "--network", "host", "--user",
             "1000:999", "--no-resolve-image", "--stop-grace-period", "0s", "--restart-delay", "1s",
             "--mount", f"type=cluster,src={volume},dst=/volume", *options, self.image,
             "sh", "-c", script)

    def containers(self, service):
        """The ids of the service's running containers on this node."""
        label = f"label=com.docker.swarm.service.name={service}"
        return self("ps", "-q", "-f", label).stdout.split()

    def wait_container(self, service, other_than=None):
        """A failure shows what Swarm thinks of its tasks and volumes."""
        try:
            return wait_for(lambda: [c for c in self.containers(service) if c != other_than],
                            f"service {service} to run on {self.name}")[0]
        except AssertionError:
            print(self("service", "ps", "--no-trunc", service, status=None).stdout,
                  self("volume", "ls", "--cluster", status=None).stdout)
            raise

    def plugin_dir(self, name):
        """Holds its rootfs and propagated-mount."""
        return self.data_root / "plugins" / self("plugin", "inspect", "-f", "{{.Id}}",
                                                 name).stdout.strip()

    def kill_in_plugin(self, plugin, name):
        """dockerd disables a restarted plugin that dies before its dial, and saves one that
        answers."""
        record = self.plugin_dir(plugin) / "config.json"
        saved = record.stat().st_mtime_ns
        process.kill(pid_of(name))
        if name == "nssup":
            wait_for(lambda: record.stat().st_mtime_ns != saved, "dockerd to reach the plugin")

    def volume_mounts(self):
        """The staging mounts and targets of every plugin, as the node sees them."""
        return [entry for entry in mounts.below(self.data_root / "plugins", self.holder.pid)
                if "/propagated-mount/" in entry.path]
