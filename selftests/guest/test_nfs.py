"""Unmodified csi-driver-nfs against a real NFS server that stops, and whose directories go."""

import fcntl
import pathlib
import re

import pytest

from ..rig import build, mounts, run
from . import driver
from .file_servers import Ganesha, make_statd_directory, overlay_programs, start_rpcbind
from .share_faults import a_heal_that_the_kernel_takes_off_is_made_again, run_scenarios

CAP_SYS_ADMIN = 21
DRIVER = build.peer("nfsplugin")
pytestmark = [pytest.mark.timeout(3600),
              pytest.mark.skipif(not DRIVER, reason="needs nfsplugin in NSSUP_PEERS")]


def test_status_and_workloads_agree_through_every_fault(rig, guest):
    run_scenarios(rig, guest, Ganesha, "nfsv4", DRIVER, "nfs", stages=False,
                  more=[a_heal_that_the_kernel_takes_off_is_made_again])


volumes = {}  # in the guest


def create(name, **keys):
    return driver.create(name, Ganesha.context | keys)


def start_under_default():
    """Returns the log of an attempt at NFSv3."""
    start_rpcbind(driver.rig())
    make_statd_directory()
    driver.start(DRIVER, "--default-mount-flag", "nfsvers=3")
    return driver.log_of_failure(create, "never")


def use_new_volume(name, keys):
    """Returns the options of its mount."""
    volume = volumes[name] = create(name, **keys)
    volume.staging = ""
    driver.rig().csi.publish(volume)
    with open(volume.target / "file", "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        file.write(name)
    return run("findmnt", "-no", "FS-OPTIONS", volume.target).stdout.strip().split(",")


def delete(name):
    rig, volume = driver.rig(), volumes[name]
    rig.csi.unpublish(volume)
    rig.csi.delete(volume)
    process = pathlib.Path("/proc", run("pgrep", "-x", DRIVER.name).stdout.strip())
    bounding = int(re.search(r"CapBnd:\s+(\w+)", (process / "status").read_text())[1], 16)
    assert not bounding & 1 << CAP_SYS_ADMIN
    assert " nfs" not in (process / "mounts").read_text()
    assert not mounts.at(volume.target) and "refused the plugin" not in rig.server.log


def test_the_whole_cycle_needs_no_cap_sys_admin(rig, guest):
    overlay_programs(rig)
    server = Ganesha(rig)
    guest.boot()
    assert re.search("rpc.statd needs .*CAP_SETPCAP.*--profile nfs",
                     guest.call(start_under_default))
    guest.call(driver.start, DRIVER, "--profile", "nfs", "--default-mount-flag", "nfsvers=4.1")
    for version, keys in {"4.1": {}, "3": {"nssup.mount-flag": "nfsvers=3"}}.items():
        name = f"version-{version}"
        assert {f"vers={version}", "local_lock=none"} <= set(guest.call(use_new_volume, name, keys))
        assert (server.export / name / "file").read_text() == name
        guest.call(delete, name)
        assert not (server.export / name).exists()
