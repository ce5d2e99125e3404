"""Workers are the version that is running, whatever an upgrade does to its files."""

import os
import pathlib
import shutil

import pytest

from selftests.rig import build, process, sidecars, wait_for


def mapped_code(pid):
    """The device and inode of each file that the process executes."""
    lines = map(str.split, pathlib.Path(f"/proc/{pid}/maps").read_text().splitlines())
    return {(line[3], line[4]) for line in lines if "x" in line[1] and line[4] != "0"}


def assert_workers_match(rig):
    volume = rig.csi.create()
    rig.csi.up(volume)
    assert rig.status()["healthy"]
    assert mapped_code(process.workers()[0]) == mapped_code(rig.server.pid)
    rig.csi.down(volume)
    rig.assert_no_leaks()


def replace(path):
    shutil.copy(path, f"{path}.new")
    os.rename(f"{path}.new", path)


@pytest.mark.parametrize("upgrade", ["deleted", "replaced"])
def test_workers_outlast_an_upgrade_of_the_bundle(rig, upgrade):
    old, link = shutil.copytree(build.bundle(), rig.dir / "old"), rig.dir / "current"
    link.symlink_to(old)
    rig.start(program=link / "nssup")
    if upgrade == "deleted":
        link.unlink()
        link.symlink_to(build.bundle())
        shutil.rmtree(old)
    else:
        rig.nssup("package", "bundle", "--output", old)
    assert_workers_match(rig)


def test_workers_outlast_an_upgrade_of_a_plain_program_and_its_libraries(rig):
    program = shutil.copy(build.nssup(), rig.dir)
    (rig.dir / "lib").mkdir()
    library = shutil.copy(next(build.bundle().glob("lib/libmount.*")), rig.dir / "lib")
    rig.start(program=program, env={"LD_LIBRARY_PATH": rig.dir / "lib"})
    replace(program)
    replace(library)
    assert_workers_match(rig)


def test_no_worker_runs_a_file_that_was_written_to_and_every_view_says_so(rig):
    bundle = shutil.copytree(build.bundle(), rig.dir / "bundle")
    rig.start("--http-endpoint", sidecars.PORT, program=bundle / "nssup")
    with open(bundle / "lib/nssup", "ab") as program:
        program.write(b"more")

    assert rig.csi.stage(rig.csi.create(), wait=False).exception()
    assert process.workers() == []
    reason = "cannot start a worker: nssup's program or one of its libraries has been written to"
    status, body = sidecars.get("/readyz")
    assert status == 503 and reason in body
    assert reason in rig.status()["worker_error"]
    assert reason in rig.nssup("status", status=1).stdout
    assert f"error: {reason}" in rig.server.log


def test_a_worker_that_dies_as_it_starts_is_reported_until_one_lives(rig):
    rig.serve_faults()
    rig.start("--http-endpoint", sidecars.PORT)
    rig.faults.at(lambda point: process.kill(point.pid), "worker.start", times=1000)
    assert rig.csi.stage(rig.csi.create(), wait=False).exception()
    assert "cannot start a worker" in sidecars.get("/readyz")[1]
    rig.faults.clear()
    wait_for(lambda: sidecars.get("/readyz")[0] == 200, "nssup to be ready again")
