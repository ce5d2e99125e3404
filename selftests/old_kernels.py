"""Runs end-to-end tests without the newer system calls.

`all` is the whole suite without any of them. A call's name is the tests that reach that call,
without it alone. With no argument, each of these runs in turn.
"""

import os
import subprocess
import sys

from selftests.rig import build

OWN = ["own_bounds", "own_command", "own_result", "own_trouble", "volume_ownership"]
CLONES = ["heal", "swarm_quirks", "guards"]

# The files whose tests go on without a call. test_kernels.py has the features that cannot.
REACHED_BY = {
    "close_range": ["confinement", "supervisor_process", "swarm_package", "flexvolume", "hook"],
    "clone3": ["supervisor_process", "own_result"],
    "faccessat2": ["flexvolume"],
    "fchmodat2": OWN,
    "openat2": OWN,
    "fanotify_init": ["noticing", "broker_owned_mounts"],
    "statmount": [*CLONES, "directories", "recovery", "recover_command", "prepare"],
    "open_tree": CLONES,
    "move_mount": CLONES,
    "mount_setattr": [*CLONES, "prepare"],
    "pidfd_getfd": ["hook"],
    **dict.fromkeys(["pidfd_open", "pidfd_send_signal", "fsopen", "fsconfig", "fsmount",
                     "landlock_create_ruleset"], ["doctor"]),
}


def passes(name):
    calls = ",".join(REACHED_BY) if name == "all" else name
    files = [f"selftests/e2e/test_{file}.py" for file in REACHED_BY.get(name, [])] or [
        "selftests/e2e"]
    print(f"== without {calls}", flush=True)
    return subprocess.run([sys.executable, "-m", "pytest", "-q", "-rf", *files], cwd=build.TOP,
                          env={**os.environ, "NSSUP_WITHOUT": calls}).returncode == 0


def main():
    known = ["all", *REACHED_BY]
    if unknown := [name for name in sys.argv[1:] if name not in known]:
        sys.exit(f"no run '{unknown[0]}'; there are: {', '.join(known)}")
    if os.geteuid() != 0:
        sys.exit("these tests need root")
    if failed := [name for name in sys.argv[1:] or known if not passes(name)]:
        sys.exit(f"failed without: {', '.join(failed)}")


if __name__ == "__main__":
    main()
