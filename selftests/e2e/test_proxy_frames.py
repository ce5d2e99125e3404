"""The proxy frame by frame, between a raw client and a raw plugin."""

import signal
import struct

import pytest
from h2.errors import ErrorCodes

from selftests.rig import http2, proc, wait_for
from selftests.rig.http2 import (CANCELLED, DEADLINE_EXCEEDED, GRPC, OK, PROBE, RESOURCE_EXHAUSTED,
                                 UNAVAILABLE, UNIMPLEMENTED, WINDOW, Peer, framed, request_headers)


def goaway(last_stream):
    return http2.frame(7, 0, 0, struct.pack(">II", last_stream, 0))


def test_any_authority_becomes_localhost(rig):
    client, plugin = http2.start_raw(rig)
    for authority in ("/var/lib/kubelet/plugins/a b/csi.sock", "var%2Frun%2Fcsi.sock", "", None):
        call = client.call(headers=request_headers(more=[("host", "elsewhere")],
                                                   replace={":authority": authority}))
        request = plugin.take().wait()
        assert request.blocks == [request_headers()]
        request.answer()
        assert call.status() == OK


def test_blocks_of_metadata_pass_as_they_are(rig):
    client, plugin = http2.start_raw(rig)
    sent = request_headers(more=[("a", "1"), ("b-bin", "AA=="), ("a", "2"), ("big", "x" * 40000)],
                           replace={"content-type": "application/grpc+proto"})
    headers = [(":status", "200"), *GRPC, ("z", "1"), ("y", "2"), ("z", "3")]
    trailers = [("grpc-status", "5"), ("grpc-message", "bad %zz %C3"),
                ("grpc-status-details-bin", "CAU")]

    call = client.call(b"question", sent)
    request = plugin.take().wait()
    assert (request.blocks, request.data) == ([sent], framed(b"question"))
    request.send_headers(headers).send(framed(b"answer")).send_headers(trailers, end=True)
    assert (call.wait().blocks, call.data) == ([headers, trailers], framed(b"answer"))

    call = client.call()
    plugin.take().wait().send_headers(headers + trailers, end=True)
    assert call.wait().blocks == [headers + trailers]


def test_an_early_answer_stops_the_request(rig):
    client, plugin = http2.start_raw(rig)
    call = client.open()
    plugin.take().answer(b"early")
    client.wait(lambda: call.reset is not None)
    assert (call.status(), call.data, call.reset) == (OK, framed(b"early"), ErrorCodes.NO_ERROR)


def test_a_caller_that_leaves_cancels_the_plugins_stream(rig):
    client, plugin = http2.start_raw(rig)
    for leave in (lambda call: call.cancel(), lambda call: client.close()):
        call = client.open()
        request = plugin.take()
        leave(call)
        assert request.wait().reset == ErrorCodes.CANCEL


def test_the_deadline_is_passed_on_and_kept(rig):
    client, plugin = http2.start_raw(rig)
    client.call(headers=request_headers(more=[("grpc-timeout", "1H")]))
    timeout = plugin.take().headers["grpc-timeout"]
    assert timeout[-1] == "m" and 3500000 < int(timeout[:-1]) <= 3600000
    call = client.call(headers=request_headers(more=[("grpc-timeout", "50000u")]))
    assert call.status() == DEADLINE_EXCEEDED


def test_pings_stay_on_their_hop(rig):
    client, plugin = http2.start_raw(rig)
    client.ping()
    plugin.peers[0].ping()
    assert client.call(headers=PROBE).status() == OK
    assert client.pings_received == plugin.peers[0].pings_received == 0


def settle(client, stream, data):
    """Sends until no more credit comes, and returns how much went. A Probe crosses both hops."""
    sent = 0
    while room := min(stream.window, len(data) - sent):
        stream.send(data[sent:sent + room])
        sent += room
        for _ in range(2):
            assert client.call(headers=PROBE).status() == OK
    return sent


@pytest.mark.parametrize("slow", ["plugin", "caller"])
def test_a_slow_reader_holds_back_its_own_stream_alone(rig, slow):
    client, plugin = http2.start_raw(rig)
    plugin.reading = False
    call = client.open()
    call.reading = False
    request = plugin.take().begin_answer()
    writer, reader = (call, request) if slow == "plugin" else (request, call)
    data = b"".join(framed(b"%04d" % number * 250) for number in range(1000))

    sent = settle(client, writer, data)
    assert len(reader.data) == WINDOW and sent <= 2 * WINDOW + 1005
    reader.resume_reading()
    writer.send(data[sent:])
    reader.peer.wait(lambda: len(reader.data) == len(data))
    assert reader.data == data


def test_a_lost_plugin_is_unavailable_and_leaves_no_part_of_a_message(rig):
    client, plugin = http2.start_raw(rig)
    silent, _ = client.call(), plugin.take().wait()
    talking, request = client.call(), plugin.take().wait()
    request.begin_answer().send(framed(b"whole") + framed(bytes(300000))[:-1])
    request.peer.close()

    assert (silent.status(), len(silent.blocks)) == (UNAVAILABLE, 1)
    assert (talking.status(), talking.data) == (UNAVAILABLE, framed(b"whole"))
    assert client.call(headers=PROBE).status() == OK
    assert not plugin.requests, "a call that may have been processed was repeated"


def test_a_plugin_that_answers_badly_gives_a_status(rig):
    client, plugin = http2.start_raw(rig)
    status = [(":status", "200"), *GRPC, ("grpc-status", "0")]
    for misbehave, code in [
        (lambda r: r.cancel(ErrorCodes.INTERNAL_ERROR), UNAVAILABLE),
        (lambda r: r.cancel(ErrorCodes.CANCEL), CANCELLED),
        (lambda r: r.cancel(ErrorCodes.ENHANCE_YOUR_CALM), RESOURCE_EXHAUSTED),
        (lambda r: r.begin_answer().send(framed(b""), end=True), UNAVAILABLE),
        (lambda r: r.send_headers([(":status", "404")], end=True), UNIMPLEMENTED),
        (lambda r: r.send_headers([(":status", "502")]), UNAVAILABLE),
        (lambda r: r.send_headers(status[1:], end=True), UNAVAILABLE),
        (lambda r: r.send_headers([*status, ("a", "\0")], end=True), UNAVAILABLE),
        (lambda r: r.send_headers(status + 3 * [("a", "a" * 30000)], end=True), RESOURCE_EXHAUSTED),
        (lambda r: r.peer.send_raw(http2.frame(0, 1, r.id, framed(b""))), UNAVAILABLE),
        (lambda r: r.peer.send_raw(http2.frame(1, 4, r.id, b"\xff" * 20)), UNAVAILABLE),
    ]:
        call = client.call()
        misbehave(plugin.take().wait())
        assert call.status() == code
    assert client.call(headers=PROBE).status() == OK


def test_only_unprocessed_calls_move_after_a_goaway(rig):
    client, plugin = http2.start_raw(rig)
    kept, first = client.call(b"kept"), plugin.take().wait()
    moved, second = client.call(b"moved"), plugin.take().wait()
    first.peer.send_raw(goaway(first.id))

    again = plugin.take().wait()
    assert again.peer is not first.peer and again.data == second.data
    again.answer(b"2")
    first.answer(b"1")
    assert (kept.status(), kept.data) == (OK, framed(b"1"))
    assert (moved.status(), moved.data) == (OK, framed(b"2"))
    first.peer.wait(lambda: first.peer.closed)


def test_a_refused_stream_is_tried_a_few_times(rig):
    client, plugin = http2.start_raw(rig)
    call = client.call(b"again")
    for _ in range(4):
        request = plugin.take().wait()
        assert request.data == framed(b"again")
        request.cancel(ErrorCodes.REFUSED_STREAM)
    assert call.status() == UNAVAILABLE


def test_a_plugins_stream_limit_is_met_with_connections_then_a_queue(rig):
    client, plugin = http2.start_raw(rig, max_streams=1)
    calls = [client.call(b"%d" % number) for number in range(20)]
    requests = [plugin.take().wait() for _ in range(16)]
    assert len({request.peer for request in requests}) == 16

    calls.pop(17).cancel()
    client.ping()
    for number in range(19):
        request = requests.pop() if requests else plugin.take().wait()
        request.answer(bytes(request.data[5:]))
    assert [call.wait().data[5:] for call in calls] == [b"%d" % n for n in range(20) if n != 17]
    wait_for(lambda: sum(not peer.closed for peer in plugin.peers) == 1, "spares to be closed")


def test_stopping_says_goaway_and_finishes_calls(rig):
    client, plugin = http2.start_raw(rig)
    call, request = client.call(), plugin.take().wait()
    rig.server.signal(signal.SIGTERM)
    client.wait(lambda: client.goaways)
    late = client.call()
    assert late.status() == UNAVAILABLE
    request.answer(b"done")
    assert (call.status(), call.data) == (OK, framed(b"done"))
    client.wait(lambda: client.closed)
    assert client.goaways == [(2 ** 31 - 1, 0), (late.id, 0)]


def test_held_calls_get_no_credit_and_can_leave(rig):
    plugin = http2.RawPlugin(rig.dir / "raw.sock")
    http2.start_before(rig, rig.dir / "later.sock", wait="listening")
    client = Peer.connect(rig.socket)
    client.ping()
    large, cancelled = client.open(), client.call(b"cancelled")
    data = framed(bytes(2 * WINDOW))
    large.send(data[:WINDOW])
    cancelled.cancel()
    client.ping()
    client.ping()
    assert large.window == 0

    plugin.path.rename(rig.dir / "later.sock")
    large.send(data[WINDOW:], end=True)
    assert plugin.take().wait().data == data
    assert client.call(headers=PROBE).status() == OK and not plugin.requests


def test_no_copy_of_a_request_stays_in_memory(rig):
    client, plugin = http2.start_raw(rig)
    secret = b"correct horse battery staple"
    for message in (bytes(40) + secret, secret * 1000):
        call, request = client.call(message), plugin.take().wait()
        assert proc.memory_holds(rig.server.pid, secret)
        request.answer(message)
        assert call.status() == OK
        wait_for(lambda: not proc.memory_holds(rig.server.pid, secret), "the request to be wiped")

    # This time the secret is the last thing that nssup reads.
    refused = client.open(request_headers(replace={":method": "GET"})).wait()
    client.send_raw(http2.frame(6, 0, 0, bytes(8)) + http2.frame(0, 1, refused.id, secret))
    client.wait(lambda: client.pongs == 2)
    assert not proc.memory_holds(rig.server.pid, secret)
