"""Unmodified csi-driver-nfs against a real NFS server that stops, and whose directories go."""

import pytest

from ..rig import build
from .file_servers import Ganesha
from .share_faults import a_heal_that_the_kernel_takes_off_is_made_again, run_scenarios

DRIVER = build.peer("nfsplugin")
pytestmark = [pytest.mark.timeout(3600),
              pytest.mark.skipif(not DRIVER, reason="needs nfsplugin in NSSUP_PEERS")]


def test_status_and_workloads_agree_through_every_fault(rig, guest):
    run_scenarios(rig, guest, Ganesha, "nfsv4", DRIVER, "nfs", stages=False,
                  more=[a_heal_that_the_kernel_takes_off_is_made_again])
