"""The plugin's side of its two links to a test: the journal it writes and the rules it reads.

Both are files in the data directory, so they cross containers and outlive the plugin.
selftests/rig/plugin.py is the other side.
"""

import fcntl
import json
import os
import signal
import time

from .attempt import attempt
from .errors import Refusal

# Habits of real plugins, and the methods that they change.
QUIRKS = {
    "stack": ["NodePublishVolume"],  # binds again although the target is mounted
    "bind_unmounted": ["NodePublishVolume"],  # binds the staging directory, mounted or not
    "demand_target": ["NodePublishVolume"],  # does not create the target
    "delete_recursively": ["NodeUnpublishVolume"],  # unmounts once, then deletes the whole target
    "error_if_unmounted": ["NodeUnpublishVolume", "NodeUnstageVolume"],
    "not_ready": ["Probe"],
}


class Control:
    def __init__(self, directory):
        self.rules = f"{directory}/rules"
        os.makedirs(self.rules, exist_ok=True)
        self.journal = os.open(f"{directory}/journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def record(self, event, **facts):
        line = json.dumps({"event": event, "time": time.monotonic(), **facts})
        os.write(self.journal, line.encode() + b"\n")

    def claim_rules(self, method, volume):
        """Returns the rules for this call, and uses up one of each rule's turns."""
        names = sorted(name for name in os.listdir(self.rules) if name.endswith(".rule"))
        return [rule for name in names if (rule := self._claim(name, method, volume))]

    def _claim(self, name, method, volume):
        try:
            file = open(f"{self.rules}/{name}", "r+")
        except FileNotFoundError:
            return None
        with file:
            fcntl.flock(file, fcntl.LOCK_EX)
            rule = json.loads(file.readline())
            if method not in rule["methods"] or rule["volume"] not in (None, volume):
                return None
            # Each use adds one byte after the rule's line.
            if rule["times"] is not None and len(file.read()) >= rule["times"]:
                return None
            file.seek(0, os.SEEK_END)
            file.write(".")
            return rule

    def obey(self, rules, when):
        for rule in rules:
            if rule.get("when") != when:
                continue
            if rule["action"] == "gate":
                self._wait_at_gate(rule["name"])
            elif rule["action"] == "attempt":
                raise Refusal("ABORTED", json.dumps(attempt(rule["code"])))
            elif rule["action"] == "fail":
                raise Refusal(rule["code"], rule["message"])
            elif rule["status"] is None:
                os.kill(os.getpid(), signal.SIGKILL)
                os._exit(128 + signal.SIGKILL)  # as PID 1, it cannot kill itself
            else:
                os._exit(rule["status"])

    def _wait_at_gate(self, name):
        """The test holds the gate's lock for as long as the gate is shut."""
        with open(f"{self.rules}/{name}.gate") as gate:
            self.record("gate", rule=name)
            fcntl.flock(gate, fcntl.LOCK_SH)
