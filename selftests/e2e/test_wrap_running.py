"""The containers that --wrap writes are started, with the test in kubelet's place."""

import pathlib

import pytest

from selftests.rig import build, mounts, process, run, wait_for
from selftests.rig.manifests import (PLUGINS, container, containers, plugin, pod_of, registrar,
                                     sidecar, variables, workload, wrapped)
from selftests.rig.plugin import Plugin

KUBELET = pathlib.Path("/var/lib/kubelet")


@pytest.fixture
def start(rig):
    """Gives a container its mounts at their paths, and runs its command."""
    mounts.replace_root(["/var/lib"])
    mounts.tmpfs(KUBELET, "shared")

    def start_container(item, name, socket, prefix=()):
        member = containers(item)[name]
        sources = {volume["name"]: pathlib.Path(volume.get("hostPath", {}).get("path")
                                                or rig.dir / volume["name"])
                   for volume in pod_of(item)["volumes"]}
        run(build.nssup(), "package", "bundle", "--output", sources["nssup-bundle"])
        for mount in member["volumeMounts"]:
            source, path = sources[mount["name"]], pathlib.Path(mount["mountPath"])
            # Here the host's /var/lib/nssup would be the container's too.
            source = rig.dir / mount["name"] if "state" in mount["name"] else source
            for directory in source, path:
                directory.mkdir(parents=True, exist_ok=True)
            if item["kind"] == "Deployment":
                source.chmod(0o777)
            if source != path:
                mounts.bind(source, path)
        env = {key: value or "node-1" for key, value in variables(member).items()}
        return rig.serve(*prefix, *member["command"], *member["args"], env=env, socket=socket)

    return start_container


def node_client(rig, socket):
    client = rig.client(socket)
    client.staging_root = KUBELET / "plugins/kubernetes.io/csi"
    client.target_root = KUBELET / "pods"
    return client


def test_one_process_that_serves_two_drivers(rig, start):
    rig.use_default_profile()  # only the first driver has a broker
    second = Plugin(rig.dir / "second")
    commands = [" ".join(map(str, one.command("--name", name, f"--endpoint=/{name}/csi.sock")))
                for one, name in ((second, "two"), (rig.plugin, "one"))]
    item, = wrapped(workload(
        "node", plugin("driver", "mine:1", "-c", f"{commands[0]} & exec {commands[1]}",
                       command=["/bin/sh"], sockets=["one", "two"]),
        registrar("one"), registrar("two"), hostNetwork=True), words=["--owner", "1000"])
    sockets = [f"{PLUGINS}/one/nssup.sock", f"{PLUGINS}/two/nssup-2.sock"]
    server = start(item, "driver", sockets[0])

    def assert_both_serve(round_name):
        for name, socket, one in zip(("one", "two"), sockets, (rig.plugin, second)):
            wait_for(lambda: process.accepts(KUBELET / f"plugins_registry/{name}-reg.sock"))
            info = rig.client(KUBELET / f"plugins_registry/{name}-reg.sock").raw(
                "/pluginregistration.Registration/GetInfo", b"")
            assert socket.encode() in info
            csi = node_client(rig, socket)
            volume = csi.up(csi.create(f"{round_name}-{name}"))
            assert volume.target.stat().st_uid == 1000 and one.calls("NodePublishVolume", volume)

    assert_both_serve("first")
    second.kill()
    rig.plugin.kill()
    wait_for(lambda: rig.plugin.starts == second.starts == 2, "the plugin to be restarted")
    assert_both_serve("second")
    server.stop()
    assert not list(KUBELET.glob("plugins_registry/*"))


def test_a_proxys_socket_is_left_to_the_proxy(rig, start):
    program, *words = map(str, rig.plugin.command("--endpoint=/one/csi.sock.internal"))
    item, = wrapped(workload(
        "node", plugin("driver", "mine:1", *words, command=[program]), registrar(),
        container("between", "grpc-proxy:1", mounts={"one": "/data"}, env={
            "BIND_TO": "unix:///data/csi.sock", "PROXY_TO": "unix:///data/csi.sock.internal"}),
        hostNetwork=True))
    assert list(containers(item)) == ["driver", "between"]
    pathlib.Path(f"{PLUGINS}/one").mkdir(parents=True)
    other = Plugin(rig.dir / "proxy")
    rig.serve(*other.command("--endpoint", f"{PLUGINS}/one/csi.sock"),
              socket=f"{PLUGINS}/one/csi.sock")
    start(item, "driver", f"{PLUGINS}/one/nssup.sock")
    csi = node_client(rig, f"{PLUGINS}/one/nssup.sock")
    assert rig.plugin.calls("NodePublishVolume", csi.up(csi.create()))
    assert process.accepts(f"{PLUGINS}/one/csi.sock")


def test_a_controller_that_is_not_root_passes_a_classs_keys_on(rig, start):
    item, = wrapped(workload(
        "controller", sidecar("csi-provisioner"),
        container("driver", "mine:1", "--endpoint=/one/csi.sock", "--data-dir=/one/data",
                  command=["/opt/testplugin"], mounts={"one": "/one"}), kind="Deployment"),
        words=["--wrap-controllers"])
    # The checkout may be closed to other users.
    run("cp", "-r", build.TEST_PLUGIN, build.TEST_PLUGIN.parent / "plugin", mounts.tmpfs("/opt"))
    start(item, "driver", "/one/nssup.sock", prefix=[
        "setpriv", "--reuid=1000", "--regid=1000", "--clear-groups", "--bounding-set=-all",
        "--no-new-privs"])
    volume = rig.client("/one/nssup.sock").create(parameters={"nssup.owner": "999"})
    assert volume.context["nssup.owner"] == "999"
    assert "nssup.owner" not in Plugin(pathlib.Path("/one/data")).calls(
        "CreateVolume")[0].request.parameters
