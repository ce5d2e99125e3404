"""The test plugin, packaged, under a real dockerd in Swarm mode."""

import json
import pathlib
import re
import shutil

import pytest

from selftests.rig import build, maps, process, run, wait_for
from selftests.rig.docker import Docker, busybox_root, needs_docker, pid_of

pytestmark = [pytest.mark.needs("clone"), needs_docker, pytest.mark.native]

DRIVER = "driver:latest"
STAY = "exec sleep 3600"


def package(node, *options):
    command = ["/opt/testplugin", "--data-dir", node.rig.plugin.data_dir, "--require-attach",
               "--node-id", "{node}", "--other-nodes", "node-1,node-2"]
    return node.package(*node.bound_driver(command), *options)


def status(node):
    done = node.nssup("status", "--json", "--docker-plugin", DRIVER, status=None)
    return json.loads(done.stdout or "{}")


def wait_healthy(node, starts):
    """Waits for that start of the plugin, and for recovery to find nothing to do."""
    wait_for(lambda: node.rig.plugin.starts >= starts, "the plugin to start again")
    wait_for(lambda: status(node).get("healthy"), "a healthy plugin")
    assert [(volume["id"], volume["state"]) for volume in status(node)["volumes"]] == [
        ("data", "PUBLISHED")]
    plan = json.loads(node.nssup("recover", "--json", "--docker-plugin", DRIVER).stdout)
    assert [step["kernel"] for step in plan["steps"]] == ["mounted", "mounted"]
    assert plan["orphans"] == []


def shell(node, container, script, **options):
    return node("exec", container, "sh", "-c", script, **options)


def wait_released(node):
    wait_for(lambda: not node.volume("data").get("PublishStatus"), "Swarm to release the volume")
    assert node.volume_mounts() == [] == status(node)["volumes"]
    wait_for(lambda: not node.rig.loop_devices(), "the loop device to be detached")


def test_the_data_outlives_the_plugin_nssup_and_dockerd(rig):
    node = Docker(rig)
    node.install(DRIVER, package(node))
    node.init_swarm()
    node.create_volume("data", DRIVER, "--opt", "nssup.fs-group=999")
    # The steps after dockerd's crash go round two faults in docs/reference/swarm.md.
    node.create_service("writer", "data", STAY, "--restart-condition", "none")
    container = node.wait_container("writer")
    assert "uid=1000 gid=999" in shell(node, container, "id; echo first >/volume/log").stdout
    before = node.volume_mounts()
    assert {entry.fs_type for entry in before} == {"ext4"}

    for victim in ("/opt/testplugin", "nssup", "nssup"):
        starts = rig.plugin.starts
        node.kill_in_plugin(DRIVER, victim)
        wait_healthy(node, starts + 1)
        shell(node, container, f"echo {victim} >>/volume/log")
        assert node.volume_mounts() == before
    assert rig.plugin.methods("data").count("NodeStageVolume") == 1
    assert "published at" in node.nssup("logs", "--docker-plugin", DRIVER).stdout
    assert "testplugin: listening" in node.nssup("logs", "--docker-plugin", DRIVER).stdout

    node.restart()
    wait_released(node)
    node.create_volume("wakes-the-manager", DRIVER, "--opt", "kind=dir")
    node("service", "update", "--detach", "--force", "--no-resolve-image", "writer")
    container = node.wait_container("writer", other_than=container)
    shell(node, container, "echo dockerd >>/volume/log")
    assert shell(node, container, "cat /volume/log").stdout.split() == [
        "first", "/opt/testplugin", "nssup", "nssup", "dockerd"]
    wait_healthy(node, rig.plugin.starts)
    assert len(node.volume_mounts()) == len(before)
    assert node.nssup("logs", "--docker-plugin", DRIVER).stdout.count("exiting for Docker") == 1

    node("service", "rm", "writer")
    wait_released(node)
    image, = rig.plugin.data_dir.glob("volumes/*/*.img")
    run("e2fsck", "-fn", image)


def test_a_volume_with_secrets_heals_when_the_plugins_container_is_replaced(rig):
    node = Docker(rig)
    node.install(DRIVER, package(node))
    node.init_swarm()
    secret = node("secret", "create", "key", "-", input="hush").stdout.strip()
    node.create_volume("data", DRIVER, "--opt", "kind=fuse", "--secret", f"key={secret}")
    node.create_service("writer", "data", STAY, "--restart-condition", "none")
    node.wait_container("writer")
    starts = rig.plugin.starts
    node.kill_in_plugin(DRIVER, "nssup")
    wait_for(lambda: rig.plugin.starts > starts, "the plugin to start again")
    wait_for(lambda: len(rig.plugin.calls("NodePublishVolume")) > 1, "the heal")
    wait_for(lambda: [volume["health"] for volume in status(node)["volumes"]] == ["ok"], "health")
    assert [dict(call.request.secrets) for call in rig.plugin.calls("NodeStageVolume")] == [
        {"key": "hush"}] * 2


def test_draining_a_node_unmounts_before_the_other_attaches(rig):
    first, second = Docker(rig, "node-1"), Docker(rig, "node-2", own_network=True)
    first.link(second, "10.9.9.1", "10.9.9.2")
    for node in (first, second):
        node.install(DRIVER, package(node))
    first.init_swarm("10.9.9.1")
    first.create_volume("data", DRIVER, "--opt", "nssup.fs-group=999")
    first.create_service("writer", "data", STAY)
    shell(first, first.wait_container("writer"), "echo first >/volume/log")
    second.join(first, "10.9.9.1")

    with rig.plugin.gate("ControllerUnpublishVolume") as detach:
        first("node", "update", "--availability", "drain", "node-1")
        detach.wait()
        assert first.volume_mounts() == second.volume_mounts() == []
        wait_for(lambda: not rig.loop_devices(), "the loop device to be detached")
    container = second.wait_container("writer")
    assert shell(second, container, "touch /volume/file; cat /volume/log").stdout == "first\n"

    # Swarm may ask too early; like a cloud's, this controller refuses until it has detached.
    moved = next(call for call in rig.plugin.calls("ControllerPublishVolume")
                 if (call.request.node_id, call.code) == ("node-2", "OK"))
    assert rig.plugin.calls("NodeUnstageVolume")[0].ended < moved.started
    assert first.volume_mounts() == [] != second.volume_mounts()


def test_a_slow_first_format_ends_in_a_running_reader(rig):
    """The plugin also never says that it is ready, which by itself turns Swarm's staging off."""
    rig.plugin.quirk("not_ready")
    node = Docker(rig)
    node.install(DRIVER, package(node))
    node.init_swarm()
    node.create_volume("data", DRIVER, "--sharing", "readonly")

    with rig.plugin.gate("NodeStageVolume", times=1):
        node.create_service("reader", "data,readonly", STAY)
        node.daemon.wait_log("DeadlineExceeded.*module=node/agent/csi")
    container = node.wait_container("reader")
    assert rig.plugin.methods("data").count("NodeStageVolume") == 1
    failed = node("exec", "--user", "0", container, "touch", "/volume/file", status=1)
    assert "Read-only file system" in failed.stderr
    node("service", "rm", "reader")
    wait_released(node)


def test_upgrade_rollback_and_removal(rig):
    node = Docker(rig)
    registry = node.start_registry()
    for version, group in (("1", "999"), ("2", "888")):
        node("plugin", "create", f"{registry}/driver:{version}", package(node, "--fs-group", group))
        node("plugin", "push", f"{registry}/driver:{version}")
        node("plugin", "rm", f"{registry}/driver:{version}")
    node("plugin", "install", "--grant-all-permissions", "--alias", DRIVER, f"{registry}/driver:1",
         "NSSUP_MODE=2770")
    node.init_swarm()
    node.create_volume("data", DRIVER)
    node.create_service("writer", "data", STAY)
    container = node.wait_container("writer")
    shell(node, container, "echo 1 >/volume/log")
    home = node.plugin_dir(DRIVER)

    def move_to(version):
        starts = rig.plugin.starts
        node("plugin", "disable", "--force", DRIVER)
        assert "no nssup is running" in node.nssup("status", "--docker-plugin", DRIVER,
                                                   status=1).stderr
        node("plugin", "upgrade", "--grant-all-permissions", "--skip-remote-check", DRIVER,
             f"{registry}/driver:{version}")
        node("plugin", "enable", DRIVER)
        wait_for(lambda: rig.plugin.starts > starts and status(node), "the new plugin")

    def drain():
        node("node", "update", "--availability", "drain", node.name)
        wait_released(node)

    def activate():
        node("node", "update", "--availability", "active", node.name)
        return node.wait_container("writer", other_than=container)

    drain()
    move_to("2")
    container = activate()
    assert shell(node, container, "stat -c '%a %g' /volume").stdout == "2770 888\n"

    # A rollback under a running service, which keeps its mount while the node loses sight of it.
    move_to("1")
    assert [(volume["id"], volume["health"]) for volume in status(node)["volumes"]] == [
        ("data", "missing")]
    node.nssup("recover", "--docker-plugin", DRIVER, "data")
    wait_healthy(node, rig.plugin.starts)
    drain()
    container = activate()
    assert shell(node, container, "stat -c %g /volume; cat /volume/log").stdout == "999\n1\n"

    drain()
    node("plugin", "disable", DRIVER)
    node("plugin", "rm", DRIVER)
    assert not home.exists() and list(rig.plugin.data_dir.glob("volumes/*/*.img"))


@pytest.mark.needs("broker")
def test_a_plugin_without_cap_sys_admin(rig):
    node = Docker(rig)
    node.install(DRIVER, package(node, "--profile", "strict"))
    node.init_swarm()
    node.create_volume("data", DRIVER, "--opt", "nssup.fs-group=999")
    node.create_service("writer", "data", STAY)
    shell(node, node.wait_container("writer"), "touch /volume/file")
    plugin = pathlib.Path(f"/proc/{pid_of('/opt/testplugin')}")
    assert not int(re.search(r"CapBnd:\s+(\w+)", (plugin / "status").read_text())[1], 16) >> 21 & 1
    assert not list(plugin.glob("root/data/published/.nssup/state/checkpoint"))

    process.kill(pid_of("nssup"))
    wait_healthy(node, 2)
    node("service", "rm", "writer")
    wait_released(node)


@pytest.mark.needs("alter")
def test_a_plugins_container_can_map_ownership(rig):
    node = Docker(rig)
    node.install(DRIVER, package(node, "--ownership-method", "map"))
    node.init_swarm()
    node.create_volume("data", DRIVER, "--opt", "kind=dir", "--opt", "nssup.fs-group=999")
    maps.fill(rig.plugin.files("data"), (7, 8, 0o2770))
    node.create_service("writer", "data", STAY)
    container = node.wait_container("writer")
    process.kill(pid_of("nssup"))
    wait_healthy(node, 2)
    shell(node, container, "touch /volume/file")
    assert maps.ids(rig.plugin.files("data") / "file") == (1000, 8)
    node("service", "rm", "writer")
    wait_released(node)


@pytest.mark.needs("alter")
def test_a_package_that_is_to_heal_workloads_can_reach_them(rig):
    node = Docker(rig)
    node.install(DRIVER, package(node, "--heal", "workloads"))
    node.init_swarm()
    node.create_volume("data", DRIVER, "--opt", "kind=fuse", "--opt", "nssup.fs-group=999")
    node.create_service("writer", "data", STAY)
    container = node.wait_container("writer")
    shell(node, container, "echo alive >/volume/file")

    def heal(container):
        process.kill(pid_of("bindfs"))
        wait_for(lambda: shell(node, container, "cat /volume/file", status=None).stdout, "the heal")

    heal(container)
    # No propagation reaches a container that was started after a heal.
    late = node("run", "--detach", "--network", "host", "--volumes-from", container, node.image,
                "sleep", "86400").stdout.strip()
    heal(late)
    node("rm", "--force", late)
    node("service", "rm", "writer")
    wait_released(node)


def test_an_image_brings_its_files_command_and_variables(rig):
    node = Docker(rig)
    image = node.import_image(
        busybox_root(rig.dir / "image"), "-c", "ENV GREETING=hello LD_LIBRARY_PATH=/opt", "-c",
        "WORKDIR /bin", "-c", 'ENTRYPOINT ["sh", "-c"]', "-c",
        'CMD ["echo $GREETING from {node} in $PWD with $LD_LIBRARY_PATH and $0; sleep 3600"]')
    node.install("one", node.package("--image", image), "args=more")
    assert node("ps", "-aq").stdout == ""
    wait_for(lambda: "hello from node-1 in /bin with /opt and more" in node.nssup(
        "logs", "--docker-plugin", "one").stdout, "the image's command to run")

    absent = node.nssup("status", "--docker-plugin", "two", status=1)
    assert "cannot find the Docker plugin 'two'" in absent.stderr


@pytest.mark.skipif(not build.peer("hostpathplugin"), reason="needs hostpathplugin in NSSUP_PEERS")
def test_the_host_path_recipe(rig):
    rig.adapt_test_profile(directories=["/csi-data-dir"])
    node = Docker(rig)
    root = busybox_root(rig.dir / "image")
    shutil.copy(build.peer("hostpathplugin"), root)
    for name in ("mount", "umount"):
        (root / "bin" / name).symlink_to("busybox")
    data = rig.dir / "host-path"
    data.mkdir()
    node.install(DRIVER, node.package("host-path", "--image", node.import_image(root)),
                 f"data.source={data}")
    node.init_swarm()
    node.create_volume("data", DRIVER, "--opt", "nssup.fs-group=999")
    node.create_service("writer", "data", STAY)
    shell(node, node.wait_container("writer"), "echo hello >/volume/file")
    node("service", "rm", "writer")
    wait_released(node)
    assert [file.read_text() for file in data.glob("*/file")] == ["hello\n"]
