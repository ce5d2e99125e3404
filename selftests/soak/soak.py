"""The run: rounds of load and kills, each followed by a rest in which all is checked."""

import concurrent.futures
import json
import math
import threading
import time

from selftests.rig import wait_for

from .caller import Caller, Tally
from .data import GROUP
from .gauges import Gauges
from .kills import Killer
from .load import Claim, Pod, kinds


class Soak:
    def __init__(self, rig, volumes, clients, seed):
        self.rig = rig
        self.tally = Tally()
        self.claims = [Claim(kind) for kind in kinds(volumes)]
        self.pods = [Pod(claim, resident=first and number % 4 == 0)
                     for number, claim in enumerate(self.claims) for first in (True, False)]
        self.killer = Killer(rig, self.claims, f"{seed}/kills")
        self.gauges = Gauges(rig, sum(pod.resident and pod.claim.may_die for pod in self.pods))
        self.threads = concurrent.futures.ThreadPoolExecutor(clients)
        rig.start("--fs-group", GROUP, "--probe-interval", "2s")
        # A quarter connect anew for each call, like kubelet.
        self.callers = [Caller(rig, self.tally, f"{seed}/{number}", persistent=number % 4 != 3)
                        for number in range(clients)]

    def _each(self, items, action):
        """Shares the items out among the clients."""
        def share(number):
            for item in items[number::len(self.callers)]:
                action(item, self.callers[number])

        list(self.threads.map(share, range(len(self.callers))))

    def _run_pods(self, pods):
        def start(pod, caller):
            while not pod.volume:
                pod.start(caller)

        self._each(pods, start)

    def _stop_pods(self, pods):
        self._each([pod for pod in pods if pod.volume], Pod.stop)

    def begin(self):
        self._each(self.claims, Claim.create)
        self._run_pods(self.pods)
        self.killer.kill("supervisor")

    def _drive(self, caller, over):
        while not over.is_set():
            pod = caller.random.choice(self.pods)
            with pod.lock:
                pod.step(caller)

    def load(self, calls, spare_supervisor):
        over, first = threading.Event(), self.tally.done
        clients = [self.threads.submit(self._drive, caller, over) for caller in self.callers]

        def wait(count):
            # The clients bound each of their own waits, and end only by failing.
            while self.tally.done < first + count:
                self.gauges.watch_checkpoint()
                for ended in concurrent.futures.wait(clients, 0.02).done:
                    ended.result()

        try:
            for count, victim in self.killer.plan(calls, spare_supervisor):
                wait(count)
                self.killer.kill(victim)
            wait(calls)
        finally:
            over.set()
        for client in clients:
            client.result()

    def _wait_until_known(self, pods):
        """Waits until nssup is idle and healthy, and knows of these pods and no others."""
        wanted = {(pod.volume.id, str(pod.volume.target)) for pod in pods}
        ids, odd = {volume for volume, _ in wanted}, []

        def agrees():
            status = self.rig.status()
            assert not status["checkpoint_damaged"]
            known = {(entry["id"], path) for entry in status["volumes"]
                     for path in entry["target_paths"] if "/.nssup-heal" not in path}
            odd[:] = [*(known ^ wanted), *(entry for entry in status["volumes"] if entry["busy"]
                                           or entry["needs_attention"] or entry["id"] not in ids)]
            return status["healthy"] and not odd

        try:
            wait_for(agrees, "nssup to agree with its clients")
        except AssertionError as failure:
            raise AssertionError(json.dumps(odd, indent=1)) from failure

    def rest(self):
        """Brings the node to the same state after every round."""
        residents = [pod for pod in self.pods if pod.resident]
        self._stop_pods([pod for pod in self.pods if not pod.resident])
        for pod in residents:
            pod.check()
        self._wait_until_known(residents)

    def end(self):
        self._run_pods(self.pods)
        self._stop_pods(self.pods)
        self._wait_until_known([])
        self.rig.assert_no_leaks()
        assert self.rig.server.stop() == 0

    def run(self, calls, rounds):
        """One supervisor lives through three fifths of the rounds, so that its leaks add up.

        The first fifth sets the limits: the heap takes some 15,000 calls to reach its size.
        """
        began = time.monotonic()
        self.begin()
        for number in range(1, rounds + 1):
            # The plugin's record of calls is the one thing that is meant to grow.
            (self.rig.plugin.data_dir / "journal").write_text("")
            self.load(max(1, (calls - self.tally.done) // (rounds + 1 - number)),
                      spare_supervisor=number <= math.ceil(rounds * 3 / 5))
            self.rest()
            warming_up = number <= max(1, rounds // 5)
            readings = self.gauges.calibrate() if warming_up else self.gauges.check()
            row = {"seconds": int(time.monotonic() - began), "calls": self.tally.done, **readings}
            if number == 1:
                print(*row, sep="  ")
            print(*(f"{value:{len(name)}}" for name, value in row.items()), sep="  ", flush=True)
        self.end()
        for name, counts in ("answers", self.tally.codes), ("kills", self.killer.kills):
            print(f"{name}:", ", ".join(f"{count} {what}" for what, count in counts.most_common()))
        self.gauges.assert_flat()
