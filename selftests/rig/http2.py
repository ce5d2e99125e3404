"""Raw HTTP/2 peers, for what gRPC libraries hide or refuse to do.

They send whatever they are told to, and check what they receive.
"""

import collections
import contextlib
import socket
import struct
import threading

import h2.config
import h2.connection
import h2.events
import h2.settings

from .wait import PATIENCE

METHOD = "/test.Unknown/Call"
GRPC = [("content-type", "application/grpc")]
WINDOW = 65535
OK, CANCELLED, INVALID_ARGUMENT, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED = 0, 1, 3, 4, 8
UNIMPLEMENTED, INTERNAL, UNAVAILABLE = 12, 13, 14


def framed(message, flag=0):
    return struct.pack(">BI", flag, len(message)) + message


def frame(kind, flags, stream_id, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream_id) + payload


def request_headers(method=METHOD, more=(), replace=None):
    """`replace` changes the usual headers, or drops those it maps to None."""
    usual = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost",
             **dict(GRPC), "te": "trailers", **(replace or {})}
    return [*(pair for pair in usual.items() if pair[1] is not None), *more]


PROBE = request_headers("/csi.v1.Identity/Probe")


class Stream:
    def __init__(self, peer, number):
        self.peer, self.id = peer, number
        self.blocks = []  # headers, then trailers
        self.data = bytearray()
        self.ended = False
        self.reset = None
        self.reading = True  # whether received data earns window credit

    @property
    def headers(self):
        return dict(self.blocks[0])

    @property
    def window(self):
        with self.peer.changed:
            return self.peer.h2.local_flow_control_window(self.id)

    def wait(self):
        """Until the other side has finished, one way or another."""
        self.peer.wait(lambda: self.ended or self.reset is not None or self.peer.closed)
        return self

    def status(self):
        assert self.wait().ended, f"no status: reset {self.reset}, closed {self.peer.closed}"
        return int(dict(self.blocks[-1])["grpc-status"])

    def send_headers(self, headers, end=False):
        with self.peer.sending() as connection:
            connection.send_headers(self.id, headers, end_stream=end)
        return self

    def send(self, data, end=False):
        """Waits for window credit as needed, and gives up if the stream is reset."""
        rest = memoryview(data)
        while rest or end:
            self.peer.wait(lambda: self.reset is not None or not rest or self.window)
            with self.peer.sending() as connection:
                if self.reset is not None:
                    break
                size = min(self.window, connection.max_outbound_frame_size)
                piece, rest = rest[:size], rest[size:]
                connection.send_data(self.id, bytes(piece), end_stream=end and not rest)
            end = end and bool(rest)
        return self

    def begin_answer(self):
        return self.send_headers([(":status", "200"), *GRPC])

    def answer(self, message=b""):
        self.begin_answer().send(framed(message)).send_headers([("grpc-status", "0")], end=True)

    def cancel(self, code=8):
        with self.peer.sending() as connection:
            connection.reset_stream(self.id, code)

    def resume_reading(self):
        with self.peer.sending() as connection:
            self.reading = True
            connection.increment_flow_control_window(len(self.data), self.id)


class Peer:
    """One connection. A thread reads it, and notifies `changed`."""

    def __init__(self, sock, on_request=None, changed=None, max_streams=10000):
        self.socket, self.on_request = sock, on_request
        self.changed = changed or threading.Condition()
        self.streams = {}
        self.pings_received = self.pongs = 0
        self.goaways = []
        self.closed = False
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(
            client_side=not on_request, header_encoding="latin-1",
            validate_outbound_headers=False, normalize_outbound_headers=False))
        self.h2.local_settings = h2.settings.Settings(
            client=not on_request,
            initial_values={h2.settings.SettingCodes.MAX_CONCURRENT_STREAMS: max_streams})
        with self.sending() as connection:
            connection.initiate_connection()
            connection.increment_flow_control_window(1 << 30)
        threading.Thread(target=self._read, daemon=True).start()

    @classmethod
    def connect(cls, path):
        sock = socket.socket(socket.AF_UNIX)
        sock.connect(str(path))
        return cls(sock)

    @contextlib.contextmanager
    def sending(self):
        with self.changed:
            yield self.h2
            self.send_raw(self.h2.data_to_send())

    def send_raw(self, data):
        with self.changed, contextlib.suppress(ConnectionError):
            self.socket.sendall(data)

    def wait(self, condition):
        with self.changed:
            assert self.changed.wait_for(condition, PATIENCE), "waited in vain"

    def open(self, headers=None, end=False):
        with self.changed:
            stream = Stream(self, self.h2.get_next_available_stream_id())
            self.streams[stream.id] = stream
            return stream.send_headers(headers or request_headers(), end)

    def call(self, message=b"", headers=None):
        return self.open(headers).send(framed(message), end=True)

    def ping(self):
        """Returns once the other side has read all that was sent before."""
        with self.sending() as connection:
            before = self.pongs
            connection.ping(b"in order")
        self.wait(lambda: self.pongs > before)

    def close(self):
        self.socket.shutdown(socket.SHUT_RDWR)

    def _frames(self):
        with contextlib.suppress(ConnectionError), self.socket.makefile("rb") as source:
            if self.on_request:
                yield source.read(24)
            while len(head := source.read(9)) == 9:
                yield head + source.read(int.from_bytes(head[:3], "big"))

    def _read(self):
        for data in self._frames():
            with self.sending():
                # h2 takes any GOAWAY for the end, but calls under way may go on.
                if data[3:4] == b"\7":
                    self.goaways.append(struct.unpack(">II", data[9:17]))
                else:
                    for event in self.h2.receive_data(data):
                        self._note(event)
                self.changed.notify_all()
        with self.changed:
            self.closed = True
            self.changed.notify_all()

    def _note(self, event):
        number = getattr(event, "stream_id", None)
        if isinstance(event, h2.events.RequestReceived):
            self.streams[number] = Stream(self, number)
        stream = self.streams.get(number)
        if hasattr(event, "headers"):
            stream.blocks.append(list(event.headers))
        if isinstance(event, h2.events.RequestReceived):
            self.on_request(stream)
        elif isinstance(event, h2.events.DataReceived):
            stream.data += event.data
            if stream.reading:
                self.h2.acknowledge_received_data(event.flow_controlled_length, number)
        elif isinstance(event, h2.events.StreamEnded):
            stream.ended = True
        elif isinstance(event, h2.events.StreamReset):
            stream.reset = event.error_code
        self.pongs += isinstance(event, h2.events.PingAckReceived)
        self.pings_received += isinstance(event, h2.events.PingReceived)


class RawPlugin:
    """Answers CSI's own methods with an empty message, and leaves the others to the test."""

    def __init__(self, path, max_streams=10000):
        self.path, self.max_streams = path, max_streams
        self.changed = threading.Condition()
        self.peers = []
        self.requests = collections.deque()
        self.reading = True
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(path))
        self.listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            sock = self.listener.accept()[0]
            with self.changed:
                self.peers.append(Peer(sock, self._on_request, self.changed, self.max_streams))

    def _on_request(self, stream):
        if stream.headers[":path"].startswith("/csi.v1."):
            stream.answer()
        else:
            stream.reading = self.reading
            self.requests.append(stream)

    def take(self):
        """The next request, as soon as its headers are there."""
        with self.changed:
            assert self.changed.wait_for(lambda: self.requests, PATIENCE), "no request came"
            return self.requests.popleft()


def start_before(rig, served, *options, **more):
    """Starts nssup with a plugin that merely lends its socket's name to the socket `served`."""
    script = 'until ln "$0" "$1" 2>/dev/null; do sleep 0.05; done; exec sleep infinity'
    return rig.start("--plugin-socket", rig.dir / "lent.sock", *options, **more, command=[
        "sh", "-c", script, served, rig.dir / "lent.sock"])


def start_raw(rig, env=None, **options):
    """A RawPlugin behind nssup, and a client before it."""
    plugin = RawPlugin(rig.dir / "raw.sock", **options)
    start_before(rig, plugin.path, env=env)
    client = Peer.connect(rig.socket)
    client.ping()
    return client, plugin
