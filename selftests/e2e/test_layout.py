"""The rules of docs/internals/architecture.md, held against the sources."""

import re

from selftests.rig import build

LAYERS = {"nsutil": set(), "proto": {"nsutil"}, "policy": {"nsutil"},
          "supervisor": {"nsutil", "proto", "policy"}}
# From the top down.
FOLDERS = ["cli", "tools", "container", "daemon", "api", "broker", "recovery", "volume", "plugin",
           "state", "worker", "config"]


def sources(pattern="*.[ch]"):
    return [path.relative_to(build.TOP) for layer in LAYERS
            for path in (build.TOP / layer).rglob(pattern)]


def includes():
    return [(str(path), included) for path in sources()
            for included in re.findall(r'^#include "(.+)"', (build.TOP / path).read_text(), re.M)]


def uses(part_of):
    graph = {}
    for source, included in includes():
        if part_of(source) != part_of(included):
            graph.setdefault(part_of(source), set()).add(part_of(included))
    return graph


def test_a_layer_uses_only_those_below_it():
    assert uses(lambda path: path.split("/")[0]) == {name: below for name, below in LAYERS.items()
                                                     if below}


def test_a_folder_of_the_program_includes_only_those_below_it():
    def depth(path):
        return FOLDERS.index(path.split("/")[1])

    assert [(source, included) for source, included in includes()
            if included.startswith("supervisor/") and depth(included) < depth(source)] == []


def test_every_folder_of_the_program_is_described_in_that_order():
    page = (build.TOP / "docs/internals/architecture.md").read_text()
    assert {path.parts[1] for path in sources() if path.parts[0] == "supervisor"} == set(FOLDERS)
    assert [name for name in re.findall(r"^\| `(\w+)/` \|", page, re.M)
            if name not in LAYERS] == FOLDERS


def test_every_header_begins_with_its_manual():
    assert [path for path in sources("*.h")
            if not (build.TOP / path).read_text().startswith(f"/* {path.name}: ")] == []
