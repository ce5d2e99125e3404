"""A cross build for arm64, against the libraries that `scripts/setup packages` unpacks."""

import os

import pytest

from ..rig import build, run

SYSROOT = build.CACHE / "arm64"
BUILD = build.TOP / "build/arm64"
UNITS = sorted(path.stem for path in build.TOP.glob("selftests/unit/test_*.c"))

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture(autouse=True)
def cross_build():
    os.environ.update(PKG_CONFIG_SYSROOT_DIR=str(SYSROOT),
                      PKG_CONFIG_LIBDIR=f"{SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig")
    build.make("faults", "BUILD=build/arm64", "WERROR=1", "AR=aarch64-linux-gnu-ar",
               f"CC=aarch64-linux-gnu-gcc --sysroot={SYSROOT}", "all", "build/arm64/launcher",
               *(f"build/arm64/selftests/unit/{name}" for name in UNITS))


def emulate(*command):
    return run("qemu-aarch64", "-L", SYSROOT, *command, cwd=build.TOP, timeout=1800)


def test_the_program_runs():
    assert "AArch64" in run("readelf", "--file-header", BUILD / "nssup").stdout
    assert emulate(BUILD / "nssup", "policy", "check", "default").stdout.endswith("ok\n")


@pytest.mark.parametrize("name", UNITS)
def test_unit(name):
    emulate(BUILD / "selftests/unit" / name)
