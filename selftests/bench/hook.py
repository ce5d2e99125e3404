"""What the hook adds to `runc run` of a container that only executes `true`.

Each hook runs at createRuntime and poststop, but the one that only prepares has no poststop, as
`nssup package oci` writes it. The runtime makes no cgroups here, so the bare run is shorter than on
a node, and the ratios are on the high side.
"""

import functools
import subprocess

from selftests import bench
from selftests.rig import Rig
from selftests.rig.outside import ROOTS, Plain

ROUNDS = 60


def milliseconds(container):
    command = [*map(str, container.runtime), "run", "--bundle", container.bundle, container.name]
    return 1000 * bench.seconds(lambda: subprocess.run(command, stdin=subprocess.DEVNULL,
                                                       check=True))


def main(rig):
    containers = {name: Plain(rig, name)
                  for name in ("bare", "true", "ignoring", "preparing", "supervising")}
    sample = containers["bare"]
    containers["true"].config["hooks"] = dict.fromkeys(["createRuntime", "poststop"],
                                                       [{"path": "/usr/bin/true"}])
    containers["ignoring"].add_hook()
    containers["preparing"].add_hook(*sample.share, *ROOTS, stages=["createRuntime"])
    containers["supervising"].add_hook(*sample.share, *ROOTS, *sample.supervision)
    took = bench.medians({name: functools.partial(milliseconds, container.write("true"))
                          for name, container in containers.items()}, ROUNDS)
    bench.figure("bare runc run", took["bare"], "ms")
    bench.ratio("with /usr/bin/true as the hook / bare", took["true"], took["bare"])
    for name in "ignoring", "preparing", "supervising":
        bench.ratio(f"with the hook {name} / bare", took[name], took["bare"])


with Rig() as node:
    main(node)
