"""The man pages and bash's completion, held against what the program says and takes."""

import re

import pytest

from selftests.rig import build, run

MANUAL = build.directory() / "manual"


def help_of(*words):
    return run(build.nssup(), *words, "--help").stdout


def commands():
    return re.findall(r"^  (\w+)", help_of().split("Commands:")[1].split("\n\n")[0], re.M)


def squeeze(text):
    return "".join(text.split())


def page(name):
    shown = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", MANUAL / f"{name}.8")
    assert shown.stderr == ""
    return shown.stdout


def complete(*words):
    return run("bash", "-c", '. "$0"; COMP_WORDS=(nssup "$@") COMP_CWORD=$#; '
               '_nssup nssup "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"',
               MANUAL / "nssup.bash", *words).stdout.split()


def test_each_page_says_what_help_says():
    for command in commands():
        said, shown = help_of(command), squeeze(page(f"nssup-{command}"))
        for part in re.split(r"\n\n|^nssup \w+:|Usage:|Options:|Example:|  --help, .*", said):
            assert squeeze(part) in shown


def test_the_first_page_has_the_commands_and_the_exit_statuses():
    shown = page("nssup")
    assert re.findall(r"nssup-(\w+)\(8\)", shown.split("SEE ALSO")[1]) == commands()
    statuses = shown.split("EXIT STATUS")[1]
    assert re.findall(r"^ +(\d\S*) ", statuses, re.M) == ["0", "1", "2", "126", "127", "128+N"]


def test_bash_offers_every_command_and_its_options():
    assert complete("") == [*commands(), "--help", "--version"]
    for command in commands():
        assert set(complete(command, "--")) == set(re.findall(r"^  (--[\w-]+)", help_of(command),
                                                              re.M))


@pytest.mark.parametrize("command", ["volume", "policy", "package", "flexvolume"])
def test_bash_offers_the_verbs_that_a_command_knows(command):
    refused = run(build.nssup(), command, "absent", *["name"] * (command == "volume"), status=2)
    known = re.split("there are|; use|one of", refused.stderr)[1]
    assert complete(command, "") == re.findall(r"\b(?!and\b|or\b)\w+", known)


@pytest.mark.parametrize("line, offered", [
    ("re", "recover"),
    ("help st", "status"),
    ("run --restart ", "always on-failure never"),
    ("run --restart = n", "never"),
    ("volume --json de", "detach delete"),
    ("volume --state-dir de", ""),
    ("volume create de", ""),
    ("run -- plugin --re", ""),
])
def test_bash_follows_the_command_line(line, offered):
    assert complete(*line.split(" ")) == offered.split()
