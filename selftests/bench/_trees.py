"""Large trees for the benchmarks of ownership, and their peers."""

import os
import tempfile

from selftests.rig import build, isolation, maps, mounts, run

FILES = int(os.environ.get("BENCH_FILES", 500_000))
FILES_PER_DIRECTORY, DIRECTORIES_PER_DIRECTORY = 100, 70
TARGET = "pods/6f1c0a52-8d0e-4c0b-9a57-3f2d1e7b9c44/volumes/kubernetes.io~csi/pvc-1/mount"


def kubelets():
    """Programs that take DIR GID. Kubelet's own function comes first, if there is one."""
    found = {"kubelet": build.peer("kubelet-fsgroup"), "reference": build.tool("fsgroup-reference")}
    return {name: program for name, program in found.items() if program}


class Volume:
    """A tree on a filesystem of its own. The image has no name and the loop device clears itself,
    so nothing outlives the benchmark."""

    def __init__(self, fs_type, shape, files=FILES, path=None):
        self.path = path or isolation.scratch() / "kubelet" / TARGET
        self.path.mkdir(parents=True, exist_ok=True)
        self.image = tempfile.TemporaryFile(dir=os.environ.get("BENCH_DIR", "/var/tmp"))
        self.image.truncate(max(files * 16384, 1 << 30))
        self.source = f"/proc/{os.getpid()}/fd/{self.image.fileno()}"
        options = {"ext4": ["-i", 8192, "-E", "lazy_itable_init=0,lazy_journal_init=0"], "xfs": []}
        run(f"mkfs.{fs_type}", "-q", *options[fs_type], self.source, timeout=None)
        self.mount()
        self.fill(shape, files)

    def mount(self):
        run("mount", "--no-canonicalize", "-o", "loop", self.source, self.path)

    def fill(self, shape, files):
        for first in range(0, files, FILES_PER_DIRECTORY):
            upper, lower = divmod(first // FILES_PER_DIRECTORY, DIRECTORIES_PER_DIRECTORY)
            directory = self.path / (f"d{upper}/d{lower}" if shape == "bushy" else "flat")
            directory.mkdir(parents=True, exist_ok=True)
            for number in range(first, min(first + FILES_PER_DIRECTORY, files)):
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


def staged(rig, name, fs_type, files):
    volume = rig.csi.create(name)
    disk = Volume(fs_type, "bushy", files, rig.plugin.files(volume))
    run(build.nssup(), "own", disk.path, "--fs-group", maps.GROUP, timeout=None)
    disk.settle(cold=False)
    rig.csi.stage(volume)
    return volume, disk
