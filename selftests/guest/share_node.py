"""A node in the guest with a driver for network shares, and workloads on its volumes."""

import contextlib
import dataclasses
import json
import subprocess

import grpc

from ..rig import Rig, build, mounts, run, wait_for
from ..rig.container import Container
from ..rig.volumes import wait_idle

# What a read gives in place of the file's text.
HANGS, FAILS = "the read hangs", "the read fails"
READ_SECONDS = 5
# An SMB client opens a file by its whole path, which works even if the root is stale.
READ = ("sh", "-c", "ls /data >/dev/null && exec cat /data/canary")

_node = None  # in the guest


class Node:
    """Volumes and workloads go by their names. Each volume is a directory of one export."""

    def __init__(self, command, profile, context, secrets, stages):
        self.rig = Rig()
        self.context, self.secrets, self.stages = context, secrets, stages
        self.writer = self.forcing = None
        self.volumes, self.workloads = {}, {}
        options = ["--profile", profile, "--probe-interval", "2s"]
        if secrets:
            file = self.rig.dir / "secrets.yaml"
            file.touch(0o600)
            file.write_text(json.dumps(secrets))
            options += ["--secrets", file]
        self.supervisor = self.rig.start(
            *options, command=[*command, "--endpoint", "{endpoint}", "--nodeid", "guest"])

    def bring_up(self, name, mode="MULTI_NODE_MULTI_WRITER"):
        volume = self.rig.csi.volume(name, {**self.context, "subdir": name}, self.secrets,
                                     mode=mode)
        if self.stages:
            self.rig.csi.stage(volume)
        else:
            volume.staging = ""
        self.rig.csi.publish(volume)
        self.volumes[name] = volume

    def publish_again(self, name, target):
        """At another target. Returns what a read gives there, or the refusal."""
        volume = dataclasses.replace(self.volumes[name], target=self.rig.target_root / target)
        try:
            self.rig.csi.publish(volume)
            result = self._read("cat", volume.target / "canary")
        except grpc.RpcError as error:
            result = f"refused: {error.details()}"
        self.rig.csi.unpublish(volume)
        return result

    def mount_by_hand(self, name):
        """With no flags, as a controller on this node would."""
        source = mounts.at(self.volumes[name].target)[-1].source
        run("mount", "-t", "nfs", source, "/mnt")
        mounts.unmount("/mnt")

    def begin_force(self, name):
        """Returns once a mount is detached. The new one has to wait for the server."""
        before = len(self.rig.mounts())
        self.forcing = self.rig.spawn(build.nssup(), "recover", "--state-dir", self.rig.state_dir,
                                      "--force", name)
        self.forcing.wait_until(lambda: len(self.rig.mounts()) < before, "the detach")

    def finish_force(self):
        """Its exit status is not checked: another volume may still count as hung."""
        self.forcing.wait()
        assert ": done" in self.forcing.log and ": failed" not in self.forcing.log, self.forcing.log

    def take_down(self, name):
        """Repeats each call while it is told to, as an orchestrator does."""
        def succeeds(call):
            try:
                call(self.volumes[name])
            except grpc.RpcError as error:
                assert error.code().name in ("UNAVAILABLE", "ABORTED"), error.details()
                return False
            return True

        wait_for(lambda: succeeds(self.rig.csi.unpublish), "the unpublish to succeed")
        if self.stages:
            wait_for(lambda: succeeds(self.rig.csi.unstage), "the unstage to succeed")
        assert not mounts.at(self.volumes[name].target) + mounts.at(self.rig.staging_root / name)

    def start_workload(self, name, propagation):
        """An idle container that has the volume at /data."""
        container = Container(self.rig, f"{name}-{propagation}")
        container.config["linux"]["rootfsPropagation"] = "rslave"
        container.bind(self.volumes[name].target, "/data", propagation)
        container.start("sh", "-c", "echo ready; exec sleep infinity", wait=None).wait_log("ready")
        self.workloads.setdefault(name, []).append(container.pid)

    def stop_workloads(self, name):
        for pid in self.workloads.pop(name):
            run("kill", "-KILL", pid)

    def _in_workload(self, pid):
        return "nsenter", "--target", str(pid), "--mount", "--root"

    def _read(self, *command):
        reader = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
                                  text=True)
        try:
            text, _ = reader.communicate(timeout=READ_SECONDS)
        except subprocess.TimeoutExpired:
            reader.kill()
            return HANGS
        return FAILS if reader.returncode else text

    def wait_agreement(self, name, health, read):
        """Until `status` shows that health, and each workload of the volume has that read."""
        seen = {}

        def agree():
            seen["health"] = self.rig.volume_status(name)["health"]
            seen["reads"] = {self._read(*self._in_workload(pid), *READ)
                             for pid in self.workloads[name]}
            return seen == {"health": health, "reads": {read}}

        with contextlib.suppress(AssertionError):
            wait_for(agree)
        assert seen == {"health": health, "reads": {read}}, self.rig.volume_status(name)

    def wait_read(self, name, text):
        """Asks nssup nothing, since `status` would make it probe."""
        for pid in self.workloads[name]:
            wait_for(lambda: self._read(*self._in_workload(pid), *READ) == text,
                     f"a workload of {name} to read {text!r}")

    def begin_write(self, name):
        self.writer = self.rig.spawn(*self._in_workload(self.workloads[name][0]), "dd",
                                     "if=/data/canary", "of=/data/copy", "conv=fsync")

    def finish_write(self):
        assert self.writer.wait() == 0, self.writer.log

    def restart_nssup(self, heal):
        self.supervisor.env = {"NSSUP_HEAL": heal}
        self.supervisor.restart()

    def nssup(self, *arguments, **options):
        return self.rig.nssup(*arguments, **options)

    def assert_healthy(self):
        assert wait_idle(self.rig)["healthy"], self.rig.status()

    def assert_nothing_left(self):
        wait_for(lambda: not self.rig.status()["volumes"], "nssup to forget every volume")
        assert self.rig.mounts() == []


def _start(*arguments):
    global _node
    _node = Node(*arguments)


def _call(method, *arguments, **options):
    return getattr(_node, method)(*arguments, **options)


class RemoteNode:
    """Makes a Node in the guest, and has its methods."""

    def __init__(self, guest, *arguments):
        self._guest = guest
        guest.call(_start, *arguments)

    def __getattr__(self, method):
        return lambda *arguments, **options: self._guest.call(_call, method, *arguments, **options)
