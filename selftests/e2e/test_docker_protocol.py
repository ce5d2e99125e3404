"""--docker-socket, with the test in the engine's place. test_docker_engines.py has real ones."""

import concurrent.futures
import errno
import http.client
import json
import random
import re
import socket
import stat
import time

import pytest

from selftests.rig import build, mounts, process, run_as, wait_for
from selftests.rig.engine import Engine
from selftests.rig.volumes import canary_lives, restart_and_recover
from selftests.rig.workload import observer

UP = ["ControllerPublishVolume", "NodeStageVolume", "NodePublishVolume"]
DOWN = ["NodeUnpublishVolume", "NodeUnstageVolume", "ControllerUnpublishVolume"]
SOON = ["--docker-release-after", "300ms"]


def changes(rig):
    return [call.method for call in rig.plugin.calls() if call.volume][1:]


def wait_released(engine):
    wait_for(lambda: engine.status()["state"] == "CREATED", "the volume to be released")
    assert engine.status()["users"] == []
    for root in (engine.rig.target_root, engine.rig.staging_root):
        wait_for(lambda root=root: not any(root.iterdir()), "its directories to be removed")
    engine.rig.assert_no_leaks()


def shorten_the_wait(engine):
    """Only once the volume is held: a test may be slow to start its container."""
    engine.rig.server.stop()
    engine.start(*SOON)


def outlast_the_wait(engine):
    """Returns once another volume, mounted now and never used, has been released."""
    engine.create("clock")
    engine.mount("lost", "clock")
    wait_for(lambda: engine.status("clock")["state"] == "CREATED", "the other volume's release")
    engine.call("Remove", "clock")


def test_the_first_mount_sets_a_volume_up_and_the_last_unmount_releases_it(rig):
    secrets = rig.dir / "secrets.yaml"
    secrets.write_text("key: hunter2")
    engine = Engine(rig).start("--secrets", secrets,
                               plugin=["--require-attach", "--require-secret", "key=hunter2"])
    engine.call("Create", Opts={"Size": "32Mi", "fs-type": "ext4", "mount-flag": "noatime,nodev",
                                "access-mode": "single-node-writer", "kind": "loop",
                                "nssup.owner": "999"})
    made = rig.plugin.calls("CreateVolume")[0].request
    capability, = made.volume_capabilities
    assert re.fullmatch("data-[0-9a-f]{16}", made.name)
    assert (dict(made.parameters), made.capacity_range.required_bytes, capability.mount.fs_type,
            capability.mount.mount_flags) == ({"kind": "loop"}, 32 << 20, "ext4",
                                              ["noatime", "nodev"])
    assert engine.call("Path") == {"Mountpoint": ""}

    target = engine.mount("one")
    assert engine.mount("two") == target and engine.call("Path") == {"Mountpoint": str(target)}
    assert (target.stat().st_uid, engine.status()["users"]) == (999, ["one", "two"])
    assert "hunter2" not in json.dumps(engine.call("List"))
    for user in ("one", "one", "never mounted"):
        engine.unmount(user)
    assert "in use by 'two'" in engine.refusal("Remove")
    assert changes(rig) == UP and rig.status()["healthy"]

    engine.unmount("two")
    wait_released(engine)
    engine.unmount("two")
    for _ in range(2):
        engine.call("Remove")
    engine.unmount("two")
    assert changes(rig) == [*UP, *DOWN, "DeleteVolume"]
    assert engine.call("List") == {"Volumes": []}
    assert "no such volume" in engine.refusal("Mount", ID="one")


def test_two_hosts_share_a_volume_only_by_its_id(rig):
    first = Engine(rig).start()
    name = "n" * 128
    made = first.create(name)
    rig.server.stop()
    other = Engine(rig).start("--state-dir", rig.dir / "other-host")
    assert other.create(name) != made and len(made) == 128

    (rig.plugin.files(made) / "canary").write_text("alive")
    other.create(volume_id=made, access_mode="multi-node-reader-only")
    target = other.mount("one")
    assert canary_lives(target) and "ro" in mounts.at(target)[0].options
    assert dict(rig.plugin.calls("NodePublishVolume")[0].request.volume_context) == {"kind": "dir"}
    other.unmount("one")
    other.call("Remove")
    assert canary_lives(rig.plugin.files(made)) and rig.plugin.calls("DeleteVolume") == []


def test_what_is_wrong_is_refused_by_name_and_leaves_nothing(rig):
    engine = Engine(rig).start()
    for name in ("../x", ".docker", "a b", "", "n" * 129, "dätä", "%s%n"):
        assert f"'{name}' cannot name a volume" in engine.refusal("Create", name)
    # The message cuts these in the middle of a character.
    assert "cannot name a volume" in engine.refusal("Create", "€" * 5000)
    assert "is refused" in engine.refusal("Create", Opts={"€" * 5000: 1})
    for key, value in [("size", "big"), ("size", 1), ("size", "0"), ("volume-id", ""),
                       ("access-mode", "rw"),
                       ("mount-flag", 'a,b="hunter2'), ("nssup.owner", "me"), ("nssup.onwer", "1"),
                       ("secret", "hunter2"), ("Secrets.key", "hunter2"),
                       ("csi.storage.k8s.io/node-stage-secret-name", "x")]:
        refusal = engine.refusal("Create", Opts={key: value})
        assert key in refusal and "hunter2" not in refusal
    assert "twice" in engine.refusal("Create", Opts={"size": "1G", "SIZE": "1G"})
    assert "'size'" in engine.refusal("Create", Opts={"size": "1G", "volume-id": "x"})
    assert "ID" in engine.refusal("Mount", ID="f" * 129)
    assert rig.plugin.calls("CreateVolume") == []
    for code in ("INVALID_ARGUMENT", "INTERNAL"):
        with rig.plugin.fail("CreateVolume", code, "no such pool", times=None):
            assert "no such pool" in engine.refusal("Create", Opts={"pool": "slow"})
    assert rig.status()["volumes"] == []

    for path, body, status in [("/VolumeDriver.Mount", b"{", 400), ("/VolumeDriver.Path", b"", 400),
                               ("/NetworkDriver.Join", b"{}", 404)]:
        assert engine.send(path, body).getresponse().status == status
    assert engine.send("/VolumeDriver.Create", b"",
                       {"Content-Length": "65537"}).getresponse().status == 413
    assert "try again" in json.load(engine.send("/VolumeDriver.Mount", b"").getresponse())["Err"]
    # An error would tell dockerd that the volume has gone.
    with pytest.raises(http.client.RemoteDisconnected):
        engine.send("/VolumeDriver.Get", b"").getresponse()


def test_undoing_a_failed_create_spares_the_volume_that_another_has_made_meanwhile(rig):
    engine = Engine(rig).start()
    with rig.plugin.gate("NodeGetInfo") as gate:
        rig.plugin.fail("CreateVolume", "INTERNAL")
        calls = [engine.send("/VolumeDriver.Create", {"Name": "data", "Opts": {"kind": "dir"}})
                 for _ in range(2)]
        gate.wait()
        engine.call("List")
    assert sorted(call.getresponse().status for call in calls) == [200, 500]
    assert rig.plugin.calls("DeleteVolume") == [] and engine.status()["state"] == "CREATED"


def test_the_socket_of_another_plugin_is_left_to_it(rig):
    engine = Engine(rig, rig.dir / "other.sock")
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(engine.socket))
        other.listen()
        refusal = rig.nssup("run", "--docker-socket", engine.socket, "--", "true", status=1).stderr
        assert "another process listens" in refusal and process.accepts(engine.socket)


def test_a_plugin_with_no_controller_serves_volumes_by_their_ids(rig):
    made = Engine(rig).start().create("made")
    rig.server.stop()
    engine = Engine(rig).start("--state-dir", rig.dir / "other-host",
                               plugin=["--controller-caps", ""])
    assert "the option volume-id" in engine.refusal("Create")
    engine.create(volume_id=made)
    assert mounts.at(engine.mount("one"))


@pytest.mark.needs("broker")
def test_the_socket_is_for_root_alone_and_not_for_a_brokered_plugin(rig):
    engine = Engine(rig, rig.dir / "docker.sock").start("--profile", rig.profile())
    assert stat.S_IMODE(engine.socket.stat().st_mode) == 0o600
    connect = f"__import__('socket').socket(1).connect('{engine.socket}')"
    assert rig.plugin.attempt(rig.csi, connect) in ("ECONNREFUSED", "EROFS", "EACCES")
    engine.create()
    assert mounts.at(engine.mount("one"))
    engine.unmount("one")
    wait_released(engine)

    engine.socket.chmod(0o666)
    ask = (f"import socket; s = socket.socket(1); s.connect('{engine.socket}');"
           "s.send(b'POST /VolumeDriver.List HTTP/1.0\\r\\nContent-Length: 0\\r\\n\\r\\n');"
           "print(s.makefile().read())")
    assert "only root" in run_as(1000, 1000, "/usr/bin/python3", "-c", ask).stdout
    rig.server.stop()
    assert not engine.socket.exists()


def test_docker_needs_no_csi_socket_and_cannot_share_one(rig):
    rig.use_default_profile()  # the broker needs roots
    engine = Engine(rig)
    assert "--docker-socket" in rig.nssup("run", "--listen", rig.socket, "--docker-socket",
                                          rig.socket, "--", "true", status=1).stderr
    rig.spawn(build.nssup(), "run", "--state-dir", rig.state_dir, "--docker-socket", engine.socket,
              "--", *rig.plugin.command()).wait_listening(engine.socket)
    engine.create()
    assert mounts.at(engine.mount("one")) and process.accepts(rig.state_dir / "csi.sock")


def test_a_container_keeps_its_volume_whatever_the_engine_says(rig):
    engine = Engine(rig).start()
    engine.create()
    target = engine.mount("one")
    (target / "part").mkdir()
    container = engine.container(target / "part", "private")
    shorten_the_wait(engine)
    engine.mount("one")  # as for `docker cp`
    engine.unmount("one")
    assert engine.status()["users"] == ["one"]
    outlast_the_wait(engine)
    engine.unmount("one")
    outlast_the_wait(engine)
    assert f"in use by process {container.pid}" in engine.refusal("Remove")
    assert "in use" in rig.nssup("volume", "detach", "data", status=1).stderr
    assert mounts.at(target) and rig.plugin.methods(engine.status()["id"])[1:] == UP
    container.kill()
    wait_released(engine)


def test_a_copy_of_the_mount_table_holds_no_volume_but_an_open_file_does(rig):
    engine = Engine(rig).start()
    engine.create(kind="loop", size="16Mi")
    target = engine.mount("lost")
    with open(target / "file", "w"):
        observer(rig, "slave")
        observer(rig, "private")
        shorten_the_wait(engine)
        outlast_the_wait(engine)
        assert engine.status()["users"] == ["lost"]
        assert "in use by process" in engine.refusal("Remove")
    wait_released(engine)
    assert "no Unmount from 'lost'" in rig.server.log


def test_a_volume_whose_users_cannot_be_seen_is_not_deleted_until_it_is_detached(rig):
    engine = Engine(rig).start(*SOON)
    rig.plugin.quirk("symlink_target")
    engine.create()
    target = engine.mount("one")
    (target / "canary").write_text("alive")

    def refusal():
        return rig.nssup("volume", "delete", "data", status=1).stderr

    wait_for(lambda: "may be starting" not in refusal(), "the wait to end")
    assert "nssup volume detach" in refusal() and canary_lives(target)
    rig.nssup("volume", "detach", "data")
    engine.call("Remove")


def test_a_search_that_fails_releases_nothing(rig):
    faults = rig.faults
    engine = Engine(rig).start()
    engine.create()
    target = engine.mount("one")
    faults.inject(errno.EIO, "binds.find", times=None)
    engine.unmount("one")
    rig.server.wait_log("cannot tell whether a container has it")
    assert mounts.at(target) and changes(rig) == UP


def test_the_users_outlive_nssup_and_a_mount_that_was_never_answered_does_not(rig):
    engine = Engine(rig).start(plugin=["--require-attach"])
    engine.create()
    with rig.plugin.gate("NodeStageVolume", "after") as gate:
        engine.send("/VolumeDriver.Mount", {"Name": "data", "ID": "unanswered"})
        gate.wait()
        rig.server.kill()
    rig.server.restart()
    wait_released(engine)
    assert "NodePublishVolume" not in changes(rig)

    # Docker repeats an id after its own crash, and Podman has only one.
    for user in ("one", "two", "two"):
        target = engine.mount(user)
    restart_and_recover(rig)
    engine.unmount("one")
    assert mounts.at(target) and engine.status()["users"] == ["two"]
    engine.unmount("two")
    wait_released(engine)


def test_only_a_mount_brings_a_lost_volume_back(rig):
    engine = Engine(rig).start(plugin=["--require-attach"])
    engine.create()
    target = engine.mount("one")
    (target / "canary").write_text("alive")
    mounts.unmount_below(rig.target_root)
    mounts.unmount_below(rig.staging_root)
    entry, = restart_and_recover(rig)["volumes"]
    rig.nssup("recover", status=1)
    assert (entry["health"], changes(rig)) == ("missing", UP)
    rig.nssup("recover", "data")
    assert canary_lives(target)

    before = len(changes(rig))
    rig.reboot()
    rig.server.start()
    wait_released(engine)
    assert changes(rig)[before:] == [DOWN[0], *DOWN]  # `recover` has published it a second time
    assert canary_lives(engine.mount("one"))


def test_a_failed_mount_is_undone_and_a_failed_release_is_repeated(rig):
    engine = Engine(rig).start(plugin=["--require-attach"])
    engine.create()
    for method in UP:
        rig.plugin.fail(method, message="no route")
        assert "no route" in engine.refusal("Mount", ID="one")
        assert engine.status()["users"] == []
        wait_released(engine)

    engine.mount("one")
    rig.plugin.fail("ControllerUnpublishVolume", times=2)
    engine.unmount("one")
    wait_released(engine)


def test_an_unmount_is_answered_before_podman_gives_up_and_a_mount_may_overtake_it(rig):
    engine = Engine(rig).start()
    engine.create()
    engine.mount("one")
    with rig.plugin.gate("NodeUnstageVolume"):
        engine.unmount("one")
        mounting = engine.send("/VolumeDriver.Mount", {"Name": "data", "ID": "two"})
        wait_for(lambda: engine.status()["users"] == ["two"])
    assert mounts.at(json.load(mounting.getresponse())["Mountpoint"])
    assert "ControllerUnpublishVolume" not in changes(rig) and rig.status()["healthy"]


def test_no_concurrent_call_takes_a_volume_from_one_who_has_mounted_it(rig):
    engine = Engine(rig).start(plugin=["--require-attach"])
    made = engine.create()
    (rig.plugin.files(made) / "canary").write_text("alive")

    def use(user):
        pause = random.Random(user)
        for _ in range(5):
            target = engine.mount(user)
            engine.unmount("never mounted")
            assert "in use" in engine.refusal("Remove") and canary_lives(target)
            engine.unmount(user)
            time.sleep(pause.random() / 10)  # so that it is sometimes the last

    with concurrent.futures.ThreadPoolExecutor() as threads:
        list(threads.map(use, "abc"))
    wait_released(engine)


def test_a_mount_that_its_engine_gave_up_on_is_released(rig):
    engine = Engine(rig).start(*SOON)
    engine.create()
    with rig.plugin.gate("NodePublishVolume") as gate:
        mounting = engine.send("/VolumeDriver.Mount", {"Name": "data", "ID": "impatient"})
        gate.wait()
        mounting.close()
        assert engine.status()["users"] == ["impatient"]
    rig.server.wait_log("no Unmount from 'impatient'")
    wait_released(engine)


def test_a_volume_is_there_while_its_plugin_is_not(rig):
    engine = Engine(rig).start()
    engine.create()
    rig.server.stop()
    with rig.plugin.gate("start"):
        rig.server.start(wait=None).wait_listening(engine.socket)
        assert engine.status()["state"] == "CREATED"
        mounting = engine.send("/VolumeDriver.Mount", {"Name": "data", "ID": "one"})
    assert mounts.at(json.load(mounting.getresponse())["Mountpoint"])


@pytest.mark.needs("alter")
def test_a_dead_mount_is_healed_in_its_container(rig):
    engine = Engine(rig).start()
    made = engine.create(kind="fuse")
    target = engine.mount("one")
    container = engine.container(target)
    shorten_the_wait(engine)
    (target / "canary").write_text("alive")
    process.kill(rig.plugin.daemons(made)[0])
    wait_for(lambda: canary_lives(container.data), "the heal")
    outlast_the_wait(engine)
    assert engine.status()["users"] == ["one"]
    container.kill()
    wait_released(engine)


def test_containers_may_use_a_volume_of_the_command_and_leave_it_as_it_was(rig):
    engine = Engine(rig).start()
    own = rig.target_root / "own"
    rig.nssup("volume", "create", "data", "--parameter", "kind=dir")
    rig.nssup("volume", "publish", "data", "--target", own)
    (own / "canary").write_text("alive")
    assert canary_lives(engine.mount("one"))
    engine.unmount("one")
    assert f"in use at '{own}'" in engine.refusal("Remove")
    engine.mount("one")
    rig.reboot()
    entry, = restart_and_recover(rig)["volumes"]
    assert canary_lives(own) and (entry["target_paths"], entry["managed"]["users"]) == (
        [str(own)], [])


def test_after_a_reboot_a_volume_that_the_command_attached_is_unstaged_and_stays_attached(rig):
    engine = Engine(rig).start(plugin=["--require-attach"])
    engine.create()
    rig.nssup("volume", "attach", "data")
    engine.mount("one")
    rig.reboot()
    rig.server.start().wait_log("released")
    assert changes(rig) == [*UP, *DOWN[:2]] and engine.status()["state"] == "NODE_READY"


@pytest.mark.parametrize("namespace, words", [
    (["--mount"], "has not reached the engine's mount namespace"),
    (["--pid", "--fork", "--mount-proc", "--propagation", "unchanged"], "cannot see the engine")])
def test_a_mount_is_refused_where_nssup_and_the_engine_are_apart(rig, namespace, words):
    engine = Engine(rig).start(prefix=["unshare", *namespace])
    engine.create()
    assert words in engine.refusal("Mount", ID="one")
    wait_released(engine)
