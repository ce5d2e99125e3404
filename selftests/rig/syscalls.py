"""Running as on an older kernel: NSSUP_WITHOUT names system calls that are to answer ENOSYS."""

import ctypes
import errno
import os
import re
import struct
import subprocess

from ..plugin import kernel
from . import build

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2

# The calls without which a feature is refused. docs/reference/kernels.md has the same for users.
FEATURES = {
    "clone": ["open_tree", "move_mount"],
    "alter": ["open_tree", "move_mount", "mount_setattr"],
    "keep": ["open_tree", "move_mount", "mount_setattr", "fsopen", "fsconfig", "fsmount"],
    "enter": ["pidfd_open", "pidfd_send_signal", "openat2"],
    "broker": ["open_tree", "move_mount", "mount_setattr", "fsopen", "fsconfig", "fsmount",
               "openat2", "pidfd_open", "pidfd_getfd", "landlock_create_ruleset"],
}

BLOCKED = [name for name in os.environ.get("NSSUP_WITHOUT", "").split(",") if name]
# The guest's kernel really lacks these.
_RELEASE = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
ABSENT = [name for name, since in {"fchmodat2": (6, 6), "statmount": (6, 8),
                                   "fanotify_init": (6, 15)}.items() if _RELEASE < since]


def without(calls, error=errno.ENOSYS):
    """The words before a command for which these calls, separated by commas, fail."""
    return [build.tool("without-syscalls"), error, calls] if calls else []


def missing_for(*needs):
    """Each is a feature, or a call that the test itself makes."""
    return [name for name in BLOCKED + ABSENT
            if any(name in FEATURES.get(need, [need]) for need in needs)]


def block():
    """Loads the filter into this process, from which it reaches nssup in containers too."""
    if not BLOCKED:
        return
    code = subprocess.check_output([str(word) for word in without(",".join(BLOCKED))])
    held = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(held))
    if os.geteuid() != 0:
        kernel.libc("prctl", PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    kernel.libc("prctl", PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program)
