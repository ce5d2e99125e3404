"""Registration with kubelet, against a client that plays its part."""

import shutil
import socket

import pytest

from selftests.rig import process, refused, wait_for
from selftests.rig.sidecars import PORT, SERVICE, Metrics, Registry, field, get, wait_page


def start(rig, registry, *options, **more):
    return rig.start("--registration-dir", registry.dir, "--http-endpoint", PORT, *options, **more)


def plugin_info(endpoint):
    values = ["CSIPlugin", "test.csi.nssup", str(endpoint), "1.0.0"]
    return b"".join(field(number, value.encode()) for number, value in enumerate(values, 1))


def test_it_is_ready_once_kubelet_has_confirmed(rig):
    registry = Registry(rig)
    server = start(rig, registry, "--registration-path", "unix:///host/csi.sock")
    wait_page("/healthz", 200)
    wait_page("/readyz", 503, f"kubelet has not called the socket in '{registry.dir}'")
    assert registry.socket.stat().st_mode & 0o777 == 0o600

    assert registry.get_info() == plugin_info("/host/csi.sock")
    wait_page("/readyz", 503, "probably it cannot reach '/host/csi.sock'")
    assert Metrics().total("registered") == 0
    with refused("INVALID_ARGUMENT"):
        registry.notify(b"\x08")
    with refused("UNIMPLEMENTED"):
        registry.client.raw(SERVICE + "Other", b"")

    registry.register()
    wait_page("/readyz", 200)
    assert Metrics().total("registered") == 1
    assert server.stop() == 0
    assert list(registry.dir.iterdir()) == []


def test_it_outlasts_restarts_of_kubelet_the_plugin_and_itself(rig):
    registry = Registry(rig)
    server = start(rig, registry)
    assert registry.register() == plugin_info(rig.socket)
    first = registry.socket.stat().st_ino

    rig.plugin.kill()
    wait_for(lambda: rig.plugin.starts == 2)
    wait_page("/readyz", 200)
    assert registry.register() == plugin_info(rig.socket)
    assert registry.socket.stat().st_ino == first

    registry.socket.unlink()
    wait_page("/readyz", 503)
    registry.register()
    wait_page("/readyz", 200)

    server.restart()
    assert get("/readyz")[0] == 503
    registry.register()
    wait_page("/readyz", 200)


def test_a_refusal_is_explained_and_tried_again(rig):
    registry = Registry(rig)
    server = start(rig, registry, "--registration-path", "/wrong/csi.sock")
    registry.refuse(b"Error while dialing: dial unix\n\xff")
    server.wait_log(rf"refused the driver 'test.csi.nssup' in '{registry.dir}': Error while "
                    r"dialing: dial unix\\n\\xff; probably '/wrong/csi.sock' is not --listen")
    assert get("/readyz")[0] == 503
    server.wait_log("waiting for kubelet", count=2)
    registry.register()
    wait_page("/readyz", 200)


def test_a_kubelet_that_never_calls_is_reported(rig):
    registry = Registry(rig)
    start(rig, registry).wait_log(f"not registered: kubelet has not called the socket in "
                                  f"'{registry.dir}'; probably that is not .* --root-dir")


def test_a_registrar_beside_it_is_named_and_left_alone(rig):
    registry = Registry(rig)
    with socket.socket(socket.AF_UNIX) as rival:
        rival.bind(str(registry.socket))
        rival.listen()
        server = start(rig, registry)
        server.wait_log("a node-driver-registrar must not run beside nssup")
        assert process.accepts(registry.socket)
    registry.register()
    wait_page("/readyz", 200)


def test_a_name_cannot_lead_out_of_the_directory(rig):
    registry = Registry(rig)
    start(rig, registry, plugin=["--name", "../out"]).wait_log("'../out', is no driver's name")
    assert not (rig.dir / "out-reg.sock").exists()


@pytest.mark.parametrize("options, message", [
    (["--registration-dir", "absent"], "mount kubelet's directory plugins_registry there"),
    (["--registration-dir", shutil.which("sh")], "Not a directory"),
    (["--registration-path", "/csi.sock"], "--registration-path needs --registration-dir"),
    (["--registration-dir", ".", "--registration-path", "csi.sock"], "cannot be sent to"),
])
def test_wrong_options_stop_the_start(rig, options, message):
    done = rig.nssup("run", "--listen", rig.socket, *options, "--", "true", status=2, cwd=rig.dir)
    assert message in done.stderr
