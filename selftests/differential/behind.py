"""Plays recorded steps behind nssup, up to the first that goes worse than it did alone."""

import collections
import dataclasses
import shutil

from selftests.rig import Rig, wait_for

from . import guards
from .node import Node
from .steps import READ_ONLY_TARGET, STAGING, Calls, Event

# CSI tells a caller to try these again. ABORTED can come of meeting a call of nssup's own.
RETRIED = ("UNAVAILABLE", "ABORTED")


class Worse(Exception):
    """Its arguments are a kind, which shrinking keeps, and the details."""


@dataclasses.dataclass
class Result:
    counts: collections.Counter  # of the calls that had to succeed, and of each guard's refusals
    index: int = None  # of the step that went worse
    kind: str = None
    details: str = None


def answer_of(future):
    return f"{future.code().name}: {future.details()}"


class Behind:
    def __init__(self, rig, setup, patience):
        self.node = Node(rig, setup, uses_nssup=True)
        self.patience = patience
        self.counts = collections.Counter()
        self.set_up = set()  # the paths that this side's orchestrator would tear down

    def expect(self, condition, kind, details):
        """Only a run that fails waits until the limit."""
        try:
            wait_for(condition, timeout=self.patience)
        except AssertionError:
            raise Worse(kind, details()) from None

    def wait(self, call, future):
        self.expect(future.done, f"{call.verb} is held up", lambda: f"{call} got no answer")
        code = future.code().name
        if call.is_setup and (code == "OK" or code in RETRIED):
            self.set_up.add(call.key)
        elif code == "OK":
            self.set_up.discard(call.key)
        return code

    def insist(self, call, future):
        """Sends the call again for as long as an orchestrator would."""
        futures = [future]

        def is_final():
            if self.wait(call, futures[-1]) not in RETRIED:
                return True
            # Alone, the helper has ended with its container. Here the error says to end it.
            if "is still at work" in futures[-1].details() and self.node.end_helpers(call):
                self.counts[guards.HELPER_AT_WORK] += 1
            futures.append(self.node.send(call))
            return False

        self.expect(is_final, f"{call.verb} never succeeds",
                    lambda: f"{call} keeps getting {answer_of(futures[-2])}")
        return futures[-1]

    def check_answer(self, alone, future):
        call = alone.call
        if not alone.must_succeed:
            if self.wait(call, future) != "OK" and alone.code == "OK":
                self.counts[alone.guard] += 1
            return
        self.counts["calls"] += 1
        future = self.insist(call, future)
        code = future.code().name
        # An earlier call went better here, so that an orchestrator would not have sent this one.
        if call.key not in self.set_up and "not mounted" in (future.details() or ""):
            return
        if code != "OK":
            raise Worse(f"{call.verb} fails with {code}", f"{call} got {answer_of(future)}")
        if not call.is_setup and self.node.is_mounted(*call.key):
            raise Worse(f"{call.verb} leaves its mount", f"{call} got OK")

    def play_calls(self, record):
        node, step = self.node, record.step
        first = step.calls[0]
        if not record.answers:
            node.hang(first, step.fault)
            return
        with node.fault(first, step.fault):
            for alone, future in zip(record.answers, list(map(node.send, step.calls))):
                if alone.code == "ABORTED" and first.volume in node.hangs:
                    # The driver's lock is taken, so nssup may as well hold the call back.
                    node.hangs[first.volume].queued.append((alone.call, future))
                else:
                    self.check_answer(alone, future)

    def release(self, alone):
        hang = self.node.hangs[alone.call.volume]
        # If nssup did without the plugin, the call took effect earlier here than it did alone.
        early = hang.future.done() and hang.future.code().name == "OK"
        self.node.release(alone.call.volume)
        for call, future in hang.queued:
            self.wait(call, future)
        self.check_answer(alone, self.node.send(alone.call) if early else hang.future)

    def settle(self):
        """Lets nssup notice a fault and finish what it does about it, so that runs repeat."""
        def busy():
            return [entry["id"] for entry in self.node.rig.status()["volumes"] if entry["busy"]]

        if self.node.has_nssup and not self.node.hangs:
            self.expect(lambda: not busy(), "nssup stays busy", lambda: f"with {busy()}")

    def check_view(self, key, alone):
        def is_as_good():
            view = self.node.view(*key)
            return view in (alone, (key[0], key[1] != READ_ONLY_TARGET))

        self.expect(is_as_good, "a target does not show its data",
                    lambda: f"(data, writable) at {' '.join(key)} is {self.node.view(*key)}, "
                    f"and alone {alone}")

    def check_node(self, record):
        node = self.node
        for key, alone in record.views.items():
            view = node.view(*key)
            if view and view[0] not in (key[0], alone and alone[0]):
                raise Worse("a target shows another volume", f"{' '.join(key)} shows {view[0]}")
        for key in record.working:
            self.check_view(key, record.views[key])
        if record.torn_down:
            self.expect(lambda: not node.rig.mounts(), "a mount is left",
                        lambda: ", ".join(entry.path for entry in node.rig.mounts()))

    def waits_for_a_publish(self, step):
        """Then its calls must end with that one. The sides differ from there on."""
        node = self.node
        if not isinstance(step, Calls) or not node.has_nssup or node.setup.kind != "fuse":
            return False
        volume = step.calls[0].volume
        hang = node.hangs.get(volume)
        if not (hang and hang.call.verb == "publish" and not hang.future.done()
                and any(call.is_setup for call in step.calls)
                and node.is_mounted(volume, STAGING) and not node.shows_data(volume, STAGING)):
            return False
        futures = list(map(node.send, step.calls))
        node.release(volume)
        for call, future in (hang.call, hang.future), *zip(step.calls, futures):
            self.wait(call, future)
        return True

    def play(self, record):
        step = record.step
        if isinstance(step, Calls):
            self.play_calls(record)
        elif step.name == "release":
            self.release(*record.answers)
        elif step.name != "start-alone":
            self.node.happen(step)
        if isinstance(step, Event) or step.fault.startswith("crash"):
            self.settle()
        self.check_node(record)

    def play_all(self, records):
        index = -1
        try:
            self.node.boot(with_nssup=Event("start-alone") not in [r.step for r in records])
            for index, record in enumerate(records):
                if self.waits_for_a_publish(record.step):
                    self.counts[guards.PUBLISH_IN_HAND] += 1
                    break
                self.play(record)
        except Worse as worse:
            return Result(self.counts, index, *worse.args)
        except AssertionError as error:
            return Result(self.counts, index, "nssup does not serve", str(error))
        return Result(self.counts)


def play_behind(setup, records, patience, logs=None):
    with Rig() as rig:
        try:
            return Behind(rig, setup, patience).play_all(records)
        finally:
            if logs:
                shutil.copytree(rig.logs, logs, dirs_exist_ok=True)
                shutil.copy(rig.plugin.data_dir / "journal", logs)
