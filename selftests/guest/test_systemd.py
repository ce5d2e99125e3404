"""The installed unit, under a real systemd."""

import os
import pathlib
import shutil

import pytest

from ..rig import Rig, installed, mounts, process, run, run_as, wait_for
from ..rig.engine import Engine
from ..rig.manual import Reader, shown

pytestmark = pytest.mark.timeout(1800)

UNIT = "nssup@test.service"
UNITS = pathlib.Path("/run/units")


class Manager:
    """systemd with none of the machine's units, as process 1 of a process namespace."""

    def __init__(self, rig):
        UNITS.mkdir()
        for name in "default", "sysinit", "basic", "shutdown", "network-online":
            (UNITS / f"{name}.target").write_text("[Unit]\nDefaultDependencies=no\n")
        (UNITS / "nssup@.service.d").mkdir()
        (UNITS / "nssup@.service.d/log.conf").write_text(
            f"[Service]\nStandardOutput=append:{rig.logs}/service\n")
        os.mkdir("/sys/fs/cgroup/manager")
        # Its mount namespace is a peer of ours, so that only /proc differs.
        self.server = rig.spawn(
            "sh", "-c", 'echo $$ >/sys/fs/cgroup/manager/cgroup.procs && exec "$@"', "sh",
            "unshare", "--pid", "--fork", "--mount-proc", "--propagation", "unchanged",
            "/usr/lib/systemd/systemd", "--log-target=console",
            env={"container": "test", "SYSTEMD_GENERATOR_PATH": "/absent",
                 "SYSTEMD_UNIT_PATH": f"{UNITS}:/usr/local/lib/systemd/system"})
        self.server.wait_listening("/run/systemd/private")
        self.enter = ["nsenter", f"--pid=/proc/{self.server.pid}/ns/pid_for_children",
                      f"--mount=/proc/{self.server.pid}/ns/mnt"]

    def __call__(self, *words, **options):
        return run(*self.enter, "systemctl", *words, UNIT, **options).stdout.strip()

    def show(self, name):
        return self("show", "--value", "--property", name)


def check_unit():
    rig = Rig()
    installed.install("/usr/local")
    systemctl = Manager(rig)
    reader = Reader(rig, systemctl.enter, {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"})
    reader.provide("my-plugin", *rig.plugin.command())
    shutil.copy(reader.home / "bin/my-plugin", "/usr/local/bin")
    # Under emulation the plugin is slow to start.
    example = shown("guides/systemd.md", "PLUGIN=", "ini") + "NSSUP_WORKER_TIMEOUT=5m\n"
    settings = pathlib.Path("/etc/nssup/test.env")
    settings.parent.mkdir(exist_ok=True)

    def volume(words):
        reader.type(f"nssup volume {words} --state-dir /var/lib/nssup/test")

    def state():
        return mounts.below("/srv"), rig.plugin.daemons("fuse")

    settings.write_text(example + "NSSUP_RESTART=maybe\n")
    systemctl("start", status=1)
    assert systemctl.show("ActiveState") == "failed"

    settings.write_text(example)
    reader.type(shown("guides/systemd.md", "systemctl enable"), {"NAME": "test", "10Gi": "32Mi"})
    volume("create fuse --parameter kind=fuse")
    volume("publish fuse --target /srv/fuse --owner 999")
    assert not os.path.exists("/run/docker/plugins/test.sock")
    (UNITS / "nssup@.service.d/docker.conf").write_text(
        shown("guides/systemd.md", "NSSUP_DOCKER_SOCKET", "ini"))
    run(*systemctl.enter, "systemctl", "daemon-reload")
    systemctl("restart")
    volume("publish fuse --target /srv/fuse")
    listed = Engine(rig, "/run/docker/plugins/test.sock").call("List")["Volumes"]
    assert [entry["Name"] for entry in listed] == ["pg", "fuse"]
    before = state()
    assert [entry.path for entry in before[0]] == ["/srv/pg", "/srv/fuse"] and before[1]
    run_as(999, 999, "touch", "/srv/pg/file", "/srv/fuse/file")

    # An open file dies with its daemon, even if the mount is healed.
    with open("/srv/fuse/file", "ab", buffering=0) as held:
        systemctl("stop")
        assert systemctl.show("Result") == "success" and state() == before
        assert not any("--data-dir" in words for words in process.processes().values())
        held.write(b"stopped")

        systemctl("start")
        volume("publish fuse --target /srv/fuse")
        systemctl("restart")
        held.write(b"restarted")

        systemctl("kill", "--kill-whom=main", "--signal=KILL")
        wait_for(lambda: systemctl.show("NRestarts") == "1"
                 and systemctl.show("ActiveState") == "active", "systemd to start it again")
        volume("publish fuse --target /srv/fuse")
        held.write(b"killed")
        assert state() == before

    volume("delete pg")
    volume("delete fuse")
    wait_for(lambda: state() == ([], []), "the mounts and the daemon to go")


def test_volumes_and_daemons_outlive_the_service(guest):
    guest.boot().call(check_unit)
