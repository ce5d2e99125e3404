"""The rules of docs/internals/architecture.md, held against the sources."""

import collections
import re

from selftests.rig import build

LAYERS = {"nsutil": set(), "proto": {"nsutil"}, "policy": {"nsutil"},
          "supervisor": {"nsutil", "proto", "policy"}}
# From the top down.
FOLDERS = ["cli", "tools", "container", "daemon", "api", "broker", "recovery", "volume", "plugin",
           "state", "worker", "keeper", "config"]

# Metaphors that the field's own words have replaced.
RETIRED = """ailment crew deed detour errand graft habit haven hearing landmark lane ledger lesson
    logbook mend omission patient peel reminder resident rung shield sight sighting site tenancy
    tenure territory vantage wish""".split()
# These are plain English in a comment.
RETIRED_IN_NAMES = [*RETIRED, "cover", "look_at", "raise", "seal", "stray", r"lower_\w+"]
# The kernel's and libraries'.
FOREIGN_NAMES = re.compile(r"raise|F_\w*SEAL\w*|\w*CAP_AMBIENT_RAISE|IFF_LOWER_UP|lanes")
TOKEN = re.compile(r"""(?P<comment>/\*.*?\*/|//[^\n]*)|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
                   r"|(?P<name>\w+)", re.S)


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


def test_no_two_types_share_a_name():
    places = collections.defaultdict(list)
    for path in sources():
        text = (build.TOP / path).read_text()
        for name in re.findall(r"\b(?:struct|enum|union) (\w+) \{", text):
            places[name].append(str(path))
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def holds(text, words):
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).lower()
    return re.findall(rf"(?<![a-z])(?:{'|'.join(words)})(?:s|es|ed|ing)?(?![a-z])", spaced)


def test_no_name_or_comment_holds_a_retired_metaphor():
    """Strings are left out, since released values are among them."""
    found = set()
    for path in sources() + sources("*.proto"):
        words = holds(str(path), RETIRED_IN_NAMES)
        for token in TOKEN.finditer((build.TOP / path).read_text()):
            if token["comment"]:
                words += holds(re.sub(r'"\w+"', "", token["comment"]), RETIRED)
            elif token["name"] and not FOREIGN_NAMES.fullmatch(token["name"]):
                words += holds(token["name"], RETIRED_IN_NAMES)
        found |= {f"{path}: {word}" for word in words}
    assert sorted(found) == []


def test_only_state_change_and_the_decoder_write_a_level_state():
    """Goes by the names under which the volume table and its users hold one."""
    texts = {str(path): TOKEN.sub(lambda token: token["name"] or " ",
                                  (build.TOP / path).read_text())
             for path in sources() if path.parts[0] == "supervisor"}
    body = re.search(r"struct level_state \{(.*?)\}", texts["supervisor/state/machine.h"], re.S)[1]
    members = "|".join(re.findall(r"(\w+)[,;]", body))
    held = "|".join({name for text in texts.values()
                     for name in re.findall(r"struct level_state (\w+);", text)})
    assigned = r"\s*(?:[-+|&^]?=(?!=)|\+\+|--)"
    write = re.compile("|".join([
        rf"[\w)\]](?:\.|->)(?:{held})\.(?:{members}){assigned}",
        rf"\b(?:\w*path|staging|target|scratch|managed)->(?:{held}){assigned}",
        r"=\s*\(struct level_state\)",
        r"(?<!const )struct level_state \*(?!state, enum state_event)"]))
    assert {path for path, text in texts.items() if write.search(text)} == {
        "supervisor/state/machine.c", "supervisor/state/checkpoint/decode.c"}
