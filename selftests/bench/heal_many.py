"""Healing many volumes at once with their workloads, and one volume with many targets."""

import os
import signal
import time

from selftests.bench import cpu_seconds, figure, ratio, seconds
from selftests.rig import Rig, isolation, process
from selftests.rig.volumes import canary_lives, kill_daemons, second_target, wait_idle, with_canary
from selftests.rig.wait import PATIENCE
from selftests.rig.workload import Workload, observer

VOLUMES = int(os.environ.get("BENCH_VOLUMES", 200))
TARGETS = int(os.environ.get("BENCH_TARGETS", 500))
KINDS = [["rslave"], ["rprivate"], ["rslave", "ro", "noexec"], ["rprivate", "ro", "noexec"]]
FLAGS = os.ST_RDONLY | os.ST_NOEXEC


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "a heal has not finished"
        time.sleep(0.01)


def heal_all(daemons, workloads, flags):
    for pid in daemons:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(process.is_alive, daemons)))
    for workload, before in zip(workloads, flags):
        wait_until(lambda: workload.reads() and os.statvfs(workload.data).f_flag & FLAGS == before)


def many_volumes(rig):
    rig.start("--heal", "workloads")
    client, plugin = rig.client(persistent=True), rig.client(rig.plugin.socket, persistent=True)
    volumes = [client.create(f"volume-{number}", kind="fuse") for number in range(VOLUMES)]
    for _ in range(10):
        observer(rig)
    for volume in volumes:
        volume.staging.mkdir()
    alone = seconds(lambda: [plugin.up(volume) for volume in volumes])
    for volume in volumes:
        plugin.down(volume)
        (client.up(volume).target / "canary").write_text("alive")
    workloads = [Workload(rig, volume.id, volume.target, *KINDS[number % len(KINDS)])
                 for number, volume in enumerate(volumes)]
    flags = [os.statvfs(workload.data).f_flag & FLAGS for workload in workloads]
    daemons = [pid for pid, words in process.processes().items() if words[0] == "bindfs"]
    assert len(daemons) == VOLUMES
    healed = seconds(lambda: heal_all(daemons, workloads, flags))
    assert wait_idle(rig)["healthy"]
    figure(f"{VOLUMES} daemons killed, until all workloads read", healed, "s")
    figure("the plugin's own stages and publishes", alone, "s")
    ratio("heal against that", healed, alone, at_most=3)


def cost_for_each_target(rig, count):
    """A smaller volume is healed more often, for the clock's sake."""
    rig.start()
    volume = with_canary(rig, kind="fuse")
    for number in range(1, count):
        last = second_target(rig, volume, f"target-{number}")
    rounds = 2 * TARGETS // count
    before = cpu_seconds(rig.server.pid)
    for _ in range(rounds):
        kill_daemons(rig, volume)
        wait_until(lambda: canary_lives(last.target))
        assert wait_idle(rig)["healthy"]
    cost = (cpu_seconds(rig.server.pid) - before) / count / rounds
    figure(f"CPU for each of a healed volume's {count} targets", cost * 1000, "ms")
    return cost


def on_new_rig(measure, *arguments):
    with Rig() as rig:
        return measure(rig, *arguments)


if VOLUMES:
    isolation.call(lambda: on_new_rig(many_volumes))
if TARGETS:
    few, many = (isolation.call(lambda: on_new_rig(cost_for_each_target, count))
                 for count in (TARGETS // 10, TARGETS))
    ratio("the second against the first", many, few, at_most=2)
