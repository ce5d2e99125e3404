"""A tiny soak, and that the soak would notice what it looks for."""

import re
import socket
import sys

import pytest

from selftests.rig import build, mounts, run
from selftests.soak.soak import Soak


@pytest.mark.root
@pytest.mark.native
@pytest.mark.needs("keep")
def test_a_tiny_soak():
    done = run(sys.executable, "-m", "selftests.soak", "--volumes", 12, "--clients", 4, "--calls",
               600, "--rounds", 3, cwd=build.TOP, timeout=280,
               env={"NSSUP_BUILD": build.directory()})
    assert "nothing was lost" in done.stdout
    assert int(re.search(r"(\d+) OK", done.stdout)[1]) >= 600
    assert all(re.search(rf"[1-9]\d* {victim}", done.stdout)
               for victim in ("daemon", "share", "plugin", "supervisor")), done.stdout


@pytest.mark.needs("keep")
def test_the_soak_notices_leaks_and_damage(rig):
    soak = Soak(rig, volumes=9, clients=1, seed=1)
    soak.begin()
    soak.rest()
    soak.gauges.calibrate()
    soak.gauges.check()
    soak.gauges.assert_flat()

    for number in range(10):
        mounts.tmpfs(rig.target_root / f"leak-{number}")
        rig.spawn("sleep", "infinity")
    held = [socket.socket(socket.AF_UNIX) for _ in range(5)]
    for connection in held:
        connection.connect(str(rig.state_dir / "control"))
    rig.status()
    soak.gauges.check(timeout=0)
    with pytest.raises(AssertionError, match="mounts from.*directories.*processes.*descriptors"):
        soak.gauges.assert_flat()

    pod = next(pod for pod in soak.pods if pod.resident and pod.claim.kind == "dir")
    file = pod.volume.target / next(iter(pod.claim.data.checksums))
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(AssertionError, match="is not what was written"):
        pod.check()
    mounts.unmount(pod.volume.target)
    with pytest.raises(AssertionError, match="data is lost"):
        pod.check()
