"""The fs type and mount flags that nssup gives a request which has none."""

import json

import pytest

from selftests.rig import mounts, refused

OPTIONS = ("--default-fs-type", "EXT3", "--default-mount-flag", "noatime,nodev",
           "--default-mount-flag", "noexec")
FLAGS = ["noatime", "nodev", "noexec"]


@pytest.fixture(autouse=True)
def any_filesystem(rig):
    rig.adapt_test_profile(filesystems=["ext2", "ext3"])


def seen(rig, volume):
    """What the plugin was given in each call that has a capability, which must all agree."""
    given = set()
    for call in rig.plugin.calls(volume=volume):
        request = call.request
        assert "nssup." not in str(request)
        for capability in (request.volume_capabilities if call.method == "CreateVolume" else
                           [getattr(request, "volume_capability", None)]):
            if capability:
                given.add((capability.WhichOneof("access_type"), capability.mount.fs_type,
                           *capability.mount.mount_flags))
    [only] = given
    return list(only)


def test_the_request_beats_the_keys_and_those_beat_the_options(rig):
    rig.start(*OPTIONS, plugin=["--require-attach"])
    keys = {"NSSUP.fs-type": "Ext2\r\n", "nssup.mount-flag": "nosuid, sync,\n"}
    for name, parameters, access, expected in [
        ("options", {}, {}, ["ext3", *FLAGS]),
        ("keys", keys, {}, ["ext2", "nosuid", "sync"]),
        ("empty", dict.fromkeys(keys, ""), {}, ["ext3", *FLAGS]),
        ("request", keys, {"fs_type": "ext4", "flags": ["nodev"]}, ["ext4", "nodev"]),
        ("half", {}, {"fs_type": "ext4"}, ["ext4", *FLAGS]),
    ]:
        volume = rig.csi.create(name, "loop", parameters=parameters, **access)
        rig.csi.attach(volume)
        rig.csi.up(volume)
        assert seen(rig, volume) == ["mount", *expected], name
        mount = mounts.at(volume.staged)[0]
        assert mount.fs_type == expected[0] and expected[1] in mount.options


def test_a_raw_block_volume_is_not_formatted(rig):
    rig.start(*OPTIONS)
    volume = rig.csi.up(rig.csi.create(block=True, parameters={"nssup.fs-type": "ext4"}))
    assert seen(rig, volume) == ["block", ""]
    with open(volume.target, "rb") as device:
        assert not any(device.read(1 << 16))
    assert "nssup.fs-type" not in rig.csi.create("plain", block=True).context


def test_a_volume_keeps_the_type_that_it_was_made_with(rig):
    rig.start(*OPTIONS[:2])
    volume = rig.csi.create(kind="loop")
    rig.nssup("volume", "create", "managed", "--parameter", "kind=loop")
    rig.server.stop()
    rig.start("--default-fs-type", "ext2")
    rig.csi.up(volume)
    rig.nssup("volume", "publish", "managed", "--target", rig.target_root / "managed")
    assert seen(rig, volume) == seen(rig, "managed") == ["mount", "ext3"]


def test_a_volume_made_elsewhere_gets_them_and_an_inline_one_ignores_its_keys(rig):
    rig.start(*OPTIONS)
    volume = rig.csi.create(kind="loop")
    del volume.context["nssup.fs-type"]
    volume.context["nssup.mount-flag"] = "noatime"
    rig.csi.up(volume)
    assert mounts.at(volume.target)[0].fs_type == "ext3"

    inline = rig.csi.ephemeral("inline")
    inline.context |= {"nssup.mount-flag": "suid", "nssup.fs-type": "../bad"}
    rig.csi.publish(inline)
    assert seen(rig, inline) == ["mount", "ext3", *FLAGS]


def test_commas_in_quotes_stay_in_their_flag(rig):
    rig.start()
    label = 'context="system_u:object_r:container_file_t:s0:c1,c2"'
    volume = rig.csi.create(parameters={"nssup.mount-flag": f"ro,{label}"})
    assert seen(rig, volume) == ["mount", "", "ro", label]
    volume = rig.csi.create("open", parameters={"nssup.mount-flag": 'ro , a="b,c'})
    assert seen(rig, volume) == ["mount", "", "ro", 'a="b,c']


def test_a_bad_value_is_refused_and_logged_before_anything_is_formatted(rig):
    done = rig.nssup("run", "--default-fs-type", "ext4 -F", "--", "true", status=2)
    assert "--default-fs-type: 'ext4 -F' is not a filesystem type" in done.stderr
    rig.start()
    volume = rig.csi.create(kind="loop")
    for key, value in [("fs-type", "../../bin/sh"), ("fs-type", "-t"), ("fs-type", "x" * 32),
                       ("fs-type", "ext4\0"), ("mount-flag", "password=hunter2\nro"),
                       ("mount-flag", "x" * 4096)]:
        bad = {f"nssup.{key}": value}
        with refused("INVALID_ARGUMENT", f"nssup.{key}"):
            rig.csi.create("bad", parameters=bad)
        with refused("INVALID_ARGUMENT", f"nssup.{key}"):
            rig.csi.stage(volume, volume_context=volume.context | bad)
    with refused("INVALID_ARGUMENT", "nssup.fs-type and nssup.mount-flag"):
        rig.csi.create("bad", parameters={"nssup.fstype": "xfs"})
    assert rig.server.log.count("refusing CreateVolume: ") == 7
    assert "hunter2" not in rig.server.log + json.dumps(rig.status())
    assert rig.plugin.methods(volume) == ["CreateVolume"] and not rig.plugin.calls(volume="bad")


@pytest.mark.parametrize("key", ["fsType", "fs_type"])
def test_the_option_gives_way_to_a_drivers_own_parameter(rig, key):
    """Such a driver may prefer the capability's type, and would format with that."""
    rig.start(*OPTIONS[:2])
    volume = rig.csi.create(kind="loop", parameters={key: "xfs"})
    assert "nssup.fs-type" not in volume.context
    rig.csi.up(volume)
    assert seen(rig, volume) == ["mount", ""]


def test_a_volume_that_is_up_outlives_a_new_option(rig):
    rig.start()
    volume = rig.csi.up(rig.csi.create(kind="loop"))
    (volume.target / "file").write_text("kept")
    rig.server.stop()
    rig.start(*OPTIONS)
    rig.csi.stage(volume)
    rig.csi.publish(volume)
    assert (volume.target / "file").read_text() == "kept"
