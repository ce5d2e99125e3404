"""One real driver behind nssup, in the guest."""

import grpc
import pytest

from ..rig import Rig

_rig = None


def rig():
    global _rig
    _rig = _rig or Rig()
    return _rig


def start(program, *options):
    """In place of the one that runs."""
    if getattr(rig(), "server", None):
        rig().server.stop()
    rig().start(*options, command=[program, "--endpoint", "{endpoint}", "--nodeid", "guest"])


def create(name, parameters, secrets=None):
    csi = rig().csi
    volume = csi.volume(name, secrets=secrets, mode="MULTI_NODE_MULTI_WRITER")
    made = csi.call("CreateVolume", name=name, parameters=parameters, secrets=secrets,
                    volume_capabilities=[volume.capability]).volume
    volume.id, volume.context = made.volume_id, dict(made.volume_context)
    return volume


def log_of_failure(call, *arguments):
    with pytest.raises(grpc.RpcError):
        call(*arguments)
    return rig().server.log
