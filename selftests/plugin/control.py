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

STAGE, UNSTAGE = "NodeStageVolume", "NodeUnstageVolume"
PUBLISH, UNPUBLISH = "NodePublishVolume", "NodeUnpublishVolume"
SETUP, TEARDOWN = [STAGE, PUBLISH], [UNPUBLISH, UNSTAGE]

# What real plugins do, and the methods that it changes. differential/drivers.py says who does.
QUIRKS = {
    "stack": [PUBLISH],  # binds again although the target is mounted
    "bind_unmounted": [PUBLISH],  # binds the staging directory, mounted or not
    "demand_target": [PUBLISH],  # does not create the target
    "delete_recursively": [UNPUBLISH],  # unmounts once, then deletes the whole target
    "error_if_unmounted": TEARDOWN,
    "not_ready": ["Probe"],
    "lock_path": SETUP + TEARDOWN,  # ABORTED while another call works on the path
    "lock_volume": SETUP + TEARDOWN,  # ABORTED while another call works on the volume
    "leak_lock": SETUP + TEARDOWN,  # a call that fails keeps either lock until a restart
    "parse_target": [PUBLISH],  # INTERNAL for a target that is not laid out as kubelet's are
    "symlink_target": [PUBLISH],
    "leave_target": [UNPUBLISH],  # does not remove the directory
    "ignore_readonly": [PUBLISH],
    "rotate_in_target": [PUBLISH],  # mounts a tmpfs, and writes its secrets there at each publish
    "force_readonly": [PUBLISH],  # as with a write-protected device
    "stat_before_setup": SETUP,  # INTERNAL on a broken mount, which it never repairs
    "stat_before_teardown": TEARDOWN,  # INTERNAL on a broken mount, which it never unmounts
    "keep_broken_mount": SETUP,  # takes any mount for a good one
    "fail_after_clearing": SETUP,  # unmounts a broken mount, and leaves the rest to a retry
    "remember_stage": [STAGE, PUBLISH, UNSTAGE],  # answers a repeated stage from memory
    "stage_at_publish": [PUBLISH],  # stages a volume that it does not remember
    "secret_names_data": SETUP,  # mounts the files of the volume in the secret "remote"
    "context_names_data": SETUP,  # mounts the files of the volume in the context's "source"
    "mount_no_disk": SETUP,  # binds a directory of the node in place of the volume
    "disconnecting_daemon": SETUP,  # its FUSE daemon answers ENOTCONN during an outage
    "chroot_helper": SETUP,  # runs its mount helper through chroot
    "mount_to_create": ["CreateVolume"],  # mounts the share in a working directory
    "check_parameters": ["CreateVolume"],  # INTERNAL for a parameter that it does not know
}


class Control:
    def __init__(self, directory):
        self.rules = f"{directory}/rules"
        os.makedirs(self.rules, exist_ok=True)
        self.journal = os.open(f"{directory}/journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def record(self, event, **facts):
        line = json.dumps({"event": event, "time": time.monotonic(), **facts})
        os.write(self.journal, line.encode() + b"\n")

    def claim_rules(self, method, volume, path=None):
        """Returns the rules for this call, and uses up one of each rule's turns."""
        names = sorted(name for name in os.listdir(self.rules) if name.endswith(".rule"))
        return [rule for name in names if (rule := self._claim(name, method, volume, path))]

    def _claim(self, name, method, volume, path):
        try:
            file = open(f"{self.rules}/{name}", "r+")
        except FileNotFoundError:
            return None
        with file:
            fcntl.flock(file, fcntl.LOCK_EX)
            rule = json.loads(file.readline())
            if method not in rule["methods"] or rule["volume"] not in (None, volume):
                return None
            if rule["path"] not in (None, path):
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

    def helper_gates(self, rules):
        """The start of a command line that waits at each gate for mount helpers."""
        return [word for rule in rules if rule.get("when") == "helper"
                for word in ("flock", "--shared", "--close", f"{self.rules}/{rule['name']}.gate")]

    def _wait_at_gate(self, name):
        """The test holds the gate's lock for as long as the gate is shut."""
        with open(f"{self.rules}/{name}.gate") as gate:
            self.record("gate", rule=name)
            fcntl.flock(gate, fcntl.LOCK_SH)
