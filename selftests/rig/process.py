"""Running programs: to their end, or in the background with a captured log."""

import contextlib
import os
import pathlib
import re
import signal
import socket
import subprocess

from .wait import PATIENCE, wait_for


def _environment(additions):
    return {**os.environ, **{name: str(value) for name, value in (additions or {}).items()}}


def run(*command, status=0, env=None, timeout=PATIENCE, **options):
    """Runs a command and checks its exit status, unless `status` is None. `env` adds variables."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          errors="surrogateescape", env=_environment(env), timeout=timeout,
                          **options)
    assert status in (None, done.returncode), f"{command}:\n{done.stdout}{done.stderr}"
    return done


def run_as(uid, gid, *command, **options):
    return run(*command, user=uid, group=gid, extra_groups=[], cwd="/", **options)


def accepts(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def is_alive(pid):
    """False once every thread has ended, reaped or not."""
    try:
        status = pathlib.Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
    return not ("\nState:\tZ" in status and "\nThreads:\t1\n" in status)


def processes():
    """Maps the id of each live process in the test's namespace to its arguments."""
    found = {}
    for entry in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if is_alive(entry.name):
                found[int(entry.name)] = os.fsdecode((entry / "cmdline").read_bytes()).split("\0")
    return found


def workers():
    return [pid for pid, words in processes().items() if "--internal-worker" in words]


def kill(pid, wait=True):
    """kill -9, and wait until it has ended."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    if wait:
        wait_for(lambda: not is_alive(pid), f"process {pid} to end")


def wait_stopped(pid):
    wait_for(lambda: all("\nState:\tT" in (task / "status").read_text()
                         for task in pathlib.Path(f"/proc/{pid}/task").iterdir()),
             f"process {pid} to stop")


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_stopped(pid)


class Process:
    """A program in the background. Each start has a new log, for both of its outputs."""

    def __init__(self, command, log_stem, env=None, **options):
        self.command = [str(word) for word in command]
        self.env = env
        self.options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
        self.log_stem = log_stem
        self.log_paths = []
        self.popen = None

    def start(self):
        self.log_paths.append(pathlib.Path(f"{self.log_stem}.{len(self.log_paths) + 1}"))
        with open(self.log_paths[-1], "ab") as log:
            self.popen = subprocess.Popen(self.command, env=_environment(self.env), stdout=log,
                                          stderr=log, **self.options)
        return self

    @property
    def pid(self):
        return self.popen.pid

    @property
    def running(self):
        return self.popen.poll() is None

    @property
    def log(self):
        return self.log_paths[-1].read_text(errors="replace")

    def wait_until(self, condition, what=None, timeout=PATIENCE):
        """Like wait_for(), but fails at once if the program ends first."""
        def check():
            running = self.running
            result = condition()
            assert result or running, f"ended ({self.popen.returncode}) before {what}:\n{self.log}"
            return result

        return wait_for(check, what, timeout)

    def wait_log(self, pattern, count=1):
        """Waits for the count-th match of a regular expression, and returns it."""
        return self.wait_until(lambda: list(re.finditer(pattern, self.log))[count - 1:],
                               f"{pattern!r} in the log")[0]

    def wait_listening(self, path):
        self.wait_until(lambda: accepts(path), f"listening on {path}")

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self):
        """Returns the exit status, or minus the signal."""
        return self.popen.wait(PATIENCE)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        return self.wait()
