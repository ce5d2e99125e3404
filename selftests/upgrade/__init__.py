"""Upgrades from the last release, with volumes up. It is built from the repository's history."""

from ..rig import build, run

COMMIT = "9648107"
# Not this build's, or a node would take the two images for one.
VERSION = "released"
TREE = build.TOP / "build/released"


def released():
    """Returns the release's build directory, which has its program, bundle and image."""
    if not (TREE / "Makefile").exists():
        TREE.mkdir(parents=True, exist_ok=True)
        run("sh", "-ec", 'git -C "$1" archive -o "$2.tar" "$3"; tar -xf "$2.tar" -C "$2"', "sh",
            build.TOP, TREE, COMMIT)
    run("make", "-s", "-j2", "-C", TREE, f"VERSION={VERSION}", "all", "image", timeout=1800)
    return TREE / "build"
