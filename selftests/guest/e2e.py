"""Runs the end-to-end suite in the guest, but for what is too slow under emulation."""

import subprocess
import sys

from ..rig import Rig, run
from . import Guest

SELECTION = "not native and not sweep"
TEST_SECONDS = 1800


def run_pytest(arguments, log):
    with open(log, "ab") as output:
        return subprocess.call([sys.executable, "-m", "pytest", "-v", "--instafail",
                                "-m", SELECTION, "-o", f"timeout={TEST_SECONDS}", *arguments],
                               stdin=subprocess.DEVNULL, stdout=output, stderr=output)


def run_in_guest(arguments):
    """Shows pytest's output as it comes, and returns its status."""
    # This leaves byte code, which the guest would take minutes to compile.
    run(sys.executable, "-m", "pytest", "--collect-only", status=None, timeout=TEST_SECONDS,
        env={"PYTHONDONTWRITEBYTECODE": ""})
    with Rig() as rig, Guest(rig) as guest:
        log = guest.shared / "pytest.log"
        log.touch()
        follower = subprocess.Popen(["tail", "-n+1", "-f", f"--pid={guest.boot().qemu.pid}", log])
        status = guest.call(run_pytest, arguments, log)
        guest.power_cut()
        follower.wait()
        return status
