"""What the benchmarks share: timing, and one way to print a figure beside its peer and its aim."""

import os
import signal
import statistics
import time

from selftests.rig import proc, process
from selftests.rig.volumes import canary_lives
from selftests.rig.wait import PATIENCE


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def cpu_seconds(pid):
    """Of a supervisor and its workers, those that have ended too."""
    return sum(map(proc.cpu_seconds, [pid, *process.workers()]))


def cpu_percent(pid, action):
    """Of one processor, that a supervisor and its workers use during the action."""
    before = cpu_seconds(pid)
    took = seconds(action)
    return (cpu_seconds(pid) - before) / took * 100


def time_death(rig, volume):
    """Kills its FUSE daemon, and returns the seconds until its canary reads again."""
    daemon, = rig.plugin.daemons(volume)
    time.sleep(0.05)
    start = time.perf_counter()
    os.kill(daemon, signal.SIGKILL)
    while process.is_alive(daemon) or not canary_lives(volume.target):
        assert time.perf_counter() - start < PATIENCE, "the volume was not healed"
        time.sleep(0.0002)
    return time.perf_counter() - start


def medians(samplers, rounds):
    """Takes {name: function that returns a figure} in turns, so that drift hits all alike."""
    samples = {name: [] for name in samplers}
    for _ in range(rounds):
        for name, sample in samplers.items():
            samples[name].append(sample())
    return {name: statistics.median(values) for name, values in samples.items()}


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def figure(name, value, unit="", below=None, at_most=None, at_least=None):
    """Prints a figure and, given an aim, whether it was met."""
    line = f"  {name:<58} {_number(value):>9} {unit:<7}"
    for words, aim, meets in (("below", below, float.__lt__), ("at most", at_most, float.__le__),
                              ("at least", at_least, float.__ge__)):
        if aim is not None:
            verdict = "met" if meets(float(value), float(aim)) else "MISSED"
            line += f" aim: {words} {_number(aim)}, {verdict}"
    print(line.rstrip(), flush=True)


def ratio(name, ours, peer, **aim):
    figure(name, ours / peer, "x", **aim)
