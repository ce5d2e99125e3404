"""scripts/demo, as a user runs it."""

import re

import pytest

from selftests.rig import build, manual, run


@pytest.mark.root
@pytest.mark.native
@pytest.mark.needs("clone")
def test_demo_shows_the_failure_and_the_cure():
    build.make("release")
    shown = run(build.TOP / "scripts/demo", cwd="/", timeout=240).stdout
    story = [
        r"no_new_privs off",
        r"staging path /data/staged/db does not exist on node",
        r"writing as 1000:999: Permission denied",
        r"no_new_privs on, [1-9]\d* seccomp",
        r"/dev/loop\d+ is mounted on \S+/db, type ext4",
        r"drwxrwsr-x 1000:999 \.\n",
        r"1000:999 hello",
        r"nothing is left",
    ]
    assert re.search(".*".join(story), shown, re.DOTALL), shown
    quoted = manual.shown("README.md", "kill -9", "text").splitlines()
    assert re.search(".*".join(map(re.escape, quoted)), shown, re.DOTALL), shown
