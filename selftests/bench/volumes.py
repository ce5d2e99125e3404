"""What volumes cost a supervisor as they grow in number."""

import subprocess
import threading
import time

from selftests.bench import cpu_percent, figure, medians, ratio, seconds
from selftests.rig import Rig, mounts, proc
from selftests.rig.wait import PATIENCE

# With 1,000 volumes, the probe comes round this often.
IDLE_SECONDS = 200


def private_kib(pid):
    return proc.total(pid, "smaps_rollup", "Private_Dirty")


def add_volumes(client, first, last):
    for number in range(first, last):
        client.up(client.create(f"volume-{number}"))


def publish_overhead(rig):
    """The same publish through nssup and straight to the plugin, in turns."""
    through = rig.client(persistent=True)
    direct = rig.client(rig.plugin.socket, persistent=True)
    volume = through.create("measured")
    through.stage(volume)

    def sample(client):
        took = seconds(lambda: client.publish(volume))
        client.unpublish(volume)
        return took

    took = medians({"through": lambda: sample(through), "direct": lambda: sample(direct)}, 500)
    through.unstage(volume)
    return took["through"] - took["direct"]


def start_up(rig):
    """Until the plugin is started, and from when it is ready until recovery has finished."""
    rig.server.kill()
    begun = time.perf_counter()
    server = subprocess.Popen(rig.server.command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL)
    marks = {}
    limit = threading.Timer(PATIENCE, server.kill)
    limit.start()
    for line in server.stderr:
        for mark in b"started the plugin", b"plugin is ready", b"recovery has finished":
            if mark in line:
                marks[mark] = time.perf_counter()
        if len(marks) == 3:
            break
    limit.cancel()
    server.kill()
    server.wait()
    started, ready, recovered = marks.values()
    return started - begun + recovered - ready


def listing():
    return seconds(lambda: subprocess.run(["findmnt", "--list"], stdout=subprocess.DEVNULL))


with Rig() as rig:
    rig.start()
    client = rig.client(persistent=True)
    add_volumes(client, 0, 5)
    few = publish_overhead(rig)
    figure(f"added to a publish, with {len(rig.mounts())} mounts", few * 1e6, "us")

    before = private_kib(rig.server.pid)
    add_volumes(client, 5, 1000)
    time.sleep(10)
    figure("memory for each of 1,000 volumes", (private_kib(rig.server.pid) - before) / 995, "KiB",
           below=4)
    figure("1,000 idle volumes", cpu_percent(rig.server.pid, lambda: time.sleep(IDLE_SECONDS)),
           "% CPU", below=0.5)

    rig.server.kill()
    rig.start("--log-level", "debug")
    took = medians({"nssup": lambda: start_up(rig), "findmnt": listing}, 15)
    figure("start-up with 1,000 volumes, less the plugin's own", took["nssup"] * 1000, "ms")
    figure(f"findmnt --list of {len(mounts.table())} mounts", took["findmnt"] * 1000, "ms")
    ratio("start-up against findmnt", took["nssup"], took["findmnt"], at_most=3)

    rig.start()
    add_volumes(rig.client(persistent=True), 1000, 5000)
    many = publish_overhead(rig)
    figure(f"added to a publish, with {len(rig.mounts())} mounts", many * 1e6, "us")
    ratio("against that with 10", many, few, at_most=1.5)
