"""The command line and output of `nssup own`."""

import contextlib
import os
import pty
import re

import pytest

from selftests.rig import build, run, trees


@pytest.mark.parametrize("option, value, why", [
    ("--owner", "-1", "is negative"), ("--fs-group", "-1", "is negative"),
    ("--owner", "4294967295", "is too large"), ("--fs-group", "4294967296", "is too large"),
    ("--fs-group", "18446744073709551617", "is too large"),
    ("--owner", "postgres", "is not a number"), ("--fs-group", "1e3", "is not a number"),
    ("--fs-group", "0x10", "is not a number"), ("--owner", "1 2", "is not a number"),
    ("--mode", "0778", "is not a mode"), ("--mode", "17777", "is not a mode"),
    ("--mode", "g+w", "is not a mode"), ("--fs-group-change", "Root", "is not Always")])
def test_a_bad_value_is_refused_by_name(tmp_path, option, value, why):
    done = run(*trees.command(tmp_path, option, value), status=2)
    assert f"{option}: '{value}' {why}" in done.stderr


def test_wrong_usage(tmp_path):
    assert "give --owner" in run(build.nssup(), "own", tmp_path, status=2).stderr
    assert "No such file" in run(*trees.command(tmp_path / "none"), status=2).stderr
    (tmp_path / "file").touch()
    assert "Not a directory" in run(*trees.command(tmp_path / "file"), status=2).stderr


@pytest.mark.root
def test_values_as_people_write_them(tmp_path):
    wish = {"NSSUP_OWNER": "010", "NSSUP_FS_GROUP": " 20\r", "NSSUP_MODE": "0o2750",
            "NSSUP_FS_GROUP_CHANGE": "ROOTONLY"}
    run(build.nssup(), "own", tmp_path, env=wish)
    assert trees.entry(tmp_path) == (10, 20, 0o2750)


@pytest.mark.root
def test_the_summary_is_one_line_and_a_pipe_gets_no_progress(tmp_path):
    root = trees.directory(tmp_path / "a\nb", files=2)
    done = run(*trees.command(root, prefix=trees.traced("fchownat:delay_exit=150ms")))
    assert re.fullmatch(rf"{tmp_path}/a\\nb: done: 3 seen, 3 changed, 0 failed in [\d.]+ s\n",
                        done.stdout)
    assert done.stderr == ""


@pytest.mark.root
def test_a_terminal_gets_a_progress_line(tmp_path):
    root = trees.directory(tmp_path / "tree", files=1000)
    command = trees.command(root, prefix=trees.traced("fchownat:delay_exit=100ms"))
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvp(command[0], [str(word) for word in command])
    shown = b""
    while b"failed in" not in shown:
        shown += os.read(terminal, 4096)
    os.write(terminal, b"\x03")
    with contextlib.suppress(OSError):
        while more := os.read(terminal, 4096):
            shown += more
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1
    assert re.match(rb"\r\d+ seen, \d+ changed, 0 failed in .*\r\x1b\[K\S+: cancelled", shown)
