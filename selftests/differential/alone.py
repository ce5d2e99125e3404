"""Plays steps to the plugin alone, and records what nssup is then held to."""

import dataclasses

from selftests.rig import Rig, wait_for

from . import guards
from .node import Node
from .orchestrator import DOWN, UP, Orchestrator
from .steps import STAGING, TARGETS, VOLUMES, Calls


@dataclasses.dataclass
class Answer:
    call: object
    code: str
    guard: str = None  # why nssup may refuse it all the same

    @property
    def must_succeed(self):
        return self.code == "OK" and not self.guard


@dataclasses.dataclass
class Record:
    step: object
    answers: list  # none for a call that hangs: its release has it
    views: dict  # of each target, by volume and place
    working: list  # the published targets that show their data
    torn_down: bool  # everything, and no mount is left


def code_of(future):
    wait_for(future.done, "the plugin alone to answer")
    return future.code().name


class Alone:
    def __init__(self, rig, setup):
        self.node = Node(rig, setup, uses_nssup=False)
        self.orchestrator = Orchestrator(self.node)
        self.guards = {}  # of each call under way, for coming out of order
        self.node.boot(with_nssup=False)

    def begin(self, call):
        waived = "warn" in self.node.setup.options
        self.guards[call] = None if waived else self.orchestrator.guard_against(call)
        self.orchestrator.begin(call)

    def conclude(self, call, code, lied=False):
        answer = Answer(call, code, self.guards.pop(call))
        if call.is_setup and (lied or not self.node.shows_data(*call.key)):
            answer.guard = guards.FALSE_SETUP
        elif not call.is_setup and (lied or self.node.is_mounted(*call.key)):
            answer.guard = guards.FALSE_TEARDOWN
        if answer.must_succeed:
            self.orchestrator.succeed(call)
        return answer

    def play_calls(self, step):
        node, first = self.node, step.calls[0]
        for call in step.calls:
            self.begin(call)
        if step.fault.startswith("hang"):
            if not node.hang(first, step.fault).future.done():
                return []
            return self.release(first.volume)
        with node.fault(first, step.fault):
            codes = [code_of(future) for future in list(map(node.send, step.calls))]
        if len(step.calls) > 1:
            # Which of them gets the driver's lock is chance, so the others are sent again.
            codes = [code_of(node.send(call)) if code == "ABORTED" else code
                     for call, code in zip(step.calls, codes)]
        # A lie that happens to be true alone need not be so behind nssup.
        return [self.conclude(call, code, lied=step.fault == "lie")
                for call, code in zip(step.calls, codes)]

    def release(self, volume):
        hang = self.node.release(volume)
        return [self.conclude(hang.call, code_of(hang.future))]

    def play(self, step):
        node, orchestrator, answers = self.node, self.orchestrator, []
        if isinstance(step, Calls):
            answers = self.play_calls(step)
        elif step.name == "release":
            answers = self.release(*step.arguments)
        elif step.name == "start-alone":
            orchestrator.without_nssup = True
        else:
            node.happen(step)
            orchestrator.learn_of(step)
        targets = [(volume, target) for volume in VOLUMES for target in TARGETS]
        everything = targets + [(volume, STAGING) for volume in VOLUMES]
        return Record(
            step, answers, views={key: node.view(*key) for key in targets},
            working=[key for key in targets
                     if orchestrator.states[key] == UP and node.shows_data(*key)],
            torn_down=all(orchestrator.states[key] == DOWN for key in everything)
            and not node.rig.mounts())


def play_alone(setup, choose_steps):
    """Plays those of choose_steps(orchestrator) that can come next, and returns their records."""
    with Rig() as rig:
        alone = Alone(rig, setup)
        return [alone.play(step) for step in choose_steps(alone.orchestrator)
                if alone.orchestrator.allows(step)]
