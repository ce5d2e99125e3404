"""What a supervisor costs while its plugin is ready and there are no volumes."""

import pathlib
import re
import time

from selftests.bench import figure
from selftests.rig import Rig

SETTLE_SECONDS = 1
WATCH_SECONDS = 10


def total(path, fields):
    lines = re.findall(rf"^(?:{fields}):\s+(\d+)", pathlib.Path(path).read_text(), re.MULTILINE)
    return sum(map(int, lines))


def wake_ups(pid):
    return sum(total(task / "status", r"\w+_ctxt_switches")
               for task in pathlib.Path(f"/proc/{pid}/task").iterdir())


with Rig() as rig:
    nssup = rig.start()
    rig.client(persistent=True).probe()
    time.sleep(SETTLE_SECONDS)
    before = wake_ups(nssup.pid)
    time.sleep(WATCH_SECONDS)
    figure(f"wake-ups in {WATCH_SECONDS} s, with a client connected", wake_ups(nssup.pid) - before,
           at_most=0)
    memory = f"/proc/{nssup.pid}/smaps_rollup"
    figure("private memory", total(memory, r"Private_\w+") / 1024, "MiB", below=4)
    figure("of which dirty", total(memory, "Private_Dirty") / 1024, "MiB")
