"""Records what a release writes and prints, for selftests/e2e/test_released.py.

usage: sudo python3 -m selftests.released TREE

TREE is a checkout of the release, after `make VARIANT=faults`.
"""

import json
import os
import pathlib
import shutil
import sys

from selftests.rig import Rig, build, isolation, process

from . import DATA, checkpoint, interface, samples

SECONDS = 300


def isolated(function, *arguments):
    def run():
        with Rig() as rig:
            return function(rig, *arguments)

    return isolation.call(run, SECONDS)


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def main(tree):
    os.environ["NSSUP_BUILD"] = str(tree / "build/faults")
    folder = DATA / process.run(build.nssup(), "--version").stdout.split()[1]
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(tree / "proto/checkpoint.proto", folder)
    for name, write in samples.WRITERS.items():
        path = folder / f"{name}.checkpoint"
        isolated(samples.save, write, path)
        write_lines(path.with_suffix(".jsonl"), map(json.dumps, isolated(checkpoint.reports, path)))
    for name in interface.SCENARIOS:
        write_lines(folder / f"{name}.txt", isolated(interface.observe, name))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(pathlib.Path(sys.argv[1]).resolve())
