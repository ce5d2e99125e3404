"""Drives volumes from many clients while the plugin, nssup and FUSE daemons are killed at random.

It fails if a call never succeeds, if data is lost or wrong, or if anything grows.
"""

import argparse
import os
import shutil
import sys

from selftests.rig import Rig, isolation

from .soak import Soak


def at_least(least):
    def count(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def parse_options():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__,
                                     formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--volumes", type=at_least(8), default=200, help="of all kinds together")
    add("--clients", type=at_least(1), default=32, help="callers at a time")
    add("--calls", type=at_least(100), default=100_000, help="that must succeed")
    add("--rounds", type=at_least(3), default=20, help="everything is measured after each")
    add("--seed", default="1", help="fixes each client's choices and the kills, not their timing")
    add("--logs", metavar="DIR", help="keep the logs and the checkpoint there")
    return parser.parse_args()


def run(options):
    with Rig() as rig:
        try:
            Soak(rig, options.volumes, options.clients, options.seed).run(options.calls,
                                                                          options.rounds)
        finally:
            if options.logs:
                shutil.copytree(rig.logs, options.logs, dirs_exist_ok=True)
                shutil.copy(rig.state_dir / "checkpoint", options.logs)
                shutil.copy(rig.plugin.data_dir / "journal", options.logs)


def main():
    options = parse_options()
    if os.geteuid() != 0:
        sys.exit("the soak needs root")
    try:
        isolation.call(lambda: run(options))
    except isolation.Died:
        sys.exit("the soak has failed" + ("" if options.logs else "; --logs DIR keeps its logs"))
    print("nothing was lost, and nothing grew")


main()
