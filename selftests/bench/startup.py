"""The time from starting a launcher until it executes its program.

The program prints the clock. The time that takes with no launcher is subtracted from every figure.
nssup has two shared roots, and its state from the round before on a tmpfs.
"""

import functools
import subprocess
import time

from selftests import bench
from selftests.rig import Rig, build

ROUNDS = 200


def milliseconds_until_started(launcher):
    command = [*map(str, launcher), str(build.tool("print_clock"))]
    start = time.monotonic_ns()
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, done.stderr
    return (int(done.stdout) - start) / 1e6


def main(rig):
    nssup = [build.nssup(), "run", "--restart", "never", "--listen", rig.socket,
             "--state-dir", rig.state_dir,
             "--staging-root", rig.staging_root, "--target-root", rig.target_root]
    launchers = {
        "none": [],
        "tini": ["/usr/bin/tini", "-s", "--"],
        "bwrap": ["/usr/bin/bwrap", "--dev-bind", "/", "/", "--cap-drop", "ALL", "--"],
        "nssup run --profile unconfined": [*nssup, "--profile", "unconfined", "--"],
        "nssup run": [*nssup, "--"],
    }
    times = bench.medians({name: functools.partial(milliseconds_until_started, launcher)
                           for name, launcher in launchers.items()}, ROUNDS)
    direct = times.pop("none")
    added = {name: value - direct for name, value in times.items()}
    for name, value in added.items():
        bench.figure(f"until exec: {name}", value, "ms")
    bench.ratio("nssup run / tini", added["nssup run"], added["tini"])
    bench.ratio("nssup run / bwrap", added["nssup run"], added["bwrap"], below=4)


with Rig() as node:
    main(node)
