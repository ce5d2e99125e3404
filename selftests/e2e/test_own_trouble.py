"""`nssup own` when it is interrupted, and when the filesystem will not go along."""

import errno
import itertools
import os
import signal

import pytest

from selftests.rig import run, trees
from selftests.rig.trees import GROUP, entry, own, snapshot

pytestmark = pytest.mark.root
ON_MISMATCH = ("--fs-group-change", "OnRootMismatch")
WISHES = {
    "group": lambda number: ["--fs-group", number],
    "owner": lambda number: ["--owner", number],
    "all": lambda number: ["--owner", number, "--fs-group", number, "--mode", "0750"],
}
WITH_AND_WITHOUT_ATTRIBUTES = pytest.mark.parametrize("kind", ["ext4", "ramfs"])


def kill_at_chown(root, nth, *options):
    prefix = [*trees.traced(f"fchownat:signal=KILL:when={nth}"), *trees.with_few_descriptors()]
    run(*trees.command(root, *options, prefix=prefix), status=-signal.SIGKILL)


def bindfs(source, *options):
    target = trees.directory(source.with_name("fuse"))
    run("bindfs", *options, source, target)
    return target


@WITH_AND_WITHOUT_ATTRIBUTES
@pytest.mark.parametrize("wish", WISHES.values(), ids=WISHES)
def test_a_kill_at_any_point_is_never_taken_for_finished(rig, tmp_path, wish, kind):
    base = trees.filesystem(tmp_path / "fs", kind)
    wanted = {}
    for number in (5, 6):
        own(trees.directory(base / str(number), files=3), *wish(number))
        wanted[number] = snapshot(base / str(number))

    killed_at = set()
    for nth, then in ((nth, then) for nth in itertools.count(1) for then in (5, 6)):
        root = trees.directory(base / f"{nth}-{then}", files=3)
        own(root, *wish(5))
        trigger = rig.faults.kill("own.*", nth)
        done = run(*trees.command(root, *wish(6)), status=None)
        rig.faults.clear()
        if not trigger.fired:
            break
        assert done.returncode == -signal.SIGKILL
        killed_at.add(trigger.fired.name)
        own(root, *wish(then), *ON_MISMATCH)
        assert snapshot(root) == wanted[then], f"killed at {trigger.fired.name}, then {then}"
        assert own(root, *wish(then), *ON_MISMATCH)["outcome"] == "root-matches"
    assert killed_at >= {"own.mark.after", "own.sync.before", "own.root.before", "own.root.after"}


@WITH_AND_WITHOUT_ATTRIBUTES
@pytest.mark.parametrize("wish", WISHES.values(), ids=WISHES)
def test_a_long_repair_under_a_right_root_is_not_taken_for_finished(tmp_path, wish, kind):
    root = trees.directory(trees.filesystem(tmp_path / "fs", kind) / "tree")
    own(root, *wish(5))
    trees.directory(root / "restored", files=100)
    kill_at_chown(root, 50, *wish(5))
    assert own(root, *wish(5), *ON_MISMATCH)["changed"] > 50


def test_finishing_the_group_does_not_hide_an_unfinished_owner(tmp_path):
    root = trees.directory(trees.filesystem(tmp_path / "fs", "ext4") / "tree", uid=5, files=20)
    kill_at_chown(root, 10, "--owner", 6)
    own(root)
    own(root, "--owner", 5, *ON_MISMATCH)
    assert {found.uid for found in snapshot(root).values()} == {5}


def test_kubelet_would_not_trust_an_interrupted_root_either(tmp_path):
    root = trees.directory(trees.filesystem(tmp_path / "fs", "ext4") / "tree", files=20)
    own(root, "--fs-group", 5)
    kill_at_chown(root, 10)
    assert entry(root) == (0, 5, 0o775)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_it_between_entries(rig, tmp_path, number):
    root = trees.directory(tmp_path / "tree", files=5000, file_mode=0o4700)
    walk = rig.spawn(*trees.command(root, prefix=trees.traced("fchownat:delay_exit=50ms")),
                     preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    walk.wait_until(lambda: len(trees.not_right(root)) < 5000)
    walk.signal(number)
    assert walk.wait() == 1
    assert "cancelled" in walk.log and "run it again" in walk.log
    assert {entry(path) for path in root.iterdir()} == {(0, 0, 0o4700), (0, GROUP, 0o4760)}
    assert own(root, *ON_MISMATCH)["outcome"] == "done"


@pytest.mark.parametrize("point", ["own.sync", "own.root"])
def test_an_error_at_the_end_leaves_the_walk_unfinished(rig, tmp_path, point):
    root = trees.directory(tmp_path / "tree", files=3)
    rig.faults.inject(errno.EIO, point)
    assert "Input/output error" in run(*trees.command(root), status=1).stderr
    assert own(root, *ON_MISMATCH)["outcome"] == "done"


@pytest.mark.parametrize("attributes", [[], ["--xattr-none"]])
@pytest.mark.parametrize("options, wish, outcome", [
    (["--chgrp-deny"], "group", "refused"), (["--chmod-deny"], "group", "refused"),
    (["--chown-deny"], "owner", "refused"), (["--chgrp-ignore"], "group", "ignored"),
    (["--chown-ignore"], "owner", "ignored"), (["--chown-ignore"], "all", "ignored")])
def test_an_unwilling_filesystem_is_found_at_the_root(tmp_path, options, wish, outcome, attributes):
    source = trees.directory(tmp_path / "source", 0o2755, files=5)
    before = snapshot(source)
    summary = own(bindfs(source, *options, *attributes), *WISHES[wish](5), status=1)
    assert (summary["outcome"], summary["seen"], summary["changed"]) == (outcome, 1, 0)
    assert snapshot(source) == before
    assert os.listxattr(source) == []


def test_refusal_below_a_right_root_ends_the_walk_early(tmp_path):
    source = trees.directory(tmp_path / "source", files=2000)
    own(source, "--fs-group-change", "RootOnly")
    summary = own(bindfs(source, "--chgrp-deny"), status=1)
    assert summary["outcome"] == "refused" and summary["failed"] < 2000


def test_ignoring_below_a_right_root_is_noticed(tmp_path):
    source = trees.directory(tmp_path / "source", files=2000)
    own(source, "--fs-group-change", "RootOnly")
    summary = own(bindfs(source, "--chgrp-ignore", "--chmod-ignore"), status=1)
    assert summary["outcome"] == "ignored" and summary["seen"] < 2000


def test_a_willing_fuse_filesystem(tmp_path):
    source = tmp_path / "source"
    trees.comb(source, 30)
    own(bindfs(source), prefix=trees.with_few_descriptors())
    assert trees.not_right(source) == []


def test_errors_can_be_warnings(tmp_path):
    root = bindfs(trees.directory(tmp_path / "source"), "--chgrp-deny")
    done = run(*trees.command(root, "--ownership-errors", "warn"))
    assert "refuses" in done.stderr and "Operation not permitted" in done.stderr


def test_a_read_only_mount_is_left_alone(tmp_path):
    root = trees.directory(tmp_path / "tree", files=1)
    run("mount", "--bind", "-o", "ro", root, root)
    assert own(root)["outcome"] == "read-only"


def test_one_bad_entry_is_named_and_tried_again(tmp_path):
    root = trees.filesystem(tmp_path / "fs", "ext4")
    stuck = trees.make(trees.directory(root / "sub", files=5) / "stuck\n")
    run("chattr", "+i", stuck)
    for _ in range(2):
        summary = own(root, *ON_MISMATCH, status=1)
        assert (summary["outcome"], summary["failed"]) == ("incomplete", 1)
        assert f"'{root}/sub/stuck\\n': Operation not permitted" in summary["reason"]
        assert entry(root) == (0, GROUP, 0o775), "usable, but not finished"
    run("chattr", "-i", stuck)
    assert own(root, *ON_MISMATCH)["changed"] == 2
    assert trees.not_right(root) == []
