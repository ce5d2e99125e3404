"""The test plugin under a brokered profile, and a test's means of making it overstep."""

import pathlib
import re

from . import mounts, process


class Strict:
    """Calling it runs Python code in the plugin: see plugin/attempt.py."""

    def __init__(self, rig, client=None):
        self.rig = rig
        self.csi = client or rig.csi
        self.volume = None

    def start(self, *options, profile=None, **grants):
        """`grants` are for rig.profile()."""
        self.rig.start("--profile", profile or self.rig.profile(**grants), *options)
        return self

    def __call__(self, code, wait=True):
        return self.rig.plugin.attempt(self.csi, code, wait)

    def sh(self, script, status=0):
        found, output = self(f"sh({script!r})")
        assert found == status, output
        return output

    def status(self):
        return pathlib.Path(f"/proc/{self.rig.plugin.pid}/status").read_text()

    def directory(self, *names):
        """Stages a volume, so that a call has named a path. Returns that, with `names` in it."""
        self.volume = self.csi.create("base")
        self.csi.stage(self.volume)
        if names:
            made = self(f"[os.mkdir('{self.volume.staging}/' + name) for name in {names}]")
            assert made == [None] * len(names), made
        return self.volume.staging

    def host_disk(self, name="host", mounted=True):
        """A loop device with ext4 that stands for a disk of the host's, and its mount point."""
        image, point = self.rig.dir / f"{name}.img", self.rig.dir / name
        point.mkdir()
        process.run("mkfs.ext4", "-q", image, "8M")
        device = process.run("losetup", "--find", "--show", image).stdout.strip()
        if mounted:
            mounts.mount(device, point, "ext4")
        return device, point

    def refusals(self):
        return re.findall(r"refused the plugin (?!the system call)(.*)", self.rig.server.log)

    def check_signal_storm(self, tool, on_host=pathlib.Path, rounds=100, unmount=True):
        """Under a stream of signals, each call must succeed and take effect once."""
        base = self.directory()

        def layers():
            return {len(mounts.at(on_host(base / str(n)))) for n in range(rounds)}

        for expected in (1, 2):
            assert self.sh(f"{tool} storm {rounds} {base}") == str(rounds)
            assert layers() == {expected}
        if unmount:
            assert self.sh(f"{tool} storm-unmount {rounds} {base}") == str(rounds)
            assert layers() == {1}
