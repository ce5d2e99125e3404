"""The three kinds of volume. All state is on disk or in the kernel, so kill -9 loses none."""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys

from . import kernel
from .errors import Refusal

MIB = 1 << 20
SMALLEST = {"xfs": 320 * MIB}
DEFAULT_SIZE = 32 * MIB
FUSE_DAEMON = os.path.join(os.path.dirname(__file__), "fuse_daemon.py")


def home_of(data_dir, volume_id):
    """Where a volume is kept. Its files are in files/, or in its image."""
    return f"{data_dir}/volumes/{hashlib.sha256(volume_id.encode()).hexdigest()[:16]}"


class Volume:
    """Mounts with the programs that real drivers run."""

    def __init__(self, home, lock, facts):
        self.home = home
        self.lock = lock
        self.facts = facts
        self.files = f"{home}/files"
        self.helper_prefix = []  # a command that runs the mount helper
        self.disconnects = False

    def run(self, *command, allow=(), locked=True):
        # A child that outlives a killed plugin keeps the volume locked until it is done.
        done = subprocess.run(command, stdin=self.lock if locked else subprocess.DEVNULL,
                              capture_output=True, text=True, errors="replace")
        if done.returncode not in (0, *allow):
            raise Refusal("INTERNAL", f"{command[0]} failed: {done.stderr.strip()}")
        return done.stdout.strip()

    def run_helper(self, *command):
        """A slow helper holds no lock, so nothing keeps a restarted plugin from running another."""
        self.run(*self.helper_prefix, *command, locked=not self.helper_prefix)

    def save(self, **changes):
        self.facts.update(changes)
        with open(f"{self.home}/facts.new", "w") as file:
            json.dump(self.facts, file)
        os.rename(f"{self.home}/facts.new", f"{self.home}/facts")

    def provision(self):
        os.makedirs(self.files, exist_ok=True)

    def delete(self):
        os.unlink(f"{self.home}/facts")
        shutil.rmtree(self.home)

    def bind(self, source, path):
        self.run_helper("mount", "--bind", source, path)

    def make_readonly(self, path):
        self.run("mount", "-o", "remount,bind,ro", path)

    def unmount(self, path):
        self.run("umount", "--no-canonicalize", path)

    def is_dead(self, path):
        return False

    def release(self):
        """Gives back what mount() took, once nothing uses it."""

    def grow(self, size):
        self.save(size=max(size, self.facts["size"]))

    def grow_mounted(self, path):
        pass


class DirectoryVolume(Volume):
    """A bound directory. It starts no program, so thousands of them are cheap."""

    def mount(self, path, capability):
        self.bind(self.files, path)

    def bind(self, source, path):
        if self.helper_prefix:
            super().bind(source, path)
        else:
            kernel.mount(source, path, flags=kernel.MS_BIND)

    def make_readonly(self, path):
        kernel.mount(None, path, flags=kernel.MS_REMOUNT | kernel.MS_BIND | kernel.MS_RDONLY)

    def unmount(self, path):
        kernel.unmount(path)


class FuseVolume(Volume):
    def mount(self, path, capability):
        parameters = self.facts["parameters"]
        if "webdav" in parameters:
            self.run_helper("rclone", "mount", "--daemon", "--allow-other", "--config", "/dev/null",
                            "--cache-dir", self.files, "--webdav-url", parameters["webdav"],
                            ":webdav:", path)
        elif self.disconnects:
            self.run_helper(sys.executable, "-S", FUSE_DAEMON, self.files, path,
                            f"{self.home}/outage")
        else:
            self.run_helper("bindfs", *parameters.get("bindfs", "").split(), self.files, path)

    def is_dead(self, path):
        try:
            os.statvfs(path)
        except OSError as error:
            return error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
        return False


class LoopVolume(Volume):
    @property
    def image(self):
        return f"{self.home}/{self.facts['serial']}.img"

    def provision(self):
        with open(self.image, "ab") as image:
            image.truncate(self.facts["size"])

    def delete(self):
        if self.device():
            raise Refusal("FAILED_PRECONDITION", f"volume {self.facts['id']} is in use")
        super().delete()

    def device(self):
        # The directory differs between mount namespaces; the name is unique by itself.
        name = os.path.basename(self.image)
        return next((d for d, file in kernel.loop_devices().items() if file.endswith(name)), None)

    def mount(self, path, capability):
        device = self.device() or self.run("losetup", "--find", "--show", self.image)
        if capability.HasField("block"):
            self.bind(device, path)
            return
        try:
            fs_type = self.format(device, capability.mount.fs_type or "ext4")
            flags = ",".join(capability.mount.mount_flags) or "defaults"
            self.run_helper("mount", "-t", fs_type, "-o", flags, device, path)
        except Refusal:
            self.release()
            raise

    def fs_type(self, device):
        return self.run("blkid", "-p", "-s", "TYPE", "-o", "value", device, allow=[2])

    def format(self, device, fs_type):
        if not self.facts.get("formatting") and (found := self.fs_type(device)):
            return found
        self.save(formatting=True)
        self.run(f"mkfs.{fs_type}", "-q", "-f" if fs_type == "xfs" else "-F", device)
        self.save(formatting=False)
        return fs_type

    def release(self):
        # The kernel puts the detach off while a filesystem is mounted, but not for a bound node.
        device = self.device()
        if device and not any(m.root == device[len("/dev"):] for m in kernel.mount_table()):
            self.run("losetup", "--detach", device)

    def grow(self, size):
        super().grow(size)
        self.provision()

    def grow_mounted(self, path):
        device = self.device()
        self.run("losetup", "--set-capacity", device)
        if os.path.isdir(path):
            xfs = self.fs_type(device) == "xfs"
            self.run(*(["xfs_growfs", path] if xfs else ["resize2fs", device]))


KINDS = {"dir": DirectoryVolume, "fuse": FuseVolume, "loop": LoopVolume}


class Store:
    def __init__(self, data_dir, default_kind):
        self.data_dir = data_dir
        self.default_kind = default_kind
        self.staged = set()  # only for the quirk remember_stage, and lost at a restart
        os.makedirs(f"{data_dir}/volumes", exist_ok=True)

    @contextlib.contextmanager
    def locked(self, name):
        with open(home_of(self.data_dir, name) + ".lock", "a+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield lock

    def find(self, volume_id, lock):
        home = home_of(self.data_dir, volume_id)
        try:
            with open(f"{home}/facts") as file:
                facts = json.load(file)
        except FileNotFoundError:
            return None
        return KINDS[facts["kind"]](home, lock, facts)

    def create(self, volume_id, lock, parameters, capability, size=0, ephemeral=False):
        block = capability.HasField("block")
        kind = parameters.get("kind", "loop" if block else self.default_kind)
        if kind not in KINDS or (block and kind != "loop"):
            raise Refusal("INVALID_ARGUMENT", f"no volume of kind '{kind}' has that capability")
        facts = {
            "id": volume_id, "kind": kind, "ephemeral": ephemeral, "serial": os.urandom(8).hex(),
            "size": max(size or DEFAULT_SIZE, SMALLEST.get(capability.mount.fs_type, 0)),
            "parameters": dict(parameters), "nodes": [],
        }
        volume = KINDS[kind](home_of(self.data_dir, volume_id), lock, facts)
        os.makedirs(volume.home, exist_ok=True)
        volume.provision()
        volume.save()
        return volume
