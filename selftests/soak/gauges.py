"""What must not grow. It is read between rounds, when only resident pods run. Sizes are in KiB."""

import contextlib
import math
import os
import pathlib
import time

from selftests.rig import build, mounts, proc, process, wait_for
from selftests.rig.proc import descriptors
from selftests.rig.wait import PATIENCE

POOL = 8  # workers that may be kept


def _listeners(pid):
    return process.run("find", f"/proc/{pid}/fd", "-lname", "*seccomp*", status=None).stdout.split()


def _clients(socket):
    """The connections that their clients still hold. gRPC opens and keeps those as it likes."""
    rows = process.run("ss", "-xH", "state", "established", "src", socket).stdout.splitlines()
    return sum(row.split()[-1] != "0" for row in rows)


def _memory(pid):
    return proc.total(pid, "status", "RssAnon|VmSwap")


def _largest(gauge, pids):
    values = [0]
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            values.append(gauge(pid))
    return max(values)


class Gauges:
    def __init__(self, rig, healable):
        self.rig = rig
        self.checkpoint = 0
        self.baseline = {}
        self.leaks = {}
        # A first heal adds a layer and a scratch mount, with its directory; later ones add none.
        # The allocator, and the checkpoint between compactions, wander within theirs.
        self.slack = {"mounts": 2 * healable, "directories": healable + 1, "memory": 512,
                      "worker memory": 512, "checkpoint": 64}
        # ASan holds freed memory back, and reports leaks by itself.
        if build.VARIANT == "sanitize":
            self.slack |= dict.fromkeys(["memory", "worker memory"], math.inf)

    def watch_checkpoint(self):
        """It is compacted now and then, so what counts is its peak in a round."""
        size = (self.rig.state_dir / "checkpoint").stat().st_size
        self.checkpoint = max(self.checkpoint, size // 1024)

    def read(self):
        rig, nssup = self.rig, self.rig.server.pid
        names = {pid: arguments[0] for pid, arguments in process.processes().items()}
        workers = [pid for pid, name in names.items() if name == "nssup"]
        # A daemon keeps the seccomp filter of the plugin that started it, and so its listener.
        listeners = min(len(_listeners(nssup)), 1 + list(names.values()).count("bindfs"))
        everyone = list(pathlib.Path("/proc").glob("[0-9]*"))  # with the unreaped
        places = [rig.staging_root, rig.target_root]
        return {
            "mounts": len(mounts.table()),
            "directories": sum(len(os.listdir(place)) for place in places if place.exists()),
            "loops": len(rig.loop_devices()),
            "processes": len(everyone) - min(len(workers), POOL),
            "descriptors": descriptors(nssup) - len(workers) - listeners - _clients(rig.socket),
            "memory": _memory(nssup),
            "worker descriptors": _largest(descriptors, workers),
            "worker memory": _largest(_memory, workers),
            "checkpoint": self.checkpoint,
        }

    def calibrate(self):
        """Returns the highest of some readings, since one can catch a worker that is leaving."""
        for _ in range(10):
            for name, value in self.read().items():
                self.baseline[name] = max(value, self.baseline.get(name, 0))
            time.sleep(0.1)
        self.checkpoint = 0
        return self.baseline

    def _grown(self, readings):
        return {name: value for name, value in readings.items()
                if value > self.baseline[name] + self.slack.get(name, 0)}

    def check(self, timeout=PATIENCE):
        """Returns the readings once what the round left has ended; a leak never does.

        That is noted in `leaks`, and the run goes on, so that its table shows the trend.
        """
        def news():
            return self._grown(readings).keys() - self.leaks.keys()

        readings = {}
        with contextlib.suppress(AssertionError):
            wait_for(lambda: readings.update(self.read()) or not news(), timeout=timeout)
        if "descriptors" in news():
            print(process.run("ls", "-l", f"/proc/{self.rig.server.pid}/fd", status=None).stdout)
        self.leaks |= self._grown(readings)
        self.checkpoint = 0
        return readings

    def assert_flat(self):
        assert not self.leaks, "these grew: " + ", ".join(
            f"{name} from {self.baseline[name]} to {value}" for name, value in self.leaks.items())
