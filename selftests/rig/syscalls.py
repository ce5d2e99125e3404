"""Running as on an older kernel: NSSUP_WITHOUT names system calls that are to answer ENOSYS."""

import errno
import os
import sys

from . import build

# The calls without which a feature is refused. docs/kernels.md has the same for users.
FEATURES = {
    "clone": ["open_tree", "move_mount"],
    "alter": ["open_tree", "move_mount", "mount_setattr"],
    "enter": ["pidfd_open", "pidfd_send_signal", "openat2"],
    "broker": ["open_tree", "move_mount", "mount_setattr", "fsopen", "fsconfig", "fsmount",
               "openat2", "pidfd_open", "pidfd_getfd", "landlock_create_ruleset"],
}

BLOCKED = [name for name in os.environ.get("NSSUP_WITHOUT", "").split(",") if name]


def without(calls, error=errno.ENOSYS):
    """The words before a command for which these calls, separated by commas, fail."""
    return [build.tool("without-syscalls"), error, calls] if calls else []


def missing_for(*features):
    return [name for name in BLOCKED if any(name in FEATURES[feature] for feature in features)]


def block_for_this_run():
    """Starts this program anew behind the filter, which so reaches nssup in containers too."""
    if BLOCKED and os.environ.get("NSSUP_TEST_BLOCKED") != ",".join(BLOCKED):
        os.environ["NSSUP_TEST_BLOCKED"] = ",".join(BLOCKED)
        words = [*map(str, without(",".join(BLOCKED))), sys.executable, *sys.orig_argv[1:]]
        os.execv(words[0], words)
