"""A real gRPC client and server see the same behind nssup as they do directly."""

import concurrent.futures
import queue
import random

import grpc
import pytest

from selftests.rig import http2
from selftests.rig.wait import PATIENCE

UNLIMITED = [("grpc.max_receive_message_length", -1)]
DETAILS = ("grpc-status-details-bin", b"\x08\x05\x00\xff")
TEXT = "100% caf\u00e9\nsecond line"


class Service(grpc.GenericRpcHandler):
    def __init__(self):
        self.events = queue.Queue()

    def service(self, call):
        if call.method.startswith("/csi.v1."):
            return grpc.unary_unary_rpc_method_handler(lambda request, context: b"")
        name = call.method.removeprefix("/test.Service/").lower()
        method = getattr(self, name, None)
        if name == "chat":
            return grpc.stream_stream_rpc_method_handler(method)
        return method and grpc.unary_unary_rpc_method_handler(method)

    def echo(self, request, context):
        sent = [pair for pair in context.invocation_metadata() if pair.key != "user-agent"]
        context.send_initial_metadata(sent)
        context.set_trailing_metadata(sent[::-1])
        return request

    def fail(self, request, context):
        context.set_trailing_metadata([DETAILS])
        context.abort(grpc.StatusCode.NOT_FOUND, TEXT)

    def chat(self, requests, context):
        yield from requests
        context.abort(grpc.StatusCode.OUT_OF_RANGE, "no more")

    def hang(self, request, context):
        ended = queue.Queue()
        if context.add_callback(lambda: ended.put(None)):
            self.events.put(context.time_remaining())
            ended.get()
        self.events.put("ended")
        return b""


@pytest.fixture
def service(rig):
    handler = Service()
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(8), [handler], options=UNLIMITED)
    server.add_insecure_port(f"unix:{rig.dir}/served.sock")
    server.start()
    http2.start_before(rig, rig.dir / "served.sock")
    yield handler
    server.stop(None)
    rig.server.stop()


@pytest.fixture
def channel(rig, service):
    with grpc.insecure_channel(f"unix:{rig.socket}", UNLIMITED) as opened:
        yield opened


def outcome(channel, method, message, **options):
    call = channel.unary_unary(f"/test.Service/{method}").future(message, PATIENCE, **options)
    return (call.code(), call.details(), call.initial_metadata(), call.trailing_metadata(),
            None if call.exception() else call.result())


def test_outcomes_match_those_of_a_direct_call(rig, channel):
    metadata = [("trace", "1"), ("token-bin", b"\0\xff"), ("trace", "2"), ("empty", "")]
    unknown_fields = b"\xf8\x07\x01\x0a\x01a"
    cases = [("Echo", unknown_fields, {"metadata": metadata}), ("Echo", b"", {}),
             ("Echo", random.Random(1).randbytes(20 << 20), {}),
             ("Echo", b"a" * 100000, {"compression": grpc.Compression.Gzip}),
             ("Fail", b"", {}), ("Missing", b"", {})]
    with grpc.insecure_channel(f"unix:{rig.dir}/served.sock", UNLIMITED) as direct:
        expected = [outcome(direct, method, message, **more) for method, message, more in cases]
    assert [result[0].name for result in expected] == 4 * ["OK"] + ["NOT_FOUND", "UNIMPLEMENTED"]
    assert expected[4][1] == TEXT and DETAILS in expected[4][3]
    for (method, message, more), result in zip(cases, expected):
        same = outcome(channel, method, message, **more) == result
        assert same, (method, len(message))


def test_streams_flow_both_ways_message_by_message(channel):
    outgoing = queue.Queue()
    answers = channel.stream_stream("/test.Service/Chat")(iter(outgoing.get, None), PATIENCE)
    for size in (0, 1, 70000, 5, 1 << 20):
        outgoing.put(b"m" * size)
        assert len(next(answers)) == size
    outgoing.put(None)
    with pytest.raises(grpc.RpcError):
        next(answers)
    assert (answers.code().name, answers.details()) == ("OUT_OF_RANGE", "no more")


def test_deadline_and_cancellation_reach_the_plugin(channel, service):
    call = channel.unary_unary("/test.Service/Hang").future(b"", 1000)
    assert 1000 - PATIENCE < service.events.get(timeout=PATIENCE) < 1020
    call.cancel()
    assert service.events.get(timeout=PATIENCE) == "ended"


def test_concurrent_calls_keep_their_own_answers(channel):
    echo = channel.unary_unary("/test.Service/Echo")
    messages = [b"%d," % number * number for number in range(300)]
    calls = [echo.future(message, PATIENCE) for message in messages]
    assert [call.result() for call in calls] == messages
