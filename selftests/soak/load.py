"""Volumes and their pods, as an orchestrator sees them.

Paths and ids are seldom used twice, so that whatever nssup keeps for an old one piles up.
"""

import dataclasses
import itertools
import threading

from .data import GROUP, Data

_serials = itertools.count()

# How each kind is created. A share is a directory that goes stale.
KINDS = {
    "dir": {"kind": "dir"},
    "fuse": {"kind": "fuse"},
    "kept": {"kind": "fuse", "parameters": {"nssup.heal": "keep"}},
    "loop": {"kind": "loop"},
    "mapped": {"kind": "loop", "parameters": {"nssup.ownership-method": "map"}},
    "share": {"kind": "dir", "mode": "MULTI_NODE_MULTI_WRITER"},
}


def kinds(count):
    """Mostly bound directories, which are cheap; a tenth are FUSE, and a few of each other kind."""
    costly = ["fuse"] * max(2, count // 10)
    costly += ["kept", "loop", "mapped", "share"] * max(1, count // 50)
    return costly + ["dir"] * (count - len(costly))


class Claim:
    """A volume, which is staged for as long as a pod uses it."""

    def __init__(self, kind):
        self.kind = kind
        self.may_die = kind in ("fuse", "kept", "share")
        self.volume = self.data = None
        self.users = 0
        self.lock = threading.Lock()

    def create(self, caller):
        self.volume = caller.insist("create", f"{self.kind}-{next(_serials)}", **KINDS[self.kind])
        self.data = Data(self.may_die)

    def take(self, caller):
        """Returns the staged volume, or None if the caller has given up."""
        with self.lock:
            if self.users == 0:
                staging = caller.csi.staging_root / f"stage-{next(_serials)}/mount"
                self.volume = dataclasses.replace(self.volume, staging=staging)
                if not caller.ask("stage", self.volume, may_die=self.may_die):
                    caller.insist("unstage", self.volume, may_die=self.may_die)
                    return None
            self.users += 1
            return self.volume

    def release(self, caller):
        with self.lock:
            self.users -= 1
            if self.users > 0:
                return
            caller.insist("unstage", self.volume, may_die=self.may_die)
            if self.kind == "dir" and caller.random.random() < 0.05:
                caller.insist("delete", self.volume)
                self.create(caller)


class Pod:
    """One user of a claim. A resident stays for the whole run, and so is healed again and again."""

    def __init__(self, claim, resident):
        self.claim = claim
        self.resident = resident
        self.volume = None  # while it runs
        self.group = GROUP
        self.lock = threading.Lock()

    def start(self, caller):
        if not (staged := self.claim.take(caller)):
            return
        target = caller.csi.target_root / f"pod-{next(_serials)}/mount"
        self.volume = dataclasses.replace(staged, target=target)
        if self.claim.kind == "mapped":
            self.group = caller.random.randrange(2000, 2004)
            self.volume.context = staged.context | {"nssup.fs-group": str(self.group)}
        if caller.ask("publish", self.volume, may_die=self.claim.may_die):
            self.check()
            self.claim.data.write(target, caller.random)
        else:
            self._leave(caller)

    def check(self):
        self.claim.data.check(self.volume.target, self.group)

    def _leave(self, caller):
        caller.insist("unpublish", self.volume, may_die=self.claim.may_die)
        self.volume = None
        self.claim.release(caller)

    def stop(self, caller):
        self.check()
        self._leave(caller)

    def step(self, caller):
        if not self.volume:
            self.start(caller)
        elif not self.resident and caller.random.random() < 0.6:
            self.stop(caller)
        else:
            verb = caller.random.choice(["stats", "publish", "stage"])
            caller.ask(verb, self.volume, may_die=self.claim.may_die)
            self.check()
            self.claim.data.write(self.volume.target, caller.random)
