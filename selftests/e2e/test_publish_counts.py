"""A driver may keep records of its mounts, which outlive them. nssup leaves it none."""

import pytest

from selftests.rig import build, mounts
from selftests.rig.volumes import restart_and_recover

HOST_PATH = build.peer("hostpathplugin")
with_peers = pytest.mark.skipif(not HOST_PATH, reason="needs hostpathplugin in NSSUP_PEERS")


def teardown_calls(rig):
    return [call.method for call in rig.plugin.calls() if "Un" in call.method]


def publish(rig, options=("--parameter", "kind=dir")):
    rig.nssup("volume", "create", "data", *options)
    rig.nssup("volume", "publish", "data", "--target", rig.target_root / "data")


def test_a_target_is_unpublished_once_for_each_boot_in_which_it_was_published(rig):
    rig.start()
    publish(rig)
    for _ in range(2):
        rig.reboot()
        restart_and_recover(rig)
    rig.nssup("volume", "detach", "data")
    assert teardown_calls(rig)[:4] == [*["NodeUnpublishVolume"] * 3, "NodeUnstageVolume"]


@pytest.mark.parametrize("code, answered", [("NOT_FOUND", True), ("UNAVAILABLE", False)])
def test_an_orchestrator_hears_of_a_repeated_unpublish_only_if_it_is_uncertain(rig, code, answered):
    rig.start()
    volume = rig.csi.create("data", kind="dir")
    rig.csi.up(volume)
    for _ in range(2):
        mounts.unmount_below(rig.target_root)
        rig.nssup("recover", volume.id)
    with rig.plugin.gate("NodeUnpublishVolume", "after") as gate:
        call = rig.csi.unpublish(volume, wait=False)
        gate.wait()
        rig.plugin.fail("NodeUnpublishVolume", code)
    assert (call.exception() is None, len(teardown_calls(rig))) == (answered, 2)
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_what_a_reboot_has_unmounted_is_still_unpublished_and_unstaged(rig):
    rig.start(plugin=["--require-attach"])
    publish(rig)
    rig.reboot()
    rig.nssup("volume", "detach", "data", "--", *rig.plugin.command("--require-attach"))
    assert teardown_calls(rig) == ["NodeUnpublishVolume", "NodeUnstageVolume",
                                   "ControllerUnpublishVolume"]


@with_peers
@pytest.mark.parametrize("comes_back", [True, False])
def test_host_path_lets_a_volume_go_after_reboots(rig, comes_back):
    rig.use_default_profile()
    driver = [HOST_PATH, "--nodeid=node", "--endpoint={endpoint}", "--enable-attach",
              "--check-volume-lifecycle", f"--statedir={rig.dir / 'host-path'}"]
    rig.start(command=driver)
    publish(rig, ["--size", "1Mi"])
    for _ in range(2):
        rig.reboot()
        assert restart_and_recover(rig)["healthy"]
    if not comes_back:
        rig.reboot()
    for verb in ("detach", "delete"):
        rig.nssup("volume", verb, "data", *([] if comes_back else ["--", *driver]))
    assert list((rig.dir / "host-path").glob("*/")) == []
