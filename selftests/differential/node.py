"""A node with two volumes at kubelet's paths, and all that can happen to it."""

import contextlib
import dataclasses
import fcntl
import json
import os
import shutil
import struct

import grpc

from selftests.plugin import kernel
from selftests.rig import mounts, process, wait_for

from .steps import METHODS, READ_ONLY_TARGET, STAGING, TARGETS, VOLUMES

FS_IOC_SHUTDOWN, SHUTDOWN_WITHOUT_FLUSH = 0x8004587D, 2
# What the kernel has cached would make a dead mount's answers depend on the time.
NO_CACHE = "-o attr_timeout=0,entry_timeout=0"


@dataclasses.dataclass
class Hang:
    call: object
    gate: object
    future: object
    in_helper: bool
    queued: list = dataclasses.field(default_factory=list)  # calls that may wait, with futures


class Node:
    """Without nssup, whatever ends nssup or the plugin is a restart of the plugin's container."""

    def __init__(self, rig, setup, uses_nssup):
        self.rig = rig
        self.setup = setup
        self.uses_nssup = uses_nssup
        self.has_nssup = False
        self.volumes = {}
        self.hangs = {}  # by volume
        # The gates at which helpers of a killed plugin may still wait, and their paths.
        self.orphaned_gates = {}
        self.users = {}  # descriptors that keep a mount busy, by volume and place
        self.outages = {}
        rig.use_default_profile()
        for quirk in setup.quirks:
            rig.plugin.quirk(quirk)

    def boot(self, with_nssup):
        self._start(with_nssup)
        for name in VOLUMES:
            self._create(name)

    def _start(self, with_nssup):
        rig, setup = self.rig, self.setup
        plugin = ["--stage-at", setup.stage_at] if setup.stage_at else ["--node-caps", ""]
        self.has_nssup = with_nssup and self.uses_nssup
        options = ["--network-timeout", "0", *setup.options]
        if "secret_names_data" in setup.quirks:
            (rig.dir / "secrets.yaml").write_text(f"remote: {VOLUMES[0]}\n")
            options += ["--secrets", rig.dir / "secrets.yaml"]
        if self.has_nssup:
            rig.start(*options, plugin=plugin, wait="listening")
        else:
            rig.start_plugin(*plugin, wait="listening")
        wait_for(self._answers, "an answer to NodeGetInfo")

    def _create(self, name):
        rig, setup = self.rig, self.setup
        volume = self.volumes[name] = rig.csi.create(
            name, setup.kind, parameters={"bindfs": NO_CACHE, "source": name}, mode=setup.mode,
            secrets={"remote": name} if "secret_names_data" in setup.quirks else None,
            fs_type="ext4" if setup.kind == "loop" else "")
        volume.staging = rig.staging_root / name / "globalmount"
        files = rig.plugin.files(volume)
        files.mkdir(exist_ok=True)
        (files / "canary").write_text(name)
        for image in files.parent.glob("*.img"):
            process.run("mkfs.ext4", "-q", "-d", files, image)

    def path(self, volume, place):
        if place == STAGING:
            return self.volumes[volume].staging
        return self.rig.target_root / f"pods/{place}/volumes/kubernetes.io~csi/{volume}/mount"

    def mount_point(self, volume, place):
        below = volume if place == STAGING and self.setup.stage_at == "subdir" else ""
        return self.path(volume, place) / below

    def is_mounted(self, volume, place):
        return bool(mounts.at(self.mount_point(volume, place)))

    def disk_mounts(self, volume):
        return [entry.path for place in (STAGING, *TARGETS)
                for entry in mounts.at(self.mount_point(volume, place))[-1:]
                if entry.source.startswith("/dev/loop")]

    def view(self, volume, place):
        """Whose data a path shows and whether it can be written, or None."""
        path = self.mount_point(volume, place)
        try:
            return (path / "canary").read_text(), not os.statvfs(path).f_flag & os.ST_RDONLY
        except OSError:
            return None

    def shows_data(self, volume, place):
        if place == STAGING and not self.setup.mounts_at_stage:
            return True
        return self.view(volume, place) in ((volume, True), (volume, False))

    def _make_directories(self, call):
        path = self.path(*call.key)
        path.parent.mkdir(parents=True, exist_ok=True)
        if call.place == STAGING or "demand_target" in self.setup.quirks:
            with contextlib.suppress(FileExistsError):
                os.mkdir(path)
        # Only kubelet leaves such a label, so the other volume goes without.
        if call.volume == VOLUMES[1]:
            (path.parent / "vol_data.json").write_text(
                json.dumps({"driverName": "test.csi.nssup", "volumeHandle": call.volume}))

    def send(self, call):
        """Returns a future."""
        fields = {"readonly": True} if call == ("publish", call.volume, READ_ONLY_TARGET) else {}
        if call.is_setup:
            self._make_directories(call)
        if not self.setup.stage_at and call.verb == "publish":
            fields["staging_target_path"] = ""
        return getattr(self.rig.csi, call.verb)(self.volumes[call.volume], self.path(*call.key),
                                                wait=False, timeout=None, **fields)

    def _scope(self, call):
        return {"volume": call.volume, "path": self.path(*call.key), "times": None}

    @contextlib.contextmanager
    def fault(self, call, fault):
        """Holds for the call's method and path, so that no other call of nssup's uses it up."""
        plugin, method, scope = self.rig.plugin, METHODS[call.verb], self._scope(call)
        kind, _, when = fault.partition("-")
        starts = plugin.starts
        with contextlib.ExitStack() as rules:
            if kind == "fail":
                rules.enter_context(plugin.fail(method, when=when, **scope))
            elif kind == "lie":
                rules.enter_context(plugin.lie(method, **scope))
            elif kind == "leak":
                rules.enter_context(plugin.quirk("leak_lock", **scope))
                rules.enter_context(plugin.fail(method, **scope))
            elif kind == "crash":
                rules.enter_context(plugin.crash(method, when=when, **scope | {"times": 1}))
            yield
        if kind == "crash":
            self._replace_plugin(starts)

    def hang(self, call, fault):
        """Sends a call towards a gate, and returns once it is there or has been answered."""
        when = fault.partition("-")[2]
        gate = self.rig.plugin.gate(METHODS[call.verb], when, **self._scope(call))
        hang = self.hangs[call.volume] = Hang(call, gate, self.send(call), when == "helper")
        wait_for(lambda: gate.arrivals or hang.future.done(), f"{call} to reach the plugin")
        return hang

    def release(self, volume):
        hang = self.hangs.pop(volume)
        hang.gate.open()
        return hang

    def end_helpers(self, call):
        """Those that a dead plugin has left on the way to its path. Returns whether it had any."""
        pids = [pid for gate, key in self.orphaned_gates.items() for pid in gate.helpers
                if key in (call.key, (call.volume, STAGING))
                or (call.verb, call.volume) == ("unstage", key[0])]
        for pid in pids:
            process.kill(pid)
        return bool(pids)

    def _drop_hangs(self, keep_helpers):
        """The plugin has died, and its calls with it."""
        dropped, self.hangs = self.hangs.values(), {}
        for hang in dropped:
            if hang.in_helper:
                hang.gate.path.unlink()
                self.orphaned_gates[hang.gate] = hang.call.key
            else:
                hang.gate.open()
        if not keep_helpers:
            for pid in (pid for gate in self.orphaned_gates for pid in gate.helpers):
                process.kill(pid)
        for hang in dropped:
            for _, future in (hang.call, hang.future), *hang.queued:
                wait_for(future.done, "a call to end with its plugin")

    def _end_container(self):
        plugin = self.rig.plugin.pid
        self.rig.server.kill()
        process.kill(plugin)
        self._drop_hangs(keep_helpers=False)

    def _answers(self):
        """Like kubelet, it never sends a Probe."""
        try:
            return bool(self.rig.csi.call("NodeGetInfo"))
        except grpc.RpcError:
            return False

    def _replace_plugin(self, starts):
        """Kills the plugin of that start, unless it has crashed, and waits for the next."""
        if not self.has_nssup:
            self.restart()
            return
        process.kill(self.rig.plugin.events("start")[starts - 1]["pid"])
        self._drop_hangs(keep_helpers=True)
        wait_for(lambda: self.rig.plugin.starts > starts and self._answers(), "a new plugin")

    # The events, which steps.py spells with hyphens.

    def kill_plugin(self):
        self._replace_plugin(self.rig.plugin.starts)

    def restart(self):
        self._end_container()
        self._start(self.has_nssup)

    def add_nssup(self):
        self._end_container()
        self._start(with_nssup=True)

    def lose_checkpoint(self):
        self._end_container()
        shutil.rmtree(self.rig.state_dir, ignore_errors=True)
        self._start(self.has_nssup)

    def reboot(self):
        self._end_container()
        for key in list(self.users):
            self.leave(*key)
        self.rig.reboot()
        self._start(self.has_nssup)

    def wake_helpers(self):
        while self.orphaned_gates:
            gate, _ = self.orphaned_gates.popitem()
            gate.open()
            wait_for(lambda: not gate.helpers, "the helpers to end")

    def kill_daemon(self, volume):
        for pid in self.rig.plugin.daemons(volume):
            process.kill(pid)

    def lose_mount(self, volume, place):
        path = self.mount_point(volume, place)
        for _ in mounts.at(path):
            with contextlib.suppress(OSError):  # nssup may be at work on it
                kernel.unmount(path, lazy=True)

    def use(self, volume, place):
        """As a process with its working directory there does."""
        with contextlib.suppress(OSError):
            if self.is_mounted(volume, place):
                self.users[volume, place] = os.open(self.mount_point(volume, place), os.O_PATH)

    def leave(self, volume, place):
        if (volume, place) in self.users:
            os.close(self.users.pop((volume, place)))

    def outage(self, volume):
        self.outages[volume] = self.rig.plugin.outage(volume)

    def reconnect(self, volume):
        self.outages.pop(volume).remove()

    def shut_down(self, volume):
        """As a filesystem does when its disk fails."""
        for path in self.disk_mounts(volume)[:1]:
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, fd := os.open(path, os.O_RDONLY))
                fcntl.ioctl(fd, FS_IOC_SHUTDOWN, struct.pack("I", SHUTDOWN_WITHOUT_FLUSH))

    def happen(self, event):
        getattr(self, event.name.replace("-", "_"))(*event.arguments)
