"""--docker-socket under the real dockerd, Compose and Podman, with two drivers."""

import json
import pathlib
import shutil

import pytest

from selftests.rig import build, images, mounts, podman, process, wait_for
from selftests.rig.docker import COMPOSE, Docker, busybox_root, needs_docker, pid_of
from selftests.rig.manual import Reader, shown

pytestmark = [pytest.mark.needs("clone"), pytest.mark.native, pytest.mark.timeout(600)]

HOST_PATH = build.peer("hostpathplugin")
with_peers = pytest.mark.skipif(not HOST_PATH, reason="needs hostpathplugin in NSSUP_PEERS")
both_drivers = pytest.mark.parametrize(
    "driver", ["test-plugin", pytest.param("host-path", marks=with_peers)])
STAY = ["sh", "-c", "exec sleep 3600"]


class Host:
    """nssup and a driver. Its `nssup` runs a command on them, and `left` lists their mounts."""

    def __init__(self, rig, driver):
        self.rig = rig
        rig.use_default_profile()
        self.disks = rig.plugin.data_dir / "host-path"
        if driver == "test-plugin":
            self.program = build.TEST_PLUGIN
            self.words = ["--data-dir", rig.plugin.data_dir, "--require-attach"]
        else:
            self.program = HOST_PATH
            self.words = ["--nodeid=node", "--endpoint={endpoint}", "--enable-attach",
                          "--check-volume-lifecycle", f"--statedir={self.disks}"]

    def volumes(self):
        done = self.nssup("volume", "list", "--json", status=None)
        return json.loads(done.stdout)["volumes"] if done.returncode == 0 else None

    def assert_used(self, users):
        entry, = self.volumes()
        assert (entry["state"], entry["health"], len(entry["managed"]["users"])) == (
            "PUBLISHED", "ok", users)

    def wait_released(self):
        wait_for(lambda: [(entry["state"], entry["managed"]["users"])
                          for entry in self.volumes() or []] == [("CREATED", [])],
                 "the volume to be released")
        assert self.left() == []
        wait_for(lambda: not self.rig.loop_devices(), "the loop device to be detached")

    def assert_empty(self):
        assert self.volumes() == [] == self.left()
        assert list(self.disks.glob("*/")) == []
        assert len(self.rig.plugin.calls("DeleteVolume")) == len(
            self.rig.plugin.calls("CreateVolume"))
        assert list(pathlib.Path("/run").glob("nssup/*/*/*")) == []


class Service(Host):
    """As the systemd unit runs it: with no roots, in the engine's mount namespace."""

    def start(self, *options):
        self.rig.start("--docker-socket", "/run/docker/plugins/csi.sock", *options, roots=False,
                       command=[self.program, *self.words], prefix=self.prefix)

    def install(self, node=None):
        self.prefix = node.enter if node else ()
        self.start()

    boot = install

    def wait_released_unasked(self):
        """Only now is the wait short, so that no container can be too slow to start."""
        self.rig.server.kill()
        self.start("--docker-release-after", "100ms")
        self.wait_released()
        assert "no Unmount" in self.rig.server.log
        self.rig.server.kill()
        self.start()

    def crash(self):
        self.rig.server.restart()

    def nssup(self, *words, **options):
        return self.rig.nssup(*words, **options)

    def left(self):
        return mounts.below("/run/nssup", self.rig.server.pid)


class Plugin(Host):
    """As `nssup package docker` makes it. dockerd starts it."""

    def install(self, node):
        self.node = node
        secrets = self.rig.dir / "secrets.yaml"
        secrets.write_text("shared: {key: hunter2}")
        words = ["--require-secret", "key=hunter2"] * (self.program == build.TEST_PLUGIN)
        driver = node.bound_driver([f"/opt/{self.program.name}", *self.words, *words],
                                   self.program.parent)
        node.install("csi", node.package(*driver, "--docker-release-after", "15s",
                                         "--secrets", secrets, target="docker"))

    def boot(self, node):
        pass

    def crash(self):
        if self.node.daemon.running:
            self.node.kill_in_plugin("csi", "nssup")
        else:
            process.kill(pid_of("nssup"))

    def nssup(self, *words, **options):
        return self.node.nssup(*words, "--docker-plugin", "csi", **options)

    def left(self):
        return self.node.volume_mounts()

    def wait_released_unasked(self):
        assert "no Unmount" not in self.nssup("logs").stdout
        self.wait_released()
        assert "no Unmount" in self.nssup("logs").stdout


class DataFile:
    """A file on the volume, to which containers add lines."""

    def __init__(self, engine):
        self.engine = engine
        self.lines = ""

    def write(self, container, line):
        self.lines += f"{line}\n"
        assert self.engine("exec", container, "sh", "-c", f"echo {line} >>/data/file; "
                           "cat /data/file").stdout == self.lines


def run_words(name, image, *options):
    return ["run", "--detach", "--name", name, "--user", "999", "--volume", "data:/data",
            "--stop-timeout", "0", *options, image, *STAY]


def start_docker(rig, kind, driver, **config):
    host, node = kind(rig, driver), Docker(rig, config=config)
    host.install(node)
    node("volume", "create", "--driver", "csi", "-o", "size=32Mi", "-o", "nssup.owner=999", "data")
    return host, node, DataFile(node)


@needs_docker
@both_drivers
@pytest.mark.parametrize("kind", [Service, pytest.param(Plugin, marks=with_peers)])
def test_containers_share_a_volume_through_crashes_of_nssup_dockerd_and_the_machine(
        rig, kind, driver):
    host, node, file = start_docker(rig, kind, driver)
    node(*run_words("one", node.image, "--network=none", "--restart=always"))
    node(*run_words("two", node.image, "--network=none"))
    file.write("one", "first")
    file.write("two", "shared")
    node("cp", "one:/data/file", rig.dir / "copy")
    host.assert_used(2)
    assert "in use" in node("volume", "rm", "data", status=1).stderr
    assert "in use by process" in host.nssup("volume", "delete", "data", status=1).stderr

    host.crash()
    node("stop", "two")
    file.write("one", "nssup")
    host.assert_used(1)

    # The new dockerd kills the container with no Unmount, and mounts again with the same id.
    node.restart()
    file.write("one", "dockerd")
    node("stop", "one")
    host.wait_released()

    node("update", "--restart=no", "one")
    node("start", "two")
    node.daemon.kill()
    host.crash()
    node.restart()
    host.wait_released_unasked()

    node("update", "--restart=always", "one")
    node("start", "one", "two")
    file.write("two", "both")
    rig.reboot()
    node.boot(before_dockerd=lambda: host.boot(node))
    file.write("one", "machine")
    node("rm", "--force", "one", "two")
    host.wait_released()
    node("volume", "rm", "data")
    host.assert_empty()


@needs_docker
@with_peers
@both_drivers
@pytest.mark.parametrize("kind", [Service, Plugin])
def test_with_live_restore_a_container_keeps_its_volume_while_both_are_down(rig, kind, driver):
    host, node, file = start_docker(rig, kind, driver, **{"live-restore": True})
    for name in ("one", "two"):
        node(*run_words(name, node.image, "--network=none"))
    file.write("two", "first")
    pid = int(node("inspect", "--format={{.State.Pid}}", "two").stdout)
    node.daemon.kill()
    process.kill(pid)
    host.crash()
    node.restart()
    file.write("one", "both")
    node("cp", "one:/data/file", rig.dir / "copy")
    host.assert_used(2)
    node("rm", "--force", "one", "two")
    node("volume", "rm", "data")
    host.assert_empty()


def sql(reader, statement):
    def psql(text, **options):
        return reader.type(f"docker compose exec db psql -h/tmp -Atc '{text}'", **options)

    wait_for(lambda: psql("", status=None).returncode == 0, "PostgreSQL to start")
    return psql(statement).stdout


def import_driver(host, node):
    """Gives the image that the guide names, and what the reader types in place of its words."""
    root = images.driver_root(host.rig.dir / "driver")
    if host.program == HOST_PATH:
        shutil.copy(HOST_PATH, root)
        host.disks.mkdir()
        node("tag", node.import_image(root), "registry.k8s.io/sig-storage/hostpathplugin:v1.15.0")
        return {"--image my-driver:1.0": "host-path", " -- my-plugin --endpoint {endpoint}": "",
                "docker plugin enable": f"docker plugin set csi data.source={host.disks}\n"
                                        "docker plugin enable"}
    node("tag", node.import_image(root), "my-driver:1.0")
    return {"my-plugin": f"{images.DRIVER} --kind dir --data-dir /data/published/.driver"}


@needs_docker
@pytest.mark.skipif(not COMPOSE, reason="needs docker-compose from conda-forge")
@both_drivers
def test_the_guide_brings_postgresql_up_and_up_again_with_its_data(rig, driver):
    host = Plugin(rig, driver)
    host.node = node = Docker(rig)
    reader = Reader(rig, node.enter, node.env)
    root = images.postgres_root(busybox_root(node.dir / "postgres"))
    node("tag", node.import_image(root, "--change", 'ENTRYPOINT ["/entrypoint"]'), "postgres:17")
    (reader.home / "compose.yaml").write_text(shown("guides/docker.md", "postgres", "yaml"))
    (reader.home / "compose.override.yaml").write_text("services: {db: {network_mode: none}}")

    reader.type(shown("guides/docker.md", "nssup package docker"), import_driver(host, node))
    reader.type(shown("guides/docker.md", "docker compose up"))
    sql(reader, "create table kept as select 42")
    assert reader.type("docker compose exec db id -u").stdout == "999\n"
    reader.type("docker compose down")
    host.wait_released()
    reader.type(shown("guides/docker.md", "docker compose up"))
    assert sql(reader, "table kept") == "42\n"
    reader.type("docker compose down --volumes")
    host.assert_empty()

    assert " 2Gi " in reader.type(shown("guides/docker.md", "docker volume create")).stdout


@both_drivers
def test_podman_shares_a_volume_through_crashes_of_nssup_and_the_machine(rig, driver):
    host = Service(rig, driver)
    engine = podman.Podman(rig, shown("guides/podman-volumes.md", "timeout", "toml"))
    file = DataFile(engine)
    host.install()
    process.run("tar", "-C", busybox_root(rig.dir / "busybox"), "-cf", rig.dir / "root.tar", ".")
    engine("import", rig.dir / "root.tar", "busybox")
    reader = Reader(rig, env=engine.env)
    reader.provide("podman", *engine.command)
    reader.type(shown("guides/podman-volumes.md", "podman run"),
                {"--rm": " ".join(["--rm", *podman.BARE])})
    host.wait_released()

    for name in ("one", "two"):
        engine(*run_words(name, "busybox", *podman.BARE))
    file.write("one", "first")
    rig.server.restart()
    engine("stop", "one")
    file.write("two", "nssup")
    host.assert_used(1)

    rig.server.kill()
    engine("stop", "two", status=None)
    host.wait_released_unasked()
    assert "no such file or directory" in engine("start", "one", status=125).stderr.lower()
    engine("volume", "unmount", "data")
    engine("start", "one")
    file.write("one", "lost")

    rig.reboot()
    engine.reboot()
    host.start()
    host.wait_released()
    engine("start", "two")
    file.write("two", "machine")
    engine("rm", "--force", "one", "two")
    host.wait_released()
    engine("volume", "rm", "data")
    host.assert_empty()
