"""Mounts and loop devices, as the kernel shows them. The harness uses these too."""

import collections
import contextlib
import ctypes
import glob
import os
import re
import sys

MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 0x1, 0x20, 0x1000, 0x4000
MS_PRIVATE, MS_SLAVE, MS_SHARED = 0x40000, 0x80000, 0x100000
MNT_DETACH = 2

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_STATX_DONT_SYNC = -100, 0x100, 0x4000
_STATX_ATTR_MOUNT_ROOT = 0x2000

Mount = collections.namedtuple("Mount", "id parent device root path options tags fs_type source")

_libc = ctypes.CDLL(None, use_errno=True)


def libc(function, *arguments):
    """Calls a C function that returns -1 and sets errno on failure."""
    encoded = [os.fsencode(a) if isinstance(a, (str, os.PathLike)) else a for a in arguments]
    if getattr(_libc, function)(*encoded) < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}{arguments}: {os.strerror(code)}")


def mount(source, target, fs_type=None, flags=0, data=None):
    libc("mount", source, target, fs_type, ctypes.c_ulong(flags), data)


def unmount(path, lazy=False):
    libc("umount2", path, MNT_DETACH if lazy else 0)


def is_mounted(path):
    """Costs the same with any number of mounts, and does not wait for a FUSE daemon."""
    result = ctypes.create_string_buffer(256)
    try:
        libc("statx", _AT_FDCWD, path, _AT_SYMLINK_NOFOLLOW | _AT_STATX_DONT_SYNC, 0, result)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return bool(int.from_bytes(result[8:16], sys.byteorder) & _STATX_ATTR_MOUNT_ROOT)


def _unescape(field):
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field))


def mount_table(pid="self"):
    def parse(line):
        fields = [_unescape(field) for field in line.rstrip(b"\n").split(b" ")]
        dash = fields.index("-", 6)
        return Mount(int(fields[0]), int(fields[1]), *fields[2:5], fields[5].split(","),
                     fields[6:dash], *fields[dash + 1:dash + 3])

    with open(f"/proc/{pid}/mountinfo", "rb") as table:
        return [parse(line) for line in table]


def loop_devices():
    """Maps each attached device to its file, without opening it: that would delay a detach."""
    devices = {}
    for path in glob.glob("/sys/block/loop*/loop/backing_file"):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            devices["/dev/" + path.split("/")[3]] = os.fsdecode(file.read().rstrip(b"\n"))
    return devices
