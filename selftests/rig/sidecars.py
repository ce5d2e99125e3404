"""The other ends of nssup's two sidecar jobs: kubelet's registration client, and HTTP probes."""

import http.client

from prometheus_client.parser import text_string_to_metric_families

from . import process
from .wait import PATIENCE, wait_for

# Every test has a network namespace of its own.
PORT = 9808
SERVICE = "/pluginregistration.Registration/"


def field(number, value):
    """One protobuf field of fewer than 16,384 bytes."""
    size = len(value)
    return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) \
        + value


class Registry:
    """kubelet's directory plugins_registry, and its calls to one socket there."""

    def __init__(self, rig, driver="test.csi.nssup"):
        self.dir = rig.dir / "plugins_registry"
        self.dir.mkdir()
        self.socket = self.dir / f"{driver}-reg.sock"
        self.client = rig.client(self.socket)

    def get_info(self):
        wait_for(lambda: process.accepts(self.socket), "the registration socket")
        return self.client.raw(SERVICE + "GetInfo", b"")

    def notify(self, request):
        assert self.client.raw(SERVICE + "NotifyRegistrationStatus", request) == b""

    def register(self):
        info = self.get_info()
        self.notify(b"\x08\x01")
        return info

    def refuse(self, reason):
        self.get_info()
        self.notify(field(2, reason))


def get(path, host="127.0.0.1", method="GET"):
    """Returns the status and the body."""
    connection = http.client.HTTPConnection(host, PORT, timeout=PATIENCE)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def wait_page(path, status, text=""):
    def matches():
        found, body = get(path)
        return found == status and text in body

    wait_for(matches, f"{path} to give {status} and {text!r}")


class Metrics:
    """One scrape, read by Prometheus's own parser."""

    def __init__(self):
        status, self.page = get("/metrics")
        assert status == 200
        self.samples = [sample for family in text_string_to_metric_families(self.page)
                        for sample in family.samples]
        series = {(sample.name, *sample.labels.items()) for sample in self.samples}
        assert len(series) == len(self.samples)

    def find(self, name, **labels):
        return [sample for sample in self.samples
                if sample.name == f"nssup_{name}" and labels.items() <= sample.labels.items()]

    def total(self, name, **labels):
        found = self.find(name, **labels)
        assert found, f"no {name} with {labels} in:\n{self.page}"
        return sum(sample.value for sample in found)
