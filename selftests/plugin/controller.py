"""The identity and controller services. A method takes a Call and returns its reply's fields."""

import tempfile

from . import kernel
from .errors import Refusal, require

PARAMETERS = {"kind", "bindfs", "webdav", "source"}


def GetPluginInfo(call):
    return {"name": call.options.name, "vendor_version": "1.0"}


def GetPluginCapabilities(call):
    found = []
    if call.options.controller_caps:
        found.append({"service": {"type": "CONTROLLER_SERVICE"}})
    if "EXPAND_VOLUME" in call.options.controller_caps + call.options.node_caps:
        found.append({"volume_expansion": {"type": "ONLINE"}})
    return {"capabilities": found}


def Probe(call):
    return {"ready": {"value": "not_ready" not in call.quirks}}


def ControllerGetCapabilities(call):
    return {"capabilities": [{"rpc": {"type": name}} for name in call.options.controller_caps]}


def CreateVolume(call):
    request = call.request
    require(request, "name", "volume_capabilities")
    if "check_parameters" in call.quirks and (unknown := set(request.parameters) - PARAMETERS):
        raise Refusal("INTERNAL", f"invalid parameter '{min(unknown)}'")
    if "mount_to_create" in call.quirks:
        with tempfile.TemporaryDirectory(dir=call.store.data_dir) as working_dir:
            kernel.mount("share", working_dir, "tmpfs")
            kernel.unmount(working_dir)
    size = request.capacity_range.required_bytes
    volume = call.volume or call.store.create(request.name, call.lock, request.parameters,
                                              request.volume_capabilities[0], size)
    if volume.facts["size"] < size:
        raise Refusal("ALREADY_EXISTS", f"volume {request.name} exists, and is smaller")
    return {"volume": {"volume_id": request.name, "capacity_bytes": volume.facts["size"],
                       "volume_context": volume.facts["parameters"]}}


def DeleteVolume(call):
    require(call.request, "volume_id")
    if call.volume and call.volume.facts["nodes"]:
        raise Refusal("FAILED_PRECONDITION", f"volume {call.volume_id} is attached")
    if call.volume:
        call.volume.delete()


def ControllerPublishVolume(call):
    require(call.request, "volume_id", "node_id", "volume_capability")
    volume = call.existing_volume()
    if call.request.node_id not in (call.options.node_id, *call.options.other_nodes):
        raise Refusal("NOT_FOUND", f"node {call.request.node_id} does not exist")
    if volume.facts["nodes"] not in ([], [call.request.node_id]):
        raise Refusal("FAILED_PRECONDITION", f"volume {call.volume_id} is attached elsewhere")
    volume.save(nodes=[call.request.node_id])
    return {"publish_context": {"serial": volume.facts["serial"]}}


def ControllerUnpublishVolume(call):
    require(call.request, "volume_id")
    if call.volume and call.request.node_id in ("", *call.volume.facts["nodes"]):
        call.volume.save(nodes=[])


def ValidateVolumeCapabilities(call):
    require(call.request, "volume_id", "volume_capabilities")
    wanted = call.request.volume_capabilities
    if call.existing_volume().facts["kind"] != "loop" and any(c.HasField("block") for c in wanted):
        return {"message": "only loop volumes are block devices"}
    return {"confirmed": {"volume_capabilities": wanted}}


def ControllerExpandVolume(call):
    require(call.request, "volume_id", "capacity_range")
    volume = call.existing_volume()
    volume.grow(call.request.capacity_range.required_bytes)
    return {"capacity_bytes": volume.facts["size"], "node_expansion_required": True}
