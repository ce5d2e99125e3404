"""One client, which repeats a call until it succeeds, as orchestrators do."""

import collections
import random
import threading
import time

import grpc

from selftests.rig.wait import PATIENCE

# gRPC would wait ever longer before it looks for a restarted nssup.
RECONNECT = [(f"grpc.{limit}_reconnect_backoff_ms", 200) for limit in ("initial", "max")]


class Tally:
    """Counts the answers of all clients by their status."""

    def __init__(self):
        self.codes = collections.Counter()
        self.lock = threading.Lock()

    def add(self, code):
        with self.lock:
            self.codes[code] += 1

    @property
    def done(self):
        return self.codes["OK"]


class Caller:
    def __init__(self, rig, tally, seed, persistent):
        self.csi = rig.client(persistent=persistent, options=RECONNECT)
        # gRPC never closes a connection whose channel was closed while it connected.
        self.may_hurry = persistent
        self.tally = tally
        self.random = random.Random(seed)

    def attempt(self, verb, *arguments, may_die=False, **fields):
        """Makes one call. Returns its reply, or the error of one that may be repeated.

        A kill explains only UNAVAILABLE, unless the volume's own daemon may have died.
        """
        try:
            reply = getattr(self.csi, verb)(*arguments, **fields)
        except grpc.RpcError as error:
            code = error.code().name
            self.tally.add(code)
            hurried = code == "DEADLINE_EXCEEDED" and "timeout" in fields
            assert code == "UNAVAILABLE" or hurried or may_die, (
                f"{verb} of {arguments[0]}: {code}: {error.details()}")
            return error
        self.tally.add("OK")
        return reply

    def insist(self, verb, *arguments, **more):
        deadline, pause = time.monotonic() + PATIENCE, 0.02
        while isinstance(reply := self.attempt(verb, *arguments, **more), grpc.RpcError):
            assert time.monotonic() < deadline, (
                f"{verb} of {arguments[0]} keeps failing: {reply.code().name}: {reply.details()}")
            time.sleep(pause := min(pause * 2, 1))
        return reply

    def ask(self, verb, *arguments, **more):
        """Whether a call has succeeded. Now and then it is made once, in a hurry, and given up."""
        if self.may_hurry and self.random.random() < 0.05:
            reply = self.attempt(verb, *arguments, timeout=self.random.uniform(0.05, 0.3), **more)
            return not isinstance(reply, grpc.RpcError)
        self.insist(verb, *arguments, **more)
        return True
