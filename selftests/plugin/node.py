"""The node service. A method takes a Call and returns its reply's fields."""

import contextlib
import os
import re
import shutil

from .errors import Refusal, require
from .kernel import is_mounted, mount
from .volumes import home_of

KUBELET_TARGET = re.compile(r"/pods/[^/]+/volumes/kubernetes\.io~csi/[^/]+/mount$")


def _mounts_at_stage(call):
    return "STAGE_UNSTAGE_VOLUME" in call.options.node_caps and call.options.stage_at != "nothing"


def _below_staging(call):
    return os.path.join(call.request.staging_target_path, call.volume_id.replace("/", "_"))


def _staged_path(call):
    if call.options.stage_at == "staging" and not call.request.volume_capability.HasField("block"):
        return call.request.staging_target_path
    return _below_staging(call)


def _make_mount_point(path, capability):
    with contextlib.suppress(FileExistsError):
        if capability.HasField("block"):
            os.mknod(path)
        else:
            os.mkdir(path, 0o750)


def _remove_mount_point(path):
    with contextlib.suppress(FileNotFoundError):
        (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)


def _stat(path):
    with contextlib.suppress(FileNotFoundError):
        os.stat(path)


def _is_served(call, path):
    """Like ceph-csi, clears away a mount whose daemon has died."""
    if "stat_before_setup" in call.quirks:
        _stat(path)
    while "keep_broken_mount" not in call.quirks and is_mounted(path) and call.volume.is_dead(path):
        call.volume.unmount(path)
        if "fail_after_clearing" in call.quirks:
            raise Refusal("INTERNAL", f"the mount at {path} was broken")
    return is_mounted(path)


def _volume_to_mount(call):
    """The call's volume, set to mount as the quirks have it."""
    volume, request = call.existing_volume(), call.request
    if "secret_names_data" in call.quirks:
        volume.files = home_of(call.store.data_dir, request.secrets["remote"]) + "/files"
    if "context_names_data" in call.quirks:
        volume.files = home_of(call.store.data_dir, request.volume_context["source"]) + "/files"
    volume.disconnects = "disconnecting_daemon" in call.quirks
    volume.helper_prefix = call.helper_gates + ["chroot", "/"] * ("chroot_helper" in call.quirks)
    return volume


def _mount(call, path):
    volume, capability = call.volume, call.request.volume_capability
    _make_mount_point(path, capability)
    if "mount_no_disk" in call.quirks:
        os.makedirs(volume.files, exist_ok=True)
        volume.bind(volume.files, path)
    else:
        volume.mount(path, capability)


def _stage(call):
    """Does nothing for a volume that the plugin remembers."""
    if call.volume_id in call.store.staged:
        return
    if not _is_served(call, _staged_path(call)):
        _mount(call, _staged_path(call))
    if "remember_stage" in call.quirks:
        call.store.staged.add(call.volume_id)


def _check_attached(call, volume):
    serial = call.request.publish_context.get("serial")
    if call.options.require_attach and not (volume.facts["nodes"]
                                            and serial == volume.facts["serial"]):
        raise Refusal("FAILED_PRECONDITION", f"volume {call.volume_id} is not attached")


def _unmount_once(call, path):
    if "stat_before_teardown" in call.quirks:
        _stat(path)
    if is_mounted(path):
        call.existing_volume().unmount(path)
    elif "error_if_unmounted" in call.quirks and not os.path.islink(path):
        raise Refusal("INTERNAL", f"umount: {path}: not mounted")


def NodeGetCapabilities(call):
    return {"capabilities": [{"rpc": {"type": name}} for name in call.options.node_caps]}


def NodeGetInfo(call):
    return {"node_id": call.options.node_id}


def NodeStageVolume(call):
    request = call.request
    require(request, "volume_id", "staging_target_path", "volume_capability")
    if not os.path.exists(request.staging_target_path) and not is_mounted(
            request.staging_target_path):
        raise Refusal("INVALID_ARGUMENT",
                      f"staging path {request.staging_target_path} does not exist on node")
    _check_attached(call, _volume_to_mount(call))
    if _mounts_at_stage(call):
        _stage(call)


def NodeUnstageVolume(call):
    require(call.request, "volume_id", "staging_target_path")
    staging = call.request.staging_target_path
    if not _mounts_at_stage(call):
        return
    if call.options.stage_at == "staging" and is_mounted(staging):
        _unmount_once(call, staging)
    else:
        _unmount_once(call, _below_staging(call))
        _remove_mount_point(_below_staging(call))
    call.store.staged.discard(call.volume_id)
    if call.volume:
        call.volume.release()


def _publish_source(call, volume):
    """The staged mount to bind, or None if the volume is mounted straight at its target."""
    if volume.facts["ephemeral"]:
        return None
    _check_attached(call, volume)
    if "STAGE_UNSTAGE_VOLUME" in call.options.node_caps:
        require(call.request, "staging_target_path")
    if not _mounts_at_stage(call):
        return None
    if "stage_at_publish" in call.quirks:
        _stage(call)
    path = _staged_path(call)
    if is_mounted(path):
        return path
    if "bind_unmounted" in call.quirks:
        return path if os.path.exists(path) else call.request.staging_target_path
    raise Refusal("FAILED_PRECONDITION", f"volume {call.volume_id} is not staged at {path}")


def _rotate_secrets(request):
    if not is_mounted(request.target_path):
        _make_mount_point(request.target_path, request.volume_capability)
        mount("tmpfs", request.target_path, "tmpfs")
    for name, value in request.secrets.items():
        with open(os.path.join(request.target_path, name), "w") as file:
            file.write(value)


def NodePublishVolume(call):
    request = call.request
    require(request, "volume_id", "target_path", "volume_capability")
    target, capability = request.target_path, request.volume_capability
    if "demand_target" in call.quirks and not os.path.lexists(target):
        raise Refusal("INVALID_ARGUMENT", f"target path {target} does not exist")
    if "parse_target" in call.quirks and not KUBELET_TARGET.search(target):
        raise Refusal("INTERNAL", f"cannot find the pod and the volume's name in {target}")
    if not call.volume and request.volume_context.get("csi.storage.k8s.io/ephemeral") == "true":
        parameters = {k: v for k, v in request.volume_context.items() if "/" not in k}
        call.volume = call.store.create(call.volume_id, call.lock, parameters, capability,
                                        ephemeral=True)
    volume = _volume_to_mount(call)
    source = _publish_source(call, volume)
    if "rotate_in_target" in call.quirks:
        _rotate_secrets(request)
        return
    if "symlink_target" in call.quirks:
        _remove_mount_point(target)
        os.symlink(source or volume.files, target)
        return
    if "stack" in call.quirks or not _is_served(call, target):
        if source:
            _make_mount_point(target, capability)
            volume.bind(source, target)
        else:
            _mount(call, target)
    group = capability.mount.volume_mount_group
    if "force_readonly" in call.quirks or request.readonly and "ignore_readonly" not in call.quirks:
        volume.make_readonly(target)
    elif group and "VOLUME_MOUNT_GROUP" in call.options.node_caps:
        os.chown(target, -1, int(group))
        os.chmod(target, 0o2775)


def NodeUnpublishVolume(call):
    require(call.request, "volume_id", "target_path")
    target, volume = call.request.target_path, call.volume
    _unmount_once(call, target)
    if "delete_recursively" in call.quirks:
        shutil.rmtree(target, ignore_errors=True)
    if "leave_target" not in call.quirks:
        _remove_mount_point(target)
    if volume and (volume.facts["ephemeral"] or not _mounts_at_stage(call)):
        volume.release()
    if volume and volume.facts["ephemeral"]:
        volume.delete()


def _mounted_volume(call):
    require(call.request, "volume_id", "volume_path")
    volume = call.existing_volume()
    if not is_mounted(call.request.volume_path):
        raise Refusal("NOT_FOUND", f"nothing is mounted at {call.request.volume_path}")
    return volume


def NodeGetVolumeStats(call):
    volume, path = _mounted_volume(call), call.request.volume_path
    reports_condition = "VOLUME_CONDITION" in call.options.node_caps
    if reports_condition and volume.is_dead(path):
        return {"volume_condition": {"abnormal": True, "message": "the daemon has died"}}
    fs = os.statvfs(path)
    usage = [
        {"unit": "BYTES", "total": fs.f_blocks * fs.f_frsize,
         "available": fs.f_bavail * fs.f_frsize, "used": (fs.f_blocks - fs.f_bfree) * fs.f_frsize},
        {"unit": "INODES", "total": fs.f_files, "available": fs.f_ffree,
         "used": fs.f_files - fs.f_ffree},
    ] if os.path.isdir(path) else [{"unit": "BYTES", "total": volume.facts["size"]}]
    return {"usage": usage, "volume_condition": {"message": "fine"} if reports_condition else None}


def NodeGetVolumeHealth(call):
    """Always has a complaint, by which a test knows who has answered."""
    call.existing_volume()
    slow = {"status": "DEGRADED", "reason": "SlowServer"}
    return {"volume_health": {"volume_id": call.volume_id, "health_statuses": [slow]}}


def NodeExpandVolume(call):
    volume = _mounted_volume(call)
    volume.grow(call.request.capacity_range.required_bytes)
    volume.grow_mounted(call.request.volume_path)
    return {"capacity_bytes": volume.facts["size"]}
