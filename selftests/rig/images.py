"""The files of container images, taken from the machine's own."""

import pathlib
import re
import shutil

from . import build, process

# The test plugin's command in driver_root().
DRIVER = "/opt/testplugin"

_PROGRAMS = ("blkid", "losetup", "mkfs.ext4", "mount", "protoc", "umount")
_UNUSED = shutil.ignore_patterns("config-*", "distutils", "lib2to3", "pydoc_data", "test", "venv")


def _copy(path, root):
    copy = root / pathlib.Path(path).relative_to("/")
    copy.parent.mkdir(parents=True, exist_ok=True)
    if pathlib.Path(path).is_dir():
        shutil.copytree(path, copy, ignore=_UNUSED, ignore_dangling_symlinks=True)
    else:
        shutil.copy2(path, copy)


def driver_root(root):
    """The test plugin and what it runs. Like many a driver's image, it has no shell and no cp."""
    python = pathlib.Path("/usr/bin/python3")
    packages = pathlib.Path("/usr/lib/python3/dist-packages")
    programs = [python, *map(shutil.which, _PROGRAMS)]
    for path in (*programs, f"/usr/lib/{python.resolve().name}", "/etc/mke2fs.conf",
                 "/usr/include/google/protobuf", packages / "grpc", packages / "google"):
        _copy(path, root)
    needs = process.run("ldd", *programs, *root.rglob("*.so")).stdout
    for library in set(re.findall(r"(/\S+) \(0x", needs)):
        _copy(library, root)
    shutil.copytree(build.TEST_PLUGIN.parent / "plugin", root / "opt/plugin")
    shutil.copy(build.TEST_PLUGIN, root / "opt")
    (root / "tmp").mkdir()
    return root
