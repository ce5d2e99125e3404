"""Unmodified csi-driver-nfs against a real NFS server that stops, and whose directories go."""

import fcntl
import pathlib
import re

import pytest

from ..rig import Rig, build, mounts, run
from .file_servers import Ganesha, make_statd_directory, overlay_programs, start_rpcbind
from .share_faults import a_heal_that_the_kernel_takes_off_is_made_again, run_scenarios

DRIVER = build.peer("nfsplugin")
pytestmark = [pytest.mark.timeout(3600),
              pytest.mark.skipif(not DRIVER, reason="needs nfsplugin in NSSUP_PEERS")]


def test_status_and_workloads_agree_through_every_fault(rig, guest):
    run_scenarios(rig, guest, Ganesha, "nfsv4", DRIVER, "nfs", stages=False,
                  more=[a_heal_that_the_kernel_takes_off_is_made_again])


rig_in_guest, volumes = None, {}


def start_driver():
    global rig_in_guest
    rig_in_guest = Rig()
    start_rpcbind(rig_in_guest)
    make_statd_directory()
    rig_in_guest.start("--profile", "nfs",
                       command=[DRIVER, "--endpoint", "{endpoint}", "--nodeid", "guest"])


def use_new_volume(version):
    rig, name = rig_in_guest, f"version-{version}"
    volume = rig.csi.volume(name, flags=[f"nfsvers={version}"], mode="MULTI_NODE_MULTI_WRITER")
    made = rig.csi.call("CreateVolume", name=name, parameters=Ganesha.context,
                        volume_capabilities=[volume.capability]).volume
    volume.id, volume.context = made.volume_id, dict(made.volume_context)
    volume.staging = ""
    rig.csi.publish(volume)
    with open(volume.target / "file", "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        file.write(name)
    volumes[version] = volume
    return run("findmnt", "-no", "FS-OPTIONS", volume.target).stdout.strip().split(",")


def delete(version):
    rig, volume = rig_in_guest, volumes[version]
    rig.csi.unpublish(volume)
    rig.csi.delete(volume)
    driver = run("pgrep", "-x", DRIVER.name).stdout.strip()
    status = pathlib.Path(f"/proc/{driver}/status").read_text()
    assert not int(re.search(r"CapBnd:\s+(\w+)", status)[1], 16) & 1 << 21, "CAP_SYS_ADMIN"
    assert " nfs" not in pathlib.Path(f"/proc/{driver}/mounts").read_text()
    assert not mounts.at(volume.target) and "refused the plugin" not in rig.server.log


def test_the_whole_cycle_needs_no_cap_sys_admin(rig, guest):
    overlay_programs(rig)
    server = Ganesha(rig)
    guest.boot()
    guest.call(start_driver)
    for version in ("4.1", "3"):
        options = guest.call(use_new_volume, version)
        assert {f"vers={version}", "local_lock=none"} <= set(options)
        assert (server.export / f"version-{version}/file").read_text() == f"version-{version}"
        guest.call(delete, version)
        assert not (server.export / f"version-{version}").exists()
