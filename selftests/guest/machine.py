"""A virtual machine with Debian's kernel, the host's programs, a disk and a link to the test."""

import multiprocessing
import os
import pathlib

from ..rig import build, run
from . import image

HOST_ADDRESS, GUEST_ADDRESS = "192.0.2.1", "192.0.2.2"
TAP = "guest"
# Emulation takes 10 to 30 times as long. This is the guest's wait.PATIENCE.
PATIENCE = 300
KERNEL_ARGUMENTS = " ".join([
    "console=ttyS0 quiet panic=-1",
    "nowatchdog no_timer_check",  # a busy host must not set off the checks for hangs
    "mitigations=off init_on_alloc=0 transparent_hugepage=never norandmaps",  # slow to emulate
])


def _host_directories():
    """What the guest sees of the host, at the same paths."""
    wanted = ["/usr", "/etc", build.TOP, build.CACHE, build.directory(),
              os.environ.get("NSSUP_PEERS")]
    paths = {pathlib.Path(path).resolve() for path in wanted if path}
    return sorted(path for path in paths if paths.isdisjoint(path.parents))


def _export(tag, path, *options):
    escaped = str(path).replace(",", ",,")
    return ["-virtfs", ",".join(["local", f"path={escaped}", f"mount_tag={tag}",
                                 "security_model=passthrough", "multidevs=remap", *options])]


class Guest:
    """Servers that the test starts at HOST_ADDRESS can be reached from the guest.

    In the guest, / is a shared tmpfs, and cgroups are v2 only. Two places outlast a power cut:
    `disk`, an ext4 filesystem, and `shared`, a directory with the same path on both sides.
    """

    disk = pathlib.Path("/disk")

    def __init__(self, rig):
        self.rig = rig
        self.dir = rig.dir / "guest"
        self.shared = self.dir / "shared"
        self.shared.mkdir(parents=True)
        self.qemu = None  # its log is the guest's console
        self._agent = None
        self._shares = {f"host{n}": path for n, path in enumerate(_host_directories())}

        run("mkfs.ext4", "-q", "-E", "lazy_itable_init=0", self.dir / "disk", "4G")
        run("ip", "tuntap", "add", TAP, "mode", "tap")
        run("ip", "address", "add", f"{HOST_ADDRESS}/24", "dev", TAP)
        run("ip", "link", "set", TAP, "up")
        image.write_initramfs(self.dir / "initramfs", self._shares, self._variables())

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.qemu:
            self.power_cut()

    def _variables(self):
        peers = os.environ.get("NSSUP_PEERS")
        return {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8",
                "PYTHONPATH": build.TOP, "PYTHONUNBUFFERED": 1, "NSSUP_PATIENCE": PATIENCE,
                "NSSUP_BUILD": build.directory().resolve(), "NSSUP_VARIANT": build.VARIANT,
                "NSSUP_CACHE": build.CACHE.resolve(),
                "NSSUP_PEERS": os.path.realpath(peers) if peers else "", "SHARED": self.shared,
                "HOST_ADDRESS": HOST_ADDRESS, "GUEST_ADDRESS": GUEST_ADDRESS}

    def boot(self, memory="3G", own_time=False):
        """Returns once the guest takes calls.

        With `own_time`, the clock of a busy guest counts instructions, and falls behind the host's.
        Its programs' deadlines then hold however slow the emulation is.
        """
        assert not (self.qemu and self.qemu.running), "the guest is running"
        exports = [word for share in self._shares.items()
                   for word in _export(*share, "readonly=on")]
        self._agent, port = multiprocessing.Pipe()
        with port:
            self.qemu = self.rig.spawn(
                "qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem,+rdrand", "-m", memory,
                *["-icount", "shift=1"] * own_time,
                "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
                "-serial", "stdio", "-kernel", image.kernel(), "-initrd", self.dir / "initramfs",
                "-append", KERNEL_ARGUMENTS, *exports, *_export("shared", self.shared),
                "-drive", f"file={self.dir}/disk,format=raw,if=virtio",
                "-netdev", f"tap,id=link,ifname={TAP},script=no,downscript=no",
                "-device", "virtio-net-pci,netdev=link,romfile=",
                "-chardev", f"socket,id=agent,fd={port.fileno()}", "-device", "virtio-serial-pci",
                "-device", "virtserialport,chardev=agent", pass_fds=[port.fileno()])
        self._answer()
        return self

    def _answer(self):
        try:
            succeeded, result = self._agent.recv()
        except (EOFError, ConnectionError):
            raise AssertionError(f"the guest has stopped:\n{self.qemu.log[-4000:]}") from None
        assert succeeded, f"in the guest:\n{result}"
        return result

    def call(self, function, *arguments, **options):
        """Calls a module's function in the guest, and returns its result; both are pickled.

        One process takes all the calls of a boot, and may make one Rig. What it prints goes to the
        console. Only the test's own timeout limits the call.
        """
        self._agent.send((function, arguments, options))
        return self._answer()

    def run(self, *command, **options):
        """The rig's run(), in the guest."""
        return self.call(run, *command, **options)

    def power_cut(self):
        """What the guest's kernel has not yet written to the disk is lost."""
        self.qemu.kill()
        self._agent.close()
