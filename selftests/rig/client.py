"""A CSI client that plays the orchestrator."""

import contextlib
import dataclasses
import pathlib

import grpc

from ..plugin.csi import METHODS
from .wait import PATIENCE


@dataclasses.dataclass
class Volume:
    """What an orchestrator remembers. dataclasses.replace() gives it other paths."""

    id: str
    staging: pathlib.Path
    target: pathlib.Path
    capability: dict
    context: dict = dataclasses.field(default_factory=dict)
    publish_context: dict = dataclasses.field(default_factory=dict)
    secrets: dict = dataclasses.field(default_factory=dict)

    @property
    def staged(self):
        """Where the test plugin mounts it at stage, by default."""
        return self.staging / self.id


def capability(fs_type="", block=False, mode="SINGLE_NODE_WRITER", flags=(), group=""):
    mount = {"fs_type": fs_type, "mount_flags": list(flags), "volume_mount_group": str(group)}
    return {"access_mode": {"mode": mode}, **({"block": {}} if block else {"mount": mount})}


@contextlib.contextmanager
def refused(code, *texts):
    """Expects the block to fail with the status of that name, whose message has all `texts`."""
    try:
        yield
    except grpc.RpcError as error:
        assert error.code().name == code, error.details()
        for text in texts:
            assert str(text) in error.details()
    else:
        raise AssertionError(f"the call succeeded; {code} was expected")


class Client:
    """Like kubelet it connects anew for each call, unless it is `persistent`.

    Every call takes `timeout`, `metadata` and `wait`; with wait=False it returns a gRPC future.
    Other keywords set or override fields of the request. Failure raises grpc.RpcError.
    """

    def __init__(self, socket, staging_root=None, target_root=None, persistent=False, options=()):
        self.socket = socket
        self.staging_root = staging_root
        self.target_root = target_root
        self.options = [("grpc.use_local_subchannel_pool", 1), *options]
        self.kept = []
        self.futures = []
        self.shared = self.channel() if persistent else None

    def _connect(self):
        return grpc.insecure_channel(f"unix:{self.socket}", self.options)

    def channel(self):
        """A new channel, which stays open until close()."""
        self.kept.append(self._connect())
        return self.kept[-1]

    def close(self):
        while self.kept:
            self.kept.pop().close()

    def raw(self, path, payload, timeout=PATIENCE, metadata=None, wait=True, decode=None):
        """Sends bytes to a method, given by its full path or its short name."""
        path = METHODS[path].path if path in METHODS else path
        with contextlib.ExitStack() as stack:
            channel = self.shared or (stack.enter_context(self._connect()) if wait
                                      else self.channel())
            method = channel.unary_unary(path, response_deserializer=decode)
            if wait:
                return method(payload, timeout, metadata)
            # A future that is garbage-collected cancels its call.
            self.futures.append(method.future(payload, timeout, metadata))
            return self.futures[-1]

    def call(self, method, /, timeout=PATIENCE, metadata=None, wait=True, **fields):
        return self.raw(method, self.encode(method, **fields), timeout, metadata, wait,
                        METHODS[method].response.FromString)

    @staticmethod
    def encode(method, /, **fields):
        fields = {k: str(v) if isinstance(v, pathlib.PurePath) else v for k, v in fields.items()}
        return METHODS[method].request(**fields).SerializeToString()

    def probe(self, **options):
        return self.call("Probe", **options)

    def node_capabilities(self):
        return [entry.rpc.type for entry in self.call("NodeGetCapabilities").capabilities]

    def volume(self, volume_id, context=None, secrets=None, **access):
        """Describes a volume without creating it. `access` is for capability()."""
        return Volume(volume_id, self.staging_root / volume_id, self.target_root / volume_id,
                      capability(**access), context or {}, secrets=secrets or {})

    def ephemeral(self, volume_id, kind="dir", **access):
        """An inline volume, which the first publish creates."""
        context = {"csi.storage.k8s.io/ephemeral": "true", "kind": kind}
        return dataclasses.replace(self.volume(volume_id, context, **access), staging="")

    def create(self, name="vol", kind=None, size=0, parameters=None, secrets=None, **access):
        """`kind` is dir, loop or fuse; by default loop if there is an fs_type or block, or dir."""
        kind = kind or ("loop" if access.get("fs_type") or access.get("block") else "dir")
        made = self.call("CreateVolume", name=name, capacity_range={"required_bytes": size},
                         volume_capabilities=[capability(**access)], secrets=secrets,
                         parameters={"kind": kind, **(parameters or {})}).volume
        return self.volume(made.volume_id, dict(made.volume_context), secrets, **access)

    def _about(self, method, volume, overrides, **fields):
        """Calls a method with each fact about the volume that its request has a field for."""
        facts = {
            "volume_id": volume.id, "staging_target_path": volume.staging,
            "target_path": volume.target, "volume_path": volume.target, "node_id": "node-1",
            "volume_capability": volume.capability, "volume_context": volume.context,
            "publish_context": volume.publish_context, "secrets": volume.secrets,
        }
        known = METHODS[method].request.DESCRIPTOR.fields_by_name
        given = {name: value for name, value in fields.items() if value is not None}
        return self.call(method, **{k: v for k, v in facts.items() if k in known} | given
                         | overrides)

    def delete(self, volume, **more):
        return self._about("DeleteVolume", volume, more)

    def attach(self, volume, **more):
        reply = self._about("ControllerPublishVolume", volume, more)
        if more.get("wait", True):
            volume.publish_context = dict(reply.publish_context)
        return reply

    def detach(self, volume, **more):
        return self._about("ControllerUnpublishVolume", volume, more)

    def stage(self, volume, staging=None, **more):
        return self._about("NodeStageVolume", volume, more, staging_target_path=staging)

    def unstage(self, volume, staging=None, **more):
        return self._about("NodeUnstageVolume", volume, more, staging_target_path=staging)

    def publish(self, volume, target=None, **more):
        return self._about("NodePublishVolume", volume, more, target_path=target)

    def unpublish(self, volume, target=None, **more):
        return self._about("NodeUnpublishVolume", volume, more, target_path=target)

    def stats(self, volume, **more):
        return self._about("NodeGetVolumeStats", volume, more)

    def expand(self, volume, size, **more):
        return self._about("NodeExpandVolume", volume, more,
                           capacity_range={"required_bytes": size})

    def up(self, volume):
        self.stage(volume)
        self.publish(volume)
        return volume

    def down(self, volume):
        self.unpublish(volume)
        self.unstage(volume)
