"""The other end of nsutil/fault.h: sees each fault point, and acts while the process waits."""

import collections
import contextlib
import fnmatch
import os
import socket
import struct
import threading

from . import process
from .wait import wait_for

Point = collections.namedtuple("Point", "kind name pid")


class Trigger:
    def __init__(self, action, name, kind, nth, times):
        self.action, self.name, self.kind = action, name, kind
        self.to_skip = nth - 1
        self.times = times
        self.fired = None  # the latest Point at which it acted
        self.released = threading.Event()

    def claims(self, point):
        if self.kind not in (None, point.kind) or not fnmatch.fnmatchcase(point.name, self.name):
            return False
        self.to_skip -= 1
        return self.to_skip < 0 and (self.times is None or -self.to_skip <= self.times)

    def wait(self):
        return wait_for(lambda: self.fired, f"fault point {self.name}")

    def release(self):
        self.released.set()


class UntriedTrigger(Trigger):
    """Acts once, at the first (name, occurrence) that is not in `tried`, and adds it."""

    def __init__(self, action, kind, tried):
        super().__init__(action, "*", kind, 1, 1)
        self.tried = tried
        self.passed = collections.Counter()
        self.spent = False

    def claims(self, point):
        if self.spent or point.kind != self.kind:
            return False
        self.passed[point.name] += 1
        place = point.name, self.passed[point.name]
        self.spent = place not in self.tried
        self.tried.add(place)
        return self.spent


class FaultServer:
    """`points` lists what was passed. A trigger counts matches from the moment it is made.

    `name` is a shell pattern; `nth` is the first match to act at; `times` may be None for always.
    """

    def __init__(self):
        self.name = f"nssup-faults-{os.urandom(4).hex()}"
        self.points = []
        self.triggers = []
        self.errors = []
        self.lock = threading.Lock()
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind("\0" + self.name)
        self.listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                peer, _ = self.listener.accept()
                threading.Thread(target=self._answer, args=[peer], daemon=True).start()

    def _answer(self, peer):
        with peer, contextlib.suppress(ConnectionError):
            kind, _, name = peer.makefile().readline().rstrip("\n").partition(" ")
            if not name:
                return
            pid, = struct.unpack("i8x", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            point = Point(kind, name, pid)
            with self.lock:
                self.points.append(point)
                triggers = [trigger for trigger in self.triggers if trigger.claims(point)]
            peer.sendall(bytes([max((self._fire(t, point) for t in triggers), default=0)]))

    def _fire(self, trigger, point):
        trigger.fired = point
        try:
            return trigger.action(point) or 0
        except Exception as error:
            self.errors.append(error)
            return 0

    def names(self, kind=None):
        return [point.name for point in self.points if kind in (None, point.kind)]

    def at(self, action, name="*", nth=1, times=1, kind="crash"):
        """Calls action(point), which may return an errno to inject."""
        return self._add(Trigger(action, name, kind, nth, times))

    def at_untried(self, action, tried, kind):
        """For a sweep. A count of all points would skip some when a background probe adds one."""
        return self._add(UntriedTrigger(action, kind, tried))

    def _add(self, trigger):
        with self.lock:
            self.triggers.append(trigger)
        return trigger

    def kill(self, name="*", nth=1, victim=None):
        """kill -9 for victim.pid, or else for the process that is at the point."""
        return self.at(lambda point: process.kill((victim or point).pid), name, nth)

    def inject(self, errno, name="*", nth=1, times=1):
        return self.at(lambda point: errno, name, nth, times, kind="error")

    def hold(self, name="*", nth=1, kind="crash"):
        """Keeps the process at the point until release()."""
        def stay(point):
            trigger.released.wait()

        trigger = Trigger(stay, name, kind, nth, 1)
        return self._add(trigger)

    def clear(self):
        """Forgets all points and triggers."""
        with self.lock:
            for trigger in self.triggers:
                trigger.release()
            self.points, self.triggers = [], []

    def close(self):
        self.clear()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        assert not self.errors
