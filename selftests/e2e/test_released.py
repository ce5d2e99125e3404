"""Today's program against what each release wrote and printed. It may add, but drop nothing."""

import errno
import json

import pytest

from selftests.released import DATA, checkpoint, interface
from selftests.rig import build

NEEDS = {"workload": pytest.mark.needs("alter", "enter")}
# The facts that were changed on purpose, and what stands for each today.
CHANGED = {f"{command} --probe defaults to fuse": f"{command} --probe defaults to all"
           for command in ("hook", "package", "policy", "run")}


def each(pattern):
    return pytest.mark.parametrize("path", [
        pytest.param(path, id=f"{path.parent.name}-{path.stem}", marks=NEEDS.get(path.stem, ()))
        for path in sorted(DATA.glob(f"*/{pattern}"))])


def without_additions(now, then):
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_additions(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list):
        return [*map(without_additions, now, then), *now[len(then):]]
    return now


def declared(descriptor):
    """Every field below a message; an enum's once for each value but the default."""
    for field in descriptor.fields:
        if field.enum_type:
            yield from ((field.full_name, value.number) for value in field.enum_type.values[1:])
        else:
            yield field.full_name, None
        if field.message_type:
            yield from declared(field.message_type)


def written(message):
    for field, value in message.ListFields():
        yield field.full_name, value if field.enum_type else None
        if field.message_type:
            for part in value if field.label == field.LABEL_REPEATED else [value]:
                yield from written(part)


@each("checkpoint.proto")
def test_the_samples_hold_every_field_and_value(path):
    kind = checkpoint.record_class(path.parent)
    assert {field for sample in path.parent.glob("*.checkpoint")
            for record in checkpoint.records(sample.read_bytes(), kind)
            for field in written(record)} == set(declared(kind.DESCRIPTOR))


@each("*.checkpoint")
def test_every_field_survives_a_load_and_a_rewrite(rig, path):
    """A torn tail that cannot be cut off makes nssup write the file anew, before any recovery."""
    kind = checkpoint.record_class(path.parent)
    checkpoint.move_roots(rig)
    for data in checkpoint.prefixes(path):
        checkpoint.install(rig, data + b"\xfa\xfb\xfc")
        rig.faults.inject(errno.EIO, "store.truncate")
        renamed = rig.faults.kill("store.rename.after")
        rig.nssup("recover", "--json", status=None)  # as text, it would stop at its plan
        assert renamed.fired
        rewritten = (rig.state_dir / "checkpoint").read_bytes()
        assert checkpoint.meaning(rewritten, kind) == checkpoint.meaning(data, kind)


@each("*.checkpoint")
@pytest.mark.needs("enter")
def test_status_and_recover_say_of_it_what_the_release_said(rig, path):
    then = [json.loads(line) for line in path.with_suffix(".jsonl").read_text().splitlines()]
    assert without_additions(checkpoint.reports(rig, path), then) == then


@each("*.txt")
def test_the_interface_has_lost_nothing(rig, path):
    now = interface.observe(rig, path.stem)
    assert [fact for fact in path.read_text().splitlines()
            if CHANGED.get(fact, fact) not in now] == []


@each("words")
def test_the_words_that_no_scenario_reaches_are_still_in_the_program(path):
    program = build.nssup().read_bytes()
    words = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    assert [word for word in words if word.encode() not in program] == []
