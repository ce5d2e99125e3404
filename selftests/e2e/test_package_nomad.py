"""`nssup package nomad`, and a real Nomad agent that runs what it writes."""

import json
import pathlib

import pytest

from selftests.rig import build, images, mounts, process, run
from selftests.rig.docker import Docker, busybox_root, needs_docker
from selftests.rig.nomad import Nomad, needs_nomad

NEW = ["--name", "test.csi", "--image", "driver:1", "--bundle-image", "nssup:1"]
AWKWARD = "a=${node.class} $${x} $$${ %{ if } %%{ $ \"\\ \n# é😀 ${"

WRITER = """
job "writer" {
  type = "batch"
  group "writer" {
    restart { attempts = 0 }
    reschedule { attempts = 0 }
    volume "data" {
      type            = "csi"
      source          = "data"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }
    task "writer" {
      driver = "docker"
      user   = "1000:999"
      config {
        image        = "busybox:1"
        network_mode = "none"
        args         = ["sh", "-c", "echo written >/volume/file && exec sleep 3600"]
      }
      kill_signal = "SIGKILL"
      volume_mount {
        volume      = "data"
        destination = "/volume"
      }
    }
  }
}
"""


def package(directory, *words, **options):
    return run(build.nssup(), "package", "nomad", "--output", directory, *words, **options)


@pytest.mark.parametrize("words, message", [
    (["--name", "x", "--image", "x", "--", "x"], "needs --bundle-image IMAGE"),
    (NEW, "no plugin to start"),
    *(([*NEW, "--name", name, "--", "x"], "is not a name") for name in ("..", "a/b", "${a}")),
    ([*NEW, "--volume-name", 'a"', "--", "x"], "--volume-name"),
    ([*NEW, "--context", "a=b", "--", "x"], "give --volume-id"),
    ([*NEW, "--access-mode", "single-node-multi-writer", "--", "x"], "Nomad lacks this one"),
    ([*NEW, "--target-root", "/${x}", "--", "x"], "Nomad would replace"),
    ([*NEW, "--state-dir", "/x", "--", "x"], "does not take --state-dir"),
    ([*NEW, "--parameter", "a=\udcff", "--", "x"], "not UTF-8"),
])
def test_wrong_usage_writes_nothing(tmp_path, words, message):
    assert message in package(tmp_path / "out", *words, status=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("heal", ["node", "workloads"])
def test_only_healing_workloads_takes_the_hosts_process_namespace(tmp_path, heal):
    package(tmp_path, *NEW, "--heal", heal, "--", "/plugin")
    job = (tmp_path / "plugin.nomad.hcl").read_text()
    assert ('pid_mode = "host"' in job) == (heal == "workloads")


def test_no_file_is_replaced(tmp_path):
    (tmp_path / "volume.hcl").write_text("mine")
    assert "exists" in package(tmp_path, *NEW, "--", "x", status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def docker_with_images(rig):
    node = Docker(rig)
    for name, root in (("nssup:1", build.bundle()),
                       ("driver:1", images.driver_root(rig.dir / "driver")),
                       ("busybox:1", busybox_root(rig.dir / "busybox"))):
        node("tag", node.import_image(root), name)
    return node


def plugin_command():
    return next((words for words in process.processes().values() if words[1:2] == [images.DRIVER]),
                None)


def run_plugin(nomad, job):
    def is_healthy():
        running = [alloc["ID"] for alloc in nomad.get("allocations")
                   if alloc["ClientStatus"] == "running" and alloc["DesiredStatus"] == "run"]
        plugin = nomad.get("plugins?type=csi") and nomad.get("plugin/csi/test.csi")
        return plugin and all(
            any(info["Healthy"] and info["AllocID"] in running for info in plugin[part].values())
            for part in ("Nodes", "Controllers"))

    nomad("job", "run", "-detach", job)
    nomad.wait(is_healthy, "the plugin")


@needs_docker
@needs_nomad
@pytest.mark.native
@pytest.mark.timeout(900)
def test_nomad_runs_the_job_and_a_task_writes(rig, tmp_path):
    rig.adapt_test_profile(stock=True)
    nomad = Nomad(rig)
    node = docker_with_images(rig)
    state_dir = nomad.add_client(node) / "csi/monolith/test.csi/nssup"

    def volume_mounts():
        return [entry.path for entry in mounts.below(nomad.dir, node.holder.pid)
                if entry.fs_type == "ext4"]

    def written():
        files = [pathlib.Path(f"/proc/{node.holder.pid}/root{path}/file")
                 for path in volume_mounts() if "/per-alloc/" in path]
        return [file for file in files if file.exists()]

    def states():
        done = rig.nssup("status", "--json", "--state-dir", state_dir, status=None)
        status = json.loads(done.stdout)
        assert status["running"]
        return [volume["state"] for volume in status["volumes"]]

    command = [images.DRIVER, "--data-dir", "/local/csi/data", "--node-id", "{node}", "--name",
               AWKWARD]
    package(tmp_path, *NEW, "--fs-group", "999", "--mode", "2770", "--size", "32Mi", "--fs-type",
            "ext4", "--mount-flag", "noatime", "--parameter", AWKWARD, "--", *command)
    run_plugin(nomad, tmp_path / "plugin.nomad.hcl")
    assert plugin_command()[-4:-1] == [node.name, "--name", AWKWARD]
    nomad("volume", "create", tmp_path / "volume.hcl")
    assert nomad.get("volume/csi/data")["Context"] == {
        "nssup.fs-group": "999", "nssup.mode": "2770", "a": AWKWARD[2:]}

    nomad("job", "run", "-detach", "-", input=WRITER)
    file, = nomad.wait(written, "the task to write")
    root = file.parent.stat()
    assert (file.stat().st_uid, root.st_gid, root.st_mode & 0o7777) == (1000, 999, 0o2770)

    nomad("job", "stop", "-detach", "test.csi")
    nomad.wait(lambda: not plugin_command(), "the plugin to stop")
    run_plugin(nomad, tmp_path / "plugin.nomad.hcl")
    assert states() == ["PUBLISHED"] and len(volume_mounts()) == 2 and rig.loop_devices()
    # Both allocations have kept their secrets in one directory of the host's.
    assert len(list(pathlib.Path("/dev/shm/nssup-secrets").iterdir())) == 1

    nomad("job", "stop", "-detach", "writer")
    nomad.wait(lambda: not nomad.get("volume/csi/data")["WriteAllocs"], "the claim to end")
    nomad.wait(lambda: not (volume_mounts() or rig.loop_devices() or states()), "the release")

    other = tmp_path / "other"
    nomad("namespace", "apply", "storage")
    package(other, *NEW, "--node-only", "--namespace", "storage", "--volume-name", "old",
            "--volume-id", "data", "--context", "a=b", "--owner", "1000", "--heal", "workloads",
            "--", *command)
    nomad("job", "validate", other / "plugin.nomad.hcl")
    nomad("volume", "register", other / "volume.hcl")
    assert nomad.get("volume/csi/old?namespace=storage")["Context"] == {"a": "b",
                                                                        "nssup.owner": "1000"}
