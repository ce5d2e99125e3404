"""Containers that hold no nssup, for the commands that work from the host."""

import json
import os
import pathlib

import pytest

from . import build, mounts, process
from .client import Client
from .container import Container

RUNTIMES = ["runc", "crun", "conda runc", "conda crun"]
STAGING, TARGETS = pathlib.Path("/csi/staging"), pathlib.Path("/csi/targets")
ROOTS = ["--staging-root", STAGING, "--target-root", TARGETS]
SHIFT = 100000  # of the ids in a user namespace


def find_runtime(name):
    if not name.startswith("conda "):
        return name
    return build.conda_program(name.split()[1]) or pytest.skip(f"no {name}")


def hide_unified_cgroups():
    """Debian's crun refuses a machine that has both versions."""
    if mounts.at("/sys/fs/cgroup/unified"):
        mounts.unmount("/sys/fs/cgroup/unified", lazy=True)


class Plain(Container):
    """Its /csi is a private bind of `host`, and `csi` talks to a supervisor on the host."""

    def __init__(self, rig, name="plugin", runtime="runc"):
        hide_unified_cgroups()
        super().__init__(rig, name, find_runtime(runtime))
        if "crun" in runtime:
            self.runtime[-1] = "--cgroup-manager=disabled"  # 1.8 takes --rootless for --root
        self.config["mounts"] = [entry for entry in self.config["mounts"]
                                 if entry["destination"] != self.NSSUP]
        del self.config["linux"]["rootfsPropagation"]
        self.host = rig.dir / "host"
        self.host.mkdir(exist_ok=True)
        self.bind(self.host, "/csi", "rprivate")
        self.csi = Client(rig.socket, STAGING, TARGETS)
        rig.clients.append(self.csi)
        self.share = ["--share", f"{self.host}:/csi"]
        self.supervision = ["--listen", rig.socket, "--plugin-socket", self.SOCKET,
                            "--state-dir", rig.state_dir]

    def on_host(self, path):
        return self.host / pathlib.Path(path).relative_to("/csi")

    def inside(self, path):
        return pathlib.Path(f"/proc/{self.pid}/root{path}")

    def map_ids(self):
        """Gives it a user namespace."""
        mapping = [{"containerID": 0, "hostID": SHIFT, "size": 2000}]
        self.config["linux"].update(uidMappings=mapping, gidMappings=mapping)
        self.config["linux"]["namespaces"] += [{"type": "user"}, {"type": "network"}]
        self.config["mounts"] = [entry for entry in self.config["mounts"]
                                 if entry["destination"] != "/dev"]
        self.config["mounts"].append({"destination": "/dev", "type": "tmpfs", "source": "tmpfs"})
        process.run("chown", "-R", f"{SHIFT}:{SHIFT}", self.bundle, self.host,
                    self.rig.plugin.data_dir)

    def add_hook(self, *options, stages=("createRuntime", "poststop")):
        passed = [f"{name}={os.environ[name]}" for name in
                  ("ASAN_OPTIONS", "UBSAN_OPTIONS", "NSSUP_FAULT_SOCKET") if name in os.environ]
        hook = {"path": str(build.nssup()), "args": ["nssup", "hook", *map(str, options)],
                "env": passed}
        self.config["hooks"] = {stage: [hook] for stage in stages}

    def write(self, *command):
        self.config["process"]["args"] = [str(word) for word in command or ("sleep", "infinity")]
        (self.bundle / "config.json").write_text(json.dumps(self.config))
        return self

    def launch(self, status=0):
        """`run --detach` of the bundle as it was written. Returns what has been printed so far."""
        log = self.rig.logs / f"container-{self.name}"
        done = process.run("sh", "-c", 'exec "$@" >>"$0" 2>&1', log, *self.runtime, "run",
                           "--detach", "--bundle", self.bundle, self.name, status=None)
        assert (done.returncode == 0) == (status == 0) or status is None, log.read_text()
        return log.read_text()

    def kill(self):
        process.kill(self.pid)

    def delete(self):
        process.run(*self.runtime, "delete", "--force", self.name)


def nssup_processes():
    return [pid for pid, words in process.processes().items() if words[0].endswith("nssup")]
