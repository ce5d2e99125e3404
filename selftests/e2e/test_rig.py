"""The harness keeps its promises: a test cannot reach the machine, and a failure is reported."""

import errno
import os
import pathlib
import socket
import sys
import textwrap

import pytest

from selftests.plugin import kernel
from selftests.rig import build, mounts, process, run, wait_for

# Collection happens in pytest's own process.
OUTSIDE = {kind: os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "pid", "net")}


def pytest_on(rig, source):
    """Runs a test file under this conftest, and returns its output and that of scripts/tally."""
    (rig.dir / "inner").mkdir()
    (rig.dir / "inner/test_inner.py").write_text(textwrap.dedent(source))
    (rig.dir / "inner/conftest.py").write_text("from selftests.conftest import *")
    (rig.dir / "results").mkdir()
    done = run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-c", "pytest.ini",
               "--junitxml", rig.dir / "results/inner.xml", rig.dir / "inner",
               cwd=build.TOP, env={"NSSUP_BUILD": build.directory()}, status=1)
    return done.stdout, run(build.TOP / "scripts/tally", rig.dir / "results", status=1).stdout


def test_namespaces_are_its_own(rig):
    for kind, outside in OUTSIDE.items():
        assert os.readlink(f"/proc/self/ns/{kind}") != outside
    assert set(process.processes()) == {1, os.getpid()}
    assert not run("ip", "route").stdout
    assert [entry.path for entry in mounts.table() if entry.tags] == [
        str(rig.staging_root), str(rig.target_root)]


def test_failures_are_counted_and_only_own_loop_devices_are_detached(rig):
    run("truncate", "-s", "1M", rig.dir / "outer.img")
    outer = run("losetup", "--find", "--show", rig.dir / "outer.img").stdout.strip()
    inner = f"inner-{os.urandom(8).hex()}.img"
    output, tally = pytest_on(rig, f"""
        import os, pytest
        from selftests.rig import run

        def test_passes(rig):
            rig.assert_no_leaks()

        def test_crashes(rig):
            run("truncate", "-s", "1M", rig.dir / "{inner}")
            run("losetup", "--find", rig.dir / "{inner}")
            os.kill(os.getpid(), 9)

        def test_leaks(rig):
            (rig.target_root / "left").mkdir()
            rig.assert_no_leaks()

        def test_sanitizer_reports(rig):
            rig.spawn("echo", "==1==ERROR: AddressSanitizer: heap-use-after-free").wait()

        def test_skips():
            pytest.skip("on purpose")
        """)
    assert "crashed or ran out of time: status 137" in output
    assert "a sanitizer reported" in output
    assert tally.endswith("\n1 passed, 3 failed, 1 skipped\n")
    assert rig.loop_devices() == [outer]
    wait_for(lambda: not any(file.endswith(inner) for file in kernel.loop_devices().values()))


def test_ci_takes_an_unexpected_skip_for_a_failure(tmp_path):
    (tmp_path / "unit.tap").write_text("ok 1 - a\nnot ok 2 # SKIP b\nnot ok 3 # SKIP PEERS\n")
    tally = build.TOP / "scripts/tally"
    assert run(tally, tmp_path).stdout.endswith("1 passed, 0 failed, 2 skipped\n")
    strict = run(tally, "--only-skip", "PEERS", tmp_path, status=1)
    assert strict.stdout.endswith("1 passed, 1 failed, 1 skipped\n")


def test_fault_server_answers_at_the_chosen_point(rig):
    def visit(line):
        with socket.socket(socket.AF_UNIX) as link:
            link.connect("\0" + os.environ["NSSUP_FAULT_SOCKET"])
            link.sendall(line)
            return link.recv(1)[0]

    victim = rig.spawn("sleep", "infinity")
    rig.faults.inject(errno.EIO, "store.*", nth=2)
    killing = rig.faults.kill("late", victim=victim)
    lines = [b"error store.write\n", b"crash store.write\n", b"error other\n",
             b"error store.sync\n", b"error store.sync\n"]
    assert [visit(line) for line in lines] == [0, 0, 0, errno.EIO, 0]
    assert victim.running and not killing.fired
    visit(b"crash late\n")
    assert victim.wait() == -9
    assert rig.faults.names("crash") == ["store.write", "late"]


def test_reboot_keeps_only_the_disks(rig):
    boot_id = pathlib.Path("/proc/sys/kernel/random/boot_id")
    server = rig.start_plugin()
    volumes = [rig.csi.create("disk", fs_type="ext4"), rig.csi.create("fuse", kind="fuse")]
    for volume in volumes:
        volume.staging.mkdir()
        (rig.csi.up(volume).target / "canary").touch()
    before = boot_id.read_text()
    rig.reboot()
    assert boot_id.read_text() != before and not server.running
    rig.assert_no_leaks(directories=False)
    server.start()
    for volume in volumes:
        assert (rig.csi.up(volume).target / "canary").exists()


@pytest.mark.root
def test_replaced_root_takes_new_directories(tmp_path):
    (tmp_path / "kept").touch()
    mounts.replace_root()
    assert [mounts.at(path)[-1].fs_type for path in ("/", "/var/lib")] == ["tmpfs", "tmpfs"]
    run("mkdir", "/data", "/var/lib/kubelet")
    assert (tmp_path / "kept").exists()
