"""Calls a function in new mount, process and network namespaces, and clears up after it.

    caller -> keeper -> init -> the function

The keeper is in the new mount namespace but outside the process namespace. When init ends, the
kernel ends everything below it; the keeper then detaches the loop devices, which no namespace
holds. Without root there is nothing to protect, and the function only gets its own process.
"""

import contextlib
import fcntl
import os
import pathlib
import pickle
import signal
import socket
import struct
import sys
import tempfile
import traceback

from ..plugin import kernel

CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET = 0x20000, 0x20000000, 0x40000000
PR_SET_PDEATHSIG = 1
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
LOOP_CLR_FD, LOOP_GET_STATUS64 = 0x4C01, 0x4C05
FITHAW = 0xC0045878
SCRATCH_PREFIX = "/run/nssup-test-"

_scratch = None


class Died(Exception):
    pass


def scratch():
    """An empty directory that ends with the namespaces; as root, a private tmpfs."""
    assert _scratch, "not inside isolation.call()"
    return _scratch


def make_scratch():
    """For call(), and for a virtual machine, which needs no namespaces."""
    global _scratch
    _scratch = pathlib.Path(SCRATCH_PREFIX + os.urandom(4).hex())
    _scratch.mkdir()
    kernel.mount("scratch", _scratch, "tmpfs", data="mode=755")


def _is_backed_by_scratch(fd):
    status = fcntl.ioctl(fd, LOOP_GET_STATUS64, bytes(232))
    return struct.unpack_from("Q", status)[0] == scratch().stat().st_dev


def _own_loop_devices():
    """Yields each loop device whose file is on the scratch tmpfs, held open so it stays ours."""
    for device, file in kernel.loop_devices().items():
        if file.startswith(SCRATCH_PREFIX) and not file.startswith(f"{scratch()}/"):
            continue  # another test's, whose detach would be put off while it is open here
        with contextlib.suppress(OSError), open(device, "rb", buffering=0) as fd:
            if _is_backed_by_scratch(fd):
                yield device, fd


def loop_devices():
    return [device for device, _ in _own_loop_devices()]


def detach_loop_devices():
    for _, fd in _own_loop_devices():
        with contextlib.suppress(OSError):
            fcntl.ioctl(fd, LOOP_CLR_FD)


def _thaw():
    """No signal ends a process that waits for a frozen disk. disk.frozen() leaves the link."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(os.open(scratch() / "frozen", os.O_RDONLY), FITHAW)


def _fork(function):
    """Returns the id of a child that exits with function's result."""
    sys.stdout.flush()
    sys.stderr.flush()
    if pid := os.fork():
        return pid
    status = 1
    try:
        status = function() or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _wait(pid):
    """Reaps children until that one ends, and returns its status as a shell would."""
    while True:
        ended, status = os.wait()
        if ended == pid:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _init(function):
    kernel.libc("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)
    kernel.mount("proc", "/proc", "proc")
    return _wait(_fork(function))


def _supervise(function, limit):
    """Runs function in a child, and ends it at the limit or when told to."""
    stops = {signal.SIGALRM, signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

    def child():
        # nohup and a shell's & ignore these, and every program of a test would inherit that.
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        return function()

    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    kernel.libc("prctl", PR_SET_PDEATHSIG, signal.SIGTERM)
    pid = _fork(child)

    def end(*_):
        os.kill(pid, signal.SIGKILL)
        _thaw()

    for number in stops:
        signal.signal(number, end)
    signal.alarm(int(limit))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
    status = _wait(pid)
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    return status


def _keep(function, limit):
    global _scratch
    if os.geteuid() != 0:
        with tempfile.TemporaryDirectory(prefix="nssup-test-") as directory:
            _scratch = pathlib.Path(directory)
            return _supervise(function, limit)

    kernel.libc("unshare", CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET)
    kernel.mount(None, "/", flags=kernel.MS_REC | kernel.MS_PRIVATE)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    kernel.mount("run", "/run", "tmpfs", data="mode=755")
    kernel.mount("shm", "/dev/shm", "tmpfs")  # packages keep secrets there
    make_scratch()
    try:
        return _supervise(lambda: _init(function), limit)
    finally:
        _thaw()
        detach_loop_devices()


def call(function, limit=0):
    """Returns function's result. Raises Died if it raises, crashes or takes `limit` seconds."""
    with tempfile.TemporaryFile() as result:
        def answer():
            pickle.dump(function(), result)
            result.flush()

        _, status = os.waitpid(_fork(lambda: _keep(answer, limit)), 0)
        if status:
            raise Died("the isolated process crashed or ran out of time: status "
                       f"{os.waitstatus_to_exitcode(status)}")
        result.seek(0)
        return pickle.load(result)
