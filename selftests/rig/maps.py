"""Volumes for the tests of ownership by an ID-mapped mount."""

import dataclasses
import os

from . import mounts, trees

MAP = ["--ownership-method", "map"]
OWNER, GROUP = 1000, 999


def staged(rig, name="vol", root=(OWNER, GROUP, 0o2770), csi=None, on_host=lambda path: path,
           **options):
    """A staged volume with that root, and a file that only the root's owner and group can use."""
    csi = csi or rig.csi
    size = 320 << 20 if options.get("fs_type") == "xfs" else 0
    volume = csi.create(name, size=size, **options)
    csi.stage(volume)
    fill(on_host(volume.staged), root)
    return volume


def fill(top, root=(OWNER, GROUP, 0o2770)):
    uid, gid, mode = root
    os.chown(top, uid, gid)
    os.chmod(top, mode)
    trees.make(top / "canary", mode & 0o660, uid, gid).write_text("alive")


def asking(volume, name=None, **keys):
    """The volume at another target, with keys such as fs_group=2."""
    context = {f"nssup.{key.replace('_', '-')}": str(value) for key, value in keys.items()}
    return dataclasses.replace(volume, context=volume.context | context,
                               target=volume.target.with_name(name or volume.target.name))


def ids(path):
    return trees.entry(path)[:2]


def layers(path, pid="self"):
    """For each mount there, whether it has a map."""
    return ["idmapped" in entry.options for entry in mounts.at(path, pid)]


def inodes(top):
    return trees.snapshot(top, lambda path: (trees.entry(path), os.lstat(path).st_ctime_ns))
