"""Docker's part in the volume plugin protocol, played by the test."""

import http.client
import json
import pathlib
import socket

from .wait import PATIENCE


class Engine:
    def __init__(self, rig, path=None):
        self.rig = rig
        self.socket = path or rig.dir / "plugins/csi.sock"

    def start(self, *options, **more):
        """rig.start(), with the socket."""
        self.rig.start("--docker-socket", self.socket, *options, **more)
        return self

    def send(self, path, body, headers=()):
        """Returns the connection, on which the answer will come."""
        connection = http.client.HTTPConnection("plugin.moby.localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(PATIENCE)
        connection.sock.connect(str(self.socket))
        connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body),
                           dict(headers))
        return connection

    def ask(self, method, name="data", **members):
        """The status and the body."""
        answer = self.send(f"/VolumeDriver.{method}", {"Name": name, **members}).getresponse()
        return answer.status, json.load(answer)

    def call(self, method, name="data", **members):
        status, body = self.ask(method, name, **members)
        assert status == 200 and "Err" not in body, body
        return body

    def refusal(self, method, name="data", **members):
        status, body = self.ask(method, name, **members)
        assert status != 200, body
        return body["Err"]

    def create(self, name="data", **options):
        """A cheap bound directory, unless it is told otherwise. A `_` stands for a `-`."""
        options = {key.replace("_", "-"): value for key, value in options.items()}
        self.call("Create", name, Opts={"kind": "dir", **options})
        return self.status(name)["id"]

    def mount(self, user, name="data"):
        return pathlib.Path(self.call("Mount", name, ID=user)["Mountpoint"])

    def unmount(self, user, name="data"):
        self.call("Unmount", name, ID=user)

    def status(self, name="data"):
        return self.call("Get", name)["Volume"]["Status"]

    def container(self, source, propagation="slave"):
        """A process that has `source` in a mount namespace of its own, at its `data`."""
        point = self.rig.dir / "in-container"
        point.mkdir(exist_ok=True)
        script = 'mount --bind "$1" "$2"; echo ready; exec sleep infinity'
        container = self.rig.spawn("unshare", "--mount", "--propagation", propagation,
                                   "sh", "-ec", script, "sh", source, point)
        container.wait_log("ready")
        container.data = pathlib.Path(f"/proc/{container.pid}/root{point}")
        return container
