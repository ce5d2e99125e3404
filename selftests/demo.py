"""What scripts/demo shows. It plays Docker Swarm to the test plugin in a runc container."""

import dataclasses
import pathlib
import sys
import textwrap

from .rig import Rig, isolation, mounts, process, refused, run, run_as, wait_for
from .rig.container import Container
from .rig.volumes import kill_daemons

OPTIONS = ["--orchestrator", "swarm", "--owner", "1000", "--fs-group", "999"]


def say(text):
    print(textwrap.indent(text.rstrip(), "   "), flush=True)


def swarm_container(rig, name):
    container = Container(rig, name)
    container.bind(rig.target_root, "/data/published", "rshared")
    return container


def swarm_volume(container, name, **options):
    return dataclasses.replace(container.csi.create(name, **options),
                               staging=pathlib.Path("/data/staged", name),
                               target=pathlib.Path("/data/published", name))


def write_as_service(path, **options):
    return run_as(1000, 999, "sh", "-c", 'echo hello >"$1"', "sh", path / "hello", **options)


def show_privileges(container):
    """The plugin is the one process in the container whose program is Python."""
    pid, = [pid for pid, words in process.processes().items()
            if words[1:2] == container.plugin_command()[:1]]
    lines = pathlib.Path(f"/proc/{pid}/status").read_text().splitlines()
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    say(f"the plugin has {int(status['CapBnd'], 16).bit_count()} capabilities, "
        f"no_new_privs {'on' if status['NoNewPrivs'] == '1' else 'off'}, "
        f"{status['Seccomp_filters']} seccomp filter(s)")


def kill_a_daemon(rig, container, supervised):
    """Kills the daemon of a new FUSE volume, and reads from it. Returns the volume."""
    volume = swarm_volume(container, "bucket", kind="fuse")
    if not supervised:
        container.run("mkdir", "-p", volume.staging)
    container.csi.up(volume)
    file = rig.target_root / volume.id / "greeting"
    file.write_text("hello\n")
    kill_daemons(rig, volume)

    def read():
        return run("cat", file, status=None)

    if supervised:
        wait_for(lambda: read().returncode == 0, "the heal")
    found = read()
    who = "behind nssup" if supervised else "the plugin alone"
    say(f"{who}: kill -9 the FUSE daemon; cat greeting")
    say(f"  {found.stdout or found.stderr.rpartition(': ')[2]}")
    return volume


def without_nssup(rig):
    print("\n1. The plugin alone, in a runc container, called as Docker Swarm calls it")
    container = swarm_container(rig, "alone")
    server = container.start(*container.plugin_command())
    show_privileges(container)
    volume = swarm_volume(container, "db", fs_type="ext4")
    complaint = f"staging path {volume.staging} does not exist on node"
    with refused("INVALID_ARGUMENT", complaint):
        container.csi.stage(volume)
    say(f"NodeStageVolume: INVALID_ARGUMENT: {complaint}")

    print("\n2. With that directory made by hand the volume mounts, but it is root's")
    container.run("mkdir", "-p", volume.staging)
    container.csi.up(volume)
    denied = write_as_service(rig.target_root / volume.id, status=2)
    say(f"writing as 1000:999: {denied.stderr.rpartition(': ')[2]}")
    container.csi.down(volume)
    container.csi.delete(volume)

    print("\n3. A FUSE volume whose daemon dies stays dead")
    volume = kill_a_daemon(rig, container, supervised=False)
    container.run("umount", volume.target, volume.staged)
    container.csi.down(volume)
    container.csi.delete(volume)
    server.stop()


def with_nssup(rig):
    print(f"\n4. The same plugin in a new container, as: nssup run {' '.join(OPTIONS)} -- PLUGIN")
    container = swarm_container(rig, "supervised")
    server = container.start(container.NSSUP, "run", *OPTIONS, "--", *container.plugin_command())
    show_privileges(container)
    volume = swarm_volume(container, "db", fs_type="ext4")
    container.csi.up(volume)
    say("NodeStageVolume: OK\nNodePublishVolume: OK\n$ nssup status")
    say(container.run(container.NSSUP, "status").stdout)

    print("\n5. Seen from outside the container")
    outside = rig.target_root / volume.id
    seen, = mounts.at(outside)
    say(f"{seen.source} is mounted on {seen.path}, type {seen.fs_type}")
    write_as_service(outside)
    say("writing as 1000:999: OK")
    say(run("stat", "-c", "%A %u:%g %n", ".", "hello", cwd=outside).stdout)

    print("\n6. A FUSE volume whose daemon dies is mounted again")
    bucket = kill_a_daemon(rig, container, supervised=True)

    print("\n7. Teardown")
    for each in volume, bucket:
        container.csi.down(each)
        container.csi.delete(each)
    say("NodeUnpublishVolume: OK\nNodeUnstageVolume: OK")
    assert not container.run("find", "/data/staged", "-mindepth", "1").stdout
    assert server.stop() == 0
    rig.assert_no_leaks()
    say("nothing is left: no mount, no loop device, no directory")


def show():
    with Rig() as rig:
        try:
            without_nssup(rig)
            with_nssup(rig)
        except Exception:
            if rig.server:
                print(f"\nThe demo failed. The container's log:\n{rig.server.log}", flush=True)
            raise


if __name__ == "__main__":
    try:
        isolation.call(show, limit=600)
    except isolation.Died as error:
        sys.exit(f"scripts/demo: {error}")
