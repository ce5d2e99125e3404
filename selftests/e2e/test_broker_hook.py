"""The broker behind a runtime's own filter, by `linux.seccomp.listenerPath`."""

import itertools
import json
import os
import re
import signal
import time

import pytest

from selftests.rig import build, mounts, process, wait_for
from selftests.rig.outside import ROOTS, Plain
from selftests.rig.strict import Strict

pytestmark = pytest.mark.needs("broker", "enter")
RACE = "/opt/mount_race"
FITRIM = 0xC0185879


def launch(rig, runtime, **grants):
    container = Plain(rig, runtime=runtime)
    container.bind(build.tool("mount_race"), RACE, "ro")
    container.write(*container.plugin_command())
    process.run(build.nssup(), "package", "oci", container.bundle, "--profile",
                rig.profile(**grants), *container.share, *ROOTS, *container.supervision)
    # The same hook, with the harness's variables.
    container.config = json.loads((container.bundle / "config.json").read_text())
    container.add_hook(*container.config["hooks"]["createRuntime"][0]["args"][2:])
    container.write(*container.plugin_command()).launch()
    return container, Strict(rig, container.csi)


def restart_call(pid):
    process.freeze(pid)
    os.kill(pid, signal.SIGCONT)


def hold_program(rig, plugin, code):
    """Runs Python in a process of the plugin's, up to the broker's check of its first call."""
    program = f"import ctypes, os, signal; libc = ctypes.CDLL(None); {code}"
    checked = rig.faults.hold("broker.checked")
    result = plugin("import subprocess, sys; subprocess.check_output("
                    f"[sys.executable, '-c', {program!r}, 'held'], text=True)", wait=False)
    checked.wait()
    caller, = (pid for pid, words in process.processes().items() if "held" in words)
    return caller, checked, result


@pytest.mark.parametrize("runtime", ["runc", "conda runc"])
def test_the_container_holds_no_mount_privilege(rig, runtime):
    container, plugin = launch(rig, runtime)
    csi = container.csi
    assert re.search(r"CapBnd:\s+0+1b\n", container.inside("/proc/1/status").read_text())
    for volume in (csi.create("xfs", fs_type="xfs"), csi.create("fuse", kind="fuse")):
        csi.up(volume)
        assert "nosuid" in mounts.at(container.on_host(volume.target))[0].options
        csi.down(volume)
    assert plugin("mount('none', '/tmp', 'tmpfs')") == "EPERM"
    wait_for(lambda: "refused the plugin a mount of type 'tmpfs'" in
             (rig.state_dir / "log").read_text(), "the refusal to be logged")
    assert plugin("os.statvfs('/proc/sys').f_flag & os.ST_RDONLY") == 1
    container.delete()
    assert not (rig.state_dir / "seccomp.sock").exists()


def test_a_restarted_call_is_recognised(rig):
    container, plugin = launch(rig, "runc")
    plugin.check_signal_storm(RACE, container.on_host, unmount=False)
    container.delete()


def test_a_restarted_unmount_takes_one_layer(rig):
    rig.serve_faults()
    container, plugin = launch(rig, "runc")
    base = plugin.directory("a")
    for name in ("lower", "upper"):
        assert plugin(f"mount('{name}', '{base}/a', 'tmpfs')") == "ok"

    rig.faults.clear()
    checked = rig.faults.hold("broker.checked")
    result = plugin(f"sh('exec umount --no-canonicalize {base}/a')", wait=False)
    checked.wait()
    caller, = (pid for pid, words in process.processes().items() if words[0] == "umount")
    restart_call(caller)
    checked.release()
    assert result() == [0, ""]
    assert rig.faults.names().count("broker.copied") == 2
    assert [entry.source for entry in mounts.at(container.on_host(base / "a"))] == ["lower"]
    container.delete()


def test_a_mount_that_was_repeated_once_is_recognised_again(rig):
    rig.serve_faults()
    container, plugin = launch(rig, "runc")
    names = map(str, itertools.count())

    def mounts_after_a_timely_repeat():
        point = plugin.directory(name := next(names)) / name
        rig.faults.clear()
        # The second call stands for a restart after an answer that the kernel took and lost.
        caller, checked, result = hold_program(rig, plugin, (
            f"print([libc.mount(b'none', b'{point}', b'tmpfs', None, None) for _ in 'ab'])"))
        restart_call(caller)
        start = time.monotonic()
        checked.release()
        assert result() == "[0, 0]\n"
        return time.monotonic() - start < 1 and mounts.at(container.on_host(point))

    assert len(wait_for(mounts_after_a_timely_repeat, "a repeat within a second")) == 1
    container.delete()


def test_the_same_words_for_another_place_are_not_a_repeat(rig):
    container, plugin = launch(rig, "runc")
    base = plugin.directory(*"abcd")
    assert plugin(f"""
        import ctypes
        call = ctypes.CDLL(None).mount
        for name in 'ab':
            os.chdir('{base}/' + name)
            call(b'none', b'.', b'tmpfs', None, None)
        for name in 'cd':
            os.dup2(os.open('{base}/' + name, os.O_PATH), 200)
            call(b'none', b'/proc/self/fd/200', b'tmpfs', None, None)
        os.chdir('/')
        """) == "ok"
    assert [len(mounts.at(container.on_host(base / name))) for name in "abcd"] == [1] * 4
    container.delete()


def test_nothing_is_written_to_a_caller_that_has_left(rig):
    rig.serve_faults()
    container, plugin = launch(rig, "runc")
    volume = container.csi.up(container.csi.create("ext4", fs_type="ext4"))
    rig.faults.clear()
    done = rig.faults.at(lambda point: 0, "broker.done")
    caller, checked, result = hold_program(rig, plugin, (
        "signal.signal(signal.SIGUSR1, lambda *_: 0); span = (ctypes.c_uint64 * 3)(0, 1 << 40, 0); "
        f"status = libc.ioctl(os.open('{volume.target}', 0), {FITRIM}, span); "
        "os.kill(os.getpid(), signal.SIGSTOP); print(status, span[1])"))
    os.kill(caller, signal.SIGUSR1)
    process.wait_stopped(caller)
    checked.release()
    done.wait()
    os.kill(caller, signal.SIGCONT)
    assert result() == f"-1 {1 << 40}\n"
    container.csi.down(volume)
    container.delete()


def test_a_brokered_profile_needs_a_supervisor(rig):
    container = Plain(rig).write()
    done = rig.nssup("package", "oci", container.bundle, "--profile", "strict", status=2)
    assert "give --listen and --plugin-socket" in done.stderr


def test_a_controller_mounts_in_its_working_directory(rig):
    _, plugin = launch(rig, "runc", **{"working-directories": ["/tmp"]})
    plugin.sh("mkdir /tmp/share && mount -t tmpfs none /tmp/share && umount --force /tmp/share")
