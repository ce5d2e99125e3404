"""A profile's `modules` are loaded before the plugin starts."""

import os
import pathlib

import pytest

from ..rig import Rig, mounts, run

pytestmark = pytest.mark.timeout(1800)

MODULES = pathlib.Path("/usr/lib/modules")
# As in an image that has neither modprobe nor the host's modules.
BARE_CONTAINER = ("unshare", "--mount", "sh", "-ec",
                  f'mount -t tmpfs none {MODULES}; mount --bind /dev/null /usr/bin/kmod; exec "$@"',
                  "sh")
UNPRIVILEGED = ("setpriv", "--bounding-set=-sys_module")


def is_loaded(name):
    return os.path.exists(f"/sys/module/{name}")


def start(rig, profile, prefix=(), command=("true",), status=0):
    """Returns the log. `profile` is a built-in one's name, or a list of modules."""
    if isinstance(profile, list):
        text = f"version: 1\nextends: default\nmodules: [{{load: {profile}, reason: a test}}]\n"
        profile = rig.dir / "profile.yaml"
        profile.write_text(text)
    server = rig.start("--profile", profile, "--restart", "never", prefix=prefix, command=command,
                       wait=None)
    assert server.wait() == status, server.log
    return server.log


def compress(name):
    """Leaves the host with this module alone, as NAME.ko.xz."""
    file = pathlib.Path(run("modinfo", "-n", name).stdout.strip())
    content = file.read_bytes()
    mounts.tmpfs(MODULES)
    file.parent.mkdir(parents=True)
    file.write_bytes(content)
    run("xz", "-0", "--check=crc32", file)
    run("depmod")


def check_modules():
    rig = Rig()
    started = rig.dir / "started"

    assert not is_loaded("rbd")
    log = start(rig, "ceph", UNPRIVILEGED, ("touch", started), status=1)
    assert "module 'rbd'" in log and "lacks CAP_SYS_MODULE; run 'modprobe rbd' on the host" in log
    assert not is_loaded("rbd") and not started.exists()

    # The plugin finds them, and cannot load any itself. An interface's name is no obstacle.
    run("ip", "link", "add", "ceph", "type", "bridge")
    log = start(rig, "ceph", BARE_CONTAINER, ("ls", "/sys/bus/rbd", "/sys/module/ceph"))
    assert "loaded kernel module 'rbd'" in log and "loaded kernel module 'ceph'" in log
    start(rig, "ceph", command=("modprobe", "nbd"), status=1)
    assert not is_loaded("nbd")

    # Loaded; and built in with parameters, as a filesystem, and with no trace in /sys.
    assert is_loaded("8250") and not is_loaded("hugetlbfs") and not is_loaded("binfmt_script")
    assert "module" not in start(rig, ["rbd", "8250", "hugetlbfs", "binfmt-script"], UNPRIVILEGED)

    log = start(rig, ["no_such"], status=1)
    assert f"'no_such', which {rig.dir}/profile.yaml:3 lists: the host's modprobe did not" in log
    assert "up to 15 characters" in start(rig, ["scsi_transport_iscsi"], status=1)
    run("modprobe", "scsi_transport_iscsi")
    start(rig, ["scsi_transport_iscsi"])

    compress("nls_cp437")
    start(rig, ["nls-cp437"], BARE_CONTAINER)
    assert is_loaded("nls_cp437")


def test_modules(guest):
    guest.boot().call(check_modules)
