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
import tempfile

from selftests.bench import figure, medians, ratio, seconds
from selftests.rig import build, isolation, mounts, run

FILES = int(os.environ.get("BENCH_FILES", 500_000))
ROUNDS = int(os.environ.get("BENCH_ROUNDS", 1))
ONLY = set(os.environ.get("BENCH_ONLY", "").split())
GROUP = 999
FILES_PER_DIRECTORY, DIRECTORIES_PER_DIRECTORY = 100, 70
TARGET = "pods/6f1c0a52-8d0e-4c0b-9a57-3f2d1e7b9c44/volumes/kubernetes.io~csi/pvc-1/mount"
AIMS = {"all": 3, "group": 3, "none": 12}
PEAK_FILE = isolation.scratch() / "peak"


class Volume:
    """A tree on a filesystem of its own. The image has no name and the loop device clears itself,
    so nothing outlives the benchmark."""

    def __init__(self, fs_type, shape):
        self.path = isolation.scratch() / "kubelet" / TARGET
        self.path.mkdir(parents=True, exist_ok=True)
        self.image = tempfile.TemporaryFile(dir=os.environ.get("BENCH_DIR", "/var/tmp"))
        self.image.truncate(max(FILES * 16384, 1 << 30))
        self.source = f"/proc/{os.getpid()}/fd/{self.image.fileno()}"
        options = {"ext4": ["-i", 8192, "-E", "lazy_itable_init=0,lazy_journal_init=0"], "xfs": []}
        run(f"mkfs.{fs_type}", "-q", *options[fs_type], self.source, timeout=None)
        self.mount()
        self.fill(shape)

    def mount(self):
        run("mount", "--no-canonicalize", "-o", "loop", self.source, self.path)

    def fill(self, shape):
        for first in range(0, FILES, FILES_PER_DIRECTORY):
            upper, lower = divmod(first // FILES_PER_DIRECTORY, DIRECTORIES_PER_DIRECTORY)
            directory = self.path / (f"d{upper}/d{lower}" if shape == "bushy" else "flat")
            directory.mkdir(parents=True, exist_ok=True)
            for number in range(first, min(first + FILES_PER_DIRECTORY, FILES)):
                os.mknod(f"{directory}/file{number}", 0o644)

    def settle(self, cold):
        run("sync", "--file-system", self.path, timeout=None)
        if cold:
            mounts.unmount(self.path)
            os.fsync(self.image.fileno())
            os.posix_fadvise(self.image.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self.mount()

    def close(self):
        mounts.unmount(self.path)
        self.image.close()


def own(path, group=GROUP):
    run("time", "-f", "%M", "-o", PEAK_FILE, build.nssup(), "own", path, "--fs-group", group,
        timeout=None)


def contenders(path):
    """Kubelet comes first: its own function if there is one, else the reference."""
    def coreutils():
        run("chgrp", "-R", GROUP, path, timeout=None)
        run("chmod", "-R", "ug+rwX", path, timeout=None)

    found = {}
    if kubelet := build.peer("kubelet-fsgroup"):
        found["kubelet"] = lambda: run(kubelet, path, GROUP, timeout=None)
    found["reference"] = lambda: run(build.tool("fsgroup-reference"), path, GROUP, timeout=None)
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
