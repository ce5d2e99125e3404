"""What a supervisor costs with its plugin ready, a client connected and no volumes."""

import os
import time

from selftests.bench import figure
from selftests.rig import Rig, proc, sidecars

SETTLE_SECONDS = 1
WATCH_SECONDS = 10


def wake_ups(pid):
    return sum(proc.total(pid, f"task/{task}/status", r"\w+_ctxt_switches")
               for task in os.listdir(f"/proc/{pid}/task"))


def watch(rig, nssup, how, below):
    rig.client(persistent=True).probe()
    time.sleep(SETTLE_SECONDS)
    before = wake_ups(nssup.pid)
    time.sleep(WATCH_SECONDS)
    figure(f"{how}: wake-ups in {WATCH_SECONDS} s", wake_ups(nssup.pid) - before, at_most=0)
    private, dirty = (proc.total(nssup.pid, "smaps_rollup", fields) / 1024
                      for fields in (r"Private_\w+", "Private_Dirty"))
    figure(f"{how}: private memory", private, "MiB", below=below)
    figure(f"{how}: of which dirty", dirty, "MiB")
    nssup.stop()


with Rig() as rig:
    watch(rig, rig.start(), "alone", below=4)

    registry = sidecars.Registry(rig)
    server = rig.start("--registration-dir", registry.dir, "--http-endpoint", sidecars.PORT)
    registry.register()
    for path in ("/healthz", "/readyz", "/metrics"):
        sidecars.wait_page(path, 200)
    watch(rig, server, "with registration and HTTP", below=5)
