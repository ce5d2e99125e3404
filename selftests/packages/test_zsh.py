"""The installed completion, in an interactive zsh."""

import contextlib
import os
import pty
import subprocess

import pytest

from ..rig import installed, wait_for


@pytest.mark.parametrize("typed, completed", [
    ("reco", "recover"),
    ("run --orchestrator=sw", "run --orchestrator=swarm"),
    ("volume --json unp", "volume --json unpublish"),
    ("own --fs-group-ch", "own --fs-group-change="),
    ("status --config a-", "status --config a-file"),
])
def test_tab(tmp_path, typed, completed):
    prefix = installed.install(tmp_path / "prefix")
    (tmp_path / "a-file").touch()
    (tmp_path / ".zshrc").write_text(f"""
        fpath=({prefix}/share/zsh/site-functions $fpath)
        autoload compinit && compinit -D -u
        nssup() {{ print -r -- "$@" >draft && mv draft line }}
        PS1='ready> '""")
    terminal, its_end = pty.openpty()
    os.set_blocking(terminal, False)
    screen = bytearray()

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            screen.extend(os.read(terminal, 65536))
        return text in screen

    shell = subprocess.Popen(["setsid", "--ctty", "zsh", "--no-globalrcs"], stdin=its_end,
                             stdout=its_end, stderr=its_end, cwd=tmp_path,
                             env={"PATH": "/usr/bin", "ZDOTDIR": tmp_path, "TERM": "vt100"})
    wait_for(lambda: shows(b"ready> "), "the prompt")
    os.write(terminal, f"nssup {typed}\t--end\n".encode())
    wait_for(lambda: shows(b"") and (tmp_path / "line").exists(), "the command to run")
    shell.kill()
    assert (tmp_path / "line").read_text().removesuffix("--end\n").strip() == completed
