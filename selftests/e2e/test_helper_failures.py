"""What nssup says when a plugin's helper fails."""

import json

from selftests.rig import refused


def fail_stage(rig, volume, text):
    """Returns nssup's line about it in the log."""
    rig.plugin.fail("NodeStageVolume", "INTERNAL", text)
    with refused("INTERNAL", text.split("\n")[0]):
        rig.csi.stage(volume)
    return [line for line in rig.server.log.splitlines() if "cannot stage" in line][-1]


def test_the_log_names_the_capability_that_a_real_helper_lacks(rig):
    rig.start("--profile", "smb")
    volume = rig.csi.create()
    for script, capability in {"chroot / true": "CAP_SYS_CHROOT",
                               "busybox chroot / true": "CAP_SYS_CHROOT",
                               "nsenter --mount=/proc/self/ns/mnt true": "CAP_SYS_CHROOT",
                               "nsenter --target $(ps -o ppid= $PPID) --net true": "CAP_SYS_PTRACE",
                               f"mknod {rig.dir}/null c 1 3": "CAP_MKNOD"}.items():
        status, said = rig.plugin.attempt(rig.csi, f"sh({script!r})")
        assert status != 0
        assert f"needs {capability}, which the plugin lacks" in fail_stage(rig, volume, said), said
    rig.plugin.fail("CreateVolume", "INTERNAL", said)
    with refused("INTERNAL"):
        rig.csi.create("other")
    assert "CreateVolume has failed: mknod needs CAP_MKNOD" in rig.server.log

    # The plugin has what this one needs, so something else is wrong.
    assert "lacks" not in fail_stage(rig, volume, "Unable to apply new capability set.")


def test_the_error_is_one_readable_line_with_no_secret(rig):
    rig.start("--profile", "default")
    flags = ["nfsvers=3", "hard,password=hunter2,ro", "token=abc", "port=3 key=xyzzy"]
    line = fail_stage(rig, rig.csi.create(flags=flags),
                      f"mount failed\r\n  -o {','.join(flags)}\n\nOutput: denied\n")
    assert f"mount failed -o nfsvers=3,hard,{'*' * 19},{'*' * 9},{'*' * 16} Output: denied" in line
    assert "\\n" not in line and "hunter2" not in json.dumps(rig.status())
