import dataclasses, shutil
from selftests.rig import mounts
def test_make(rig):
    base = mounts.tmpfs("/run/v1","shared")
    rig.csi.staging_root, rig.csi.target_root = base/"staging", base/"targets"
    rig.start("--staging-root", base/"staging", "--target-root", base/"targets", "--fs-group", "999")
    v = dataclasses.replace(rig.csi.create("plain", secrets={"key":"x"}, flags=["noatime"]), target=base/"targets/pod/plain", context={"tier":"gold"})
    rig.csi.up(v)
    rig.csi.up(rig.csi.create("block", block=True))
    rig.csi.publish(rig.csi.ephemeral("inline"))
    rig.csi.down(rig.csi.up(rig.csi.create("gone")))
    rig.nssup("volume","create","managed","--parameter","kind=dir","--size","1Mi")
    rig.nssup("volume","publish","managed","--target",base/"targets/managed","--read-only")
    rig.server.stop()
    shutil.copy(rig.state_dir/"checkpoint", "selftests/e2e/data/checkpoint-v1")
