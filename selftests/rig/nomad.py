"""A real Nomad from conda-forge: a server, and a client on a node of docker.py."""

import json
import urllib.request

import pytest

from . import build, mounts, process
from .wait import PATIENCE

NOMAD = build.conda_program("nomad")
needs_nomad = pytest.mark.skipif(
    not NOMAD, reason="needs Nomad from conda-forge: run scripts/setup with micromamba")

ADDRESS = "http://127.0.0.1:4646"
# Where it finds no cgroups, it makes none.
WITHOUT_CGROUPS = 'mount --make-rprivate /sys; umount --lazy /sys/fs/cgroup; exec "$@"'


class Nomad:
    """Calling it runs the command `nomad`. It looks for no cloud, update, Consul or Vault."""

    def __init__(self, rig):
        self.rig = rig
        self.dir = rig.dir / "nomad"
        self.dir.mkdir()
        # runc cuts propagation from the mount that holds a vfs root, so this must be another.
        mounts.bind(self.dir, self.dir)
        self.env = {"NOMAD_ADDR": ADDRESS, "CHECKPOINT_DISABLE": 1, "TMPDIR": self.dir}
        self.server = self._start("server", [], server={"enabled": True, "bootstrap_expect": 1,
                                                        "heartbeat_grace": "10m"})

    def _start(self, name, prefix, **configuration):
        path = self.dir / f"{name}.json"
        path.write_text(json.dumps({
            "name": name, "data_dir": str(self.dir / name), "bind_addr": "127.0.0.1",
            "advertise": dict.fromkeys(["http", "rpc", "serf"], "127.0.0.1"),
            "disable_update_check": True,
            "consul": {"address": f"unix://{self.dir}/no-consul", "auto_advertise": False,
                       "server_auto_join": False, "client_auto_join": False},
            **configuration}))
        return self.rig.spawn(*prefix, NOMAD, "agent", "-config", path, env=self.env)

    def add_client(self, node):
        """Returns its state directory. The node must be younger than this object."""
        # A client that comes too early waits up to half a minute before it tries again.
        self.wait(lambda: "initialized keyring" in self.server.log, "the server")
        self._start(
            node.name,
            [*node.enter, "unshare", "--mount", "--propagation=unchanged", "sh", "-ec",
             WITHOUT_CGROUPS, "sh"],
            ports={"http": 4656},
            client={"enabled": True, "servers": ["127.0.0.1"], "network_interface": "lo",
                    "cpu_total_compute": 4000, "memory_total_mb": 4000,
                    "options": {"driver.allowlist": "docker",
                                "fingerprint.denylist": "consul,vault,env_aws,env_azure,"
                                                        "env_digitalocean,env_gce"}},
            plugin={"docker": {"config": {"endpoint": node.env["DOCKER_HOST"],
                                          "allow_privileged": True, "gc": {"image": False}}}})
        self.wait(lambda: [n for n in self.get("nodes") if n["Status"] == "ready"], "the client")
        return self.dir / node.name / "client"

    def __call__(self, *words, **options):
        return process.run(NOMAD, *words, env=self.env, **options)

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{ADDRESS}/v1/{path}", timeout=PATIENCE) as response:
            return json.load(response)

    def wait(self, condition, what):
        """A failure shows what the tasks have logged."""
        try:
            return self.server.wait_until(condition, what, timeout=3 * PATIENCE)
        except AssertionError:
            for log in self.dir.glob("*/alloc/*/alloc/logs/*.std*.0"):
                print(f"--- {log.name}\n{log.read_text(errors='replace')[-4000:]}")
            raise
