"""The locks that real drivers keep in memory. A call that finds its lock taken gets ABORTED."""

import contextlib
import threading

from .errors import Refusal


class Locks:
    def __init__(self):
        self.mutex = threading.Lock()
        self.taken = set()

    @contextlib.contextmanager
    def held(self, call):
        if not call.quirks & {"lock_volume", "lock_path"}:
            yield
            return
        name = call.lock_name
        with self.mutex:
            if name in self.taken:
                raise Refusal("ABORTED", f"an operation on {name} already exists")
            self.taken.add(name)
        leaked = False
        try:
            yield
        except Refusal:
            leaked = "leak_lock" in call.quirks
            raise
        finally:
            if not leaked:
                self.taken.remove(name)
