"""A feature that lacks a system call is refused by that call's name, and leaves nothing behind."""

import errno
import pathlib
import re
import sys

import pytest

from selftests.old_kernels import REACHED_BY
from selftests.rig import build, mounts, refused, run
from selftests.rig.syscalls import FEATURES, without
from selftests.rig.volumes import heal, with_canary


def refusal(call, *words, error=errno.ENOSYS):
    message = run(*without(call, error), build.nssup(), *words, status=1).stderr
    assert re.search(rf"needs .*\b{call}\b", message), message
    return message


def start(rig, *options):
    return ["run", "--listen", rig.dir / "sockets/csi.sock", "--state-dir", rig.state_dir,
            *options, "--", "touch", rig.dir / "ran"]


@pytest.mark.parametrize("calls, options", [
    (["statx", "seccomp"], ["--profile", "default"]),
    pytest.param(FEATURES["broker"], ["--profile", "strict"], marks=pytest.mark.needs("broker")),
    pytest.param(FEATURES["alter"], ["--heal", "workloads"], marks=pytest.mark.needs("alter"))],
    ids=["run", "broker", "workloads"])
def test_the_plugin_is_not_started(rig, calls, options):
    for call in calls:
        refusal(call, *start(rig, *options))
        assert not (rig.dir / "ran").exists()


def test_a_missing_call_and_a_filtered_one_have_different_remedies(rig):
    assert "missing; use Linux 4.11" in refusal("statx", *start(rig))
    assert "refused; allow it" in refusal("statx", *start(rig), error=errno.EPERM)


def test_an_unconfined_plugin_needs_no_seccomp(rig):
    (rig.dir / "sockets").mkdir()
    run(*without("seccomp"), build.nssup(), *start(rig, "--profile", "unconfined"))
    assert (rig.dir / "ran").exists()


@pytest.mark.needs("enter", "clone")
def test_a_container_is_left_as_it_was(rig):
    (rig.dir / "host").mkdir()
    container = rig.spawn("unshare", "--mount", "sh", "-c", "echo ready; exec sleep infinity")
    container.wait_log("ready")
    words = "prepare", "--pid", container.pid, "--share", f"{rig.dir}/host:{rig.target_root}"
    before = mounts.table(), mounts.table(container.pid)
    for call in FEATURES["enter"] + FEATURES["clone"]:
        refusal(call, *words)
        assert (mounts.table(), mounts.table(container.pid)) == before
    rig.nssup(*words)


@pytest.mark.needs("clone")
def test_swarm_is_not_served_with_staging_mounts_that_would_be_lost(rig):
    mounts.replace_root()
    mounts.tmpfs("/data/published", "shared")
    for call in FEATURES["clone"]:
        refusal(call, *start(rig, "--orchestrator", "swarm"))
        assert not list(pathlib.Path("/data/published").iterdir())


@pytest.mark.needs("alter")
@pytest.mark.parametrize("call", FEATURES["alter"])
def test_a_daemon_is_replaced_with_a_gap_and_a_reader_is_refused(rig, call):
    rig.use_default_profile()
    rig.move_socket_apart()
    server = rig.start("--orchestrator", "swarm", prefix=without(call))
    volume = with_canary(rig, kind="fuse")
    server.wait_log(f"a heal will not reach the workloads.*needs the system call {call}")
    heal(rig, volume)
    assert len(mounts.at(volume.target)) == 1
    assert call in rig.nssup("recover", "--heal", "workloads", status=1).stderr

    reader = rig.csi.create("reader", mode="MULTI_NODE_READER_ONLY")
    with refused("FAILED_PRECONDITION", f"needs the system call {call}"):
        rig.csi.up(reader)
    rig.csi.unpublish(reader)
    rig.csi.unpublish(volume)
    rig.assert_no_leaks()


def test_the_variable_reaches_nssup_and_skips_what_cannot_work(rig):
    inner = mounts.tmpfs(rig.dir / "inner")
    (inner / "conftest.py").write_text("from selftests.conftest import *")
    (inner / "test_inner.py").write_text(
        "import pytest\n"
        "def test_refused(rig): assert 'statx' in rig.nssup('status', status=1).stderr\n"
        "@pytest.mark.needs('broker')\n"
        "def test_skipped(): assert False\n")
    done = run(sys.executable, "-m", "pytest", "-c", "pytest.ini", "-p", "no:cacheprovider", inner,
               cwd=build.TOP,
               env={"NSSUP_BUILD": build.directory(), "NSSUP_WITHOUT": "statx,fsopen"})
    assert "1 passed, 1 skipped" in done.stdout and "needs fsopen" in done.stdout


def test_every_call_is_in_the_manual_and_is_tried():
    needed = {call for calls in FEATURES.values() for call in calls}
    in_code = set(re.findall(r"SYS_(\w+), \"", (build.TOP / "nsutil/kernel.c").read_text()))
    page = (build.TOP / "docs/reference/kernels.md").read_text()
    assert in_code - {"statx", "seccomp"} <= needed <= set(REACHED_BY)
    assert [call for call in {*in_code, *REACHED_BY} if f"`{call}`" not in page] == []
