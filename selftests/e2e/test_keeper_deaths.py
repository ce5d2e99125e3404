"""What outlives a FUSE daemon behind a keeper, and what must not seem to."""

import concurrent.futures
import contextlib
import errno
import fcntl
import mmap
import os
import pathlib
import random
import signal
import sys

import pytest

from selftests.rig import build, kept_workload, proc, process, wait_for
from selftests.rig.keepers import (Workloads, assert_nothing_left, keepers, read_anew, serve_webdav,
                                   wait_resumed, waiting_threads)
from selftests.rig.sidecars import PORT, Metrics
from selftests.rig.volumes import (kill_daemons, signal_daemons, target_status, wait_idle,
                                   with_canary)

pytestmark = pytest.mark.needs("keep")
DRIVER = build.peer("rcloneplugin")
KILLS = int(os.environ.get("NSSUP_KEEPER_KILLS", 4))


@contextlib.contextmanager
def fails_with(number):
    with pytest.raises(OSError) as failure:
        yield
    assert failure.value.errno == number


def live_through_kills(rig, volume, stored, kill_daemon):
    """The daemon dies each time, and in turn the plugin, nssup or both with it."""
    workloads = Workloads(rig, volume.target)
    pause = random.Random(1)
    for done in range(KILLS):
        workloads.writer.wait_log("\n", workloads.writer.log.count("\n") + pause.randrange(1, 4))
        kill_daemon(also_plugin=done % 2 == 1, also_nssup=done % 4 >= 2)
        workloads.go_on()
        wait_resumed(rig, volume, done + 1)
    print("files acknowledged, and not:", workloads.finish(stored))
    assert len(keepers()) == 1


@pytest.mark.timeout(120 + 20 * KILLS)
@pytest.mark.parametrize("daemon", ["bindfs", "rclone"])
def test_workloads_live_through_kills(rig, daemon):
    rig.start("--heal", "keep", "--network-timeout", "0")
    stored, url = serve_webdav(rig) if daemon == "rclone" else (None, None)
    volume = rig.csi.create(kind="fuse", parameters={"webdav": url} if url else {})
    kept_workload.fill(stored := stored or rig.plugin.files(volume))
    rig.csi.up(volume)

    def kill(also_plugin, also_nssup):
        if also_plugin:
            rig.plugin.kill()
        kill_daemons(rig, volume)
        if also_nssup:
            rig.server.restart()

    live_through_kills(rig, volume, stored, kill)
    rig.csi.down(volume)
    assert_nothing_left(rig)


@pytest.mark.skipif(not DRIVER, reason="NSSUP_PEERS does not hold rcloneplugin")
@pytest.mark.timeout(120 + 20 * KILLS)
def test_workloads_live_through_kills_of_the_rclone_driver(rig):
    """Its FUSE server runs inside the plugin."""
    stored, url = serve_webdav(rig)
    kept_workload.fill(stored)
    rig.start("--heal", "keep", "--network-timeout", "0", env={"HOME": rig.dir},
              command=[DRIVER, "--endpoint", "{endpoint}", "--nodeid", "node"])
    volume = rig.csi.volume("vol", {"remote": "dav", "remotePath": "",
                                    "configData": f"[dav]\ntype = webdav\nurl = {url}\n"})
    volume.staging = ""
    rig.csi.publish(volume)

    def kill(also_plugin, also_nssup):
        plugin = rig.status()["plugin"]["pid"]
        if also_nssup:
            rig.server.kill()
        process.kill(plugin)
        if also_nssup:
            rig.server.start()

    live_through_kills(rig, volume, stored, kill)
    rig.csi.unpublish(volume)
    assert_nothing_left(rig)


def test_a_file_that_may_have_lost_something_fails_and_is_reported(rig):
    rig.start("--heal", "keep", "--http-endpoint", PORT)
    volume = with_canary(rig, kind="fuse")
    top, stored = volume.target, rig.plugin.files(volume)
    names = ["written", "truncated", "locked", "flocked", "changed", "removed", "unlinked",
             "untouched", "moved"]
    for name in names:
        (stored / name).write_text("before")
    fds = {name: os.open(top / name, os.O_RDWR) for name in names}
    fds['new "\n'] = os.open(top / 'new "\n', os.O_RDWR | os.O_CREAT)
    reader_of_written = os.open(top / "written", os.O_RDONLY)
    os.write(fds["written"], b"synced")
    os.fsync(fds["written"])
    os.ftruncate(fds["truncated"], 3)
    fcntl.lockf(fds["locked"], fcntl.LOCK_EX)
    fcntl.flock(fds["flocked"], fcntl.LOCK_EX)
    os.unlink(top / "unlinked")
    os.rename(top / "moved", top / "elsewhere")
    assert read_anew(fds["changed"]) == b"before"
    for name in ("written", "truncated", 'new "\n'):
        os.fstat(fds[name])  # so that the next daemon shows the size and time that the keeper knows

    rig.server.kill()
    kill_daemons(rig, volume)
    (stored / "changed").write_text("by another node")
    (stored / "removed").unlink()
    rig.server.start()
    for name in ("untouched", "moved"):
        assert read_anew(fd := fds.pop(name)) == b"before" and os.write(fd, b"after!") == 6
        os.close(fd)
    for fd in (*fds.values(), reader_of_written):
        for use in (read_anew, os.fsync, os.close):
            with fails_with(errno.EIO):
                use(fd)
    assert [(top / name).read_text() for name in ("written", "changed", "elsewhere")] == [
        "synced", "by another node", "after!"]

    rig.server.wait_log("has not outlived its daemon", len(fds))
    metrics = Metrics()
    assert [metrics.total(name) for name in (
        "keeper_daemon_deaths_total", "keeper_failed_files_total", "kept_targets",
        "kept_targets_with_failed_files")] == [1, len(fds), 1, 1]
    process.kill(*keepers())
    rig.server.restart()
    keeper = target_status(rig, volume)["keeper"]
    assert (keeper["daemon_deaths"], keeper["failed_count"]) == (1, len(fds))
    assert sorted(keeper["failed_files"]) == sorted(fds)
    assert "failed while it was open: 'written'" in rig.nssup("status", status=None).stdout
    assert "outlived" not in rig.server.log


def test_pages_that_a_mapping_has_changed_are_stored_or_fail(rig):
    rig.start("--heal", "keep")
    volume = with_canary(rig, kind="fuse")
    (rig.plugin.files(volume) / "synced").write_text("alive")
    pages = {name: mmap.mmap(os.open(volume.target / name, os.O_RDWR), 0)
             for name in ("synced", "canary")}
    pages["synced"][:1] = b"A"
    pages["synced"].flush()
    (volume.target / "synced").stat()
    pages["canary"][:1] = b"A"
    kill_daemons(rig, volume)
    pages["canary"].flush()
    assert (rig.plugin.files(volume) / "canary").read_text() == "Alive"
    with fails_with(errno.EIO):
        pages["synced"].flush()


def test_a_read_in_flight_is_repeated_and_a_change_is_not(rig):
    rig.start("--heal", "keep", "--probe", "none", "--keep-cache", "1h")
    volume = with_canary(rig, kind="fuse")
    wait_resumed(rig, volume, 0)
    (volume.target / "other").touch()
    (volume.target / "other").stat()
    held = os.open(volume.target / "canary", os.O_RDONLY)
    for daemon in rig.plugin.daemons(volume):
        process.freeze(daemon)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        read = pool.submit(read_anew, held)
        change = pool.submit(os.chmod, volume.target / "other", 0o600)
        try:
            wait_for(lambda: waiting_threads("request", "folio", "page") == 2)
        finally:
            signal_daemons(rig, volume, signal.SIGKILL)
        assert read.result() == b"alive" and change.exception().errno == errno.EIO
    assert (rig.plugin.files(volume) / "other").stat().st_mode & 0o777 != 0o600


def test_a_pause_has_a_limit_and_files_resume_after_it(rig):
    rig.start("--heal", "keep", "--keep-timeout", "200ms", "--heal-delay", "1h")
    volume = with_canary(rig, kind="fuse")
    held = os.open(volume.target / "canary", os.O_RDONLY)
    (rig.plugin.files(volume) / "mapped").write_text("before")
    pages = mmap.mmap(os.open(volume.target / "mapped", os.O_RDWR), 0)
    pages[:1] = b"B"
    kill_daemons(rig, volume)
    with fails_with(errno.ENOTCONN):
        os.statvfs(volume.target)
    with fails_with(errno.ENOTCONN):
        pages.flush()
    rig.nssup("recover")
    assert read_anew(held) == b"alive"
    assert wait_resumed(rig, volume, 1)["failed_files"] == ["mapped"]


def test_a_process_that_waits_in_a_pause_can_be_killed(rig):
    rig.start("--heal", "keep", "--heal-delay", "1h", "--keep-timeout", "1h")
    volume = with_canary(rig, kind="fuse")
    wait_idle(rig)
    kill_daemons(rig, volume)
    waiting = rig.spawn("stat", "--file-system", volume.target)
    wait_for(lambda: "request" in pathlib.Path(f"/proc/{waiting.pid}/wchan").read_text())
    assert waiting.kill() == -signal.SIGKILL
    assert proc.state(*keepers()) == "S"


def replace(path, text):
    path.with_name("new").write_text(text)
    path.with_name("new").rename(path)


@pytest.mark.parametrize("first_use", ["by name", "by another handle"])
def test_a_file_that_is_replaced_after_it_has_resumed_keeps_its_bytes(rig, first_use):
    rig.start("--heal", "keep", "--keep-cache", "0s")
    volume = with_canary(rig, kind="fuse")
    (rig.plugin.files(volume) / "file").write_text("before")
    held, other = (os.open(volume.target / "file", os.O_RDONLY) for _ in range(2))
    kill_daemons(rig, volume)
    if first_use == "by name":
        (volume.target / "file").stat()
    else:
        read_anew(other)
    replace(rig.plugin.files(volume) / "file", "after!")
    assert read_anew(held) == b"before"


def test_a_handle_does_not_resume_on_a_file_that_had_taken_its_name(rig):
    """bindfs answers a stat of the old file with the size and time of the new."""
    rig.start("--heal", "keep", "--keep-cache", "0s")
    volume = with_canary(rig, kind="fuse")
    (rig.plugin.files(volume) / "file").write_text("before")
    held = os.open(volume.target / "file", os.O_RDONLY)
    number = os.stat(volume.staged / "file").st_ino
    replace(rig.plugin.files(volume) / "file", "after!")
    wait_for(lambda: os.stat(volume.staged / "file").st_ino != number)
    assert read_anew(held) == b"before"
    kill_daemons(rig, volume)
    with fails_with(errno.EIO):
        read_anew(held)
    assert wait_resumed(rig, volume, 1)["failed_files"] == ["file"]


def test_a_death_ends_the_wait_for_a_lock_on_an_inherited_file(rig):
    rig.start("--heal", "keep")
    volume = with_canary(rig, kind="fuse")
    held = os.open(volume.target / "canary", os.O_RDWR)
    fcntl.lockf(held, fcntl.LOCK_EX)
    waiter = rig.spawn(sys.executable, "-c", f"import fcntl; fcntl.lockf({held}, fcntl.LOCK_EX)",
                       pass_fds=[held])
    wait_for(lambda: waiting_threads("lock", "setlk"))
    kill_daemons(rig, volume)
    assert waiter.wait() == 1 and "Input/output error" in waiter.log
