"""A remount lifts no restriction that the host has set. All mounts here are the test's own."""

import os

import pytest

from selftests.rig import mounts
from selftests.rig.strict import Strict

pytestmark = pytest.mark.needs("broker")
REMOUNT = "MS_REMOUNT | MS_BIND"


def remount_while_hidden(rig, plugin, path, overmount):
    resolved = rig.faults.hold("broker.resolved")
    result = plugin(f"mount(None, '{path}', flags={REMOUNT})", wait=False)
    resolved.wait()
    assert plugin(overmount) == "ok"
    resolved.release()
    return result()


@pytest.fixture
def plugin(rig):
    rig.serve_faults()
    return Strict(rig)


def bind_hosts_directory(rig, plugin, flags):
    """Returns the plugin's bind of a data directory that the host has mounted with `flags`."""
    host = mounts.tmpfs(rig.dir / "host", "private")
    mounts.mount(None, host, flags=0x1020 | flags)  # a bind remount
    path = plugin.start(directories=[host]).directory("a") / "a"
    assert plugin(f"mount('{host}', '{path}', flags=MS_BIND)") == "ok"
    return path


def test_a_mount_stacked_meanwhile_does_not_unlock_the_one_beneath(rig, plugin):
    path = bind_hosts_directory(rig, plugin, os.ST_RDONLY)
    assert remount_while_hidden(rig, plugin, path, f"mount('none', '{path}', 'tmpfs')") == "EPERM"
    assert plugin(f"unmount('{path}'); os.mkdir('{path}/x')") == "EROFS"


def test_a_node_stacked_meanwhile_does_not_revive_the_one_beneath(rig, plugin):
    used, _ = plugin.host_disk("used")
    free, _ = plugin.host_disk("free", mounted=False)
    base = plugin.start().directory("a")
    assert plugin(f"mount('none', '{base}/a', 'tmpfs')") == "ok"
    os.mknod(base / "a/node", 0o60600, os.stat(used).st_rdev)
    path = base / "node"
    path.touch()
    assert plugin(f"mount('{base}/a/node', '{path}', flags=MS_BIND)") == "ok"
    remount_while_hidden(rig, plugin, path, f"mount('{free}', '{path}', flags=MS_BIND)")
    assert plugin(f"unmount('{path}'); can_open('{path}')") == "EACCES"


def test_the_hosts_other_flags_outlast_a_remount(rig, plugin):
    path = bind_hosts_directory(rig, plugin, 0x108)  # MS_NOEXEC and MS_NOSYMFOLLOW
    assert plugin(f"mount(None, '{path}', flags={REMOUNT} | MS_RDONLY)") == "ok"
    for pid in ("self", rig.plugin.pid):
        assert {"ro", "noexec", "nosymfollow"} <= set(mounts.at(path, pid)[0].options)
