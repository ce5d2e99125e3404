"""Runs that between them make nssup write every field and value of checkpoint.proto."""

from selftests.rig import mounts
from selftests.rig.volumes import heal, second_target, with_canary

from . import checkpoint


def orchestrated(rig):
    rig.start()
    plain = rig.csi.create("plain", flags=["noatime"], secrets={"key": "value"})
    plain.context["tier"] = "gold"
    rig.csi.up(plain)
    second_target(rig, plain, "pod/reader", readonly=True)
    rig.csi.up(rig.csi.create("block", block=True))
    rig.csi.up(rig.csi.create("shared", mode="MULTI_NODE_MULTI_WRITER"))
    rig.csi.publish(rig.csi.ephemeral("inline"))

    untidy = rig.csi.up(rig.csi.create("untidy"))
    (untidy.staging / "left").touch()
    rig.csi.down(untidy)

    forgotten = rig.csi.up(rig.csi.create("forgotten"))
    rig.nssup("recover", "--forget", forgotten.id)
    rig.csi.up(forgotten)

    rig.plugin.fail("NodeStageVolume", message="the array is down")
    assert rig.csi.stage(rig.csi.create("failed"), wait=False).exception()


def owned(rig):
    rig.start("--owner", "1000", "--fs-group", "999", "--mode", "2770")
    for change in "Always", "OnRootMismatch", "RootOnly":
        volume = rig.csi.create(change, fs_type="ext4")
        volume.context["nssup.fs-group-change"] = change
        rig.csi.up(volume)


def healed(rig):
    rig.start()
    volume = with_canary(rig, "fuse", kind="fuse")
    heal(rig, volume)


def managed(rig):
    secrets = rig.dir / "secrets"
    secrets.write_text("key: value\n")
    rig.start(plugin=["--require-attach"])
    for words in (["create", "own", "--parameter", "kind=dir", "--secrets", secrets],
                  ["attach", "own"],
                  ["publish", "own", "--target", rig.target_root / "own", "--read-only"],
                  ["publish", "imported", "--volume-id", rig.csi.create("existing").id,
                   "--context", "share=/a", "--target", rig.target_root / "imported"],
                  ["delete", "own"]):
        rig.nssup("volume", *words)


def brokered(rig):
    rig.start("--profile", rig.profile())
    rig.csi.up(rig.csi.create("disk", fs_type="ext4"))
    rig.csi.down(rig.csi.up(rig.csi.create("bound")))
    assert len(mounts.below(rig.target_root)) == 1


WRITERS = {write.__name__: write for write in (orchestrated, owned, healed, managed, brokered)}


def save(rig, write, path):
    checkpoint.move_roots(rig)
    write(rig)
    rig.server.kill()
    path.write_bytes((rig.state_dir / "checkpoint").read_bytes())
