"""How soon a workload reads again after its FUSE daemon has died, and what watching costs."""

import os
import time

from selftests.bench import cpu_percent, figure, medians, ratio, seconds, time_death
from selftests.rig import Rig
from selftests.rig.volumes import with_canary

VOLUMES = int(os.environ.get("BENCH_VOLUMES", 1000))


def bring_up(plugin, volume):
    took = seconds(lambda: plugin.up(volume))
    plugin.down(volume)
    return took


with Rig() as rig:
    rig.start()
    healed, fresh = with_canary(rig, kind="fuse"), rig.csi.create("fresh", kind="fuse")
    fresh.staging.mkdir()
    plugin = rig.client(rig.plugin.socket, persistent=True)
    took = medians({"heal": lambda: time_death(rig, healed),
                    "up": lambda: bring_up(plugin, fresh)}, 50)
    figure("from the daemon's death to the first good read", took["heal"] * 1000, "ms")
    figure("the plugin's own stage and publish", took["up"] * 1000, "ms")
    ratio("heal against that", took["heal"], took["up"], at_most=2)

    client = rig.client(persistent=True)
    for number in range(1, VOLUMES):
        client.up(client.create(f"volume-{number}", kind="fuse"))
    # With this many, the probe comes round every 200 ms for each.
    period = max(10, VOLUMES * 0.2)
    time.sleep(15)
    figure(f"{VOLUMES:,} idle FUSE volumes",
           cpu_percent(rig.server.pid, lambda: time.sleep(period)), "% CPU", below=0.5)
