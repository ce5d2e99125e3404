"""The steps of a run, and their text. There are volumes a and b, each with targets 1, 2 and 3.

    stage a                       a call; also unstage a, publish a 1 and unpublish a 1
    publish a 1 fail-after        a call that meets one of CALL_FAULTS
    publish a 1 & unpublish a 2   calls that arrive together
    lose-mount a staging          something that happens to the node: a method of node.Node
    release a                     the call that hangs goes on
"""

import typing

VOLUMES = ("a", "b")
STAGING, TARGETS, READ_ONLY_TARGET = "staging", ("1", "2", "3"), "3"
METHODS = {"stage": "NodeStageVolume", "publish": "NodePublishVolume",
           "unpublish": "NodeUnpublishVolume", "unstage": "NodeUnstageVolume"}
CALL_FAULTS = ("fail-before", "fail-after", "lie", "leak-lock", "crash-before", "crash-after",
               "hang-before", "hang-after", "hang-helper")


class Call(typing.NamedTuple):
    verb: str
    volume: str
    place: str = STAGING

    @property
    def is_setup(self):
        return self.verb in ("stage", "publish")

    @property
    def key(self):
        return self.volume, self.place

    def __str__(self):
        return " ".join(self[:2] if self.place == STAGING else self)


class Calls(typing.NamedTuple):
    calls: tuple
    fault: str = ""

    def __str__(self):
        return f"{' & '.join(map(str, self.calls))} {self.fault}".strip()


class Event(typing.NamedTuple):
    name: str
    arguments: tuple = ()

    def __str__(self):
        return " ".join([self.name, *self.arguments])


def parse(text):
    words = text.split()
    if words[0] not in METHODS:
        return Event(words[0], tuple(words[1:]))
    fault = words.pop() if words[-1] in CALL_FAULTS else ""
    return Calls(tuple(Call(*part.split()) for part in " ".join(words).split("&")), fault)


def parse_all(text):
    return [parse(part) for part in text.split(";") if part.strip()]


def show_all(steps):
    return "; ".join(map(str, steps))
