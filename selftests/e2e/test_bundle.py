"""The bundle of `make dist`, in roots that offer it nothing or the wrong things."""

import os
import pathlib
import shutil

import pytest

from selftests.rig import build, mounts, run, run_as


@pytest.fixture
def root(rig):
    """A root with the bundle, /proc and the rig's directories in it, and nothing else."""
    path = mounts.tmpfs("/run/empty")
    rig.nssup("package", "bundle", "--output", path / "any: where")
    for source in ("/proc", rig.dir):
        os.makedirs(f"{path}{source}")
        mounts.bind(source, f"{path}{source}", recursive=True)
    return path


def test_stages_and_publishes_in_an_empty_root(rig, root):
    plugin_socket = rig.dir / "plugin.sock"
    rig.start_plugin(socket=plugin_socket)
    words = ["--plugin-socket", plugin_socket, "--state-dir", rig.state_dir,
             "--staging-root", rig.staging_root, "--target-root", rig.target_root]
    volume = ["data", "--target", rig.target_root / "data", "--fs-group", "999"]

    run("chroot", root, "/any: where/nssup", "volume", "create", "data", *words)
    run("chroot", root, "/any: where/nssup", "volume", "publish", *volume, *words)
    assert [entry.fs_type for entry in rig.mounts()] == ["ext4", "ext4"]
    run_as(1000, 999, "touch", rig.target_root / "data/file")
    run("chroot", root, "/any: where/nssup", "volume", "detach", "data", *words)
    rig.assert_no_leaks(directories=False)


def test_ignores_the_libraries_and_loader_settings_of_the_image(rig, root):
    for name in ("lib/libc.so.6", "lib64/libmount.so.1", "evil/libyaml-0.so.2", "etc/ld.so.cache"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("not a library")
    (root / "etc/ld.so.preload").write_text("/lib/libc.so.6\n")
    if build.VARIANT != "sanitize":
        mounts.unmount(root / "proc", lazy=True)

    done = run("/usr/bin/python3", "-c", "import os, sys; os.chroot(sys.argv[1]); "
               "os.execve('/any: where/nssup', ['nssup', '--version'], "
               "{'LD_LIBRARY_PATH': '/evil', 'LD_PRELOAD': '/lib/libc.so.6'})", root)
    assert done.stdout.startswith("nssup ") and "preload" not in done.stderr


def test_the_plugin_gets_the_environment_that_the_image_set(rig):
    link = rig.dir / "nssup"
    link.symlink_to(build.bundle() / "nssup")
    settings = {"LD_LIBRARY_PATH": "/opt/lib", "GLIBC_TUNABLES": "glibc.malloc.check=0"}
    server = rig.start(program=link, env=settings)

    seen = pathlib.Path(f"/proc/{rig.plugin.pid}/environ").read_text().split("\0")[:-1]
    seen = dict(entry.split("=", 1) for entry in seen)
    del seen["CSI_ENDPOINT"]
    assert seen == {**os.environ, **settings}
    assert pathlib.Path(f"/proc/{server.pid}/comm").read_text() == "nssup\n"
    files = [line.split(maxsplit=5)[-1] for line in open(f"/proc/{server.pid}/maps")]
    assert {os.path.dirname(file) for file in files if ".so" in file} == {f"{build.bundle()}/lib"}

    volume = rig.csi.create()
    rig.csi.up(volume)
    rig.csi.down(volume)
    rig.assert_no_leaks()


def test_no_setting_comes_in_under_the_launchers_prefix(rig):
    done = run("env", "_NSSUP_HIDDEN_NSSUP_PROFILE=absent", build.bundle() / "nssup", "run",
               "--listen", rig.socket, "--state-dir", rig.state_dir, "--restart", "never",
               "--", "env")
    assert "_NSSUP_HIDDEN_NSSUP_PROFILE=absent" in done.stdout.splitlines()


def test_a_bundle_copies_itself_again_and_again(tmp_path):
    for _ in range(2):
        run(build.bundle() / "nssup", "package", "bundle", "--output", tmp_path, umask=0o77)
    run(tmp_path / "nssup", "package", "bundle", "--output", tmp_path)
    run("diff", "-r", build.bundle(), tmp_path)
    assert run("find", tmp_path, "!", "-perm", "-444").stdout == ""


def test_a_missing_bundle_is_named(tmp_path):
    shutil.copy(build.nssup(), tmp_path)
    failed = run(tmp_path / "nssup", "package", "bundle", "--output", tmp_path / "out", status=1)
    assert "run 'make dist'" in failed.stderr and not (tmp_path / "out").exists()
