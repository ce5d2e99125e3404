"""podman, with its storage in the test's own namespace."""

from . import mounts

# For `podman run`, on a machine that may have no cgroups or network to give.
BARE = ["--cgroups=disabled", "--network=host", "--no-hosts", "--dns=none", "--ulimit=host"]


def command(rig, *options):
    """Hides the machine's own storage, and returns the start of a command line."""
    mounts.replace_root(["/dev/shm", "/var/lib", "/var/cache", "/var/tmp"])
    return ["/usr/bin/podman", "--runtime", "crun", "--storage-driver", "vfs", "--cgroup-manager",
            "cgroupfs", "--events-backend", "none", "--network-config-dir", rig.dir / "networks",
            *options]
