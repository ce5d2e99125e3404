"""A map outlasts repeats, crashes, repairs and reboots, and a volume outlasts its map."""

import dataclasses
import errno
import os
import shutil

import grpc
import pytest

from selftests.rig import build, maps, mounts, refused, run, run_as, trees
from selftests.rig.maps import GROUP, MAP, OWNER, asking, ids, layers
from selftests.rig.outside import ROOTS, RUNTIMES, Plain
from selftests.rig.strict import Strict
from selftests.rig.sweep import Sweep
from selftests.rig.volumes import lose_mounts, pids_to_restart, restart_and_recover, wait_idle
from selftests.rig.workload import Workload, observer

pytestmark = [pytest.mark.needs("alter"), pytest.mark.native]

OPTIONS = [*MAP, "--owner", "2000", "--fs-group", "2"]


def is_mapped(target):
    return layers(target) == [True] and ids(target / "canary") == (2000, 2)


def published(rig, **options):
    volume = maps.staged(rig, **options)
    rig.csi.publish(volume)
    assert is_mapped(volume.target)
    return volume


def test_a_plugin_that_binds_at_every_publish(rig):
    rig.start(*OPTIONS)
    rig.plugin.quirk("stack")
    rig.plugin.quirk("delete_recursively")
    volume = published(rig)
    before = mounts.at(volume.target)
    rig.csi.publish(volume)
    restart_and_recover(rig)
    rig.csi.publish(volume)
    assert len(rig.plugin.calls("NodePublishVolume")) == 1

    # Nor does a mount on another target reach this one.
    plain = asking(volume, "plain", owner=OWNER, fs_group=GROUP)
    rig.csi.publish(plain)
    mounts.bind(volume.staged, plain.target)
    assert mounts.at(volume.target) == before
    rig.csi.unpublish(plain)

    rig.csi.publish(dataclasses.replace(volume, publish_context={"key": "new"}))
    assert len(rig.plugin.calls("NodePublishVolume")) == 3
    # It is in a new peer group by now.
    assert [entry.id for entry in mounts.at(volume.target)] == [entry.id for entry in before]
    assert is_mapped(volume.target)
    rig.csi.down(volume)
    assert ids(rig.plugin.files(volume) / "canary") == (OWNER, GROUP)
    rig.assert_no_leaks()


def test_new_secrets_are_kept_and_bring_no_second_bind(rig):
    """That would propagate into the workload."""
    rig.start(*OPTIONS)
    rig.plugin.quirk("stack")
    volume = published(rig)
    rig.csi.publish(volume, secrets={"key": "new"})
    assert len(rig.plugin.calls("NodePublishVolume")) == 1
    mounts.unmount(volume.target)
    rig.nssup("recover")
    assert rig.plugin.calls("NodePublishVolume")[-1].request.secrets == {"key": "new"}
    assert is_mapped(volume.target)


def test_new_secrets_reach_a_plugin_that_does_not_stage(rig):
    rig.start(*OPTIONS, plugin=["--node-caps", ""])
    volume = rig.csi.create()
    volume.staging = ""
    maps.fill(rig.plugin.files(volume))
    for secret in "old", "new":
        rig.csi.publish(volume, secrets={"key": secret})
        assert rig.plugin.calls("NodePublishVolume")[-1].request.secrets == {"key": secret}
        assert is_mapped(volume.target)


def test_every_repair_brings_the_same_map(rig):
    rig.start(*OPTIONS)
    volume = published(rig, fs_type="ext4", mode="MULTI_NODE_MULTI_WRITER")
    node = observer(rig, "shared")
    # A new target would have to be walked now.
    volume.target.chmod(0o700)
    before = maps.inodes(volume.staged)

    def bind_without_map():
        mounts.unmount(volume.target)
        mounts.bind(volume.staged, volume.target)
        assert rig.volume_status(volume)["needs_attention"]

    for damage in lambda: mounts.unmount(volume.target), lambda: lose_mounts(volume), \
            bind_without_map:
        for repair in (lambda: rig.csi.publish(volume), lambda: rig.nssup("recover"),
                       lambda: restart_and_recover(rig)):
            damage()
            repair()
            assert is_mapped(volume.target) and wait_idle(rig)["healthy"]
            assert layers(volume.target, node.pid) == [True]
    assert maps.inodes(volume.staged) == before


def test_a_repair_that_cannot_map_leaves_nothing_mounted(rig):
    rig.serve_faults()
    rig.start(*OPTIONS)
    volume = published(rig)
    rig.faults.inject(errno.EIO, "map.set", times=None)
    mounts.unmount(volume.target)
    with refused("UNAVAILABLE", "cannot be ID-mapped again"):
        rig.csi.publish(volume)
    wait_idle(rig)
    assert layers(volume.target) == []
    rig.faults.clear()
    rig.csi.publish(volume)
    assert is_mapped(volume.target)


def test_a_map_that_was_adopted_is_repaired(rig):
    rig.start(*OPTIONS)
    volume = published(rig)

    def adopt():
        rig.server.kill()
        shutil.rmtree(rig.state_dir)
        rig.start(*OPTIONS)
        rig.csi.up(volume)

    adopt()
    assert [path["ownership_method"] for path in rig.volume_status(volume)["paths"]
            if path["kind"] == "target"] == ["map"]
    second = asking(volume, "second")
    rig.csi.publish(second)
    assert is_mapped(second.target)
    rig.csi.unpublish(second)
    for damage in (lambda: None), lambda: mounts.bind(volume.staged, volume.target):
        adopt()
        mounts.unmount(volume.target)
        damage()
        rig.nssup("recover")
        assert is_mapped(volume.target)


def test_a_heal_is_mapped_before_it_is_attached(rig):
    """A directory that was removed is the one dead mount that a local filesystem can have."""
    rig.serve_faults()
    rig.start(*OPTIONS, "--heal", "workloads", plugin=["--node-caps", ""])
    volume = rig.csi.create(mode="MULTI_NODE_MULTI_WRITER")
    volume.staging = ""
    files = rig.plugin.files(volume)
    maps.fill(files)
    plain = asking(volume, "plain", owner=OWNER, fs_group=GROUP)
    rig.csi.publish(volume)
    rig.csi.publish(plain)
    workloads = Workload(rig, "mapped", volume.target), Workload(rig, "plain", plain.target)
    seen = []
    rig.faults.at(lambda _: seen.extend(layers(volume.target)), "*", times=None)
    shutil.rmtree(files)
    files.mkdir()
    maps.fill(files)
    rig.nssup("recover", "--heal", "workloads", status=None)
    wait_idle(rig)
    assert is_mapped(volume.target) and ids(plain.target) == (OWNER, GROUP)
    assert seen and all(seen)
    # No workload is given another's ids.
    assert [ids(workload.data) for workload in workloads] == [(2000, 2), (OWNER, GROUP)]
    assert workloads[0].first_pid in pids_to_restart(rig, volume)


def test_a_reboot(rig):
    rig.start(*OPTIONS)
    volume = published(rig, fs_type="ext4")
    for bring_back in lambda: rig.csi.up(volume), lambda: rig.nssup("recover", volume.id):
        rig.reboot()
        rig.server.start()
        bring_back()
        assert is_mapped(volume.target) and ids(volume.staged) == (OWNER, GROUP)

    # Its map is for ids that a walk has since replaced.
    rig.reboot()
    rig.server.start()
    rig.csi.up(asking(volume, "walked", owner=7, fs_group=8, ownership_method="walk"))
    rig.nssup("recover", volume.id)
    assert is_mapped(volume.target) and ids(volume.staged) == (7, 8)


def test_taken_off_while_a_map_is_live(rig):
    rig.start(*OPTIONS)
    volume = published(rig, fs_type="ext4")
    rig.server.stop()
    rig.start_plugin()
    rig.csi.publish(volume)
    run_as(2000, 2, "touch", volume.target / "new")
    assert is_mapped(volume.target) and ids(volume.staged / "new") == (OWNER, GROUP)
    rig.csi.unpublish(volume)
    rig.csi.publish(volume)
    run(build.tool("fsgroup-reference"), volume.target, 3)
    run_as(5, 3, "sh", "-ec", f"cd {volume.target}; echo >>new; echo >>canary")
    assert trees.not_right(volume.staged, 3) == [] and os.listxattr(volume.staged) == []
    rig.csi.down(volume)
    rig.assert_no_leaks(directories=False)


@pytest.mark.needs("broker")
def test_under_the_broker(rig):
    plugin = Strict(rig).start(*OPTIONS)
    volume = published(rig, fs_type="ext4")
    reader = asking(volume, "reader", owner=0)
    rig.csi.publish(reader, readonly=True)
    assert {"ro", "nosuid", "nodev", "idmapped"} <= set(mounts.at(reader.target)[0].options)
    plugin.sh(f"! mount -o remount,bind,rw {reader.target}")
    assert "ro" in mounts.at(reader.target)[0].options
    assert plugin(f"os.stat('{volume.target}').st_uid") == 2000

    mounts.unmount(volume.target)
    assert restart_and_recover(rig)["healthy"] and is_mapped(volume.target)
    rig.csi.unpublish(reader)
    rig.csi.down(volume)
    rig.assert_no_leaks()


@pytest.mark.needs("enter")
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_from_the_hook(rig, runtime):
    container = Plain(rig, "plugin", runtime)
    container.add_hook(*container.share, *ROOTS, *container.supervision, *OPTIONS)
    container.write(*container.plugin_command()).launch()
    csi, on_host = container.csi, container.on_host
    volume = maps.staged(rig, csi=csi, on_host=on_host, fs_type="ext4")
    reader = asking(volume, "reader", owner=0)
    csi.publish(volume)
    csi.publish(reader, readonly=True)
    assert is_mapped(on_host(volume.target)) and ids(on_host(reader.target)) == (0, 2)
    csi.unpublish(reader)
    csi.down(volume)
    assert mounts.below(container.host) == []


@pytest.mark.needs("broker")
def test_a_brokered_plugin_unpublishes_a_directory_that_was_repaired(rig):
    rig.start(*OPTIONS, "--profile", rig.profile())
    volume = published(rig)
    mounts.unmount(volume.target)
    # A start drops the record of the mount that has gone.
    rig.server.restart()
    rig.csi.publish(volume)
    assert is_mapped(volume.target)
    rig.csi.down(volume)
    assert rig.mounts() == []


@pytest.mark.sweep
@pytest.mark.timeout(900)
@pytest.mark.parametrize("fault", ["supervisor", "EIO"])
@pytest.mark.parametrize("work", ["publish", "repair"])
def test_a_fault_at_every_point(rig, fault, work):
    """Whenever the caller hears OK, or `status` is healthy, there is the map or no mount."""
    if fault == "EIO":
        rig.use_default_profile()  # or the plugin fails in its own words, at the broker's record
    sweep = Sweep(rig, fault)
    rig.plugin.quirk("delete_recursively")
    rig.start(*OPTIONS)
    volume = published(rig)
    before = maps.inodes(volume.staged)
    for _ in sweep:
        rig.csi.unpublish(volume) if work == "publish" else mounts.unmount(volume.target)
        sweep.arm()
        try:
            rig.csi.publish(volume)
        except grpc.RpcError as error:
            assert sweep.trigger.fired and error.code().name == "UNAVAILABLE"
            sweep.settle()
            assert layers(volume.target) in ([], [True]), sweep.trigger.fired
            rig.csi.publish(volume)
        assert is_mapped(volume.target), sweep.trigger.fired
        sweep.disarm()
        assert is_mapped(volume.target) and maps.inodes(volume.staged) == before
        if fault == "supervisor":
            assert [entry.path for entry in mounts.below(rig.staging_root)
                    if ".nssup-heal" in entry.path] == [], sweep.trigger.fired
    crashes = {"publish": {"map.before", "replace.between", "map.after"},
               "repair": {"attach.before", "attach.after"}}
    assert sweep.reached >= ({"map.set", "userns.fork"} if fault == "EIO" else crashes[work])
    rig.csi.down(volume)
    rig.assert_no_leaks()
