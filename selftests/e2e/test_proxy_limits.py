"""Broken input ends its own stream or connection, and every stated limit holds."""

import contextlib
import gzip
import random
import resource
import socket
import struct
import time
import zlib

import pytest
from h2.errors import ErrorCodes

from selftests.rig import build, http2, proc, wait_for
from selftests.rig.http2 import (INTERNAL, INVALID_ARGUMENT, OK, PROBE, RESOURCE_EXHAUSTED,
                                 UNAVAILABLE, UNIMPLEMENTED, WINDOW, Peer, frame, framed,
                                 request_headers)
from selftests.rig.wait import PATIENCE

MESSAGE_LIMIT = 16 << 20
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0)


def literal(headers):
    """HPACK that needs no table, for strings below 127 bytes."""
    return b"".join(b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in pair)
                    for pair in headers)


def connect(rig):
    sock = socket.socket(socket.AF_UNIX)
    sock.connect(str(rig.socket))
    sock.settimeout(PATIENCE)
    return sock


def read_to_end(sock):
    received = b""
    with contextlib.suppress(ConnectionError):
        while piece := sock.recv(1 << 16):
            received += piece
    return received


@pytest.fixture
def echo(rig):
    """A client of nssup before a plugin that decodes requests with the same code as nssup."""
    rig.start(command=[build.tool("grpc_echo")])
    yield Peer.connect(rig.socket)
    assert rig.server.running
    rig.server.stop()


def test_malformed_headers_reset_their_stream(rig):
    client, plugin = http2.start_raw(rig)
    usual = request_headers()
    for headers in [
        *(request_headers(more=[pair]) for pair in [
            ("a", "nul\0"), ("a", "line\r\nb: c"), ("Upper", "1"), ("a b", "1"), (":late", "1"),
            ("connection", "close"), ("te", "gzip"), (":authority\0x", "1")]),
        *(request_headers(path) for path in (None, "", "relative", "/a b", "/a\0/b")),
        request_headers(replace={":method": None}),
        [(":path", "/csi.v1.Node/NodeStageVolume"), *usual], [(":protocol", "x"), *usual],
    ]:
        assert client.open(headers).wait().reset == ErrorCodes.PROTOCOL_ERROR, headers
    assert client.call(headers=PROBE).status() == OK and not plugin.requests


def test_requests_that_are_not_grpc_get_the_reason(echo):
    for change, http_status, code, reason in [
        ({"content-type": "text/plain"}, "415", INTERNAL, "content-type"),
        ({"content-type": "application/grpc-web"}, "415", INTERNAL, "content-type"),
        ({"content-type": None}, "415", INTERNAL, "content-type"),
        ({":method": "GET"}, "405", INTERNAL, "POST"),
        ({"grpc-timeout": "123456789S"}, "400", INTERNAL, "grpc-timeout"),
        ({"a": "a" * 40000, "b": "b" * 40000}, "200", RESOURCE_EXHAUSTED, "65536"),
    ]:
        call = echo.open(request_headers(replace=change), end=True)
        assert (call.status(), call.headers[":status"]) == (code, http_status)
        assert reason in call.headers["grpc-message"]


def test_a_decoded_request_is_exactly_one_sound_message(echo):
    text = b"some message " * 1000
    packed = gzip.compress(text)
    for encoding, body, code in [
        (None, framed(text), OK), ("gzip", framed(text), OK), ("gzip", framed(packed, 1), OK),
        ("deflate", framed(zlib.compress(text), 1), OK),
        (None, b"", INTERNAL), (None, b"\0\0", INTERNAL), (None, framed(text)[:-1], INTERNAL),
        (None, 2 * framed(b"a"), INTERNAL), (None, framed(text, 2), INTERNAL),
        (None, framed(packed, 1), INTERNAL), ("snappy", framed(packed, 1), UNIMPLEMENTED),
        ("gzip", framed(packed[:-1], 1), INTERNAL), ("gzip", framed(2 * packed, 1), INTERNAL),
        ("gzip", framed(gzip.compress(bytes(MESSAGE_LIMIT + 1)), 1), RESOURCE_EXHAUSTED),
    ]:
        call = echo.open(request_headers(replace={"grpc-encoding": encoding})).send(body, end=True)
        assert call.status() == code, (encoding, body[:20])
        assert call.data == (framed(text) if code == OK else b"")
    announced = echo.open().send(struct.pack(">BI", 0, MESSAGE_LIMIT + 1))
    assert announced.status() == RESOURCE_EXHAUSTED


def test_frame_boundaries_mean_nothing(echo):
    call = echo.open()
    for byte in framed(b"abc"):
        call.send(bytes([byte]))
        echo.ping()
    with echo.sending() as connection:
        connection.send_data(call.id, b"", end_stream=True, pad_length=200)
    assert (call.status(), call.data) == (OK, framed(b"abc"))


def test_broken_frames_end_their_connection_alone(rig, echo):
    bystander = echo.open()
    opening = frame(1, 4, 1, literal(request_headers()))
    for data in [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        PREFACE + frame(1, 4, 1, b"\xff" * 20),
        PREFACE + frame(0, 0, 0, b"data"),
        PREFACE + frame(4, 0, 0, b"odd"),
        PREFACE + frame(1, 4, 2, literal(request_headers())),
        PREFACE + opening + frame(0, 0, 1, bytes(20000)),
        PREFACE + frame(1, 0, 1, literal(PROBE)) + frame(6, 0, 0, bytes(8)),
        PREFACE + frame(1, 0, 1, literal(PROBE)) + 1000 * frame(9, 0, 1),
    ]:
        with connect(rig) as sock:
            sock.sendall(data)
            assert b"grpc-status" not in read_to_end(sock)
    assert bystander.send(framed(b"still here"), end=True).status() == OK


def test_mutated_conversations_harm_nobody_else(rig, echo):
    chance = random.Random(7)
    sound = PREFACE + b"".join(
        frame(1, 4, number, literal(request_headers(more=[("grpc-timeout", "5S")]))) +
        frame(0, 0, number, framed(b"hello")) + frame(8, 0, number, struct.pack(">I", 9)) +
        frame(0, 1, number) for number in (1, 3, 5))
    for _ in range(1000):
        data = bytearray(sound)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(24, len(data))] = chance.randrange(chance.choice([10, 256]))
        with connect(rig) as sock:
            sock.sendall(data)
            assert echo.call(b"ping").status() == OK


def private_kib(pid):
    return proc.total(pid, "status", "RssAnon")


def assert_peak_below(rig, mib):
    assert build.VARIANT == "sanitize" or proc.total(rig.server.pid, "status", "VmHWM") < mib << 10


def decoded_call(client, packed):
    headers = request_headers("/csi.v1.Node/NodeStageVolume", [("grpc-encoding", "deflate")])
    return client.open(headers).send(framed(packed, 1), end=True)


def test_a_message_that_inflates_without_end_is_refused(rig):
    client, _ = http2.start_raw(rig)
    packer = zlib.compressobj()
    first, more = (packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
                   for _ in range(2))
    assert decoded_call(client, first + 1000 * more).status() == RESOURCE_EXHAUSTED
    assert_peak_below(rig, 48)


@pytest.mark.parametrize("field, count", [
    (b"\x32\0", 8000000), (b"\x22\4\x12\2\x12\0", 100000),
], ids=["empty entries", "merged capabilities"])
def test_a_message_of_countless_fields_is_refused(rig, field, count):
    client, _ = http2.start_raw(rig)
    call = decoded_call(client, zlib.compress(field * count, 1))
    assert call.status() == INVALID_ARGUMENT and "too many fields" in call.headers["grpc-message"]
    assert_peak_below(rig, 80)


def read_until(sock, awaited):
    received = b""
    while awaited not in received:
        received += (piece := sock.recv(1 << 16))
        assert piece, received[-100:]
    return received


def test_metadata_beyond_what_nghttp2_takes_ends_the_connection(rig, echo):
    def in_frames(block, count):
        size = -(-len(block) // count)
        return b"".join(frame(9 if n else 1, 4 * (n == count - 1), 1, block[n * size:][:size])
                        for n in range(count)) + frame(0, 1, 1, framed(b"heard"))

    head = literal(request_headers())
    with connect(rig) as sock:
        sock.sendall(PREFACE + in_frames(head, 9))
        read_until(sock, b"heard")
    large_field = b"\0\1a\x7f\x82\xff\3" + 65537 * b"a"
    for request in in_frames(head, 10), in_frames(head + large_field, 5):
        with connect(rig) as sock:
            with contextlib.suppress(ConnectionError):
                sock.sendall(PREFACE + request)
            assert b"heard" not in read_to_end(sock)


def test_a_stream_beyond_the_limit_is_refused(rig):
    start_holding(rig)
    head = literal(request_headers())
    with connect(rig) as sock:
        sock.sendall(PREFACE + b"".join(frame(1, 4, number, head) for number in range(1, 2050, 2)))
        received = read_until(sock, frame(3, 0, 2049, struct.pack(">I", ErrorCodes.REFUSED_STREAM)))
    assert received.count(frame(3, 0, 0, bytes(4))[:5]) == 1


def test_too_many_resets_get_a_goaway(rig):
    start_holding(rig)
    client = Peer.connect(rig.socket)
    for _ in range(999):
        client.open().cancel()
    client.ping()
    assert not client.goaways
    head = literal(request_headers())
    client.send_raw(b"".join(frame(1, 4, number, head) + frame(3, 0, number, bytes(4))
                             for number in range(2001, 8001, 2)))
    client.wait(lambda: client.goaways)


def test_data_that_trickles_in_takes_no_more_room_than_its_size(rig):
    client, plugin = http2.start_raw(rig, env={"ASAN_OPTIONS": "quarantine_size_mb=0"})
    plugin.reading = False
    call = client.open().send(bytes(WINDOW))
    before = private_kib(rig.server.pid)
    for _ in range(4000):
        call.send(b"x")
        client.ping()
    assert private_kib(rig.server.pid) - before < 2000


@pytest.mark.parametrize("flood", ["pings", "streams", "resets"])
def test_a_flood_from_a_peer_that_does_not_read_is_cut_off(rig, echo, flood):
    head = literal(request_headers())
    pieces = {"pings": lambda number: frame(6, 0, 0, bytes(8)),
              "streams": lambda number: frame(1, 4, number, head),
              "resets": lambda number: frame(1, 4, number, head) + frame(3, 0, number, bytes(4))}
    with connect(rig) as sock, pytest.raises(ConnectionError):
        sock.sendall(PREFACE)
        for first in range(1, 2000000, 2000):
            sock.sendall(b"".join(map(pieces[flood], range(first, first + 2000, 2))))
    wait_for(lambda: echo.call().status() == OK, "calls to pass")


def start_holding(rig):
    http2.start_before(rig, rig.dir / "later.sock", wait="listening")


def test_calls_beyond_the_limit_are_refused(rig):
    start_holding(rig)
    head = literal(request_headers())
    opening = b"".join(frame(1, 4, number, head) for number in range(1, 2048, 2))
    crowd = [connect(rig) for _ in range(4)]
    for sock in crowd:
        sock.sendall(PREFACE + opening + frame(6, 0, 0, b"all read"))
        read_until(sock, b"all read")
    client = Peer.connect(rig.socket)
    assert client.open().wait().reset == ErrorCodes.REFUSED_STREAM
    assert client.h2.remote_settings.max_concurrent_streams == 1024

    crowd.pop().close()
    wait_for(lambda: client.open(request_headers(replace={":method": "GET"})).wait().ended, "room")


def test_buffered_data_is_bounded_and_small_calls_still_pass(rig):
    start_holding(rig)
    clients = [Peer.connect(rig.socket) for _ in range(2)]
    calls = []
    for client in clients:
        client.ping()
        calls += [client.open().send(bytes(WINDOW)) for _ in range(550)]
        client.ping()
    small = client.call(headers=PROBE)
    assert calls[-1].status() == UNAVAILABLE
    assert 1000 < sum(not call.ended for call in calls) <= 1024
    client.ping()
    client.ping()
    assert not small.ended and small.reset is None


def test_silent_connections_give_way_at_the_limit(rig):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    client, plugin = http2.start_raw(rig)
    call, request = client.call(), plugin.take().wait()
    silent = [connect(rig) for _ in range(1030)]
    rig.csi.probe()
    assert frame(7, 0, 0, bytes(8)) in read_to_end(silent[0])
    request.answer()
    assert call.status() == OK


def test_running_out_of_descriptors_neither_spins_nor_sticks(rig):
    client, plugin = http2.start_raw(rig)
    client.call(), plugin.take()
    pid = rig.server.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    waiting = Peer.connect(rig.socket).call(headers=PROBE)
    rig.server.wait_log("cannot accept a connection")

    before = proc.cpu_seconds(pid)
    time.sleep(0.5)  # the span that is measured: load can only lower the figure
    assert proc.cpu_seconds(pid) - before < 0.1
    assert client.call(headers=PROBE).status() == OK
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert waiting.status() == OK
