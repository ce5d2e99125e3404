"""What a supervisor costs with its plugin ready, a client connected and no volumes."""

import pathlib
import re
import time

from selftests.bench import figure
from selftests.rig import Rig, sidecars

SETTLE_SECONDS = 1
WATCH_SECONDS = 10


def total(path, fields):
    lines = re.findall(rf"^(?:{fields}):\s+(\d+)", pathlib.Path(path).read_text(), re.MULTILINE)
    return sum(map(int, lines))


def wake_ups(pid):
    return sum(total(task / "status", r"\w+_ctxt_switches")
               for task in pathlib.Path(f"/proc/{pid}/task").iterdir())


def watch(rig, nssup, how, below):
    rig.client(persistent=True).probe()
    time.sleep(SETTLE_SECONDS)
    before = wake_ups(nssup.pid)
    time.sleep(WATCH_SECONDS)
    figure(f"{how}: wake-ups in {WATCH_SECONDS} s", wake_ups(nssup.pid) - before, at_most=0)
    memory = f"/proc/{nssup.pid}/smaps_rollup"
    figure(f"{how}: private memory", total(memory, r"Private_\w+") / 1024, "MiB", below=below)
    figure(f"{how}: of which dirty", total(memory, "Private_Dirty") / 1024, "MiB")
    nssup.stop()


with Rig() as rig:
    watch(rig, rig.start(), "alone", below=4)

    registry = sidecars.Registry(rig)
    server = rig.start("--registration-dir", registry.dir, "--http-endpoint", sidecars.PORT)
    registry.register()
    for path in ("/healthz", "/readyz", "/metrics"):
        sidecars.wait_page(path, 200)
    watch(rig, server, "with registration and HTTP", below=5)
