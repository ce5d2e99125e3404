"""Plays one seed on both sides, each in namespaces of its own, and shrinks a difference."""

import dataclasses

from selftests.rig import isolation
from selftests.rig.wait import PATIENCE

from .alone import play_alone
from .behind import play_behind
from .drivers import Setup
from .search import Search
from .steps import Calls, show_all

LENGTH = 50
# While shrinking, in seconds. What is found so is played once more with the full limit.
SHORT_PATIENCE = 3


@dataclasses.dataclass
class Comparison:
    seed: int
    records: list
    result: object

    @property
    def steps(self):
        """Up to the one that went worse."""
        end = self.result.index + 1 if self.result.kind else None
        return [record.step for record in self.records[:end]]

    def __str__(self):
        lines = [f"seed {self.seed}: {self.result.kind or 'no difference'}",
                 f"  {Setup.of(self.seed)}"]
        for record in self.records[:len(self.steps)]:
            codes = " ".join(answer.code for answer in record.answers)
            lines.append(f"    {record.step!s:40} {codes and 'alone: ' + codes}".rstrip())
        if self.result.kind:
            lines += [f"  behind nssup: {self.result.details}",
                      f"  to replay: make differential DIFFERENTIAL=\"--seeds {self.seed} "
                      f"--steps '{show_all(self.steps)}'\""]
        return "\n".join(lines)


def _compare(seed, choose_steps, patience=PATIENCE, logs=None):
    setup = Setup.of(seed)
    records = isolation.call(lambda: play_alone(setup, choose_steps))
    result = isolation.call(lambda: play_behind(setup, records, patience, logs))
    return Comparison(seed, records, result)


def search(seed, length, without=(), **options):
    return _compare(seed, lambda orchestrator: Search(seed, orchestrator, without).steps(length),
                    **options)


def replay(seed, steps, **options):
    return _compare(seed, lambda orchestrator: steps, **options)


def _simpler(step):
    if isinstance(step, Calls) and (step.fault or len(step.calls) > 1):
        return [Calls((call,)) for call in step.calls]
    return []


def shrink(found, **options):
    """Returns a comparison with the same kind of difference, from which no one step can go."""
    best = found

    def still_differs(steps):
        nonlocal best
        tried = replay(found.seed, steps, patience=SHORT_PATIENCE)
        if tried.result.kind == found.result.kind:
            best = tried
        return best is tried

    def drop_runs(size):
        for end in range(len(best.steps) - 1, 0, -size):
            if end < len(best.steps):
                still_differs(best.steps[:max(end - size, 0)] + best.steps[end:])

    size = len(best.steps)
    while (size := size // 2) > 1:
        drop_runs(size)
    before = None
    while before != best.steps:
        before = best.steps
        drop_runs(1)
        for index, step in reversed(list(enumerate(best.steps))):
            any(still_differs([*best.steps[:index], simpler, *best.steps[index + 1:]])
                for simpler in _simpler(step) if index < len(best.steps))
    confirmed = replay(found.seed, best.steps, **options)
    return confirmed if confirmed.result.kind == found.result.kind else found
