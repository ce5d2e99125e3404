"""The files of container images, taken from the machine's own."""

import pathlib
import re
import shutil

from . import build, process

# The test plugin's command in driver_root().
DRIVER = "/opt/testplugin"

_PROGRAMS = ("blkid", "losetup", "mkfs.ext4", "mount", "protoc", "umount")
_UNUSED = shutil.ignore_patterns("config-*", "distutils", "lib2to3", "pydoc_data", "test", "venv")


def _copy(path, root):
    copy = root / pathlib.Path(path).relative_to("/")
    copy.parent.mkdir(parents=True, exist_ok=True)
    if pathlib.Path(path).is_dir():
        shutil.copytree(path, copy, ignore=_UNUSED, ignore_dangling_symlinks=True)
    else:
        shutil.copy2(path, copy)


def _copy_libraries(root, *programs):
    needs = process.run("ldd", *programs).stdout
    for library in set(re.findall(r"(/\S+) \(0x", needs)):
        _copy(library, root)


def programs_root(root, names, files=()):
    """Those programs and files, and the libraries that they need."""
    programs = list(map(shutil.which, names))
    for path in (*programs, *files):
        _copy(path, root)
    _copy_libraries(root, *programs, *root.rglob("*.so"))
    (root / "tmp").mkdir()
    return root


def driver_root(root):
    """The test plugin and what it runs. Like many a driver's image, it has no shell and no cp."""
    python = pathlib.Path("/usr/bin/python3")
    packages = pathlib.Path("/usr/lib/python3/dist-packages")
    programs_root(root, [python, *_PROGRAMS], [
        f"/usr/lib/{python.resolve().name}", "/etc/mke2fs.conf", "/usr/include/google/protobuf",
        packages / "grpc", packages / "google"])
    shutil.copytree(build.TEST_PLUGIN.parent / "plugin", root / "opt/plugin")
    shutil.copy(build.TEST_PLUGIN, root / "opt")
    return root


def postgres_root(root):
    """Adds PostgreSQL, whose /entrypoint makes a database in an empty $PGDATA and serves it."""
    home = pathlib.Path("/usr/lib/postgresql/15")
    programs = [*(home / "bin" / name for name in ("initdb", "postgres", "psql")),
                home / "lib/plpgsql.so", home / "lib/dict_snowball.so"]
    for path in programs:
        _copy(path, root)
    shutil.copytree("/usr/share/postgresql/15", root / "usr/share/postgresql/15",
                    ignore=shutil.ignore_patterns("man"), ignore_dangling_symlinks=True)
    _copy_libraries(root, *programs)
    for name in ("etc", "tmp", "usr/share/zoneinfo", "var/lib/postgresql/data"):
        (root / name).mkdir(parents=True, exist_ok=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("postgres:x:999:999::/tmp:/bin/sh\n")
    (root / "bin/psql").symlink_to(home / "bin/psql")
    (root / "entrypoint").write_text(f"""#!/bin/sh -e
[ -e "$PGDATA/PG_VERSION" ] || {home}/bin/initdb --no-sync --locale=C --wal-segsize=1
exec {home}/bin/postgres -k /tmp -h ''
""")
    (root / "entrypoint").chmod(0o755)
    return root


def add_programs(root, *names):
    programs = [shutil.which(name) for name in names]
    for path in programs:
        _copy(path, root)
    _copy_libraries(root, *programs)
    return root
