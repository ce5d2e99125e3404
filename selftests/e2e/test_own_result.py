"""What `nssup own` makes of a tree."""

import errno
import os

import pytest

from selftests.rig import build, mounts, run, trees
from selftests.rig.syscalls import without
from selftests.rig.trees import GROUP, entry, own, snapshot

pytestmark = pytest.mark.root
ON_MISMATCH = ("--fs-group-change", "OnRootMismatch")


def agree_on_random_trees(base, seeds, kubelet, prefix=()):
    for seed in seeds:
        ours, theirs = (trees.random_tree(base / f"{name}{seed}", seed) for name in "ab")
        before, times = snapshot(ours), trees.change_times(ours)
        run(kubelet, theirs, GROUP)
        summary = own(ours, prefix=prefix)

        after = snapshot(ours)
        assert after == snapshot(theirs), f"seed {seed}"
        wrong = {path for path in before if before[path] != after[path]}
        written = {path for path, time in trees.change_times(ours).items() if time != times[path]}
        assert written - {"."} == wrong - {"."}, f"seed {seed}"
        inodes = {os.lstat(ours / path).st_ino for path in wrong}
        assert (summary["seen"], summary["changed"]) == (len(before), len(inodes)), f"seed {seed}"
        assert os.listxattr(ours) == []


@pytest.mark.parametrize("kind, seeds", [
    ("tmpfs", range(40)), ("ramfs", range(40, 50)),
    ("ext4", range(50, 60)), ("xfs", range(60, 70))])
def test_random_trees_agree_with_the_reference(tmp_path, kind, seeds):
    base = trees.filesystem(tmp_path / "fs", kind)
    agree_on_random_trees(base, seeds, build.tool("fsgroup-reference"))


@pytest.mark.skipif(not build.peer("kubelet-fsgroup"), reason="no kubelet-fsgroup in NSSUP_PEERS")
def test_random_trees_agree_with_kubelet_itself(tmp_path):
    agree_on_random_trees(tmp_path, range(10), build.peer("kubelet-fsgroup"))


@pytest.mark.parametrize("calls, error", [
    ("fchmodat2", errno.ENOSYS), ("fchmodat2,openat2", errno.ENOSYS),
    ("fchmodat2,openat2,statx", errno.ENOSYS), ("fchmodat2,openat2,statx", errno.EPERM)])
def test_older_kernels_give_the_same_result(tmp_path, calls, error):
    agree_on_random_trees(tmp_path, range(4), build.tool("fsgroup-reference"),
                          without(calls, error))


def test_few_descriptors_give_the_same_result(tmp_path):
    agree_on_random_trees(tmp_path, range(10), build.tool("fsgroup-reference"),
                          trees.with_few_descriptors(13))


def test_an_owner_alone_changes_no_mode_bit(tmp_path):
    for seed in range(10):
        root = trees.random_tree(tmp_path / str(seed), seed)
        wanted = {path: old._replace(uid=70) for path, old in snapshot(root).items()}
        own(root, "--owner", 70)
        assert snapshot(root) == wanted, f"seed {seed}"


def test_owner_group_and_mode_together(tmp_path):
    ours, theirs = (trees.random_tree(tmp_path / name, 1) for name in "ab")
    run(build.tool("fsgroup-reference"), theirs, 4294967294)
    own(ours, "--owner", 70, "--fs-group", 4294967294, "--mode", "0750")
    wanted = {path: old._replace(uid=70) for path, old in snapshot(theirs).items()}
    assert snapshot(ours) == wanted | {".": (70, 4294967294, 0o750)}


def test_a_right_tree_and_a_small_repair_leave_the_root_unwritten(tmp_path):
    root = trees.random_tree(tmp_path / "tree", 2)
    own(root)
    stray = trees.make(root / "stray")
    times = trees.change_times(root)
    assert own(root)["changed"] == 1
    assert own(root)["changed"] == 0
    assert entry(stray) == (0, GROUP, 0o664)
    assert trees.change_times(root) | {"stray": 0} == times | {"stray": 0}


def test_a_dry_run_counts_and_writes_nothing(tmp_path):
    root = trees.directory(tmp_path / "tree", files=50)
    trees.make(root / "right", 0o660, gid=GROUP)
    times = trees.change_times(root)
    summary = own(root, "--dry-run")
    assert (summary["dry_run"], summary["seen"], summary["changed"]) == (True, 52, 51)
    assert own(root, "--dry-run", "--fs-group-change", "RootOnly")["changed"] == 1
    assert trees.change_times(root) == times


@pytest.mark.parametrize("options, wanted", [
    (["--fs-group-change", "rootonly"], (0, GROUP, 0o2775)), (["--mode", "1777"], (0, 0, 0o1777))])
def test_only_the_root(tmp_path, options, wanted):
    root = trees.directory(tmp_path / "tree", files=1)
    assert own(root, *options)["seen"] == 1
    assert snapshot(root) == {".": wanted, "f0": (0, 0, 0o644)}


@pytest.mark.parametrize("wish, spoil", [
    (["--fs-group", 5], ["chmod", "g-s"]),
    (["--fs-group", 5], ["chmod", "u-x"]),
    (["--fs-group", 5], ["chgrp", "6"]),
    (["--owner", 7], ["chown", "8"]),
    (["--owner", 7, "--mode", "700"], ["chmod", "750"]),
    (["--owner", 7, "--fs-group", 5, "--mode", "750"], ["chmod", "g+s"])])
def test_on_root_mismatch(tmp_path, wish, spoil):
    root = trees.directory(tmp_path / "tree")
    assert own(root, *wish, *ON_MISMATCH)["outcome"] == "done"
    late = trees.make(root / "late", 0o600)
    assert own(root, *wish, *ON_MISMATCH)["outcome"] == "root-matches"
    assert entry(late) == (0, 0, 0o600)
    run(*spoil, root)
    assert own(root, *wish, *ON_MISMATCH)["changed"] == 2


def test_threads_on_one_hard_linked_file_keep_its_set_id_bits(tmp_path):
    root = trees.directory(tmp_path / "tree")
    program = trees.make(trees.directory(root / "a") / "program", 0o6755)
    os.link(program, trees.directory(root / "b") / "program")
    # The second thread starts one openat2 and one statx late. So it looks while the first is
    # between chown and chmod, and would write what it saw after that chmod.
    own(root, prefix=trees.traced("statx:delay_exit=60ms", "openat2:delay_exit=20ms",
                                  "fchownat:delay_exit=50ms"))
    assert entry(program) == (0, GROUP, 0o6775)


@pytest.mark.parametrize("kind, limit", [("tmpfs", 13), ("tmpfs", 40), ("ext4", 16), ("xfs", 16)])
def test_a_very_deep_tree_with_few_descriptors(tmp_path, kind, limit):
    root = trees.filesystem(tmp_path / "fs", kind) / "tree"
    count = trees.comb(root, 3000)
    summary = own(root, prefix=trees.with_few_descriptors(limit))
    assert (summary["seen"], summary["changed"]) == (count, count)
    assert trees.not_right(root) == []


@pytest.mark.parametrize("kind, limit", [("tmpfs", 13), ("ext4", 1024)])
def test_a_very_wide_tree(tmp_path, kind, limit):
    root = trees.directory(trees.filesystem(tmp_path / "fs", kind) / "tree")
    for number in range(30_000):
        (os.mknod if number % 10 else os.mkdir)(f"{root}/{number:040}")
    summary = own(root, prefix=trees.with_few_descriptors(limit))
    assert (summary["seen"], summary["changed"]) == (30_001, 30_001)
    assert trees.not_right(root) == []


def test_too_few_descriptors_are_refused_before_any_change(tmp_path):
    root = trees.directory(tmp_path / "tree", files=1)
    times = trees.change_times(root)
    done = run(*trees.command(root, prefix=trees.with_few_descriptors(10)), status=1)
    assert "ulimit -n" in done.stderr
    assert trees.change_times(root) == times


def test_an_old_kernel_without_proc_is_refused(tmp_path):
    root = trees.directory(tmp_path / "tree", files=1)
    mounts.tmpfs("/proc")
    done = run(*trees.command(root, prefix=without("fchmodat2")), status=1,
               env={"ASAN_OPTIONS": "detect_leaks=0"})
    mounts.unmount("/proc")
    assert "mount /proc" in done.stderr
    assert entry(root) == (0, 0, 0o755)


@pytest.mark.parametrize("fs_type", ["tmpfs", "ramfs"])
def test_an_init_container_with_only_cap_chown(tmp_path, fs_type):
    root = trees.directory(trees.filesystem(tmp_path / "fs", fs_type) / "tree", 0o700)
    trees.directory(root / "private", 0o700, files=3)
    own(root, "--owner", 70, prefix=["setpriv", "--bounding-set=-all,+chown", "--inh-caps=-all"])
    assert set(snapshot(root).values()) == {(70, 0, 0o700), (70, 0, 0o644)}
    assert own(root, "--owner", 70, *ON_MISMATCH)["outcome"] == "root-matches"


def test_a_set_group_id_bit_that_cannot_be_kept_is_reported(tmp_path):
    root = trees.directory(tmp_path / "tree")
    trees.make(root / "program", 0o2755, gid=5)
    without_fsetid = ["setpriv", "--bounding-set=-fsetid", "--inh-caps=-all"]
    assert "CAP_FSETID" in own(root, "--owner", 70, prefix=without_fsetid, status=1)["reason"]
    assert "CAP_FSETID" in own(root, prefix=without_fsetid, status=1)["reason"]
