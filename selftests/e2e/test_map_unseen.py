"""The plugin's own mount, which has no map, is kept from the target and its workloads."""

import dataclasses
import shutil

import pytest

from selftests.rig import maps, mounts, refused
from selftests.rig.maps import GROUP, MAP, asking, ids, layers
from selftests.rig.volumes import restart_and_recover, wait_idle
from selftests.rig.workload import Workload, observer

pytestmark = [pytest.mark.needs("alter"), pytest.mark.native]

OPTIONS = [*MAP, "--fs-group", "2"]


def with_new_context(volume, value):
    return dataclasses.replace(volume, publish_context={"key": value})


def test_a_second_bind_reaches_no_workload(rig):
    rig.use_default_profile()  # a brokered plugin's does, for a moment
    rig.start(*OPTIONS)
    rig.plugin.quirk("stack")
    volume = maps.staged(rig)
    rig.csi.publish(volume)
    node = observer(rig, "shared")
    for name in "first", "second":
        workload = Workload(rig, name, volume.target, "rslave")
        gate = rig.plugin.gate("NodePublishVolume", when="after", times=1)
        call = rig.csi.publish(with_new_context(volume, name), wait=False)
        gate.wait()
        assert layers(volume.target) == [True, False]
        assert ids(workload.data)[1] == 2 and layers(volume.target, node.pid) == [True]
        gate.open()
        call.result()
        assert layers(volume.target) == [True]
    rig.csi.down(volume)
    assert layers(volume.target, node.pid) == []


def test_a_bind_on_top_of_a_failing_mount_reaches_the_node_with_its_map(rig):
    rig.use_default_profile()  # under the broker the lower layer stays, with its map
    rig.start(*OPTIONS)
    rig.plugin.quirk("stack")
    volume = maps.staged(rig)
    rig.csi.publish(volume)
    node = observer(rig, "shared")
    rig.csi.publish(with_new_context(volume, "new"))
    # As a plugin does that repairs its targets by itself.
    other = volume.staged / "other"
    other.mkdir()
    maps.fill(other)
    mounts.bind(other, volume.target)
    rig.nssup("recover")
    assert [(entry.root, "idmapped" in entry.options)
            for entry in mounts.at(volume.target, node.pid)] == [
                (mounts.at(volume.target)[-1].root, True)]


@pytest.mark.parametrize("repair", ["publish", "recover", "restart"])
def test_a_repair_is_mapped_before_it_is_attached(rig, repair):
    rig.serve_faults()
    rig.start(*OPTIONS)
    volume = maps.staged(rig, mode="MULTI_NODE_MULTI_WRITER" if repair == "restart"
                         else "SINGLE_NODE_WRITER")
    rig.csi.publish(volume, readonly=True)
    mounts.unmount(volume.target)
    seen = []
    rig.faults.at(lambda _: seen.extend(
        {"idmapped", "ro"} <= set(entry.options) for entry in mounts.at(volume.target)),
        "*", times=None)
    {"publish": lambda: rig.csi.publish(volume, readonly=True),
     "recover": lambda: rig.nssup("recover", volume.id),
     "restart": lambda: restart_and_recover(rig)}[repair]()
    assert wait_idle(rig)["healthy"] and ids(volume.target)[1] == 2
    assert seen and all(seen)
    rig.faults.clear()

    # No scratch mount is left to hold the disk.
    rig.server.stop()
    rig.start_plugin()
    rig.csi.down(volume)
    rig.assert_no_leaks(directories=False)


def test_a_plugin_that_refuses_a_second_target_repairs_in_place(rig):
    rig.start(*OPTIONS)
    volume = maps.staged(rig)
    rig.csi.publish(volume)
    for repair in lambda: rig.csi.publish(volume), lambda: rig.nssup("recover", volume.id):
        for code in "FAILED_PRECONDITION", "INTERNAL":
            mounts.unmount(volume.target)
            rig.plugin.fail("NodePublishVolume", code)
            repair()
            assert layers(volume.target) == [True]
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_nothing_is_mounted_while_a_target_waits_for_anothers_walk(rig):
    """Nomad would take the mount for a success."""
    rig.serve_faults()
    rig.start(*MAP)
    volume = maps.staged(rig, root=(0, 0, 0o755))
    first, early, late = (asking(volume, f"target{group}", fs_group=group) for group in (2, 3, 4))
    walk = rig.faults.hold("own.sync.before")
    gate = rig.plugin.gate("NodePublishVolume", when="after", times=1)
    overtaken = rig.csi.publish(early, wait=False)
    gate.wait()
    call = rig.csi.publish(first, wait=False)
    walk.wait()
    gate.open()
    with refused("UNAVAILABLE", "is still being applied"):
        overtaken.result()
    with refused("UNAVAILABLE", "is still being applied"):
        rig.csi.publish(late, timeout=1.5)
    assert layers(early.target) == layers(late.target) == []
    walk.release()
    call.result()
    wait_idle(rig)
    assert layers(late.target) == [], "its caller has gone, and may have unpublished it"
    for target, group in (early, 3), (late, 4):
        rig.csi.publish(target)
        assert ids(target.target)[1] == group


def test_a_symlink_target_is_refused_unless_it_is_adopted(rig):
    rig.plugin.quirk("symlink_target")
    rig.start(*OPTIONS, plugin=["--stage-at", "nothing"])
    volume = rig.csi.create()
    rig.csi.stage(volume)
    maps.fill(rig.plugin.files(volume))
    with refused("FAILED_PRECONDITION", "cannot be mapped: it is a symbolic link"):
        rig.csi.publish(volume)
    assert not volume.target.is_symlink()
    rig.csi.publish(asking(volume, ownership_method="auto"))
    rig.server.wait_log("ownership is not applied: it is a symbolic link")
    assert volume.target.is_symlink() and ids(rig.plugin.files(volume))[1] == GROUP

    rig.server.kill()
    shutil.rmtree(rig.state_dir)
    rig.start(*OPTIONS, plugin=["--stage-at", "nothing"])
    rig.csi.up(volume)
    assert volume.target.is_symlink() and ids(rig.plugin.files(volume))[1] == GROUP
    rig.server.wait_log("ownership is not applied: it was published already")
