"""An upgrade from the last release under a real kubelet, with pods at work."""

import shutil

import pytest
import yaml

from .test_kubelet import DRIVER, DRIVER_IMAGE, Node
from ..rig import build, images, installed, run
from ..rig.cluster import needs_kubernetes
from ..upgrade import VERSION, released

pytestmark = [needs_kubernetes, pytest.mark.timeout(3600)]


def manifests(program, image):
    return yaml.safe_load_all(run(
        program, "package", "kubernetes", "--bundle-image", image, "--name", DRIVER, "--image",
        DRIVER_IMAGE, "--", images.DRIVER, "--data-dir", "/nssup/socket/data", "--node-id",
        "{node}").stdout)


def test_pods_write_on_through_an_upgrade(guest):
    archive, = released().glob(f"nssup-{VERSION}-*.oci.tar")
    shutil.copy(archive, guest.shared)
    node = Node(guest, "/var/lib/kubelet")
    node.kubectl.apply(*manifests(released() / "nssup", f"localhost/nssup:{VERSION}"))
    plugin = node.wait_plugin()
    early, kept = node.start_writer("early"), node.start_writer("kept")
    node.assert_writing(early, kept)

    node.kubectl.apply(*manifests(build.nssup(), installed.image_name()))
    plugin = node.wait_plugin(other_than=plugin)
    assert plugin["spec"]["initContainers"][0]["image"] == installed.image_name()
    node.assert_writing(early, kept)
    status = node.wait(lambda: (found := node.status(DRIVER))["healthy"] and found, "health")
    assert sorted(volume["id"] for volume in status["volumes"]) == ["early", "kept"]

    late = node.start_writer("late")
    node.remove(early)
    node.assert_writing(kept, late)
    node.remove(kept)
    node.remove(late)
    node.wait(lambda: node.status(DRIVER)["volumes"] == [], "the checkpoint to be empty")
