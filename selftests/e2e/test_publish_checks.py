"""Each publish is checked against its request: read-only is enforced, the rest is warned of."""

import dataclasses
import errno

import pytest

from selftests.rig import mounts, process, refused, wait_for
from selftests.rig.client import capability
from selftests.rig.syscalls import without
from selftests.rig.volumes import (canary_lives, kill_daemons, restart_and_recover, second_target,
                                   wait_idle, with_canary)

# nssup and its plugin get a mount namespace of their own, so that the test's is the host's.
CONTAINED = ("unshare", "--mount", "--propagation", "unchanged")
PRESETS = ["none", "kubernetes", "nomad", "mesos"]


def start(rig, preset, **options):
    rig.move_socket_apart()
    return rig.start("--orchestrator", preset, **options)


def warnings(rig, volume, path=None):
    return next(entry["warnings"] for entry in rig.volume_status(volume)["paths"]
                if entry["path"] == str(path or volume.target))


def is_writable(path):
    try:
        (path / "written").touch()
    except OSError as error:
        assert error.errno == errno.EROFS
        return False
    return True


@pytest.mark.needs("alter")
@pytest.mark.parametrize("preset", PRESETS)
def test_a_read_only_publish_is_read_only_on_the_host_whatever_the_plugin_does(rig, preset):
    start(rig, preset, prefix=CONTAINED)
    writer = rig.csi.up(rig.csi.create())
    remounted = second_target(rig, writer, "remounted", readonly=True)
    rig.plugin.quirk("ignore_readonly")
    ignored = second_target(rig, writer, "ignored", readonly=True)
    assert not is_writable(ignored.target) and not is_writable(remounted.target)
    assert is_writable(writer.target) and warnings(rig, ignored) == []
    for volume in (ignored, remounted):
        rig.csi.unpublish(volume)
    rig.csi.down(writer)
    rig.assert_no_leaks()


@pytest.mark.needs("alter")
def test_a_read_only_target_stays_so_through_a_heal(rig):
    start(rig, "kubernetes")
    rig.plugin.quirk("ignore_readonly")
    writer = with_canary(rig, kind="fuse")
    reader = second_target(rig, writer, readonly=True)
    kill_daemons(rig, writer)
    wait_for(lambda: canary_lives(reader.target) and canary_lives(writer.target), "the heal")
    assert not is_writable(reader.target) and is_writable(writer.target)
    assert wait_idle(rig)["healthy"]


@pytest.mark.needs("alter")
def test_the_volume_command_publishes_read_only(rig):
    rig.start()
    rig.plugin.quirk("ignore_readonly")
    target = rig.target_root / "own"
    rig.nssup("volume", "create", "own", "--parameter", "kind=dir")
    rig.nssup("volume", "publish", "own", "--target", target, "--read-only")
    assert not is_writable(target)


@pytest.mark.parametrize("preset, inline", [("kubernetes", True), ("nomad", False),
                                            ("none", False)])
def test_a_plugin_can_rotate_secrets_in_its_read_only_target(rig, preset, inline):
    start(rig, preset, prefix=CONTAINED, plugin=["--stage-at", "nothing"])
    rig.plugin.quirk("rotate_in_target")
    volume = rig.csi.ephemeral("secrets") if inline else rig.csi.create()
    for password in ("first", "second", "after a restart"):
        rig.csi.publish(volume, readonly=True, secrets={"password": password},
                        staging_target_path=rig.staging_root / "unused")
        assert (volume.target / "password").read_text() == password
        if password == "second":
            restart_and_recover(rig)
    # kubelet and Nomad bind it read-only themselves.
    assert ["is writable" in text for text in warnings(rig, volume)] == [True] * (preset == "none")


def test_a_reader_mode_alone_keeps_no_pod_from_writing(rig):
    start(rig, "kubernetes")
    volume = rig.csi.up(rig.csi.create(mode="MULTI_NODE_READER_ONLY"))
    assert is_writable(volume.target)
    assert "only its access mode is read-only" in warnings(rig, volume)[0]


def test_a_target_that_may_be_in_use_is_not_replaced(rig):
    plugin = rig.start_plugin()
    rig.plugin.quirk("ignore_readonly")
    volume = rig.csi.create()
    volume.staging.mkdir()
    rig.csi.stage(volume)
    rig.csi.publish(volume, readonly=True)
    plugin.stop()
    before = mounts.at(volume.target)
    rig.start()
    rig.csi.publish(volume, readonly=True)
    assert mounts.at(volume.target) == before and "in use" in warnings(rig, volume)[0]


def test_on_an_old_kernel_a_read_only_publish_goes_on_with_a_warning(rig):
    rig.use_default_profile()
    rig.start(prefix=without("mount_setattr"))
    writer = rig.csi.up(rig.csi.create())
    assert warnings(rig, second_target(rig, writer, "obeyed", readonly=True)) == []
    rig.plugin.quirk("ignore_readonly")
    reader = second_target(rig, writer, readonly=True)
    assert "needs the system call mount_setattr" in warnings(rig, reader)[0]


@pytest.mark.needs("alter")
def test_a_read_only_publish_is_repeated_after_a_passing_failure(rig):
    rig.faults.inject(errno.ENOMEM, "unmount")
    rig.start()
    rig.plugin.quirk("ignore_readonly")
    volume = rig.csi.create()
    rig.csi.stage(volume)
    with refused("UNAVAILABLE", "cannot be enforced"):
        rig.csi.publish(volume, readonly=True)
    rig.csi.publish(volume, readonly=True)
    assert not is_writable(volume.target) and warnings(rig, volume) == []


def test_a_mount_that_is_unexpectedly_read_only_stays_so_with_a_warning(rig):
    rig.start()
    rig.plugin.quirk("force_readonly")
    volume = rig.csi.up(rig.csi.create())
    assert not is_writable(volume.target) and "is read-only" in warnings(rig, volume)[0]
    asked = second_target(rig, volume, volume_capability=capability(flags=["noatime,ro"]))
    assert warnings(rig, asked) == []


def test_another_context_for_one_id_is_warned_of_once_by_its_keys(rig):
    server = rig.start()
    first = rig.csi.create()
    first.context |= {"source": "//server/first", "same": "value"}
    rig.csi.up(first)
    pod = {"csi.storage.k8s.io/pod.name": "web", "csi.storage.k8s.io/serviceAccount.name": "web",
           "csi.storage.k8s.io/ephemeral": "false"}
    alike = second_target(rig, first, "alike", volume_context=first.context | pod)
    other = dataclasses.replace(first, target=rig.target_root / "other",
                                context=first.context | {"source": "//server/other", "subDir": "x"})
    rig.csi.publish(other)
    rig.csi.publish(other)
    assert warnings(rig, first) == warnings(rig, alike) == []
    warning, = warnings(rig, other)
    assert "differs in 'source', 'subDir' from" in warning and "//server" not in warning
    assert server.log.count(warning) == 1 and "//server" not in server.log

    restart_and_recover(rig)
    assert warning in rig.nssup("status", status=None).stdout
    rig.csi.stage(other)
    assert warnings(rig, first, first.staging) == [warning]
    mounts.unmount(first.staged)
    rig.nssup("recover", first.id)
    restaged = rig.plugin.calls("NodeStageVolume")[-1]
    assert restaged.request.volume_context["source"] == "//server/first"


def test_a_disk_that_was_asked_for_and_not_mounted_is_warned_of(rig):
    rig.use_default_profile()  # a sandbox would not see the bind below
    rig.start()
    sound = rig.csi.up(rig.csi.create("sound", fs_type="ext4"))
    assert warnings(rig, sound) == warnings(rig, rig.csi.up(rig.csi.create("plain"))) == []
    other = second_target(rig, sound, volume_capability=capability("xfs"))
    assert "xfs was asked for, but ext4 is mounted" in warnings(rig, other)[0]

    # The node's disk has the very type that is asked for.
    hollow = rig.csi.create("hollow", fs_type="ext4")
    (sound.target / "directory").mkdir()
    rig.plugin.files(hollow).mkdir(exist_ok=True)
    mounts.bind(sound.target / "directory", rig.plugin.files(hollow))
    rig.plugin.quirk("mount_no_disk")
    rig.csi.up(hollow)
    assert "a directory of the node's own ext4" in warnings(rig, hollow)[0]

    bare = rig.csi.create("bare", fs_type="ext4")
    rig.plugin.lie("NodeStageVolume")
    rig.plugin.lie("NodePublishVolume")
    rig.csi.up(bare)
    assert "nothing is mounted" in warnings(rig, bare)[0]


def test_an_xfs_clone_beside_its_source_is_explained(rig):
    rig.start()
    source, clone = (rig.csi.create(name, fs_type="xfs") for name in ("source", "clone"))
    rig.csi.down(rig.csi.up(source))
    images = [next(rig.plugin.files(volume).parent.glob("*.img")) for volume in (source, clone)]
    process.run("cp", "--sparse=always", *images)
    rig.csi.stage(source)
    with refused("INTERNAL", "wrong fs type", "same UUID", "nouuid"):
        rig.csi.stage(clone)
    assert "nouuid" in rig.volume_status(clone)["last_error"]
    rig.csi.stage(clone, volume_capability=capability("xfs", flags=["nouuid"]))

    with pytest.raises(Exception, match="(?s)mount failed(?!.*nouuid)"):
        rig.csi.stage(rig.csi.create("typo", fs_type="ext4", flags=["mistyped"]))


def test_an_expand_gets_the_recorded_staging_path_in_place_of_a_wrong_one(rig):
    start(rig, "nomad")
    volume = rig.csi.create()
    volume.staging = rig.staging_root / "default/vol"
    rig.csi.up(volume)
    for given in (rig.staging_root / "vol", volume.staging, ""):
        rig.csi.expand(volume, 1 << 26, staging_target_path=given)
    assert [call.request.staging_target_path for call in rig.plugin.calls("NodeExpandVolume")] == [
        str(volume.staging), str(volume.staging), ""]


def test_ownership_is_retried_after_a_worker_could_not_start(rig):
    faults = rig.faults
    rig.start("--fs-group", "9")
    volume = rig.csi.create()
    rig.csi.stage(volume)

    # The record of the plugin's answer is the last thing before the walk.
    with rig.plugin.gate("NodePublishVolume", when="after") as gate:
        publish = rig.csi.publish(volume, wait=False)
        gate.wait()
        record = faults.hold("store.*")
    record.wait()
    faults.inject(errno.EAGAIN, "worker.spawn", times=None)
    for pid in process.workers():
        process.kill(pid)
    rig.csi.probe()
    record.release()
    with refused("UNAVAILABLE", "ownership is not applied", "cannot start a worker"):
        publish.result()
    faults.clear()
    rig.csi.publish(volume)
    assert volume.target.stat().st_gid == 9 and warnings(rig, volume) == []


def test_ownership_that_the_server_refuses_shows_in_status(rig):
    rig.start("--fs-group", "9")
    volume = rig.csi.up(rig.csi.create(kind="fuse", parameters={"bindfs": "--chgrp-deny"}))
    second = second_target(rig, volume)
    restart_and_recover(rig)
    rig.csi.publish(volume)
    assert "ownership is not applied" in warnings(rig, volume)[0]
    assert warnings(rig, second) == warnings(rig, volume)
