"""podman, with its storage in the test's own namespace."""

import pathlib

from . import mounts, process
from .outside import hide_unified_cgroups

# For `podman run`, on a machine that may have no cgroups or network to give.
BARE = ["--cgroups=disabled", "--network=host", "--no-hosts", "--dns=none", "--ulimit=host"]


def command(rig, *options):
    """Hides the machine's own storage, and returns the start of a command line."""
    mounts.replace_root(["/dev/shm", "/var/lib", "/var/cache", "/var/tmp"])
    return ["/usr/bin/podman", "--runtime", "crun", "--storage-driver", "vfs", "--cgroup-manager",
            "cgroupfs", "--events-backend", "none", "--network-config-dir", rig.dir / "networks",
            *options]


class Podman:
    """Calling it runs podman, which knows the volume plugins of `conf`, a containers.conf."""

    def __init__(self, rig, conf):
        hide_unified_cgroups()
        self.command = command(rig)
        self.env = {"CONTAINERS_CONF": rig.dir / "containers.conf", "PATH": "/usr/sbin:/usr/bin"}
        self.env["CONTAINERS_CONF"].write_text(conf)

    def __call__(self, *words, **options):
        return process.run(*self.command, *words, env=self.env, **options)

    def reboot(self):
        """After rig.reboot(): empties the directories in which a boot leaves nothing."""
        mounts.unmount_below("/var/lib/containers")
        for path in ("/run/libpod", "/run/containers", "/run/runc", "/dev/shm"):
            mounts.tmpfs(pathlib.Path(path))
