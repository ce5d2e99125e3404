"""Reads a checkpoint without nssup's code, and shows one to nssup."""

import json
import os
import pathlib
import re
import struct
import subprocess
import zlib

from google.protobuf import descriptor_pb2, message_factory

from selftests.rig import mounts

HEADER_SIZE = 16
FRAME = re.compile(rb"\xfa\xfb\xfc([^\xfd]*)\xfd")
ROOTS = pathlib.Path("/run/released")


def record_class(folder):
    """By the release's own checkpoint.proto, so that a field that has moved shows."""
    compiled = subprocess.check_output(["protoc", "-o/dev/stdout", "checkpoint.proto"], cwd=folder)
    files = descriptor_pb2.FileDescriptorSet.FromString(compiled).file
    return message_factory.GetMessages(files)["nssup.checkpoint.Record"]


def records(data, kind):
    for frame in FRAME.finditer(data, HEADER_SIZE):
        body = re.sub(rb"\xf9(.)", lambda pair: bytes([pair[1][0] - 0x30 + 0xf9]), frame[1])
        assert struct.unpack("<II", body[:8]) == (len(body) - 8, zlib.crc32(body[8:], 1))
        record = kind.FromString(body[8:])
        record.DiscardUnknownFields()
        yield record


def meaning(data, kind):
    """The records that nothing has superseded or removed."""
    live = {}
    for record in records(data, kind):
        which = record.WhichOneof("kind")
        body = getattr(record, which)
        if which == "volume":
            key, gone = body.name or body.id, not body.sites and not body.HasField("managed")
        elif which == "directory":
            key, gone = body.path, body.state == body.REMOVED
        elif which == "deed":
            key, gone = body.number, not body.point
        else:
            key, gone = None, False
        live[which, key] = None if gone else body
    return {key: body for key, body in live.items() if body is not None}


def prefixes(path):
    """The file as a crash would have left it after each of its records."""
    data = path.read_bytes()
    return [data[:frame.end()] for frame in FRAME.finditer(data, HEADER_SIZE)]


def move_roots(rig):
    """A checkpoint names its roots, so they must be the same in every run."""
    rig.staging_root = mounts.tmpfs(ROOTS / "staging", "shared")
    rig.target_root = mounts.tmpfs(ROOTS / "targets", "shared")
    rig.csi = rig.client()


def install(rig, data):
    rig.state_dir.mkdir(exist_ok=True)
    (rig.state_dir / "checkpoint").write_bytes(data)


def reports(rig, path):
    """What status and recover say of each prefix after a reboot: those parts that have changed."""
    move_roots(rig)
    rig.reboot()
    # Otherwise nssup would not judge the volumes from a namespace that it does not know.
    here = {"NSSUP_PID": os.getpid()}
    changes, before = [], []
    for count, data in enumerate(prefixes(path), 1):
        install(rig, data)
        status, plan = (json.loads(rig.nssup(*words, "--json", env=here, status=None).stdout)
                        for words in (["status"], ["recover", "--dry-run"]))
        del status["plugin"]["pid"]
        now = [{"volume": volume} for volume in status.pop("volumes")] + [{"status": status}]
        # A reason is prose, which may be reworded.
        now += [{"step": step | {"reason": bool(step["reason"])}} for step in plan["steps"]]
        now += [{"orphan": orphan} for orphan in plan["orphans"]]
        changes += [{"records": count, **part} for part in now if part not in before]
        before = now
    return changes
