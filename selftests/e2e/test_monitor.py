"""/healthz, /readyz and /metrics."""

import contextlib
import errno
import os
import pathlib
import signal
import socket

import pytest

from selftests.rig import mounts, proc, process, refused, wait_for
from selftests.rig.sidecars import PORT, Metrics, get, wait_page
from selftests.rig.wait import PATIENCE

CONNECTIONS = 64


def start(rig, *options, **more):
    return rig.start("--http-endpoint", PORT, *options, **more)


def connect(request=b""):
    client = socket.create_connection(("127.0.0.1", PORT), PATIENCE)
    client.sendall(request)
    return client


def read_to_end(client):
    with client, contextlib.suppress(ConnectionResetError):
        return client.makefile("rb").read()
    return b""


def test_a_socket_that_is_removed_is_made_anew(rig):
    rig.move_socket_apart()
    server = start(rig)
    connected = rig.client(persistent=True)
    connected.probe()
    rig.socket.unlink()
    server.wait_log("is made anew")
    rig.csi.down(rig.csi.up(rig.csi.create()))
    connected.probe()

    # Where that cannot be done, a liveness probe must have the container restarted.
    rig.socket.parent.rename(rig.dir / "moved")
    wait_page("/healthz", 503, "cannot listen")
    status = rig.status()
    assert not status["healthy"] and "cannot listen" in status["socket_error"]
    rig.socket.parent.mkdir()
    wait_page("/healthz", 200)
    assert process.accepts(rig.socket)
    server.stop()
    assert not rig.socket.exists()


def test_an_idle_supervisor_sleeps_with_no_timer(rig):
    server = rig.start()
    call = pathlib.Path(f"/proc/{server.pid}/syscall")

    def sleeps_for_ever():
        timeout = call.read_text().split()[4:5]  # the fourth argument of epoll_wait
        return timeout and timeout[0].endswith("ffffffff")

    wait_for(sleeps_for_ever, "epoll_wait with no timeout")


def test_health_follows_the_plugin(rig):
    late = rig.plugin.gate("start")
    server = start(rig, "--stop-timeout", "5m", wait=None)
    server.wait_log("serving HTTP")
    assert [get(path)[0] for path in ("/healthz", "/readyz")] == [503, 503]
    assert Metrics().total("plugin_up") == 0
    late.open()
    wait_page("/healthz", 200, "ok")
    wait_page("/readyz?verbose", 200, "ok")

    with rig.plugin.quirk("not_ready"):
        wait_page("/healthz", 503, "says that it is not ready")
        assert get("/readyz")[0] == 503
    with rig.plugin.fail("Probe", "FAILED_PRECONDITION", "no cluster", times=None):
        wait_page("/healthz", 503, "FAILED_PRECONDITION")
        server.wait_log("no cluster")
    with rig.plugin.fail("Probe", "UNIMPLEMENTED", times=None):
        wait_page("/healthz", 200)

    with rig.plugin.gate("stop") as stopping:
        server.signal(signal.SIGTERM)
        stopping.wait()
        assert get("/readyz") == (503, "nssup is stopping\n")
    assert server.wait() == 0


def test_a_plugin_that_hangs_is_not_probed_for_each_client(rig):
    server = start(rig, "--stop-timeout", "5m")
    gate = rig.plugin.gate("Probe")
    # Stopped, it finds all of them waiting.
    server.signal(signal.SIGSTOP)
    clients = [connect(b"GET /healthz HTTP/1.1\r\n\r\n") for _ in range(20)]
    server.signal(signal.SIGCONT)
    clients.pop().close()
    assert Metrics().total("plugin_up") == 1
    assert all(b"DEADLINE_EXCEEDED" in read_to_end(client) for client in clients)
    assert gate.arrivals < 5

    with connect(b"GET /readyz HTTP/1.1\r\n\r\n"):
        get("/")
        assert server.stop() == 0


def test_calls_are_counted_under_bounded_labels(rig):
    start(rig, plugin=["--name", 'a"b\\\n} 1\nc' + "é" * 200])
    volume = rig.csi.create()
    rig.plugin.fail("NodeStageVolume", "ABORTED")
    with refused("ABORTED"):
        rig.csi.stage(volume)
    rig.csi.up(volume)
    for number in range(10):
        with refused("UNIMPLEMENTED"):
            rig.csi.raw(f'/csi.v1.Node/Made"Up{number}', b"")

    metrics = Metrics()
    assert metrics.total("calls_total", method="NodeStageVolume", code="ABORTED") == 1
    assert metrics.total("calls_total", method="NodeStageVolume", code="OK") == 1
    assert metrics.total("calls_total", method="other", code="UNIMPLEMENTED") == 10
    buckets = [sample.value for sample
               in metrics.find("call_duration_seconds_bucket", method="NodeStageVolume")]
    assert buckets == sorted(buckets) and buckets[-2:] == [2, 2]
    assert metrics.total("call_duration_seconds_count", method="NodeStageVolume") == 2
    assert 0 < metrics.total("call_duration_seconds_sum", method="NodeStageVolume") < 2 * PATIENCE
    driver = metrics.find("info")[0].labels["driver"]
    assert driver.startswith('a"b\\\\n} 1\\ncé') and len(driver.encode()) <= 128


def test_volumes_restarts_and_recoveries_are_counted(rig):
    start(rig)
    kept = rig.csi.up(rig.csi.create("kept"))
    lost = rig.csi.create("lost", mode="MULTI_NODE_MULTI_WRITER")
    rig.csi.stage(lost)
    mounts.unmount(lost.staged)
    metrics = Metrics()
    assert metrics.total("volumes") == 2
    assert metrics.total("volumes", state="PUBLISHED", health="ok") == 1
    assert metrics.total("volumes", state="VOL_READY", health="missing") == 1
    assert metrics.total("volumes_needing_attention") == 1
    assert metrics.total("recoveries_total") == metrics.total("plugin_restarts_total") == 0
    assert not metrics.find("registered")

    rig.plugin.fail("NodeStageVolume")
    rig.plugin.kill()
    wait_for(lambda: Metrics().total("recoveries_total", result="done") == 1, "the recovery")
    rig.csi.down(kept)
    metrics = Metrics()
    assert metrics.total("recoveries_total", result="failed") == 1
    assert metrics.total("plugin_restarts_total") == 1
    assert metrics.total("volumes") == metrics.total("volumes", health="ok") == 1


def test_ownership_in_progress_is_shown(rig):
    walking = rig.faults.hold("own.root.before")
    start(rig, "--owner", "1000", "--worker-timeout", "5m")
    volume = rig.csi.create()
    rig.csi.stage(volume)
    publish = rig.csi.publish(volume, wait=False)
    wait_for(lambda: walking.fired, "the walk")
    metrics = Metrics()
    assert metrics.total("ownership_pending") == metrics.total("ownership_walks") == 1
    walking.release()
    publish.result()
    metrics = Metrics()
    assert metrics.total("ownership_pending") == metrics.total("ownership_entries_seen") == 0


def test_a_hung_volume_holds_up_no_page(rig):
    start(rig)
    volume = rig.csi.up(rig.csi.create(kind="fuse"))
    daemon, = rig.plugin.daemons(volume)
    os.kill(daemon, signal.SIGSTOP)
    assert Metrics().total("volumes", state="PUBLISHED") == 1
    wait_page("/readyz", 200)
    process.kill(daemon)


def test_it_is_read_only_and_takes_no_large_request(rig):
    start(rig)
    assert get("/metrics", method="HEAD") == (200, "")
    assert get("/metrics/../status")[0] == 404
    for method in ("POST", "PUT", "DELETE", "CONNECT"):
        assert get("/healthz", method=method)[0] in (400, 405, 501)
    for size, served in (8000, True), (8193, False):
        with connect(b"GET /metrics HTTP/1.1\r\nX: " + size * b"x" + b"\r\n\r\n") as client:
            assert (client.recv(12) == b"HTTP/1.1 200") == served
    for start_of_request in (b"GET /", b"GET /metrics HTTP/1.1\r\nX: ",
                             b"GET /metrics HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n",
                             b"GET /metrics HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"):
        with connect(start_of_request) as client, pytest.raises(ConnectionError):
            client.sendall(b"1" * (64 << 20))
    wait_page("/healthz", 200)


def test_stalled_clients_are_bounded_and_lock_nobody_out(rig):
    server = start(rig)
    before = proc.descriptors(server.pid)
    stalled = [connect(b"GET /metr" * (number % 2)) for number in range(3 * CONNECTIONS)]
    wait_page("/healthz", 200)
    assert proc.descriptors(server.pid) <= before + CONNECTIONS
    assert read_to_end(stalled[0]) == b""

    def dribble():
        try:
            return not stalled[-1].send(b"x")
        except ConnectionError:
            return True

    wait_for(dribble, "a client that never pauses to be dropped")
    wait_for(lambda: proc.descriptors(server.pid) <= before, "the connections to be closed")


@pytest.mark.parametrize("endpoint, reached", [
    (PORT, ["127.0.0.1"]),
    (f":{PORT}", ["127.0.0.1", "127.0.0.2"]),
    (f"[127.0.0.2]:{PORT}", ["127.0.0.2"]),
    (f"LocalHost:{PORT}", ["127.0.0.1"]),
])
def test_addresses(rig, endpoint, reached):
    rig.start("--http-endpoint", endpoint, command=["sleep", "600"], wait=None).wait_log("HTTP")
    for host in ("127.0.0.1", "127.0.0.2"):
        with socket.socket() as client:
            assert client.connect_ex((host, PORT)) == (0 if host in reached else errno.ECONNREFUSED)


def test_a_wrong_or_busy_address_stops_the_start(rig):
    def run(endpoint, status):
        return rig.nssup("run", "--listen", rig.socket, "--http-endpoint", endpoint, "--", "true",
                         status=status).stderr

    for endpoint in ("0", "65536", "4294977104", "+80", "::1:80", "[]:80", "name:80", "1.2.3.4",
                     "http://127.0.0.1:80", "1" * 200 + ":80"):
        assert "is not a port from 1 to 65535" in run(endpoint, 2)
    with socket.create_server(("127.0.0.1", PORT)):
        assert "needs a port of its own" in run(PORT, 1)
