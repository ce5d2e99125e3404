"""Repeats a scenario with a fault at each of its fault points."""

import errno
import itertools

import grpc

from . import process
from .volumes import wait_idle
from .wait import wait_for


class Sweep:
    """Each round has its fault at an untried point. The first round to find none is the last."""

    def __init__(self, rig, fault):
        self.rig, self.fault = rig, fault
        self.faults = rig.faults
        self.tried = set()
        self.trigger = None
        self.settled = False

    def __iter__(self):
        while not self.trigger or self.trigger.fired:
            yield

    @property
    def reached(self):
        return {name for name, _ in self.tried}

    def kill(self, point):
        process.kill(self.rig.server.pid if self.fault == "supervisor" else self.rig.plugin.pid)

    def arm(self):
        self.settled = False
        if self.fault.startswith("E"):
            self.trigger = self.faults.at_untried(lambda _: getattr(errno, self.fault), self.tried,
                                                  "error")
        else:
            self.trigger = self.faults.at_untried(self.kill, self.tried, "crash")

    def settle(self):
        """With no help from a caller, nothing stays half done after a crash."""
        if not self.trigger.fired or self.settled:
            return
        self.settled = True
        if self.fault == "supervisor":
            self.rig.server.wait()
            self.rig.server.start()
        if not self.fault.startswith("E"):
            wait_for(lambda: (status := wait_idle(self.rig))["healthy"]
                     and (self.fault != "plugin" or status["plugin"]["restarts"]),
                     f"recovery after {self.trigger.fired}")

    def failed_a_brokered_call(self):
        """The plugin then answers as it likes."""
        names = [point.name for point in itertools.takewhile(
            lambda point: point is not self.trigger.fired, self.faults.points)]
        return (self.fault.startswith("E")
                and names.count("broker.copied") > names.count("broker.done"))

    def insist(self, action):
        """Tries as an orchestrator does. Only the fault may make a try fail."""
        for _ in range(3):
            try:
                action()
                break
            except grpc.RpcError as error:
                assert (error.code().name in ("UNAVAILABLE", "RESOURCE_EXHAUSTED")
                        or self.failed_a_brokered_call()), error
                assert self.trigger.fired, error
            except AssertionError:
                assert self.trigger.fired
            finally:
                self.settle()
        else:
            action()

    def disarm(self):
        self.settle()
        self.faults.clear()
        # A fresh supervisor restarts the plugin without back-off, and has only the checkpoint.
        if self.fault == "plugin" and self.trigger.fired:
            self.rig.server.restart()

    def assert_clean(self):
        if self.fault.startswith("E"):
            self.rig.nssup("recover", "--prune")
        wait_for(lambda: not [*self.rig.staging_root.iterdir(), *self.rig.target_root.iterdir()],
                 f"empty roots after {self.trigger.fired}")
        self.rig.assert_no_leaks()
