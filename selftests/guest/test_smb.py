"""Unmodified csi-driver-smb against a real SMB server that stops, and whose directories go."""

import pytest

from ..rig import build
from .file_servers import Samba
from .share_faults import run_scenarios

DRIVER = build.peer("smbplugin")
pytestmark = [pytest.mark.timeout(3600),
              pytest.mark.skipif(not DRIVER, reason="needs smbplugin in NSSUP_PEERS")]


def test_status_and_workloads_agree_through_every_fault(rig, guest):
    run_scenarios(rig, guest, Samba, "cifs", DRIVER, "smb", stages=True)
