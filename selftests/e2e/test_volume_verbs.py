"""`nssup volume list`, `inspect` and `expand`."""

import json
import os

from selftests.rig import build, wait_for


def volume(rig, verb, *words, **options):
    done = rig.nssup("volume", verb, "data", "--json", *words, **options)
    return json.loads(done.stdout)["volume"]["managed"] if done.returncode == 0 else done.stderr


def sizes(described):
    return [size and size >> 20 for size in (described["size"], described["pending_size"])]


def test_list_and_inspect_show_the_named_volumes_with_or_without_a_supervisor(rig):
    rig.start()
    rig.csi.up(rig.csi.create("of-the-orchestrator"))
    volume(rig, "create", "--size", "32Mi", "--fs-type", "ext4", "--mount-flag", "pass=hunter2")
    for _ in range(2):
        listed = rig.nssup("volume", "list", "--json").stdout
        entry, = json.loads(listed)["volumes"]
        assert "hunter2" not in listed and entry["managed"] == volume(rig, "inspect")
        assert entry["managed"] | {"created": None} == {
            "created": None, "imported": False, "size": 32 << 20, "pending_size": None,
            "fs_type": "ext4", "access_mode": "single-node-writer", "users": []}
        assert rig.nssup("volume", "list").stdout.splitlines()[1].split() == [
            "data", "CREATED", "ok", "32Mi", "0", "data"]
        assert "size: 32Mi\n" in rig.nssup("volume", "inspect", "data").stdout
        rig.server.kill()
    assert "no volume 'other'" in rig.nssup("volume", "inspect", "other", status=1).stderr
    for words in (["list", "data"], ["inspect"], ["create"]):
        assert "usage" in rig.nssup("volume", *words, status=2).stderr


def test_expand_grows_the_disk_and_the_filesystem_once_it_is_published(rig):
    rig.start()
    target = rig.target_root / "data"

    def room():
        return os.statvfs(target).f_blocks * os.statvfs(target).f_frsize >> 20

    volume(rig, "create", "--size", "300Mi", "--fs-type", "xfs")
    assert sizes(volume(rig, "expand", "--size", "400Mi")) == [400, 400]
    assert sizes(volume(rig, "publish", "--target", target)) == [400, None]
    before = room()
    assert sizes(volume(rig, "expand", "--size", "500Mi")) == [500, None]
    assert before > 300 and room() == before + 100
    assert "cannot shrink" in volume(rig, "expand", "--size", "400Mi", status=1)
    assert "needs --size" in volume(rig, "expand", status=2)


def test_an_expand_that_is_interrupted_is_finished_and_one_that_failed_is_not(rig):
    rig.start()
    volume(rig, "create", "--size", "16Mi", "--parameter", "kind=dir")
    rig.plugin.fail("ControllerExpandVolume", "OUT_OF_RANGE", "quota")
    assert "quota" in volume(rig, "expand", "--size", "1Ti", status=1)
    assert sizes(volume(rig, "inspect")) == [16, None]

    with rig.plugin.gate("ControllerExpandVolume") as gate:
        rig.spawn(build.nssup(), "volume", "expand", "data", "--size", "32Mi",
                  "--state-dir", rig.state_dir)
        gate.wait()
        rig.server.kill()
    rig.server.restart()
    wait_for(lambda: sizes(volume(rig, "inspect")) == [32, 32], "the disk to grow")
    rig.plugin.fail("NodeExpandVolume")
    assert sizes(volume(rig, "publish", "--target", rig.target_root / "data")) == [32, 32]


def test_expand_is_refused_for_a_plugin_that_lacks_it(rig):
    rig.start(plugin=["--node-caps", "", "--controller-caps", "CREATE_DELETE_VOLUME"])
    volume(rig, "create", "--parameter", "kind=dir")
    assert "cannot expand volumes" in volume(rig, "expand", "--size", "1Gi", status=1)
