"""`make deb`."""

import os

import pytest

from ..rig import installed, mounts, run

pytestmark = pytest.mark.timeout(1800)


def test_lintian_accepts_it():
    checked = run("lintian", "--fail-on", "error,warning", installed.package("deb", "_*.deb"),
                  timeout=900)
    assert checked.stdout == ""


def test_one_build_gives_one_package():
    first, second = (installed.package("deb", "_*.deb").read_bytes() for _ in range(2))
    assert first == second


def test_dpkg_installs_it_to_do_the_job_and_removes_it(rig):
    package = installed.package("deb", "_*.deb")
    for path in "/usr", "/var":
        mounts.overlay(path, rig.dir / "layers" / path[1:])
    run("dpkg", "--no-triggers", "--install", package)
    installed.hide_builds()

    installed.do_main_job(rig, "/usr/bin/nssup")
    run("systemd-analyze", "verify", "--man=no", "nssup@test.service")
    refused = run("/usr/bin/nssup", "package", "bundle", "--output", rig.dir / "copy", status=1)
    assert "in the tarball" in refused.stderr

    run("dpkg", "--no-triggers", "--purge", "nssup")
    assert not os.path.exists("/usr/bin/nssup") and (rig.state_dir / "checkpoint").exists()
