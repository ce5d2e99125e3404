"""`nssup own` stays inside its tree, whatever is mounted, linked or renamed there."""

import os
import pathlib
import signal

import pytest

from selftests.rig import mounts, trees, wait_for
from selftests.rig.syscalls import without
from selftests.rig.trees import GROUP, entry, own

pytestmark = pytest.mark.root
KERNELS = pytest.mark.parametrize("missing", ["", "fchmodat2,openat2", "fchmodat2,openat2,statx"])


@pytest.fixture
def outside(tmp_path):
    """A directory beside the tree, on the same mount, that must not be written."""
    path = trees.directory(tmp_path / "outside", 0o700, files=3, file_mode=0o600)
    before = trees.snapshot(path)
    yield path
    assert trees.snapshot(path).items() >= before.items()


def frozen_at(rig, root, call, nth, missing=""):
    """Starts a walk of one thread, and returns it stopped after that thread's nth such call.
    The main thread, which makes up to two calls to fchownat, must not get that far."""
    trace = rig.dir / "trace"
    prefix = [*trees.traced(f"{call}:signal=STOP:when={nth}", log=trace), *without(missing),
              *trees.with_few_descriptors(14)]
    walk = rig.spawn(*trees.command(root, prefix=prefix))
    wait_for(lambda: trace.exists() and trace.read_text().count("stopped by SIGSTOP") >= 2)
    return walk


def held_files(walk):
    return [pathlib.Path(os.readlink(fd)) for fd in pathlib.Path(f"/proc/{walk.pid}/fd").iterdir()]


@KERNELS
def test_links_and_mounts_are_not_followed(tmp_path, outside, missing):
    root = trees.directory(tmp_path / "tree")
    (root / "to-file").symlink_to(outside / "f0")
    (root / "to-directory").symlink_to(outside)
    nested = trees.filesystem(root / "nested", "tmpfs")
    trees.make(nested / "file")
    mounts.bind(outside, trees.directory(root / "bound"))
    mounts.bind(outside / "f1", trees.make(root / "bound-file"))

    summary = own(root, prefix=without(missing))
    assert (summary["changed"], summary["failed"]) == (3, 0)
    assert entry(root / "to-file").gid == entry(root / "to-directory").gid == GROUP
    assert trees.snapshot(nested) == {".": (0, 0, 0o755), "file": (0, 0, 0o644)}


@KERNELS
@pytest.mark.parametrize("swap", ["file", "symlink"])
def test_an_entry_swapped_between_chown_and_chmod_gains_nothing(rig, tmp_path, outside, swap,
                                                                missing):
    root = trees.directory(tmp_path / "tree", files=5, file_mode=0o4777)
    walk = frozen_at(rig, root, "fchownat", 3, missing)
    bait, = (path for path in held_files(walk) if path.parent == root)
    bait.rename(tmp_path / "bait")
    if swap == "file":
        trees.make(bait, 0o600)
    else:
        bait.symlink_to(outside / "f0")
    walk.signal(signal.SIGCONT)
    assert walk.wait() == 0
    assert bait.stat().st_mode & 0o7777 == 0o600
    assert entry(tmp_path / "bait") == (0, GROUP, 0o4777)


@KERNELS
def test_entries_replaced_after_they_were_listed(rig, tmp_path, outside, missing):
    root = trees.directory(tmp_path / "tree", files=3)
    for name in ("to-directory", "to-plain-file", "gone"):
        trees.directory(root / name)
    for name in ("to-file", "to-real-directory"):
        trees.make(root / name)
    walk = frozen_at(rig, root, "fchownat", 3, missing)

    for name in ("to-directory", "to-plain-file", "gone", "to-file", "to-real-directory"):
        (root / name).rename(tmp_path / name)
    (root / "to-directory").symlink_to(outside)
    (root / "to-file").symlink_to(outside / "f0")
    trees.make(root / "to-plain-file")
    trees.directory(root / "to-real-directory", files=1)
    walk.signal(signal.SIGCONT)
    assert walk.wait() == 0
    assert trees.not_right(root) == []
    assert entry(root / "to-plain-file").mode == 0o664


def test_a_deep_directory_moved_out_does_not_lead_the_walk_outside(rig, tmp_path, outside):
    root = tmp_path / "tree"
    trees.comb(root, 40)
    walk = frozen_at(rig, root, "fchownat", 100)
    assert max(path.parts.count("next") for path in held_files(walk)) > 10
    root.joinpath(*["next"] * 10).rename(outside / "moved")
    walk.signal(signal.SIGCONT)
    assert walk.wait() == 1
    assert "it was moved during the walk" in walk.log

    assert own(root, "--fs-group-change", "OnRootMismatch")["outcome"] == "done"
    assert trees.not_right(root) == []
