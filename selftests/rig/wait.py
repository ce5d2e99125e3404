"""Waiting for a condition."""

import os
import time

# Long enough for a heavily loaded machine: only a failing test waits this long.
PATIENCE = int(os.environ.get("NSSUP_PATIENCE", 60))


def wait_for(condition, what=None, timeout=PATIENCE):
    """Returns the first true result of condition()."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result
