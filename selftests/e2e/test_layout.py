"""The rules of docs/internals/architecture.md, held against the sources."""

import graphlib
import re

from selftests.rig import build

LAYERS = {"nsutil": set(), "proto": {"nsutil"}, "policy": {"nsutil"},
          "supervisor": {"nsutil", "proto", "policy"}}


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


def test_the_folders_of_the_program_include_one_way():
    graph = uses(lambda path: path.split("/")[1 if path.startswith("supervisor/") else 0])
    assert list(graphlib.TopologicalSorter(graph).static_order())[-1] == "cli"


def test_every_folder_of_the_program_is_described():
    page = (build.TOP / "docs/internals/architecture.md").read_text()
    folders = {path.parts[1] for path in sources() if path.match("supervisor/*/*")}
    assert folders and {name for name in folders if f"`{name}/`" not in page} == set()


def test_every_header_begins_with_its_manual():
    assert [path for path in sources("*.h")
            if not (build.TOP / path).read_text().startswith(f"/* {path.name}: ")] == []
