"""Times /healthz from a process of its own, where no client's thread holds Python's lock.

It samples until its standard input ends, and then prints the samples as JSON, in milliseconds.
"""

import json
import select
import sys
import time

from selftests.bench import seconds
from selftests.rig.client import Client
from selftests.rig.sidecars import get


def sample(plugin):
    answered = []
    begun = time.perf_counter()
    probe = plugin.probe(wait=False)
    probe.add_done_callback(lambda _: answered.append(time.perf_counter()))
    health = seconds(lambda: get("/healthz"))
    while not answered:
        time.sleep(0.001)
    return {"healthz": 1000 * health, "probe": 1000 * (answered[0] - begun),
            "loop": 1000 * seconds(lambda: get("/"))}


def main():
    plugin = Client(sys.argv[1], persistent=True)
    samples = []
    sample(plugin)
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.02)[0]:
        samples.append(sample(plugin))
    json.dump(samples, sys.stdout)


main()
