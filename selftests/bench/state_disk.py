"""What the state disk costs: a real filesystem, a slow one, and a volume with many targets."""

import concurrent.futures
import json
import pathlib
import subprocess
import sys
import time

from selftests.bench import figure, medians, ratio
from selftests.rig import Rig, build, disk, proc, process, wait_for
from selftests.rig.sidecars import PORT
from selftests.rig.volumes import canary_lives, kill_daemons, second_target, wait_idle, with_canary

MANY = 64


def bring_up(clients, volumes):
    """Stages and publishes them all at once."""
    def up(client, volume):
        client.up(volume)
        return time.perf_counter()

    with concurrent.futures.ThreadPoolExecutor(len(volumes)) as pool:
        begun = time.perf_counter()
        calls = [pool.submit(up, *pair) for pair in zip(clients, volumes)]
        took = max(call.result() for call in calls) - begun
        list(pool.map(lambda client, volume: client.down(volume), clients, volumes))
    return took


def added_by_nssup(rig, volumes):
    through = [rig.client(persistent=True) for _ in volumes]
    direct = [rig.client(rig.plugin.socket, persistent=True) for _ in volumes]

    def alone():
        for volume in volumes:
            volume.staging.mkdir(exist_ok=True)
        took = bring_up(direct, volumes)
        for volume in volumes:
            volume.staging.rmdir()
        return took

    took = medians({"through": lambda: bring_up(through, volumes), "alone": alone}, 5)
    return took["through"] - took["alone"]


def health_meanwhile(rig, volumes):
    clients = [rig.client(persistent=True) for _ in volumes]
    with subprocess.Popen([sys.executable, "-m", "selftests.bench._health_prober",
                           rig.plugin.socket], cwd=build.TOP, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True) as prober:
        prober.stdout.readline()
        for _ in range(5):
            bring_up(clients, volumes)
        return json.loads(prober.communicate()[0])


def bytes_for_a_heal(rig, count):
    volume = with_canary(rig, f"shared-{count}", kind="fuse")
    others = [second_target(rig, volume, f"{count}-{n}") for n in range(count - 1)]
    before = proc.total(rig.server.pid, "io", "wchar")
    kill_daemons(rig, volume)
    wait_for(lambda: all(canary_lives(each.target) for each in (volume, *others)), "the heal", 600)
    wait_idle(rig)
    return proc.total(rig.server.pid, "io", "wchar") - before


with Rig() as rig:
    slow_sync = rig.dir / "slow_sync.so"
    process.run("cc", "-shared", "-fPIC", "-o", slow_sync,
                pathlib.Path(__file__).with_name("slow_sync.c"))
    rig.start()
    volumes = [rig.csi.create(f"volume-{number}") for number in range(MANY)]
    figure("added to a stage and publish, with state on tmpfs",
           added_by_nssup(rig, volumes[:1]) * 1000, "ms")
    rig.server.stop()

    disk.put_state_on_ext4(rig)
    rig.start()
    figure("the same on ext4, on a loop device", added_by_nssup(rig, volumes[:1]) * 1000, "ms")
    rig.server.stop()

    rig.start("--http-endpoint", PORT, env={"LD_PRELOAD": slow_sync})
    one, many = added_by_nssup(rig, volumes[:1]), added_by_nssup(rig, volumes)
    figure("the same with 50 ms for each sync", one * 1000, "ms")
    figure(f"the same for {MANY} volumes at once", many * 1000, "ms")
    ratio(f"{MANY} against one", many, one, at_most=3)
    samples = health_meanwhile(rig, volumes)
    figure("the slowest /healthz meanwhile", max(each["healthz"] for each in samples), "ms",
           at_most=50)
    figure("the slowest Probe sent with it, straight to the plugin",
           max(each["probe"] for each in samples), "ms")
    figure("the most by which /healthz trailed that Probe",
           max(each["healthz"] - each["probe"] for each in samples), "ms", at_most=50)
    figure("the slowest page that nssup answers by itself",
           max(each["loop"] for each in samples), "ms", at_most=50)
    rig.server.stop()

    rig.start()
    few, many = bytes_for_a_heal(rig, 50), bytes_for_a_heal(rig, 500)
    figure("written for a heal of 500 targets", many / 1e6, "MB")
    ratio("for each target, against a heal of 50", many / 500, few / 50, at_most=1.5)
