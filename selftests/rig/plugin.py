"""A test's handle on the test plugin: what it has heard, and how it is to misbehave.

Rules may be set before the plugin starts and outlive its restarts. Each takes a method's name
("start" and "stop" stand for its start-up and for SIGTERM), and optionally `volume`, `path` (the
call's target, or else its staging path) and `times` (a count, or None for always). Rules that match
one call apply in the order they were made.
"""

import dataclasses
import fcntl
import itertools
import json
import pathlib
import textwrap

from ..plugin.control import QUIRKS
from ..plugin.csi import METHODS
from ..plugin.volumes import home_of
from . import build, process
from .wait import wait_for


def _id_of(volume):
    return getattr(volume, "id", volume)


@dataclasses.dataclass
class Call:
    method: str
    raw: bytes
    metadata: list  # of (key, value); binary values in hex
    time_remaining: float  # enormous if there is no deadline
    started: float  # time.monotonic()
    ended: float = None  # None while it runs, or if the plugin died in it
    code: str = None
    cancelled: bool = False  # its stream closed before the reply

    @property
    def request(self):
        return METHODS[self.method].request.FromString(self.raw)

    @property
    def volume(self):
        return getattr(self.request, "volume_id", getattr(self.request, "name", None))


class Rule:
    """Holds until remove(), or the end of a `with` block."""

    def __init__(self, path):
        self.path = path

    def remove(self):
        self.path.unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.remove()


class Gate(Rule):
    def __init__(self, path, plugin):
        super().__init__(path)
        self.plugin = plugin
        self.lock = open(str(path.with_suffix(".gate")), "w")
        fcntl.flock(self.lock, fcntl.LOCK_EX)

    @property
    def arrivals(self):
        return sum(event["rule"] == self.path.stem for event in self.plugin.events("gate"))

    def wait(self, count=1):
        """Waits until that many calls have arrived."""
        wait_for(lambda: self.arrivals >= count, f"{count} calls at the gate")

    def remove(self):
        super().remove()
        self.lock.close()

    open = remove


class HelperGate(Gate):
    """Holds mount helpers, which are processes of their own and so can outlive the plugin."""

    @property
    def helpers(self):
        """The process ids of those that have started and not ended."""
        return [pid for pid, arguments in process.processes().items()
                if self.lock.name in arguments]

    @property
    def arrivals(self):
        return len(self.helpers)


class Plugin:
    def __init__(self, data_dir):
        self.data_dir = data_dir
        (data_dir / "rules").mkdir(parents=True, exist_ok=True)
        (data_dir / "journal").touch()
        self.numbers = itertools.count()
        self.gates = []  # a gate would open if it were garbage-collected

    def command(self, *options):
        return [build.TEST_PLUGIN, "--data-dir", self.data_dir, *options]

    def files(self, volume):
        """The directory behind a dir or fuse volume."""
        return pathlib.Path(home_of(self.data_dir, _id_of(volume)), "files")

    def daemons(self, volume):
        """The process ids of a fuse volume's daemons."""
        files = str(self.files(volume))
        return [pid for pid, arguments in process.processes().items()
                if files in arguments and arguments[0] != "flock"]

    def outage(self, volume):
        """Takes the servers away from a volume with the quirk disconnecting_daemon."""
        rule = Rule(self.files(volume).with_name("outage"))
        rule.path.touch()
        return rule

    def events(self, kind=None):
        """The journal: start, stop, call, gate, reply and closed."""
        lines = (self.data_dir / "journal").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if kind in (None, event["event"])]

    @property
    def starts(self):
        return len(self.events("start"))

    @property
    def pid(self):
        """Of the latest start, in the plugin's own process namespace."""
        return wait_for(lambda: self.events("start"), "the plugin to start")[-1]["pid"]

    @property
    def socket(self):
        """Its own, behind nssup's."""
        return self.events("start")[-1]["endpoint"].removeprefix("unix://")

    def kill(self):
        process.kill(self.pid)

    def calls(self, method=None, volume=None):
        found = {}
        for event in self.events():
            call = found.get(event.get("call"))
            if event["event"] == "call":
                found[event["call"]] = Call(event["method"], bytes.fromhex(event["raw"]),
                                            [tuple(pair) for pair in event["metadata"]],
                                            event["time_remaining"], event["time"])
            elif event["event"] == "reply":
                call.ended, call.code = event["time"], event["code"]
            elif event["event"] == "closed":
                call.cancelled = call.ended is None
        return [call for call in found.values() if method in (None, call.method)
                and (volume is None or call.volume == _id_of(volume))]

    def methods(self, volume):
        """The names of the calls about one volume, in order."""
        return [call.method for call in self.calls(volume=volume)]

    def wait_call(self, method, volume=None, count=1):
        """Waits until the count-th such call has been answered, and returns it."""
        return wait_for(lambda: [c for c in self.calls(method, volume) if c.code][count - 1:],
                        f"{method} number {count}")[0]

    def _new_path(self):
        return self.data_dir / f"rules/{next(self.numbers):06}.rule"

    def _write(self, rule, action, methods, volume, times, path=None, **details):
        assert set(methods) <= {*METHODS, "start", "stop"}
        assert details.get("when") in (None, "before", "after", "helper")
        draft = rule.path.with_suffix(".new")
        draft.write_text(json.dumps({"name": rule.path.stem, "action": action, "methods": methods,
                                     "volume": _id_of(volume), "path": path and str(path),
                                     "times": times, **details}) + "\n")
        draft.rename(rule.path)
        return rule

    def fail(self, method, code="INTERNAL", message="failed on request", when="before",
             volume=None, times=1, path=None):
        """Answers with that status, before or after doing the work."""
        return self._write(Rule(self._new_path()), "fail", [method], volume, times, path,
                           when=when, code=code, message=message)

    def gate(self, method, when="before", volume=None, times=None, path=None):
        """Holds calls until open(): "before" or "after" the work, or in the mount "helper".

        gate("start") starts the plugin late.
        """
        self.gates.append((HelperGate if when == "helper" else Gate)(self._new_path(), self))
        return self._write(self.gates[-1], "gate", [method], volume, times, path, when=when)

    def crash(self, method, when="before", status=None, volume=None, times=1, path=None):
        """Dies by SIGKILL, or exits with `status`."""
        return self._write(Rule(self._new_path()), "crash", [method], volume, times, path,
                           when=when, status=status)

    def attempt(self, client, code, wait=True):
        """Has the plugin run Python code, as plugin/attempt.py describes, and returns the result.

        With wait=False it returns a function that waits for the result.
        """
        name = f"attempt-{next(self.numbers)}"
        self._write(Rule(self._new_path()), "attempt", ["NodeGetVolumeStats"], name, 1,
                    when="before", code=textwrap.dedent(code))
        call = client.stats(client.volume(name), wait=False)

        def result():
            assert call.code().name == "ABORTED", call.details()
            return json.loads(call.details())

        return result() if wait else result

    def lie(self, method, volume=None, times=1, path=None):
        """Says OK and does nothing."""
        return self._write(Rule(self._new_path()), "lie", [method], volume, times, path)

    def quirk(self, name, volume=None, times=None, path=None):
        """Takes on one of the quirks in plugin/control.py."""
        return self._write(Rule(self._new_path()), name, QUIRKS[name], volume, times, path)
