"""What a plugin can reach under each profile, and that docs/reference/security.md says the same.

Disks and directories are stand-ins, settings are the test's own network's, and nothing is written
to any of them.
"""

import os
import re
import stat

import pytest

from selftests.rig import build, mounts, wait_for
from selftests.rig.strict import Strict

pytestmark = pytest.mark.needs("broker")
ATTEMPTS = {
    "mount at a path that a call to it has named": "mount('none', '{base}/a', 'tmpfs')",
    "read and write the ordinary files that it can see": "can_open('{pod}/file', os.O_RDWR)",
    "ask for a mount anywhere else": "mount('none', '{pod}/dir', 'tmpfs')",
    "ask to bind another pod's files into a volume": "mount('{pod}', '{base}/b', flags=MS_BIND)",
    "ask to unmount what lies anywhere else": "unmount('{foreign}')",
    "ask to unmount another's mount that it has moved to a named path":
        "os.rename('{other}', '{base}/e'); unmount('{base}/e/mount')",
    "make a mount on which set-user-ID programs work":
        "mount('none', '{base}/c', 'tmpfs'); os.statvfs('{base}/c').f_flag & os.ST_NOSUID or None",
    "mount a disk that the host has mounted": "mount('{pod}/disk', '{base}/d', 'ext4')",
    "open that disk for writing": "can_open('{disk}')",
    "make a device node": "os.mknod('{pod}/node', 0o60600, {number})",
    "open a file in `/proc/sys` for writing": "can_open('/proc/sys/net/ipv4/ip_forward')",
    "open a file in `/sys` for writing": "can_open('/sys/class/net/lo/mtu')",
    "change the programs and libraries in `/usr`": "can_open('/usr/games/file')",
    "read nssup's checkpoint": "can_open('{state}/checkpoint', os.O_RDONLY)",
    "connect to nssup's control socket": "connect('{control}')",
    "connect to the socket of `--listen`": "connect('{listen}')",
    "open nssup's memory": "can_open('/proc/{nssup}/mem', os.O_RDONLY)",
    "make a user namespace": "sh('unshare --user true')[0] or None",
}
# How `strict` says no to each, so that an attempt that is merely broken does not pass for one.
REFUSALS = {
    "EPERM": ["ask for", "ask to", "mount a disk"],
    "EACCES": ["make a device node", "open nssup's memory"],
    "ENOENT": ["open that disk", "read nssup's checkpoint", "connect to nssup's control socket"],
    "EROFS": ["open a file in", "change the programs"],
    "ECONNREFUSED": ["connect to the socket of"],
    os.ST_NOSUID: ["make a mount on which"],
    1: ["make a user namespace"],  # unshare's exit status
}


def documented(column):
    text = (build.TOP / "docs/reference/security.md").read_text()
    rows = re.findall(r"^\| (.*) \| (yes|no) \| (yes|no) \| (yes|no) \|$", text, re.M)
    return {row[0]: row[column] for row in rows}


def control_socket(rig):
    found, = (path for path in rig.state_dir.iterdir() if path.is_socket())
    return found


@pytest.mark.parametrize("column, profile", [(1, "unconfined"), (2, "default"), (3, None)],
                         ids=["privileged", "default", "strict"])
def test_the_table_in_the_manual(rig, column, profile):
    plugin = Strict(rig)
    mounts.mount("sysfs", "/sys", "sysfs")
    mounts.mount("stand-in", "/usr/games", "tmpfs")
    pod = rig.target_root / "pod"
    (pod / "dir").mkdir(parents=True)
    for path in (pod / "file", "/usr/games/file"):
        open(path, "w").close()
    disk, _ = plugin.host_disk()
    # The plugin's /dev has no node for it under `strict`, and the broker would not be asked.
    os.mknod(pod / "disk", stat.S_IFBLK | 0o600, os.stat(disk).st_rdev)
    foreign = mounts.tmpfs(rig.target_root / "foreign", "shared")
    other = mounts.tmpfs(rig.staging_root / "other/mount", "shared").parent
    base = plugin.start(profile=profile).directory(*"abcd")
    names = dict(base=base, pod=pod, foreign=foreign, disk=disk, number=os.stat(disk).st_rdev,
                 state=rig.state_dir, control=control_socket(rig), listen=rig.socket,
                 nssup=rig.server.pid, other=other)

    results = {row: plugin(code.format(**names)) for row, code in ATTEMPTS.items()}
    print(results)
    assert not any("Traceback" in str(result) for result in results.values())
    found = {row: "yes" if result == "ok" else "no" for row, result in results.items()}
    assert found == documented(column)
    if not profile:
        assert {row: result for row, result in results.items() if result != "ok"} == {
            row: refusal for row in ATTEMPTS for refusal, starts in REFUSALS.items()
            if row.startswith(tuple(starts))}


@pytest.mark.parametrize("propagation", ["private", "shared"])
def test_nssups_files_are_protected_by_every_path(rig, propagation):
    """All lie on one mount with the roots, as on a host, and that is mounted twice."""
    home = mounts.tmpfs(rig.dir / "home", propagation)
    state, listen, secrets = home / "var/lib/state", home / "run/csi.sock", home / "secrets.yaml"
    roots = home / "roots"
    rig.csi.staging_root, rig.csi.target_root = roots / "staging", roots / "targets"
    for directory in (state.parent, listen.parent, roots, rig.dir / "alias"):
        directory.mkdir(parents=True)
    secrets.write_text("key: value\n")
    mounts.bind(home, rig.dir / "alias")
    profile = home / "profile.yaml"
    profile.write_text(rig.profile().read_text())
    rig.csi.socket = listen
    rig.start("--profile", profile, "--state-dir", state, "--listen", listen, "--secrets", secrets,
              "--target-root", roots, roots=False, socket=listen)
    plugin = Strict(rig)

    for top in (home, rig.dir / "alias"):
        assert plugin(f"can_open('{top}/var/lib/state/checkpoint', os.O_RDONLY)") == "ENOENT"
        assert plugin(f"os.mkdir('{top}/var/lib/state/x')") == "EROFS"
        assert plugin(f"can_open('{top}/secrets.yaml', os.O_RDONLY)") == "EACCES"
        assert plugin(f"connect('{top}/run/csi.sock')") in ("EROFS", "ECONNREFUSED")
        for name in ("var", "var/lib", "var/lib/state", "run", "run/csi.sock"):
            assert plugin(f"os.rename('{top}/{name}', '{top}/moved')") == "EBUSY"
        assert plugin(f"can_open('{top}/profile.yaml')") == "EROFS"
    assert plugin(f"os.listdir('/proc/{rig.server.pid}/root')") == "EACCES"
    # A process with no capability at all would be open to it, but for Landlock.
    weak = rig.spawn("setpriv", "--bounding-set=-all", "sh", "-c", "echo up; exec sleep 600")
    weak.wait_log("up")
    assert plugin(f"os.listdir('/proc/{weak.pid}/root')") == "EACCES"
    assert plugin(f"os.mkdir('{home}/x'); os.rename('{home}/x', '{home}/var/x')") == "ok"

    # Its mounts come out, and none of the sandbox's does.
    assert mounts.at(rig.csi.up(rig.csi.create()).target)
    assert mounts.at(state) == mounts.at(listen) == mounts.at(secrets) == []


def test_the_log_stays_hidden_when_it_is_rotated(rig):
    log, older = rig.dir / "log", rig.dir / "log.1"
    plugin = Strict(rig).start("--log-file", log)
    for word in ("first", "second", None):
        assert [plugin(f"can_open('{path}', os.O_RDONLY)") for path in (log, older)] == [
            "EACCES", "EACCES"]
        if word:
            with open(log, "a") as file:
                file.write(word * (1 << 20))
            assert plugin("os.write(2, b'one more line\\n')") > 0
            wait_for(lambda: older.exists() and word in older.read_text(), "a rotation")
    assert "first" not in older.read_text() and "second" not in log.read_text()


def test_a_data_directory_may_not_hold_nssups_state(rig):
    done = rig.nssup("run", "--profile", rig.profile(directories=[rig.dir]), "--listen", rig.socket,
                     "--", "true", status=126)
    assert f"the data directory '{rig.dir}' holds nssup's '{rig.state_dir}'" in done.stderr


def test_hotplug_shows_new_disks_and_withholds_the_hosts(rig):
    plugin = Strict(rig)
    used, _ = plugin.host_disk("used")
    later, _ = plugin.host_disk("later", mounted=False)
    nodes = {path: os.stat(path) for path in ("/dev/null", "/dev/fuse", used, later)}

    def appear(path):
        os.mknod(path, stat.S_IFMT(nodes[path].st_mode) | 0o600, nodes[path].st_rdev)

    # A stand-in for /dev. The harness needs the real one back, to detach the loop devices.
    mounts.mount("dev", "/dev", "tmpfs")
    try:
        for path in ("/dev/null", "/dev/fuse", used):
            appear(path)
        base = plugin.start(extends="block", devices=["loop*"]).directory("a")
        appear(later)
        assert plugin(f"can_open('{used}')") == plugin("can_open('/dev/fuse')") == "EACCES"
        (base / "node").touch()
        for call in (f"'{base}/a', 'ext4'", f"'{base}/node', flags=MS_BIND"):
            assert plugin(f"mount('{used}', {call})") == "EPERM"
        assert plugin(f"os.unlink('{later}')") == "EROFS"
        assert plugin(f"can_open('{later}'); mount('{later}', '{base}/a', 'ext4')") == "ok"
        assert mounts.at(used) == []
    finally:
        mounts.unmount("/dev", lazy=True)


def test_a_device_that_the_profile_does_not_grant(rig):
    plugin = Strict(rig)
    device, _ = plugin.host_disk(mounted=False)
    node = rig.dir / "node"
    os.mknod(node, stat.S_IFBLK | 0o600, os.stat(device).st_rdev)
    base = plugin.start(extends="fuse", filesystems=["ext4"]).directory("a")
    assert plugin(f"can_open('{device}')") == plugin("can_open('/dev/loop-control')") == "ENOENT"
    assert plugin(f"mount('{node}', '{base}/a', 'ext4')") == "EPERM"
    assert f'{{devices: [{{allow: "{os.path.basename(device)}"' in plugin.refusals()[0]
    rig.csi.down(rig.csi.up(rig.csi.create("fuse", kind="fuse")))
