"""A state directory on an ext4 of its own, which a test may freeze, fill or make read-only."""

import contextlib
import os

from ..plugin import kernel
from . import isolation, mounts, process


def put_state_on_ext4(rig):
    image = rig.dir / "state.img"
    image.touch()
    os.truncate(image, 64 << 20)
    rig.state_dir.mkdir(exist_ok=True)
    process.run("mkfs.ext4", "-q", image)
    process.run("mount", "-o", "loop", image, rig.state_dir)
    rig.state_dir.chmod(0o700)


@contextlib.contextmanager
def frozen(path):
    assert mounts.at(path), "only a filesystem of the test's own"
    link = isolation.scratch() / "frozen"
    link.symlink_to(path)
    process.run("fsfreeze", "--freeze", path)
    try:
        yield
    finally:
        process.run("fsfreeze", "--unfreeze", path)
        link.unlink()


@contextlib.contextmanager
def read_only(path):
    assert mounts.at(path), "only a filesystem of the test's own"
    mounts.mount(None, path, flags=kernel.MS_REMOUNT | kernel.MS_RDONLY)
    yield
    mounts.mount(None, path, flags=kernel.MS_REMOUNT)


@contextlib.contextmanager
def full(path):
    assert mounts.at(path), "only a filesystem of the test's own"
    with contextlib.suppress(OSError), open(path / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(b"x" * 4096)
    yield
    (path / "filler").unlink()
