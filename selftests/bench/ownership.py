"""`nssup own` beside kubelet's algorithm and `chgrp -R` plus `chmod -R`.

BENCH_FILES    files in each tree (500000)
BENCH_ROUNDS   runs of which the median is taken (1)
BENCH_ONLY     words that a case must have, such as "ext4 flat warm"
BENCH_DIR      where the filesystem's image lies; on a disk, or cold is not cold (/var/tmp)

Under "all" every entry changes its group and its mode, as at a volume's first mount; under "group"
its group alone, as for a new fsGroup; under "none" nothing. The volume lies as deep as kubelet's
targets do. Only nssup's time includes a sync; the others leave their changes in memory.
"""

import itertools
import os

from selftests.bench import figure, medians, ratio, seconds
from selftests.bench._trees import FILES, Volume, kubelets
from selftests.rig import build, isolation, run

ROUNDS = int(os.environ.get("BENCH_ROUNDS", 1))
ONLY = set(os.environ.get("BENCH_ONLY", "").split())
GROUP = 999
AIMS = {"all": 3, "group": 3, "none": 12}
PEAK_FILE = isolation.scratch() / "peak"


def own(path, group=GROUP):
    run("time", "-f", "%M", "-o", PEAK_FILE, build.nssup(), "own", path, "--fs-group", group,
        timeout=None)


def contenders(path):
    def coreutils():
        run("chgrp", "-R", GROUP, path, timeout=None)
        run("chmod", "-R", "ug+rwX", path, timeout=None)

    found = {name: lambda program=program: run(program, path, GROUP, timeout=None)
             for name, program in kubelets().items()}
    return found | {"chgrp + chmod": coreutils, "nssup": lambda: own(path)}


def measure(volume, cold, work):
    def sample(action):
        own(volume.path, GROUP if work == "none" else GROUP + 1)
        if work == "all":
            run("chmod", "-R", "g-ws", volume.path, timeout=None)
        volume.settle(cold)
        return seconds(action)

    return medians({name: lambda action=action: sample(action)
                    for name, action in contenders(volume.path).items()}, ROUNDS)


def report(case, took, aim):
    for name, value in took.items():
        figure(f"{case}: {name}", value, "s")
    kubelet = next(iter(took))
    ratio(f"{case}: speed against {kubelet}", took[kubelet], took["nssup"], at_least=aim)
    figure(f"{case}: peak memory", int(PEAK_FILE.read_text()) / 1024, "MiB", below=32)


def main():
    print(f"  {FILES:,} files, {len(os.sched_getaffinity(0))} processors")
    for tree in itertools.product(("ext4", "xfs"), ("bushy", "flat")):
        cases = [(cache, work) for cache in ("warm", "cold") for work in AIMS
                 if ONLY <= {*tree, cache, work} and (cache, work) != ("cold", "group")]
        if not cases:
            continue
        volume = Volume(*tree)
        for cache, work in cases:
            took = measure(volume, cache == "cold", work)
            aim = AIMS[work] if cache == "warm" else None
            report(f"{' '.join(tree)}, {cache}, {work}", took, aim)
        volume.close()


main()
