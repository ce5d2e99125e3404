"""What the guest boots: Debian's kernel, as scripts/setup unpacked it, and an initramfs."""

import pathlib
import shlex
import shutil

from ..rig import build, run

UNPACKED = build.CACHE / "guest"
# There is no udev to load the last two when their devices are first opened.
MODULES = ("virtio_pci", "virtio_blk", "virtio_console", "virtio_net", "9pnet_virtio", "9p",
           "overlay", "crc32c_generic", "ext4", "loop", "fuse")


def kernel():
    found = sorted(UNPACKED.glob("boot/vmlinuz-*"))
    assert found, f"no kernel in {UNPACKED}; run scripts/setup guest"
    return found[-1]


def _module_files():
    """Each after those that it needs."""
    listing = run("modprobe", "--dirname", UNPACKED, "--config", "/dev/null", "--set-version",
                  kernel().name.removeprefix("vmlinuz-"), "--show-depends", "--all", *MODULES)
    lines = listing.stdout.splitlines()
    return dict.fromkeys(line.removeprefix("insmod ").strip() for line in lines
                         if line.startswith("insmod "))


def write_initramfs(path, shares, variables):
    """`shares` maps 9p tags to directories; `variables` become the environment of init."""
    tree = path.with_suffix(".d")
    for name in ("bin", "modules"):
        (tree / name).mkdir(parents=True)
    shutil.copy(UNPACKED / "bin/busybox", tree / "bin")
    shutil.copy(pathlib.Path(__file__).with_name("init"), tree)
    for number, file in enumerate(_module_files()):
        shutil.copy(file, tree / f"modules/{number:03}-{pathlib.Path(file).name}")
    (tree / "shares").write_text("".join(f"{tag} {where}\n" for tag, where in shares.items()))
    variables = {**variables, "MODULES": UNPACKED / "lib/modules"}
    (tree / "settings").write_text("".join(f"export {name}={shlex.quote(str(value))}\n"
                                           for name, value in variables.items()))
    run("sh", "-c", 'find . | busybox cpio -o -H newc >"$0"', path, cwd=tree)
    shutil.rmtree(tree)
