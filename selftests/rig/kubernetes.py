"""Stand-ins for a node's Kubernetes programs and files, for commands that only look at them."""

import os
import pathlib
import subprocess

from . import mounts
from .wait import wait_for


def empty_node():
    """Hides the machine's own Kubernetes files, and lets the test write its own."""
    etc = ["/etc/default", "/etc/systemd/system"]
    mounts.replace_root(["/var/lib", "/usr/libexec", "/opt"])
    mounts.bind("/etc", mounts.tmpfs("/run/machine-etc"))
    mounts.tmpfs("/etc")
    for entry in pathlib.Path("/run/machine-etc").glob("ld.so*"):
        pathlib.Path("/etc", entry.name).symlink_to(entry)
    for path in etc:
        os.makedirs(path)


def write(path, content, mode=0o644):
    path = pathlib.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(mode)
    return path


def stand_in(rig, name, *arguments, **options):
    """An idle process with that name and those arguments."""
    program = rig.dir / "programs" / name
    program.parent.mkdir(exist_ok=True)
    if not program.exists():
        program.symlink_to("/bin/sh")
    started = rig.spawn(program, "-c", "echo ready; read line", name, *arguments,
                        stdin=subprocess.PIPE, **options)
    wait_for(lambda: "ready" in started.log, f"{name} to start")
    return started
