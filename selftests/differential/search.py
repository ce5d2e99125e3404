"""Random steps. A seed draws a few kinds of fault and uses those often, so that they combine."""

import random

from .orchestrator import DOWN, UP
from .steps import CALL_FAULTS, STAGING, TARGETS, VOLUMES, Call, Calls, Event

# The weight of each, among the steps that can come next.
NODE_EVENTS = {"kill-plugin": 0.5, "restart": 0.5, "lose-checkpoint": 0.4, "reboot": 0.25}
VOLUME_EVENTS = {"kill-daemon": 5, "outage": 1.5, "shut-down": 1}
PATH_EVENTS = {"lose-mount": 1, "use": 2}
FAULTS = [*CALL_FAULTS, *NODE_EVENTS, *VOLUME_EVENTS, *PATH_EVENTS, "start-alone", "out-of-order"]
# The chance that a seed draws a fault. The first two apply only to some drivers.
CHANCES, USUAL_CHANCE = {"kill-daemon": 1, "outage": 1, "use": 0.8}, 0.25
# These last, and keep many calls from succeeding even alone. Odd seeds go without them.
LASTING = {"use", "hang-before", "hang-after", "hang-helper"}
# Each takes as long as a hundred calls, and nssup waits twice as long before the next.
RESTARTS, MOST_RESTARTS = {*NODE_EVENTS, "crash-before", "crash-after"}, 2


class Search:
    def __init__(self, seed, orchestrator, without=()):
        self.rng = rng = random.Random(f"steps {seed}")
        self.orchestrator = orchestrator
        self.faults = {fault for fault in FAULTS
                       if rng.random() < CHANCES.get(fault, USUAL_CHANCE)} - set(without)
        if seed % 2:
            self.faults -= LASTING
        self.targets = sorted(rng.sample(TARGETS, rng.choice([1, 2, 2, 3])))
        self.wanted = dict.fromkeys(VOLUMES, True)

    def weight_of(self, call):
        """Calls mostly work towards what is wanted, and sometimes repeat or go against it."""
        orchestrator = self.orchestrator
        if orchestrator.guard_against(call):
            return 0.5 * ("out-of-order" in self.faults)
        state = orchestrator.states[call.key]
        if call.is_setup and state == UP and not orchestrator.node.shows_data(*call.key):
            return 8
        if state == (UP if call.is_setup else DOWN):
            return 0.7 if call.is_setup else 0.2
        return 5 if call.is_setup == self.wanted[call.volume] else 0.7

    def calls(self, volume):
        rng = self.rng
        on_targets = [Call(verb, volume, target) for verb in ("publish", "unpublish")
                      for target in self.targets]
        faults = [fault for fault in CALL_FAULTS if fault in self.faults]
        for call in Call("stage", volume), Call("unstage", volume), *on_targets:
            yield Calls((call,)), self.weight_of(call)
            for fault in faults:
                share = 0.1 if fault.startswith("crash") else 0.3
                yield Calls((call,), fault), self.weight_of(call) * share / len(faults) ** 0.5
        if len(self.targets) > 1:
            verbs = ["publish", "unpublish", "publish" if self.wanted[volume] else "unpublish"]
            yield Calls(tuple(Call(rng.choice(verbs), volume, t) for t in self.targets)), 1

    def events(self, volume):
        places = [STAGING, *self.targets]
        drawn = [(Event(name), weight) for name, weight in NODE_EVENTS.items()]
        drawn += [(Event(name, (volume,)), weight) for name, weight in VOLUME_EVENTS.items()]
        drawn += [(Event(name, (volume, place)), weight / (1 if place == STAGING else len(places)))
                  for name, weight in PATH_EVENTS.items() for place in places]
        yield from (pair for pair in drawn if pair[0].name in self.faults)
        yield from ((step, 1) for step in self.endings(volume))
        yield Event("add-nssup"), 1.5

    def endings(self, volume):
        """The steps that end a lasting fault."""
        return [Event("release", (volume,)), Event("wake-helpers"), Event("reconnect", (volume,)),
                *(Event("leave", (volume, place)) for place in [STAGING, *self.targets])]

    def steps(self, count):
        """Each is chosen once the one before it has been played. The last ones tear all down."""
        rng, orchestrator, restarts = self.rng, self.orchestrator, 0
        if "start-alone" in self.faults:
            yield Event("start-alone")
        for _ in range(count):
            volume, = rng.choices(VOLUMES, [5, 1])
            if rng.random() < 0.2:
                self.wanted[volume] = not self.wanted[volume]
            options = [pair for pair in (*self.calls(volume), *self.events(volume))
                       if orchestrator.allows(pair[0])]
            step, = rng.choices(*zip(*options))
            restarts += (step.fault if isinstance(step, Calls) else step.name) in RESTARTS
            if restarts == MOST_RESTARTS:
                self.faults -= RESTARTS
            yield step
        for volume in VOLUMES:
            yield from self.endings(volume)
            for call in (*(Call("unpublish", volume, target) for target in self.targets),
                         Call("unstage", volume)):
                if orchestrator.states[call.key] != DOWN and not orchestrator.guard_against(call):
                    yield Calls((call,))
