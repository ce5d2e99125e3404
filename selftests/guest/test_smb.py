"""Unmodified csi-driver-smb against a real SMB server that stops, and whose directories go."""

import pytest

from ..rig import build
from . import driver
from .file_servers import Samba, overlay_programs
from .share_faults import run_scenarios

DRIVER = build.peer("smbplugin")
pytestmark = [pytest.mark.timeout(3600),
              pytest.mark.skipif(not DRIVER, reason="needs smbplugin in NSSUP_PEERS")]


def test_status_and_workloads_agree_through_every_fault(rig, guest):
    run_scenarios(rig, guest, Samba, "cifs", DRIVER, "smb", stages=True)


def create():
    return driver.create("made", Samba.context, Samba.secrets)


def write_to_new_volume():
    volume = driver.rig().csi.up(create())
    (volume.target / "file").write_text("written")
    driver.rig().csi.down(volume)
    return volume


def delete(volume):
    driver.rig().csi.delete(volume)


def test_the_whole_cycle_needs_its_profile_and_the_log_says_so(rig, guest):
    overlay_programs(rig)
    server = Samba(rig)
    guest.boot()
    guest.run("modprobe", "cifs")
    guest.call(driver.start, DRIVER)
    assert "mount.cifs needs CAP_DAC_READ_SEARCH" in guest.call(driver.log_of_failure, create)

    guest.call(driver.start, DRIVER, "--profile", "smb")
    volume = guest.call(write_to_new_volume)
    assert (server.export / "made/file").read_text() == "written"
    guest.call(delete, volume)
    assert not (server.export / "made").exists()
