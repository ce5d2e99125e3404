"""A real OCI container, made of the machine's own /usr, with nssup and the test plugin in it."""

import json
import os

from ..plugin import kernel
from . import build, mounts, process

# What Docker gives a managed plugin that asks for CAP_SYS_ADMIN.
CAPABILITIES = [f"CAP_{name}" for name in (
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP "
    "SETGID SETPCAP SETUID SYS_ADMIN SYS_CHROOT").split()]


class Container:
    """Change `config`, or add binds, before start(). `csi` talks to its socket."""

    NSSUP = "/opt/nssup"
    SOCKET = "/run/csi/csi.sock"

    def __init__(self, rig, name="plugin", runtime="runc"):
        self.rig = rig
        self.name = name
        self.bundle = rig.dir / f"bundle-{name}"
        self.rootfs = self.bundle / "rootfs"
        self.socket = self.bundle / "sockets/csi.sock"
        self.csi = rig.client(self.socket)
        # With read-only cgroups, a runtime that thinks itself rootless makes none on the machine.
        self.runtime = [runtime, "--root", rig.dir / "runtime", "--rootless=true"]
        for entry in mounts.at("/sys/fs/cgroup") + mounts.below("/sys/fs/cgroup"):
            mounts.mount(None, entry.path,
                         flags=kernel.MS_REMOUNT | kernel.MS_BIND | kernel.MS_RDONLY)
        self.config = {
            "ociVersion": "1.0.2",
            "root": {"path": str(self.rootfs)},
            "process": {
                "cwd": "/",
                "user": {"uid": 0, "gid": 0},
                "env": ["PATH=/usr/sbin:/usr/bin", f"CSI_ENDPOINT=unix://{self.SOCKET}"],
                "capabilities": dict.fromkeys(["bounding", "effective", "permitted"], CAPABILITIES),
            },
            "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"},
                       {"destination": "/sys", "type": "sysfs", "source": "sysfs",
                        "options": ["ro"]}],
            "linux": {"rootfsPropagation": "rshared",
                      "namespaces": [{"type": kind} for kind in ("mount", "pid", "ipc", "uts")]},
        }
        self._furnish()

    def _furnish(self):
        for directory in (self.rootfs / "tmp", self.socket.parent):
            directory.mkdir(parents=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.rootfs / name).symlink_to(f"usr/{name}")
        self.bind("/usr", "/usr", "ro")
        self.bind("/etc", "/etc", "ro")
        self.bind("/dev", "/dev")
        self.bind(build.nssup(), self.NSSUP, "ro")
        self.bind(build.TEST_PLUGIN.parent, "/opt/selftests", "ro")
        self.bind(self.socket.parent, os.path.dirname(self.SOCKET))
        self.bind(self.rig.plugin.data_dir, self.rig.plugin.data_dir)

    def bind(self, source, destination, *options):
        self.config["mounts"].append({"source": str(source), "destination": str(destination),
                                      "type": "bind", "options": ["rbind", *options]})

    def plugin_command(self, *options):
        return ["/opt/selftests/testplugin", *self.rig.plugin.command(*options)[1:]]

    def start(self, *command, **options):
        """Runs the container in the foreground of a Server, which passes signals on to it."""
        self.config["process"]["args"] = [str(word) for word in command]
        (self.bundle / "config.json").write_text(json.dumps(self.config))
        return self.rig.serve(*self.runtime, "run", "--bundle", self.bundle, self.name,
                              socket=self.socket, **options)

    @property
    def pid(self):
        """Of its first process, as the test sees it."""
        return json.loads(process.run(*self.runtime, "state", self.name).stdout)["pid"]

    def run(self, *command, **options):
        return process.run(*self.runtime, "exec", self.name, *command, **options)
