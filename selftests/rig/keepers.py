"""Keepers, and workloads that are to notice no death."""

import contextlib
import errno
import os
import pathlib
import re
import sys

from . import kept_workload, process
from .volumes import target_status
from .wait import wait_for


def keepers():
    found = []
    for pid in process.processes():
        with contextlib.suppress(OSError):
            if pathlib.Path(f"/proc/{pid}/comm").read_text() == "nssup-keeper\n":
                found.append(pid)
    return found


def waiting_threads(*functions):
    """How many of the one keeper's threads wait in a kernel function that is named like these."""
    keeper, = keepers()
    count = 0
    for task in pathlib.Path(f"/proc/{keeper}/task").iterdir():
        with contextlib.suppress(OSError):
            count += bool(re.search("|".join(functions), (task / "wchan").read_text()))
    return count


def read_anew(file):
    """The start of an open file or a descriptor, from the daemon and not from the page cache."""
    fd = file if isinstance(file, int) else file.fileno()
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    return os.pread(fd, 100, 0)


def wait_resumed(rig, volume, deaths):
    """Returns what `status` says of the target's keeper."""
    def resumed():
        target = target_status(rig, volume)
        keeper = target["keeper"]
        return (target["health"] == "ok" and keeper["state"] == "serving"
                and keeper["daemon_deaths"] == deaths and keeper)

    return wait_for(resumed, f"the keeper to serve after {deaths} deaths")


def assert_nothing_left(rig):
    rig.assert_no_leaks()
    wait_for(lambda: not keepers(), "the keepers to end")
    assert list(rig.state_dir.glob("keeper-*")) == []


def serve_webdav(rig):
    """Returns the directory behind a WebDAV server, and its URL."""
    served = rig.dir / "served"
    served.mkdir()
    rig.spawn("rclone", "serve", "webdav", "--config", "/dev/null", "--addr", "127.0.0.1:8080",
              served).wait_log("started on")
    return served, "http://127.0.0.1:8080"


class Workloads:
    """A reader and a writer, each with a private bind of the target and no other of the rig's."""

    def __init__(self, rig, target):
        point = rig.dir / "private"
        point.mkdir(exist_ok=True)
        script = 'mount --bind "$1" "$2" && umount -l "$3" "$4" && shift 4 && exec "$@"'
        self.reader, self.writer = (
            rig.spawn("unshare", "--mount", "--propagation", "private", "sh", "-c", script, "sh",
                      target, point, rig.target_root, rig.staging_root,
                      sys.executable, kept_workload.__file__, role, point)
            for role in ("read", "write"))
        self.go_on()

    def go_on(self):
        for workload, word in ((self.reader, "round"), (self.writer, "acknowledged")):
            workload.wait_log(word, workload.log.count(word) + 2)

    def finish(self, stored):
        """`stored` is the directory in which the daemon keeps the volume. Returns how many files
        were acknowledged, and how many were not."""
        self.go_on()
        self.reader.kill()
        self.writer.kill()
        names = re.findall(r"^acknowledged (\S+)\n", self.writer.log, re.M)
        failures = re.findall(r"^failed \S+ (\d+)\n", self.writer.log, re.M)
        assert [name for name in names if (stored / "work" / name).read_bytes()
                != kept_workload.content(name, kept_workload.size_of(name))] == []
        assert set(failures) <= {str(errno.EIO)}
        return len(names), len(failures)
