"""The guest itself is what the other suites take it for."""

import os
import pathlib
import socket

import pytest

from . import HOST_ADDRESS
from ..rig import build, mounts

pytestmark = pytest.mark.timeout(900)


def write(path, durably):
    path.write_text("written")
    if durably:
        os.sync()


def greet(port):
    with socket.create_connection((HOST_ADDRESS, port)) as connection:
        connection.sendall(b"hello")


def test_machine(guest):
    guest.boot()
    assert guest.run("uname", "-r").stdout.startswith("6.1.")
    assert [entry.fs_type for entry in guest.call(mounts.at, "/sys/fs/cgroup")] == ["cgroup2"]
    assert guest.call(mounts.propagation, "/") == "shared"
    assert guest.run(build.nssup(), "--version").stdout.startswith("nssup ")
    with pytest.raises(AssertionError, match="FileNotFoundError"):
        guest.call(os.stat, "/absent")

    with socket.create_server((HOST_ADDRESS, 0)) as server:
        guest.call(greet, server.getsockname()[1])
        with server.accept()[0] as connection:
            assert connection.recv(5) == b"hello"

    stray = pathlib.Path("/etc/written-in-the-guest")
    for path in (stray, guest.shared / "file", guest.disk / "synced"):
        guest.call(write, path, durably=True)
    assert (guest.shared / "file").read_text() == "written"
    assert not stray.exists()

    guest.call(write, guest.disk / "unsynced", durably=False)
    guest.power_cut()
    guest.boot()
    assert guest.run("cat", guest.disk / "synced").stdout == "written"
    assert guest.run("cat", guest.disk / "unsynced", stray, status=1).stdout == ""
