"""A brokered plugin's controller may mount in a working directory, and do nothing else there."""

import pathlib

import pytest

from selftests.rig import mounts, run
from selftests.rig.strict import Strict

pytestmark = pytest.mark.needs("broker")


def start(rig, work, *names):
    for name in names:
        (work / name).mkdir(parents=True, exist_ok=True)
    return Strict(rig).start(**{"working-directories": [work]})


@pytest.mark.parametrize("propagation", ["private", "shared"])
def test_it_mounts_and_unmounts_there_with_no_volume(rig, propagation):
    work = rig.dir / "work"
    work.mkdir()
    mounts.tmpfs(work, propagation)
    strict = start(rig, work, "deep/share")
    share = work / "deep/share"
    for force in ("", "--force"):
        assert "nosuid,nodev" in strict.sh(f"mount -t tmpfs none {share}; mkdir {share}/volume; "
                                           f"findmnt -no OPTIONS {share}")
        strict.sh(f"umount {force} {share}")
    assert str(share) not in pathlib.Path(f"/proc/{rig.plugin.pid}/mounts").read_text()
    assert not mounts.at(share) and not any(share.iterdir()) and strict.refusals() == []


def test_it_reaches_nothing_of_the_hosts_or_of_another_drivers(rig):
    """The working directory holds the roots and the state directory, as /tmp may."""
    host, other = rig.dir / "host", rig.target_root / "other"
    host.mkdir()
    mounts.tmpfs(host)
    strict = start(rig, rig.dir, "full/file", "empty", "host/empty", other)
    for code, reason in {
        f"mount('none', '{rig.dir}/full', 'tmpfs')": "not an empty directory",
        f"mount('none', '{host}/empty', 'tmpfs')": "another mount lies between",
        f"mount('none', '{rig.state_dir}', 'tmpfs')": "another mount lies between",
        f"mount('none', '{other}', 'tmpfs')": "a call to it has named; no line",
        f"mount('none', '{rig.dir}/empty', 'ramfs')": "filesystems",
        f"mount('{rig.plugin.data_dir}', '{rig.dir}/empty', None, MS_BIND)": "has named; no line",
        f"mount(None, '{host}', None, 1 << 17)": "a change of propagation",
        f"unmount('{host}')": "was not made for it",
        f"unmount('{rig.state_dir}')": "was not made for it",
    }.items():
        assert strict(code) == "EPERM", code
        assert reason in strict.refusals()[-1], code


def test_without_the_grant_the_log_has_its_line(rig):
    (rig.dir / "work/share").mkdir(parents=True)
    strict = Strict(rig).start()
    assert strict(f"mount('none', '{rig.dir}/work/share', 'tmpfs')") == "EPERM"
    assert f'{{working-directories: [{{allow: "{rig.dir}/work", ' in strict.refusals()[-1]


def test_a_mount_that_the_host_made_unbindable_is_not_taken_for_its_own(rig):
    work = rig.dir / "work"
    work.mkdir()
    mounts.tmpfs(work, "shared")
    run("mount", "--make-unbindable", mounts.tmpfs(work / "host"))
    strict = start(rig, work)
    assert strict(f"unmount('{work}/host')") == "EPERM"
    assert mounts.at(work / "host")


def test_force_does_not_abort_a_filesystem_that_the_host_uses_too(rig):
    """The bind stands for another mount of one NFS export, which shares its superblock."""
    work, host = rig.dir / "work", rig.dir / "host"
    for path in work, host:
        path.mkdir()
        mounts.tmpfs(path, "shared")
    (host / "same").mkdir()
    strict = start(rig, work, "share")
    strict.sh(f"mount -t tmpfs none {work}/share")
    run("mount", "--bind", work / "share", host / "same")
    strict.sh(f"umount --force {work}/share", status=32)
    assert "that filesystem is the host's" in strict.refusals()[-1]
    strict.sh(f"umount {work}/share")
    assert mounts.at(host / "same") and not mounts.at(work / "share")
