"""A short differential search, and that the search repeats and would notice what it looks for."""

import pathlib
import re
import sys
import tempfile

import pytest

from selftests.differential.drivers import DRIVERS, Setup
from selftests.differential.search import FAULTS
from selftests.plugin.control import QUIRKS
from selftests.rig import build, run

pytestmark = [pytest.mark.root, pytest.mark.native, pytest.mark.timeout(900)]

# Each driver as it is, then each again with a chance of another quirk and other options.
SEEDS = [pytest.param(seed, marks=[pytest.mark.needs("alter")]
                      * ("workloads" in Setup.of(seed).options))
         for seed in range(2 * len(DRIVERS))]


def differential(*options, nssup_build=None, status=0):
    # Under pytest the rig would print the logs of every run, and bury the steps.
    return run("env", "-u", "PYTEST_CURRENT_TEST", sys.executable, "-m", "selftests.differential",
               *options, cwd=build.TOP, env={"NSSUP_BUILD": nssup_build or build.directory()},
               timeout=880, status=status)


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_succeeds_alone_succeeds_behind_nssup(seed):
    done = differential("--seeds", seed)
    assert int(re.search(r"(\d+) calls had to succeed", done.stdout)[1]) > 0


def test_a_call_succeeds_once_the_helper_that_held_it_back_is_ended():
    done = differential("--seeds", 46, "--steps",
                        "publish a 2 hang-helper; kill-plugin; publish a 2")
    assert "1 were refused because a helper" in done.stdout


def test_every_quirk_is_played():
    # The first is a fault of single calls. The others give no data that a search could write.
    unplayed = {"leak_lock", "force_readonly", "rotate_in_target"}
    assert {name for driver in DRIVERS for name in driver.quirks} == set(QUIRKS) - unplayed


def test_a_seed_fixes_the_steps_and_what_the_plugin_alone_answers():
    first, second = (differential("--seeds", 2, "--length", 30, "--verbose", status=None).stdout
                     for _ in range(2))
    steps = [re.findall(r"^    .*", text, re.MULTILINE) for text in (first, second)]
    assert steps[0] and steps[0] == steps[1]


@pytest.fixture
def worse_build():
    """Its nssup refuses the targets of pod 3. It is not under /run, which each run empties."""
    with tempfile.TemporaryDirectory() as directory:
        program = pathlib.Path(directory, "nssup")
        program.write_text(f"""#!/bin/bash
            for word; do
                case $word in
                */targets) words+=("$word/pods/1" --target-root "$word/pods/2") ;;
                *) words+=("$word") ;;
                esac
            done
            exec {build.nssup()} "${{words[@]}}"
            """)
        program.chmod(0o755)
        yield directory


def test_a_difference_is_found_shrunk_and_replayed(worse_build):
    found = differential("--seeds", "0-9", "--length", 8, "--without", *FAULTS,
                         nssup_build=worse_build, status=1).stdout
    assert "publish fails with INVALID_ARGUMENT" in found
    seed, steps = re.search(r"--seeds (\d+) --steps '(.*)'", found).groups()
    assert re.fullmatch("(stage [ab]; )?publish [ab] 3", steps)
    differential("--seeds", seed, "--steps", steps, nssup_build=worse_build, status=1)
    differential("--seeds", seed, "--steps", steps)
