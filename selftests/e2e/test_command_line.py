"""Help, usage errors, and the three sources of options, as a user meets them."""

import json
import os
import re
import shlex
import stat
import subprocess

import pytest

from selftests.rig import build


def nssup(*words, stdout=subprocess.PIPE, stdin=None, **variables):
    return subprocess.run([build.nssup(), *words], env=variables, input=stdin, stdout=stdout,
                          stderr=subprocess.PIPE, text=True, check=False)


def commands():
    listing = nssup("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return [line.split()[0] for line in listing.splitlines()]


def test_help_and_version_work_everywhere():
    assert {"run", "own"} <= set(commands())
    for words in [[], *([command] for command in commands())]:
        shown = nssup(*words, "--help", NSSUP_CONFIG="/absent")
        assert (shown.returncode, shown.stderr) == (0, "")
        assert "Usage: nssup" in shown.stdout and "Example:\n  nssup " in shown.stdout
        assert shown.stdout == nssup("help", *words).stdout == nssup(*words, "-h").stdout
        assert re.fullmatch(r"nssup \d+\.\d+\.\d+\n", nssup(*words, "--version").stdout)


def test_each_command_takes_the_options_that_the_manual_gives_it():
    page = (build.TOP / "docs/reference/configuration.md").read_text().split("## Values")[0]
    documented = {command: set() for command in commands()}
    for option, cell in re.findall(r"^\| `--([a-z-]+)[^|]*\| ([^|]+) \|", page, re.M):
        cell = cell.replace("node", "`run`, `recover`, `volume`")
        for command in documented if cell == "all" else re.findall(r"`([a-z]+)", cell):
            documented[command].add(option)
    documented["package"] |= documented["run"] | documented["hook"]
    documented["hook"] |= documented["run"] | documented["prepare"]
    documented["policy"] |= documented["run"]
    for command in ("hook", "package"):
        documented[command].remove("pid")
    assert documented == {
        command: set(re.findall(r"^  --([a-z-]+)[ \n]", nssup(command, "--help").stdout, re.M))
        for command in documented}


def test_examples_get_past_the_parser():
    for command in commands():
        examples = nssup(command, "--help").stdout.split("Example:\n")[1]
        for example in examples.replace("\\\n", "").splitlines():
            # The file is read last, and stops the command before it does anything.
            refused = nssup(*shlex.split(example)[1:], NSSUP_CONFIG="/absent")
            assert "NSSUP_CONFIG: cannot read '/absent'" in refused.stderr


@pytest.mark.parametrize("words, message", [
    ("", "Usage: nssup COMMAND"),
    ("rnu", "unknown command 'rnu'; did you mean 'run'?"),
    ("--json own", "expected a command before '--json'"),
    ("own", "missing argument; usage: nssup own DIR"),
    ("own /absent --fsgroup 1", "unknown option '--fsgroup'; did you mean --fs-group?"),
    ("own /absent -owner 1", "did you mean --owner?"),
    ("own /absent --listen x", "'nssup own' does not take --listen"),
    ("own /absent --owner 1", "No such file or directory; check the path"),
    ("package oci /absent --size 1G", "'nssup package oci' does not take --size"),
    ("volume create v --mount-flag password=\udcff", "error: --mount-flag: value 1 is not UTF-8"),
    ("run", "no plugin to start"),
    ("run plugin --flag", "the plugin's command line goes after '--'"),
    ("run --restart maybe -- x --help", "--restart: 'maybe' is not one of always|on-failure|never"),
    ("run --listen tcp://:1 -- x", "--listen: 'tcp://:1' is not a Unix socket"),
])
def test_wrong_usage(words, message):
    refused = nssup(*words.split())
    assert (refused.returncode, refused.stdout) == (2, "")
    assert message in refused.stderr


def test_option_beats_variable_beats_file(tmp_path):
    def mode(*words, **variables):
        done = nssup("own", tmp_path, "--config", "/dev/stdin", *words, **variables,
                     stdin="\ufeffmode: 0711\r\nrestart: never\r\n")
        assert done.returncode == 0, done.stderr
        return stat.S_IMODE(tmp_path.stat().st_mode)

    assert mode("--mode", "700", NSSUP_MODE="750") == 0o700
    assert mode(NSSUP_MODE="750") == 0o750
    assert mode(NSSUP_MODE="") == 0o711


def test_error_in_a_file_is_logged_in_the_chosen_format(tmp_path):
    config = tmp_path / "con\nfig.yaml"
    config.write_text("# ids\nowner: postgres\n")
    refused = nssup("own", tmp_path, "--config", config, NSSUP_LOG_FORMAT="json")
    assert refused.returncode == 2
    assert "con\\nfig.yaml:2: owner" in json.loads(refused.stderr)["msg"]


def test_only_misspelt_variables_are_warned_of(tmp_path):
    done = nssup("own", tmp_path, "--mode", "700", NSSUP_FSGROUP=str(os.getgid()),
                 NSSUP_PEERS="/x", NSSUP_PORT="tcp://x", NSSUP_OWNER_SERVICE_HOST="x",
                 NSSUP_RESTART="maybe", NSSUP_FORCE="1")
    assert done.returncode == 0
    assert [line for line in done.stderr.splitlines() if "NSSUP_" in line] == [
        "nssup: warn: ignoring the unknown variable NSSUP_FSGROUP; did you mean NSSUP_FS_GROUP?"]


def test_lost_output_is_a_failure():
    with open("/dev/full", "w") as full:
        failed = nssup("--version", stdout=full)
    assert failed.returncode == 1 and "cannot write to standard output" in failed.stderr
