"""Reading and changing the mount table of the test's namespace."""

import errno
import os
import pathlib

from ..plugin import kernel
from ..plugin.kernel import mount, mount_table as table
from . import build
from .wait import wait_for

__all__ = ["at", "below", "bind", "mount", "overlay", "propagation", "replace_root",
           "set_propagation", "table", "tmpfs", "unmount", "unmount_below"]

_PROPAGATION = {"private": kernel.MS_PRIVATE, "slave": kernel.MS_SLAVE, "shared": kernel.MS_SHARED}


def at(path, pid="self"):
    """The mounts stacked at a path."""
    return [entry for entry in table(pid) if entry.path == os.path.normpath(path)]


def below(path, pid="self"):
    """The mounts under a path, not those at it."""
    return [entry for entry in table(pid) if entry.path.startswith(os.path.join(path, ""))]


def propagation(path, pid="self"):
    tags = {tag.partition(":")[0] for tag in at(path, pid)[-1].tags}
    return "shared" if "shared" in tags else "slave" if "master" in tags else "private"


def set_propagation(path, kind):
    mount(None, path, flags=kernel.MS_REC | _PROPAGATION[kind])


def tmpfs(path, kind="private", options="mode=755"):
    os.makedirs(path, exist_ok=True)
    mount("tmpfs", path, "tmpfs", data=options)
    set_propagation(path, kind)
    return pathlib.Path(path)


def bind(source, target, recursive=False):
    mount(source, target, flags=kernel.MS_BIND | (kernel.MS_REC if recursive else 0))


def overlay(path, layers):
    """What is written under `path` goes to the new directory `layers` instead."""
    for name in ("upper", "work"):
        (layers / name).mkdir(parents=True)
    mount("overlay", path, "overlay",
          data=f"lowerdir={path},upperdir={layers}/upper,workdir={layers}/work")


def unmount(path, lazy=False):
    """A probe may keep the mount busy for a moment."""
    def attempt():
        try:
            kernel.unmount(path, lazy)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True

    wait_for(attempt, f"{path} to be idle")


def unmount_below(path):
    while left := below(path):
        unmount(min((entry.path for entry in left), key=len), lazy=True)


def replace_root(empty=("/var/lib",)):
    """Gives the namespace a / on tmpfs with the machine's entries, and empties some directories.

    Paths such as /data/staged and /var/lib/kubelet can then be made without touching the machine.
    """
    cwd = os.getcwd()
    bind(build.TOP, tmpfs("/run/checkout"), recursive=True)
    root = tmpfs("/run/new-root")
    for entry in pathlib.Path("/").iterdir():
        if entry.is_symlink():
            (root / entry.name).symlink_to(os.readlink(entry))
        elif entry.is_dir() and entry.name not in ("data", "local"):
            (root / entry.name).mkdir()
            bind(entry, root / entry.name, recursive=True)
    os.chdir(root)
    kernel.libc("pivot_root", ".", ".")
    unmount(".", lazy=True)
    os.chdir("/")
    unmount("/run/new-root", lazy=True)
    for path in empty:
        tmpfs(path)
    # The checkout may have lain in what is now empty.
    if not build.TOP.exists():
        build.TOP.mkdir(parents=True)
        bind("/run/checkout", build.TOP, recursive=True)
    for _ in at("/run/checkout"):
        unmount("/run/checkout", lazy=True)
    os.chdir(cwd)
