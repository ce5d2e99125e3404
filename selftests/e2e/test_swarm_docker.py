"""The test plugin, packaged, under a real dockerd in Swarm mode."""

import json
import os

from selftests.rig import build
from selftests.rig.docker import Docker, needs_docker

pytestmark = needs_docker

DRIVER = "driver:latest"
WRITE_AND_STAY = "echo started >>/volume/log && exec sleep 3600"


def package(node, *options, plugin=()):
    """The plugin's image is little more than binds of the machine's own files."""
    rig, root = node.rig, node.dir / "driver"
    if not root.exists():
        root.mkdir()
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
    recipe = node.dir / "recipe.yaml"
    recipe.write_text(json.dumps({
        "command": ["/opt/testplugin", "--data-dir", str(rig.plugin.data_dir), "--require-attach",
                    "--node-id", "{node}", "--other-nodes", "node-1,node-2", *plugin],
        "environment": {name: os.environ[name] for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS")},
        "mounts": {
            "usr": {"source": "/usr", "read-only": True},
            "code": {"source": str(build.TEST_PLUGIN.parent), "destination": "/opt"},
            "data": {"source": str(rig.plugin.data_dir)},
            "logs": {"source": str(rig.logs)},
        },
    }))
    return node.package(recipe, "--rootfs", root, *options)


def test_a_service_writes_as_a_user(rig):
    node = Docker(rig)
    node.install(DRIVER, package(node))
    node.init_swarm()
    node.create_volume("data", DRIVER, "--opt", "nssup.fs-group=999")
    node.create_service("writer", "data", WRITE_AND_STAY)
    node("exec", node.wait_container("writer"), "touch", "/volume/file")
    node("service", "rm", "writer")
    rig.plugin.wait_call("ControllerUnpublishVolume")
    assert node.volume_mounts() == []
