"""What an orchestrator knows of its paths, and so which steps can come next.

It learns only from the run with the plugin alone. Whatever worked there must work behind nssup,
so the same steps are in order there too.
"""

import collections

from . import guards
from .steps import STAGING, TARGETS, Calls

DOWN, UNCERTAIN, UP = "down", "uncertain", "up"


class Orchestrator:
    def __init__(self, node):
        self.node = node
        self.setup = node.setup
        self.states = collections.defaultdict(lambda: DOWN)  # by volume and place
        self.without_nssup = False

    def guard_against(self, call):
        """The guard that refuses a call for coming out of order, or None."""
        if call.verb == "unstage" and any(self.states[call.volume, t] != DOWN for t in TARGETS):
            return guards.UNSTAGE_IN_USE
        if call.verb == "publish" and self.setup.stage_at and (
                self.states[call.volume, STAGING] == DOWN):
            return guards.PUBLISH_UNSTAGED
        return None

    def begin(self, call):
        if not (call.is_setup and self.states[call.key] == UP and self.node.shows_data(*call.key)):
            self.states[call.key] = UNCERTAIN
        if call.verb == "publish" and self.guard_against(call):
            self.states[call.volume, STAGING] = UNCERTAIN

    def succeed(self, call):
        self.states[call.key] = UP if call.is_setup else DOWN

    def learn_of(self, event):
        if event.name == "add-nssup":
            self.without_nssup = False
        if event.name == "reboot":
            self.states.update({key: UNCERTAIN for key in self.states if self.states[key] == UP})

    def _allows_call(self, call):
        hang = self.node.hangs.get(call.volume)
        if hang and (hang.call.place == call.place or "unstage" in (hang.call.verb, call.verb)
                     or (hang.call.verb, call.verb) == ("stage", "publish")):
            return False
        # Refused behind nssup, it would make only the plugin alone forget its stage.
        if (self.guard_against(call) == guards.UNSTAGE_IN_USE
                and "remember_stage" in self.setup.quirks):
            return False
        if call.place == STAGING:
            return bool(self.setup.stage_at)
        return call.verb == "unpublish" or self.states[call.volume, STAGING] != UNCERTAIN

    def _allows_fault(self, call, fault):
        has_locks = bool({"lock_path", "lock_volume"} & set(self.setup.quirks))
        # Alone, a layer that was stacked or left would by chance be there to unmount.
        if "error_if_unmounted" in self.setup.quirks and (
                fault == "lie" if call.is_setup
                else fault.endswith("-after") and "stack" in self.setup.quirks):
            return False
        if fault == "hang-helper":
            # Without either lock, the test plugin's other calls wait for its helper.
            return has_locks and call.is_setup and call.volume not in self.node.hangs
        return call.volume not in self.node.hangs and (fault != "leak-lock" or has_locks)

    def _allows_event(self, name, arguments):
        node, setup = self.node, self.setup
        volume = arguments[0] if arguments else None
        return {
            "start-alone": lambda: not self.states,
            "add-nssup": lambda: self.without_nssup,
            "release": lambda: volume in node.hangs,
            "wake-helpers": lambda: node.orphaned_gates,
            "kill-daemon": lambda: node.rig.plugin.daemons(volume),
            # Alone, it would take a stacked layer from its user too, and so end that use.
            "lose-mount": lambda: node.is_mounted(*arguments) and not (
                "stack" in setup.quirks and any(key[0] == volume for key in node.users)),
            "use": lambda: node.is_mounted(*arguments) and arguments not in node.users,
            "leave": lambda: arguments in node.users,
            "outage": lambda: "disconnecting_daemon" in setup.quirks and setup.kind == "fuse"
            and volume not in node.outages,
            "reconnect": lambda: volume in node.outages,
            "shut-down": lambda: node.disk_mounts(volume),
        }.get(name, lambda: True)()

    def allows(self, step):
        if not isinstance(step, Calls):
            return bool(self._allows_event(*step))
        return all(self._allows_call(call)
                   and (not step.fault or self._allows_fault(call, step.fault))
                   and (len(step.calls) == 1 or not self.guard_against(call))
                   for call in step.calls)
