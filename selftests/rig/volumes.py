"""Things that many tests do to a volume."""

import dataclasses
import os
import signal

from . import mounts, process
from .wait import wait_for


def with_canary(rig, name="vol", **options):
    """Creates, stages and publishes a volume, and writes a file into it."""
    volume = rig.csi.up(rig.csi.create(name, **options))
    (volume.target / "canary").write_text("alive")
    return volume


def canary_lives(path):
    try:
        return (path / "canary").read_text() == "alive"
    except OSError:
        return False


def second_target(rig, volume, name="second", **fields):
    other = dataclasses.replace(volume, target=rig.target_root / name)
    rig.csi.publish(other, **fields)
    return other


def scratch_mounts(rig):
    return [entry for entry in rig.mounts() if "/.nssup-heal" in entry.path]


def lose_mounts(volume):
    """As when the plugin's container is replaced and nothing had propagated."""
    mounts.unmount(volume.target)
    mounts.unmount(volume.staged)


def signal_daemons(rig, volume, number):
    for pid in rig.plugin.daemons(volume):
        os.kill(pid, number)


def kill_daemons(rig, volume):
    daemons = rig.plugin.daemons(volume)
    assert daemons
    signal_daemons(rig, volume, signal.SIGKILL)
    wait_for(lambda: not any(map(process.is_alive, daemons)), "the daemons to end")


def heal(rig, volume):
    """Kills its daemons, and waits for nssup to heal it. Returns the status."""
    kill_daemons(rig, volume)
    wait_for(lambda: canary_lives(volume.target), "the heal")
    return wait_idle(rig)


def shut_down(path):
    """Has ext4 or XFS fail every request from now on, as after an error of its disk."""
    process.run("xfs_io", "-x", "-c", "shutdown", path)


def target_status(rig, volume):
    return next(path for path in rig.volume_status(volume)["paths"]
                if path["path"] == str(volume.target))


def pids_to_restart(rig, volume):
    """Of the workloads that `status` lists as holding a dead mount of the volume."""
    return [holder["pid"] for holder in rig.volume_status(volume)["needs_restart"]]


def wait_idle(rig):
    """Waits until the supervisor, whose plugin is ready, has no work on any volume."""
    return wait_for(lambda: (status := rig.status())["plugin"]["ready"]
                    and not any(entry["busy"] for entry in status["volumes"]) and status,
                    "the supervisor to be idle")


def restart_and_recover(rig):
    rig.server.restart()
    return wait_idle(rig)
