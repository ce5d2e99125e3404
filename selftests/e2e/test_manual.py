"""Follows the docs on a plain host, as they are written. Those for orchestrators are next door."""

import json
import pathlib
import re

import pytest

from selftests.rig import build, manual, mounts, podman, process, run_as, wait_for
from selftests.rig.kubernetes import empty_node, stand_in, write
from selftests.rig.manual import Reader, shown
from selftests.rig.outside import Plain

KUBELET = pathlib.Path("/var/lib/kubelet")


@pytest.fixture
def reader(rig):
    rig.use_default_profile()
    mounts.replace_root(["/var/lib", "/srv"])
    reader = Reader(rig)
    reader.provide("my-plugin", *rig.plugin.command())
    return reader


def client_for(rig, socket, staging_root, target_root):
    client = rig.client(socket)
    client.staging_root, client.target_root = pathlib.Path(staging_root), pathlib.Path(target_root)
    return client


def kubelet_client(rig, socket):
    mounts.tmpfs(KUBELET, "shared")
    return client_for(rig, socket, KUBELET / "plugins/kubernetes.io/csi", KUBELET / "pods")


def test_every_command_is_followed_by_a_test():
    sources = "".join(path.read_text() for path in build.TOP.glob("selftests/*/test_*.py"))
    followed = {shown(*pair) for pair in re.findall(r'shown\(\s*"(\S+)",\s*"([^"]+)"\)', sources)}
    # These install and build, as CI itself does before any test.
    setting_up = {shown("README.md", "sudo scripts/")}
    assert [(page.name, text) for page in manual.PAGES for text in manual.blocks(page)
            if text not in followed | setting_up] == []


def test_the_readme(reader):
    reader.start(shown("README.md", "nssup run"), "/run/csi.sock")
    assert "PUBLISHED" in reader.type(shown("README.md", "nssup status")).stdout
    run_as(1000, 999, "touch", "/srv/data/file")


@pytest.mark.needs("clone")
def test_the_runbook(rig, reader):
    mounts.tmpfs("/data/published", "shared")
    csi = client_for(rig, "/run/csi.sock", "/data/staged", "/data/published")
    reader.start("nssup run --orchestrator swarm --listen /run/csi.sock -- my-plugin", csi.socket)
    mounts.unmount(csi.up(csi.create("pg")).target)
    printed = reader.type(shown("guides/recovery.md", "nssup recover")).stdout
    assert "publish at /data/published/pg: done\neverything is healthy" in printed


def test_a_volume_without_an_orchestrator(rig, reader):
    reader.start(shown("guides/volume.md", "nssup run"), "/run/nssup.sock")
    reader.type(shown("guides/volume.md", "nssup volume create"))
    assert pathlib.Path("/srv/pg").stat().st_uid == 999
    reader.type("nssup volume detach pg")
    assert rig.plugin.methods("pg")[-1] == "ControllerUnpublishVolume"


def test_own(reader):
    write("/data/file", "")
    printed = reader.type(shown("guides/ownership.md", "nssup own")).stdout
    assert "done: 2 seen, 2 changed" in printed


@pytest.mark.parametrize("page", ["guides/broker.md", "guides/profile.md", "reference/profiles.md"])
def test_profiles_are_sound(reader, page):
    profiles = manual.blocks(build.TOP / "docs" / page, "yaml")
    assert profiles
    for text in profiles:
        write(reader.home / "profile.yaml",
              text if "version:" in text else f"version: 1\nextends: default\n{text}")
        assert reader.type("nssup policy check ./profile.yaml").stdout.endswith("ok\n")


@pytest.mark.needs("broker")
def test_the_brokers_profile(rig, reader):
    csi = kubelet_client(rig, "/run/csi.sock")
    mounts.tmpfs("/csi-data-dir")
    write(reader.home / "host-path.yaml", shown("guides/broker.md", "/csi-data-dir", "yaml"))
    reader.provide("hostpathplugin", build.TEST_PLUGIN, "--data-dir", "/csi-data-dir")
    reader.start(shown("guides/broker.md", "nssup run"), csi.socket, {"--nodeid": "--node-id"})
    assert mounts.at(csi.up(csi.create()).target)


@pytest.mark.needs("broker")
def test_learning(rig, reader):
    csi = kubelet_client(rig, "/run/csi.sock")
    learner = reader.start(shown("guides/profile.md", "nssup policy learn"), csi.socket)
    csi.down(csi.up(csi.create()))
    learner.stop()
    assert reader.type("nssup policy check learnt.yaml").stdout.endswith("ok\n")


def test_the_config_file(rig, reader):
    mounts.tmpfs("/data/kubelet", "shared")
    csi = kubelet_client(rig, "/run/csi.sock")
    csi.target_root = pathlib.Path("/data/kubelet/pods")
    write(reader.home / "nssup.yaml", shown("reference/configuration.md", "orchestrator:", "yaml"))
    reader.start("nssup run --config nssup.yaml --listen /run/csi.sock -- my-plugin", csi.socket)
    assert csi.up(csi.create()).target.stat().st_gid == 999
    assert pathlib.Path("/var/lib/nssup/rbd/checkpoint").exists()


def test_flexvolume(rig):
    empty_node()
    stand_in(rig, "kubelet")
    reader = Reader(rig)
    write(reader.home / "cifs", "#!/bin/sh\necho '{\"status\": \"Success\"}'\n", 0o755)
    printed = reader.type(shown("guides/flexvolume.md", "nssup flexvolume")).stdout
    assert re.search(r"example.com/cifs +ok", printed)
    assert list(pathlib.Path("/usr/libexec").rglob("*cifs")) == []


@pytest.mark.needs("enter")
def test_doctor(rig, reader):
    container = Plain(rig).write()
    container.launch()
    for line in shown("guides/doctor.md", "nssup doctor --fix").splitlines():
        done = reader.type(line.replace("4711", str(container.pid)), status=None)
        assert done.returncode in (0, 1) and done.stdout and not done.stderr


@pytest.mark.needs("enter", "clone")
def test_prepare(rig, reader):
    container = Plain(rig).write()
    container.launch()
    pathlib.Path("/srv/csi").mkdir()
    reader.type(shown("guides/prepare.md", "nssup prepare"), {"4242": container.pid})
    assert pathlib.Path("/srv/csi/targets").stat().st_uid == 1000


@pytest.mark.needs("enter", "clone")
def test_the_hook(rig, reader):
    container = Plain(rig)
    container.write(*container.plugin_command("--endpoint", "/run/csi.sock"))
    pathlib.Path("/srv/csi").mkdir()
    pathlib.Path("/srv/bundle").symlink_to(container.bundle)
    reader.provide("runc", "/usr/sbin/runc", *container.runtime[1:])
    csi = client_for(rig, "/run/my-driver.sock", "/csi/staging", "/csi/targets")
    reader.start(shown("guides/oci-hook.md", "nssup package oci"), csi.socket)
    csi.up(csi.create())
    assert mounts.at("/srv/csi/targets/vol")


@pytest.mark.needs("enter", "clone")
def test_podman(rig, reader):
    container = Plain(rig)
    hooks = mounts.tmpfs("/run/hooks.d")
    reader.provide("podman", *podman.command(rig, "--hooks-dir", hooks))
    mounts.tmpfs("/usr/local/bin")
    pathlib.Path("/usr/local/bin/nssup").symlink_to(build.nssup())
    write(hooks / "nssup.json", (build.TOP / "scripts/nssup-hook.json").read_text())
    pathlib.Path("/srv/csi/my-driver").mkdir(parents=True)
    image = [*podman.BARE,
             *(f"--volume={entry['source']}:{entry['destination']}"
               for entry in container.config["mounts"] if entry["type"] == "bind"),
             "--rootfs", container.rootfs, *container.plugin_command("--endpoint", "/csi.sock")]
    reader.type(shown("guides/podman.md", "podman run"),
                {"my-driver:1.0": " ".join(map(str, image))})
    csi = client_for(rig, "/srv/csi/my-driver.sock", "/csi/targets/.staging", "/csi/targets")
    wait_for(lambda: process.accepts(csi.socket), "the supervisor")
    csi.up(csi.create())
    assert mounts.at("/srv/csi/my-driver/targets/vol")
    status = reader.type("nssup status --json --state-dir /var/lib/nssup/my-driver").stdout
    assert json.loads(status)["healthy"]
