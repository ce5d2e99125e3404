"""nssup as users get it: installed, or in a package."""

from . import build, mounts
from .process import run, run_as


def install(prefix):
    """What `make install` does with the build under test."""
    run(build.TOP / "scripts/install", build.directory(), env={"PREFIX": prefix, "DESTDIR": ""})
    return prefix


def version():
    return run(build.nssup(), "--version").stdout.split()[1]


def image_name():
    return f"localhost/nssup:{version()}"


def package(goal, ending):
    """Runs `make GOAL` on the release build. `ending` is a pattern for what follows the version."""
    build.make("release", goal)
    found, = build.directory("release").glob(f"nssup[-_]{version()}{ending}")
    return found


def hide_builds():
    """From here on, nothing can lean on the checkout's programs."""
    mounts.tmpfs(build.TOP / "build")


def do_main_job(rig, nssup):
    """That program stages and publishes a volume, to which a user who is not root can write."""
    server = rig.start("--fs-group", "999", program=nssup)
    volume = rig.csi.up(rig.csi.create(fs_type="ext4"))
    assert [entry.fs_type for entry in rig.mounts()] == ["ext4", "ext4"]
    run_as(1000, 999, "touch", volume.target / "file")
    assert (volume.staged / "file").stat().st_uid == 1000
    rig.csi.down(volume)
    server.stop()
    rig.assert_no_leaks()
