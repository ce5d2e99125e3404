"""Plays the same random calls and faults to the test plugin alone and behind nssup.

It fails if a call that succeeds alone does not behind nssup, unless one of a few guards refuses it,
if a target that shows its data alone does not behind nssup, or if more mounts are left.
"""

import argparse
import collections
import os
import sys

from selftests.rig import isolation
from selftests.rig.wait import PATIENCE

from . import compare
from .search import FAULTS
from .steps import parse_all


def seeds(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def parse_options():
    parser = argparse.ArgumentParser(prog="differential", description=__doc__,
                                     formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--seeds", type=seeds, default="0-999", metavar="N[-M]",
        help="each fixes a driver, nssup's options and the steps")
    add("--length", type=int, default=compare.LENGTH, help="random steps for each seed")
    add("--without", nargs="+", choices=FAULTS, default=[], metavar="FAULT",
        help=f"leave these out: {', '.join(FAULTS)}")
    add("--steps", type=parse_all, help="play these instead; steps.py explains them")
    add("--patience", type=int, default=PATIENCE, metavar="SECONDS",
        help="after which a call behind nssup counts as held up")
    add("--keep-going", action="store_true", help="after a difference")
    add("--no-shrink", action="store_true", help="print a difference with all of its steps")
    add("--verbose", action="store_true", help="print the steps of every seed")
    add("--logs", metavar="DIR", help="keep the logs of each seed behind nssup in DIR/SEED")
    return parser.parse_args()


def play(seed, options):
    more = {"patience": options.patience, "logs": options.logs and f"{options.logs}/{seed}"}
    if options.steps is not None:
        return compare.replay(seed, options.steps, **more)
    found = compare.search(seed, options.length, options.without, **more)
    if found.result.kind and not options.no_shrink:
        print(f"seed {seed} differs after {len(found.steps)} steps; shrinking", flush=True)
        return compare.shrink(found, **more)
    return found


def main():
    options = parse_options()
    if os.geteuid() != 0:
        sys.exit("the differential test needs root")
    counts, failed = collections.Counter(), []
    for seed in options.seeds:
        try:
            found = play(seed, options)
        except isolation.Died:
            print(f"seed {seed} could not be played", flush=True)
            failed.append(seed)
        else:
            counts += found.result.counts
            if found.result.kind or options.verbose:
                print(found, flush=True)
            failed += [seed] * bool(found.result.kind)
        if failed and not options.keep_going:
            break
    print(f"{counts.pop('calls', 0)} calls had to succeed behind nssup")
    for guard, count in counts.most_common():
        print(f"{count} were refused because {guard}")
    if failed:
        sys.exit(f"these seeds failed: {' '.join(map(str, failed))}")
    print("nssup was never worse than the plugin alone")


main()
