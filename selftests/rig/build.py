"""Where the programs under test are."""

import compileall
import fcntl
import os
import pathlib
import subprocess

TOP = pathlib.Path(__file__).resolve().parents[2]
VARIANT = os.environ.get("NSSUP_VARIANT", "faults")
TEST_PLUGIN = TOP / "selftests/testplugin"
# scripts/setup puts conda-forge's programs here, each package in a prefix of its own.
CACHE = pathlib.Path(os.environ.get("NSSUP_CACHE", "/var/cache/nssup"))


def directory(variant=None):
    if not variant and "NSSUP_BUILD" in os.environ:
        return pathlib.Path(os.environ["NSSUP_BUILD"])
    variant = variant or VARIANT
    return TOP / "build" / ("" if variant == "release" else variant)


def make(variant=None, *words):
    """Brings a variant up to date, unless NSSUP_BUILD names a finished build.

    `words` are other goals than the usual, and variables.
    """
    if not variant and "NSSUP_BUILD" in os.environ:
        return
    with open(TOP / "Makefile") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(["make", "-s", "-j2", f"VARIANT={variant or VARIANT}",
                        *(words or ("all", "tools"))], cwd=TOP, check=True)
        # A confined plugin cannot cache its own byte code, and would compile it at each start.
        compileall.compile_dir(TOP / "selftests/plugin", quiet=2)


def nssup(variant=None):
    if variant:
        make(variant)
    return directory(variant) / "nssup"


def bundle():
    """The directory that `make dist` builds."""
    return directory() / "dist"


def tool(name):
    """The program built from selftests/tools/NAME.c."""
    return directory() / "selftests/tools" / name


def conda_program(package, name=None):
    """A program from conda-forge, or None if scripts/setup could not install it."""
    found = (CACHE / package / folder / (name or package) for folder in ("bin", "sbin"))
    return next((path for path in found if path.exists()), None)


def peer(name):
    """A program in the directory that NSSUP_PEERS names, or None."""
    path = pathlib.Path(os.environ.get("NSSUP_PEERS", ""), name)
    return path.resolve() if os.environ.get("NSSUP_PEERS") and path.exists() else None
