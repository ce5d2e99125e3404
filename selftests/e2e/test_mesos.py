"""Replays the paths and the call order of Mesos's volume manager. Mesos itself is not run."""

import dataclasses
import os
import pathlib
import shutil
import urllib.parse

import pytest

from selftests.rig import build, mounts, refused, run, run_as

WORK_DIR = pathlib.Path("/var/lib/mesos")
MOUNT_ROOT = WORK_DIR / "csi/org.example.test/local/mounts"
VOLUME_ID = "pool/volume 1"


class Agent:
    """Mesos makes the directories but the target, and removes them."""

    def __init__(self, rig, mount_root=MOUNT_ROOT):
        self.rig = rig
        self.mount_root = mount_root
        self.socket = rig.dir / "mesos-csi-a1B2c3/endpoint.sock"
        self.socket.parent.mkdir()
        self.csi = None

    def start_plugin(self, *options, plugin=()):
        server = self.rig.start("--orchestrator", "mesos", "--listen", self.socket, *options,
                                roots=False, socket=self.socket,
                                plugin=["--require-attach", *plugin])
        self.greet()
        return server

    def greet(self):
        self.csi = self.rig.client(self.socket, persistent=True)
        for method in ("Probe", "GetPluginCapabilities", "GetPluginInfo",
                       "ControllerGetCapabilities", "NodeGetCapabilities", "NodeGetInfo"):
            self.csi.call(method)

    def create(self):
        home = self.mount_root / urllib.parse.quote(VOLUME_ID, safe="")
        return dataclasses.replace(self.csi.create(VOLUME_ID, fs_type="ext4"),
                                   staging=home / "staging", target=home / "target")

    def publish(self, volume):
        volume.staging.mkdir(parents=True, exist_ok=True)
        self.csi.stage(volume)
        self.csi.publish(volume)
        assert volume.target.exists()

    def release(self, volume):
        self.csi.unpublish(volume)
        assert not volume.target.exists()
        self.csi.unstage(volume)
        self.csi.detach(volume)
        # Mesos deletes this directory recursively.
        assert mounts.below(MOUNT_ROOT) == []
        shutil.rmtree(volume.staging.parent)
        self.csi.delete(volume)
        assert self.rig.status()["volumes"] == []
        self.rig.assert_no_leaks()


@pytest.fixture
def agent(rig):
    mounts.replace_root()
    mounts.tmpfs(WORK_DIR, "shared")
    MOUNT_ROOT.mkdir(parents=True)
    return Agent(rig)


@pytest.mark.parametrize("stage_at", ["staging", "subdir"])
def test_a_volumes_life(rig, agent, stage_at):
    agent.start_plugin("--fs-group", "999", plugin=["--stage-at", stage_at])
    volume = agent.create()
    agent.csi.attach(volume)
    agent.publish(volume)
    # Mesos gives the root alone to the task's user.
    os.chown(volume.target, 1000, 1000)
    run_as(1001, 999, "ls", volume.target / "lost+found")
    run_as(1000, 1000, "touch", volume.target / "file")
    agent.release(volume)
    assert rig.plugin.methods(volume) == [
        "CreateVolume", "ControllerPublishVolume", "NodeStageVolume", "NodePublishVolume",
        "NodeUnpublishVolume", "NodeUnstageVolume", "ControllerUnpublishVolume", "DeleteVolume"]


def test_a_crash_gives_a_code_that_mesos_retries(rig, agent):
    agent.start_plugin()
    volume = agent.create()
    agent.csi.attach(volume)
    rig.plugin.crash("NodePublishVolume", when="after")
    with refused("UNAVAILABLE"):
        agent.publish(volume)
    agent.csi.publish(volume)
    assert len(mounts.at(volume.target)) == 1
    agent.release(volume)


def test_after_a_reboot_mesos_stages_and_publishes_again(rig, agent):
    agent.start_plugin()
    volume = agent.create()
    agent.csi.attach(volume)
    agent.publish(volume)
    run("touch", volume.target / "kept")

    mounts.unmount_below(MOUNT_ROOT)
    rig.reboot()
    agent.start_plugin()
    assert mounts.below(MOUNT_ROOT) == []
    agent.publish(volume)
    assert (volume.target / "kept").exists()
    agent.release(volume)


def test_another_work_directory_is_refused_with_the_roots(rig, agent):
    agent.start_plugin()
    with refused("INVALID_ARGUMENT", "/var/lib/mesos/csi"):
        agent.csi.stage(agent.create(), "/var/lib/agent/csi/type/name/mounts/v/staging")


# As Mesos's launcher does: every mount but the one that holds the mount root becomes a slave.
LAUNCH = """
findmnt -rno TARGET | grep -vx "$(findmnt -no TARGET --target {root})" | while read -r point; do
    mount --make-slave "$point" 2>/dev/null || true
done
{image}
exec "$@"
"""
# Of an image, only the agent's directory matters: it holds nothing but the bound mount root.
IMAGE = """
mount -t tmpfs image {spare}
mount --make-private {spare}
mkdir -p {spare}/{below}
mount --rbind {root} {spare}/{below}
mount --make-slave {work_dir}
mount --rbind {spare} {work_dir}
"""


@pytest.mark.parametrize("layout", ["own mount", "shared root", "image"])
def test_each_layout_of_the_plugins_container(rig, layout):
    mounts.replace_root()
    # Here /var/lib is a mount of its own.
    work_dir = pathlib.Path("/data/mesos") if layout == "shared root" else WORK_DIR
    roots = ["--staging-root", work_dir / "csi", "--target-root", work_dir / "csi"]
    below = MOUNT_ROOT.relative_to(WORK_DIR)
    if layout == "shared root":
        mounts.set_propagation("/", "shared")
    else:
        mounts.tmpfs(work_dir, "shared")
    agent = Agent(rig, work_dir / below)
    agent.mount_root.mkdir(parents=True)
    (rig.dir / "spare").mkdir()
    image = IMAGE.format(spare=rig.dir / "spare", root=agent.mount_root, work_dir=work_dir,
                         below=below)
    script = LAUNCH.format(root=agent.mount_root, image=image if layout == "image" else "")
    rig.serve("unshare", "--mount", "--propagation", "unchanged", "sh", "-ec", script, "sh",
              build.nssup(), "run", "--orchestrator", "mesos", "--state-dir", rig.state_dir,
              *roots * (work_dir != WORK_DIR), "--listen", agent.socket,
              "--", *rig.plugin.command(), socket=agent.socket)
    agent.greet()
    volume = agent.create()
    agent.publish(volume)
    assert [mount.fs_type for mount in mounts.at(volume.target)] == ["ext4"]
    assert "warn" not in rig.server.log
    agent.csi.down(volume)
    assert mounts.below(agent.mount_root) == []
