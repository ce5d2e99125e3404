"""Kills a process, or fails an operation, at every fault point in turn."""

import itertools
import json

import pytest

from selftests.rig import mounts, wait_for
from selftests.rig.sweep import Sweep
from selftests.rig.volumes import canary_lives, kill_daemons, lose_mounts, wait_idle, with_canary

pytestmark = [pytest.mark.timeout(900), pytest.mark.sweep]

# Ownership has points of its own, and Always reaches them in every round.
OPTIONS = ["--fs-group", "999", "--fs-group-change", "Always", "--create-target"]
FAULTS = ["supervisor", "plugin", "EIO", "ENOSPC"]


@pytest.mark.parametrize("fault", FAULTS)
def test_an_orchestrators_calls(rig, fault):
    sweep = Sweep(rig, fault)
    rig.plugin.quirk("delete_recursively")
    rig.start(*OPTIONS, "--ownership-errors", "fail")
    volume = with_canary(rig, fs_type="ext4")
    rig.csi.down(volume)
    for _ in sweep:
        sweep.arm()
        sweep.insist(lambda: rig.csi.stage(volume))
        sweep.insist(lambda: rig.csi.publish(volume))
        assert len(rig.mounts()) == 2 and canary_lives(volume.target)
        assert volume.target.stat().st_gid == 999
        (volume.target / "lost+found").chmod(0o700)
        mounts.bind(volume.target, volume.target)
        sweep.insist(lambda: rig.csi.unpublish(volume))
        sweep.insist(lambda: rig.csi.unstage(volume))
        sweep.disarm()
        sweep.assert_clean()
        assert rig.status()["volumes"] == []
    assert sweep.reached >= (
        {"store.write", "store.sync", "mkdir", "rmdir", "unmount", "inspect", "own.root"}
        if fault.startswith("E") else
        {f"{name}.{side}" for name in ("store.write", "store.sync", "mkdir", "rmdir", "unmount",
                                       "call", "own.sync") for side in ("before", "after")})


@pytest.mark.parametrize("fault", FAULTS[:3])
def test_the_volume_command(rig, fault):
    sweep = Sweep(rig, fault)
    rig.start(plugin=["--require-attach"])
    target = rig.target_root / "data"

    def insist(verb, *words):
        def command():
            done = rig.nssup("volume", verb, "data", *words, status=None)
            assert done.returncode == 0 or (verb == "delete" and "no such volume" in done.stderr)

        sweep.insist(command)

    for _ in sweep:
        sweep.arm()
        insist("create", "--parameter", "kind=dir")
        insist("publish", "--target", target)
        (target / "canary").write_text("alive")
        insist("detach")
        assert canary_lives(rig.plugin.files("data"))
        insist("delete")
        sweep.disarm()
        sweep.assert_clean()
        assert not rig.plugin.files("data").exists()
    assert any(name.startswith("store.sync") for name in sweep.reached)


@pytest.mark.parametrize("fault", FAULTS[:3])
@pytest.mark.parametrize("loss", ["vanished", "dead"])
def test_recovery_itself(rig, fault, loss):
    sweep = Sweep(rig, fault)
    rig.start()
    volume = with_canary(rig, **({"kind": "fuse"} if loss == "dead" else
                                 {"fs_type": "ext4", "mode": "MULTI_NODE_MULTI_WRITER"}))
    for _ in sweep:
        rig.server.kill()
        kill_daemons(rig, volume) if loss == "dead" else lose_mounts(volume)
        gate = rig.plugin.gate("start", times=1)
        rig.server.start(wait=None)
        gate.wait()
        sweep.arm()
        gate.open()
        wait_for(lambda: sweep.trigger.fired or "recovery has finished" in rig.server.log)
        sweep.settle()
        wait_for(lambda: canary_lives(volume.target), f"the volume after {sweep.trigger.fired}")
        rig.faults.clear()
        sweep.settle()
        rig.csi.down(volume)
        rig.assert_no_leaks()
        rig.csi.up(volume)
    assert len(sweep.reached) > 2


def test_a_checkpoint_cut_at_any_byte(rig):
    """Reading is done at each byte; a whole start at each state that reading tells apart."""
    rig.start()
    volume = with_canary(rig, "v", fs_type="ext4")
    rig.server.kill()
    path = rig.state_dir / "checkpoint"
    whole, cuts = path.read_bytes(), {}
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        status = rig.status()
        assert status["checkpoint_damaged"] == (size < 16)
        cuts[json.dumps(status)] = size
    states = [[entry["state"] for entry in json.loads(status)["volumes"]] for status in cuts]
    assert [state for state, _ in itertools.groupby(states)] == [
        [], ["NODE_STAGE"], ["VOL_READY"], ["NODE_PUBLISH"], ["PUBLISHED"]]

    before = rig.mounts()
    for size in cuts.values():
        rig.server.kill()
        path.write_bytes(whole[:size])
        rig.server.start()
        assert wait_idle(rig)["healthy"]
        rig.csi.up(volume)
        assert rig.mounts() == before and canary_lives(volume.target)
    rig.csi.down(volume)
    rig.assert_no_leaks()
