"""Whom the soak kills, and when."""

import collections
import os
import random
import shutil
import signal
import time

from selftests.rig import process

from .data import GROUP

CALLS_PER_KILL = {"daemon": 200, "share": 1000, "plugin": 1500, "supervisor": 600}


class Killer:
    def __init__(self, rig, claims, seed):
        self.rig = rig
        self.fuse_claims = [claim for claim in claims if claim.kind in ("fuse", "kept")]
        self.shares = [claim for claim in claims if claim.kind == "share"]
        self.random = random.Random(seed)
        self.kills = collections.Counter()

    def plan(self, calls, spare_supervisor):
        """The victims of a round, in order, each with the number of calls before it."""
        return sorted((self.random.randrange(calls), victim)
                      for victim, period in CALLS_PER_KILL.items()
                      if victim != "supervisor" or not spare_supervisor
                      for _ in range(max(1, calls // period)))

    def kill(self, victim):
        self.kills[victim] += getattr(self, f"_kill_{victim}")()

    def _kill_daemon(self):
        order = self.random.sample(self.fuse_claims, len(self.fuse_claims))
        running = collections.defaultdict(list)
        for pid, arguments in process.processes().items():
            if arguments[0] == "bindfs":
                running[arguments[1]].append(pid)
        for claim in order:
            # One that is starting has a parent, which libfuse would keep waiting for ever.
            if len(pids := running[str(self.rig.plugin.files(claim.volume))]) == 1:
                process.kill(*pids)
                return 1
        return 0

    def _kill_share(self):
        """Its server gets a new directory with the same files, which makes its mounts stale."""
        claim = self.random.choice(self.shares)
        old = self.rig.plugin.files(claim.volume)
        new = old.with_name("new")
        # Not during a first publish, whose ownership would go with the old directory.
        if old.stat().st_gid != GROUP:
            return 0
        with claim.data.lock:
            new.mkdir()
            os.chown(new, -1, GROUP)
            shutil.copymode(old, new)
            for file in old.iterdir():
                file.rename(new / file.name)
            new.rename(old)
        return 1

    def _kill_plugin(self):
        if pid := self.rig.status()["plugin"]["pid"]:
            process.kill(pid)
        return bool(pid)

    def _kill_supervisor(self):
        """Now and then it is killed again, while it starts or recovers."""
        server, again = self.rig.server, self.random.random() < 0.25
        assert server.kill() == -signal.SIGKILL, f"nssup had ended by itself:\n{server.log[-4000:]}"
        server.start(wait="listening")
        if again:
            time.sleep(self.random.uniform(0, 1))
        return 1 + (self._kill_supervisor() if again else 0)
