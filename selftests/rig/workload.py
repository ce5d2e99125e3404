"""Containers that use a volume."""

from . import mounts
from .container import Container
from .volumes import canary_lives


class Workload(Container):
    """An idle runc container that has `source` at /data."""

    def __init__(self, rig, name, source, *options):
        super().__init__(rig, name)
        self.config["linux"]["rootfsPropagation"] = "rslave"
        self.config["mounts"] = [entry for entry in self.config["mounts"]
                                 if entry["destination"] != str(rig.plugin.data_dir)]
        self.bind(source, "/data", *options)
        supervisor = rig.server
        self.start("sh", "-c", "echo ready; exec sleep infinity", wait=None).wait_log("ready")
        rig.server = supervisor
        self.first_pid = self.pid
        self.data = rig.dir.joinpath(f"/proc/{self.first_pid}/root/data")

    def reads(self):
        return canary_lives(self.data)

    def writes(self):
        script = f"echo {self.name} >/data/{self.name}"
        return self.run("sh", "-c", script, status=None).returncode == 0

    def table(self):
        return mounts.table(self.first_pid)


def observer(rig, propagation="slave"):
    """A process whose mount namespace has a copy of the whole table, as a node agent's has."""
    agent = rig.spawn("unshare", "--mount", "--propagation", propagation,
                      "sh", "-c", "echo ready; exec sleep infinity")
    agent.wait_log("ready")
    return agent
