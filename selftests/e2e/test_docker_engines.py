"""--docker-socket under the real dockerd, Compose and Podman, with two drivers."""

import json
import pathlib

import pytest

from selftests.rig import build, images, manual, mounts, podman, process, wait_for
from selftests.rig.docker import COMPOSE, Docker, busybox_root, needs_docker

pytestmark = [pytest.mark.needs("clone"), pytest.mark.native]

SOCKET = "/run/docker/plugins/csi.sock"
HOST_PATH = build.peer("hostpathplugin")
both_drivers = pytest.mark.parametrize("driver", ["test-plugin", pytest.param(
    "host-path", marks=pytest.mark.skipif(not HOST_PATH, reason="needs NSSUP_PEERS"))])
STAY = ["sh", "-c", "exec sleep 3600"]


class Host:
    """nssup, as the systemd unit runs it: with no roots, in the engine's mount namespace."""

    def __init__(self, rig, driver):
        self.rig = rig
        rig.use_default_profile()
        self.command = rig.plugin.command("--require-attach") if driver == "test-plugin" else [
            HOST_PATH, "--nodeid=node", "--endpoint={endpoint}", "--enable-attach",
            "--check-volume-lifecycle", f"--statedir={rig.dir}/host-path"]
        self.options = ["-o", "size=32Mi", "-o", "nssup.owner=999"]

    def start(self, prefix=()):
        self.rig.start("--docker-socket", SOCKET, "--docker-release-after", "3s",
                       command=self.command, roots=False, prefix=prefix)

    def volume(self):
        entry, = json.loads(self.rig.nssup("volume", "list", "--json").stdout)["volumes"]
        return entry

    def assert_used(self, users):
        entry = self.volume()
        assert (entry["state"], entry["health"], len(entry["managed"]["users"])) == (
            "PUBLISHED", "ok", users)

    def wait_released(self):
        wait_for(lambda: self.volume()["state"] == "CREATED", "the volume to be released")
        assert self.volume()["managed"]["users"] == []
        assert mounts.below("/run/nssup", self.rig.server.pid) == []
        wait_for(lambda: not self.rig.loop_devices(), "the loop device to be detached")

    def assert_empty(self):
        assert self.rig.status()["volumes"] == []
        assert list(self.rig.dir.glob("host-path/*/")) == [
            path for path in [self.rig.dir / "host-path/state.json"] if path.exists()]
        assert len(self.rig.plugin.calls("DeleteVolume")) == len(
            self.rig.plugin.calls("CreateVolume"))
        assert list(pathlib.Path("/run").glob("nssup/*/*/*")) == []


class Diary:
    """A file on the volume, to which containers add lines."""

    def __init__(self, engine):
        self.engine = engine
        self.lines = ""

    def write(self, container, line):
        self.lines += f"{line}\n"
        assert self.engine("exec", container, "sh", "-c", f"echo {line} >>/data/diary; "
                           "cat /data/diary").stdout == self.lines


def run_words(name, image, *options):
    return ["run", "--detach", "--name", name, "--user", "999", "--volume", "data:/data",
            "--stop-timeout", "0", *options, image, *STAY]


def start_docker(rig, driver, **config):
    host, node = Host(rig, driver), Docker(rig, config=config)
    host.start(node.enter)
    node("volume", "create", "--driver", "csi", *host.options, "data")
    return host, node, Diary(node)


@needs_docker
@both_drivers
def test_containers_share_a_volume_through_crashes_of_nssup_dockerd_and_the_machine(rig, driver):
    host, node, diary = start_docker(rig, driver)
    node(*run_words("one", node.image, "--network=none", "--restart=unless-stopped"))
    node(*run_words("two", node.image, "--network=none"))
    diary.write("one", "first")
    diary.write("two", "shared")
    node("cp", "one:/data/diary", rig.dir / "copy")
    host.assert_used(2)
    assert "in use" in node("volume", "rm", "data", status=1).stderr

    rig.server.restart()
    node("stop", "two")
    diary.write("one", "nssup")
    host.assert_used(1)

    # The new dockerd kills the container with no Unmount, and mounts again with the same id.
    node.restart()
    diary.write("one", "dockerd")
    node("stop", "one")
    assert host.volume()["managed"]["users"] == []
    host.wait_released()

    node("start", "two")
    node.daemon.kill()
    rig.server.restart()
    node.restart()
    host.wait_released()
    assert "no Unmount" in rig.server.log

    node("start", "one", "two")
    diary.write("two", "both")
    rig.reboot()
    node.boot(before_dockerd=lambda: host.start(node.enter))
    diary.write("one", "machine")
    host.assert_used(1)
    node("rm", "--force", "one", "two")
    host.wait_released()
    node("volume", "rm", "data")
    host.assert_empty()


@needs_docker
@both_drivers
def test_with_live_restore_a_container_keeps_its_volume_while_both_are_down(rig, driver):
    host, node, diary = start_docker(rig, driver, **{"live-restore": True})
    for name in ("one", "two"):
        node(*run_words(name, node.image, "--network=none"))
    diary.write("two", "first")
    pid = int(node("inspect", "--format={{.State.Pid}}", "two").stdout)
    node.daemon.kill()
    rig.server.kill()
    process.kill(pid)
    rig.server.start()
    node.restart()
    diary.write("one", "both")
    node("cp", "one:/data/diary", rig.dir / "copy")
    host.assert_used(2)
    node("rm", "--force", "one", "two")
    node("volume", "rm", "data")
    host.assert_empty()
    assert mounts.below("/run/nssup", rig.server.pid) == []


def prepare_compose(node, directory):
    """The guide's file, with an image of its name, for a node that has no bridge."""
    root = images.postgres_root(busybox_root(node.dir / "postgres"))
    node("tag", node.import_image(root, "--change", 'ENTRYPOINT ["/entrypoint"]'), "postgres:17")
    (directory / "compose.yaml").write_text(manual.shown("guides/docker.md", "postgres", "yaml"))
    (directory / "compose.override.yaml").write_text("services: {db: {network_mode: none}}")


def sql(node, directory, statement):
    def psql(text, **options):
        return node("compose", "exec", "db", "psql", "-h/tmp", "-Atc", text, cwd=directory,
                    **options)

    wait_for(lambda: psql("", status=None).returncode == 0, "PostgreSQL to start")
    return psql(statement).stdout


@needs_docker
@pytest.mark.skipif(not COMPOSE, reason="needs docker-compose from conda-forge")
@both_drivers
def test_postgresql_comes_up_again_with_its_data(rig, driver):
    host, node = Host(rig, driver), Docker(rig)
    host.start(node.enter)
    prepare_compose(node, node.dir)
    node("compose", "up", "--detach", cwd=node.dir)
    sql(node, node.dir, "create table kept as select 42")
    assert node("compose", "exec", "db", "id", "-u", cwd=node.dir).stdout == "999\n"
    node("compose", "down", cwd=node.dir)
    host.wait_released()
    node("compose", "up", "--detach", cwd=node.dir)
    assert sql(node, node.dir, "table kept") == "42\n"
    node("compose", "down", "--volumes", cwd=node.dir)
    host.assert_empty()


@both_drivers
def test_podman_shares_a_volume_through_crashes_of_nssup_and_the_machine(rig, driver):
    host = Host(rig, driver)
    engine = podman.Podman(rig, manual.shown("guides/podman-volumes.md", "timeout", "toml"))
    diary = Diary(engine)
    host.start()
    process.run("tar", "-C", busybox_root(rig.dir / "busybox"), "-cf", rig.dir / "root.tar", ".")
    engine("import", rig.dir / "root.tar", "busybox")
    reader = manual.Reader(rig, env=engine.env)
    reader.provide("podman", *engine.command)
    reader.type(manual.shown("guides/podman-volumes.md", "podman run"),
                {"--rm": " ".join(["--rm", *podman.BARE])})
    host.wait_released()

    for name in ("one", "two"):
        engine(*run_words(name, "busybox", *podman.BARE))
    diary.write("one", "first")
    rig.server.restart()
    engine("stop", "one")
    diary.write("two", "nssup")
    host.assert_used(1)

    rig.server.kill()
    engine("stop", "two", status=None)
    rig.server.start()
    host.wait_released()
    assert "no such file or directory" in engine("start", "one", status=125).stderr.lower()
    engine("volume", "unmount", "data")
    engine("start", "one")
    diary.write("one", "lost")

    rig.reboot()
    engine.reboot()
    host.start()
    host.wait_released()
    engine("start", "two")
    diary.write("two", "machine")
    engine("rm", "--force", "one", "two")
    host.wait_released()
    engine("volume", "rm", "data")
    host.assert_empty()
