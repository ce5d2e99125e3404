"""The plugin's process: how it starts, what it inherits, its restarts, and its end."""

import fcntl
import json
import os
import pathlib
import re
import signal
import sys

import pytest

from selftests.rig import mounts, process, refused, wait_for

AS_INIT = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--propagation=unchanged"]
in_and_out_of_a_container = pytest.mark.parametrize("prefix", [AS_INIT, []], ids=["pid1", "plain"])


def start_script(rig, script, *options, **more):
    return rig.start(*options, command=["sh", "-c", script], wait=None, cwd=rig.dir, **more)


def children_of(pid):
    listing = pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text()
    return [int(word) for word in listing.split()]


def nssup_pid(server, prefix):
    return children_of(server.pid)[0] if prefix else server.pid


def pid_of(*command):
    def find():
        return [pid for pid, words in process.processes().items() if words[:-1] == list(command)]

    return wait_for(find, f"{command} to run")[0]


def wrapped(rig):
    """The test plugin behind a script that does not exec it."""
    return ["sh", "-c", '"$@"; exit $?', "wrapper", *rig.plugin.command()]


@in_and_out_of_a_container
def test_serves_restarts_and_stops(rig, prefix):
    server = rig.start(prefix=prefix)
    rig.plugin.crash("GetPluginInfo")
    with refused("UNAVAILABLE"):
        rig.csi.call("GetPluginInfo")
    server.wait_log("the plugin was killed by signal 9")
    assert rig.csi.call("GetPluginInfo").name == "test.csi.nssup"
    assert rig.plugin.starts == 2

    os.kill(nssup_pid(server, prefix), signal.SIGTERM)
    assert server.wait() == 0
    assert [event["signal"] for event in rig.plugin.events("stop")] == [signal.SIGTERM]


@in_and_out_of_a_container
def test_orphans_are_adopted_and_reaped(rig, prefix):
    server = start_script(rig, "for i in $(seq 20); do (sleep 1000 &); done; echo made; "
                          "exec sleep 2000", prefix=prefix)
    server.wait_log("made\n")
    supervisor, plugin = nssup_pid(server, prefix), pid_of("sleep", "2000")
    orphans = set(children_of(supervisor)) - {plugin}
    assert len(orphans) >= 20
    for pid in orphans:
        process.kill(pid, wait=False)
    wait_for(lambda: not orphans & set(children_of(supervisor)), "the zombies to be reaped")


@in_and_out_of_a_container
def test_signals_are_forwarded(rig, prefix):
    script = """if True:
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        print("waiting", flush=True)
        while True:
            print(f"got {int(signal.sigwait(signal.valid_signals()))}.", flush=True)"""
    server = rig.start(command=[sys.executable, "-c", script], wait=None, prefix=prefix)
    server.wait_log("waiting\n")
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH,
                   signal.SIGRTMIN + 3):
        os.kill(nssup_pid(server, prefix), number)
        server.wait_log(rf"got {int(number)}\.")


@pytest.mark.parametrize("script, status", [("exit 0", 0), ("exit 42", 42), ("kill -9 $$", 137)])
def test_exit_status_is_passed_on(rig, script, status):
    server = start_script(rig, script, "--restart", "never")
    assert server.wait() == status
    assert server.log.count("started the plugin") == 1
    assert not rig.socket.exists()


@pytest.mark.parametrize("name, status, cause", [("absent", 127, "No such file"),
                                                 ("data", 126, "Permission denied")])
def test_a_command_that_cannot_start_is_not_retried(rig, name, status, cause):
    (rig.dir / "data").touch()
    server = rig.start("--restart", "always", command=[rig.dir / name], wait=None)
    assert server.wait() == status
    assert f"cannot start the plugin '{rig.dir / name}'" in server.log and cause in server.log
    assert not rig.socket.exists()


def test_on_failure_restarts_with_back_off_until_success(rig):
    server = start_script(rig, "echo >>runs; [ $(wc -l <runs) = 4 ]", "--restart", "on-failure")
    assert server.wait() == 0
    assert re.findall(r"restarting the plugin in (\S+) s", server.log) == ["0.1", "0.2", "0.4"]


def test_always_restarts_after_success_and_stops_during_the_delay(rig):
    server = start_script(rig, "exit 0", "--restart", "always")
    server.wait_log("restarting the plugin", 3)
    assert server.stop() in (0, 128 + signal.SIGTERM)


def test_a_restart_that_cannot_start_is_retried(rig):
    program = rig.dir / "program"
    program.write_text('#!/bin/sh\necho running\nmv "$0" "$0.away"\nexit 1\n')
    program.chmod(0o755)
    server = rig.start(command=[program], wait=None)
    server.wait_log("cannot start the plugin")
    program.with_suffix(".away").rename(program)
    server.wait_log("running\n", 2)


def test_daemons_outlive_a_restart(rig):
    server = start_script(rig, "[ -e once ] && exec sleep 1; touch once; "
                          "sleep 1001 & setsid sleep 1002 & exec sleep 1000")
    daemons = [pid_of("sleep", "1001"), pid_of("sleep", "1002")]
    process.kill(pid_of("sleep", "1000"))
    server.wait_log("started the plugin", 2)
    assert all(map(process.is_alive, daemons))


def test_a_fuse_volume_outlives_a_restart(rig):
    rig.start()
    volume = rig.csi.create(kind="fuse")
    volume.staging.mkdir()
    rig.csi.up(volume)
    (volume.target / "canary").write_text("alive")
    rig.plugin.kill()
    rig.server.wait_log("the plugin is ready", 2)
    assert (volume.target / "canary").read_text() == "alive"


def test_the_plugin_behind_a_dead_wrapper_does_not_run_beside_the_next(rig):
    server = rig.start(command=wrapped(rig))
    first = rig.plugin.pid
    process.kill(os.getsid(first))
    server.wait_log("the plugin is ready", 2)
    wait_for(lambda: not process.is_alive(first), "the first plugin to end")


@pytest.mark.parametrize("script", [
    "exec sleep 1000",
    "sleep 1000; true",
    "exec setpriv --reuid 1000 --regid 1000 --clear-groups sleep 1000",
], ids=["plain", "wrapper", "other user"])
def test_the_plugin_dies_with_nssup(rig, script):
    server = start_script(rig, "setsid sleep 1001 & " + script,
                          "--profile", "unconfined" if "setpriv" in script else "default")
    plugin, daemon = pid_of("sleep", "1000"), pid_of("sleep", "1001")
    server.kill()
    wait_for(lambda: not process.is_alive(plugin), "the plugin to die")
    assert process.is_alive(daemon)


def test_a_stop_reaches_and_awaits_the_plugin_behind_a_wrapper(rig):
    gate = rig.plugin.gate("stop")
    server = rig.start("--stop-timeout", "10m", command=wrapped(rig))
    server.signal(signal.SIGTERM)
    gate.wait()
    server.wait_log("killed by signal 15")
    assert server.running and process.is_alive(rig.plugin.pid)
    gate.open()
    assert server.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize("ending", ['exec "$@"', '"$@"; exit $?'], ids=["plain", "wrapper"])
def test_a_stop_does_not_make_a_foreground_fuse_daemon_unmount(rig, ending):
    (rig.dir / "source").mkdir()
    (rig.dir / "source" / "canary").write_text("alive")
    os.mkfifo(rig.dir / "where")
    server = rig.start("--stop-timeout", "10m", cwd=rig.dir, command=[
        "sh", "-c", '{ read -r point <where; exec bindfs -f source "$point"; } & ' + ending,
        "wrapper", *rig.plugin.command()])
    # In a staging path, where a broker would allow it too.
    volume = rig.csi.create()
    rig.csi.stage(volume)
    point = volume.staging / "fuse"
    point.mkdir()
    (rig.dir / "where").write_text(f"{point}\n")
    wait_for(lambda: mounts.at(point), "the FUSE mount")
    server.stop()
    assert not process.is_alive(rig.plugin.pid)
    assert (point / "canary").read_text() == "alive"


def test_the_plugin_starts_clean_and_confined(rig):
    def soil():
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    with open(rig.dir / "leak", "w") as leak:
        server = rig.start("--restart", "never", command=["sleep", "1000"], wait=None,
                           prefix=["prlimit", "--nofile=256:1024"], pass_fds=[leak.fileno()],
                           preexec_fn=soil)
    plugin = pathlib.Path(f"/proc/{pid_of('sleep', '1000')}")
    wait_for(lambda: sorted(os.listdir(plugin / "fd")) == ["0", "1", "2"], "three descriptors")
    status = dict(line.split(":\t") for line in (plugin / "status").read_text().splitlines())
    assert [int(status[field], 16) for field in ("SigBlk", "SigIgn")] == [0, 0]
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert re.search(r"open files +256 +1024", (plugin / "limits").read_text())
    assert re.search(r"open files +1024 +1024",
                     pathlib.Path(f"/proc/{server.pid}/limits").read_text())
    process.kill(int(plugin.name))
    assert server.wait() == 137


def test_no_signal_stays_ignored_after_posix_spawn(rig):
    """That is how make starts programs."""
    spawn = "import os, sys; os.waitpid(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)"
    server = rig.start(command=["grep", "SigIgn", "/proc/self/status"], wait=None,
                       prefix=[sys.executable, "-c", spawn])
    server.wait()
    assert int(server.wait_log(r"SigIgn:\s(\w+)")[1], 16) == 0


def test_nssup_is_not_dumpable(rig):
    # The files in /proc of such a process are root's, whatever its own group.
    server = start_script(rig, "exec sleep 1000", group=999)
    assert os.stat(f"/proc/{pid_of('sleep', '1000')}/environ").st_gid == 999
    assert os.stat(f"/proc/{server.pid}/environ").st_gid == 0


def test_endpoint_and_output_are_passed(rig):
    socket = rig.dir / "own.sock"
    done = rig.nssup("run", "--restart", "never", "--plugin-socket", socket, "--", "sh", "-c",
                     'printf "%s|" "$CSI_ENDPOINT" "$@"; cat; printf "to stderr" >&2', "sh",
                     "{endpoint}", "-e={endpoint},{endpoint}%s", "{other}", "",
                     env={"CSI_ENDPOINT": f"unix://{rig.socket}"}, input="typed")
    endpoint = f"unix://{socket}"
    assert done.stdout == f"{endpoint}|{endpoint}|-e={endpoint},{endpoint}%s|{{other}}||typed"
    assert "to stderr" in done.stderr and f"listening on '{rig.socket}'" in done.stderr


@pytest.mark.parametrize("state_name", ["state", "s" * 120], ids=["short", "long"])
def test_the_private_socket_is_reused_after_a_crash_and_removed_at_a_stop(rig, state_name):
    server = rig.start("--state-dir", rig.dir / state_name)
    server.restart()
    endpoint, = {event["endpoint"] for event in rig.plugin.events("start")}
    directory = pathlib.Path(endpoint.removeprefix("unix://")).parent
    assert directory.stat().st_mode & 0o777 == 0o700
    assert server.stop() == 0
    assert not directory.exists() and not rig.socket.exists()


def test_a_read_only_root_is_enough(rig):
    mounts.replace_root()
    for path in ("/", "/tmp", "/dev/shm", "/run"):
        process.run("mount", "-o", "remount,bind,ro", path)
    rig.start()
    assert rig.csi.call("GetPluginInfo").name == "test.csi.nssup"


def test_a_stale_socket_is_gone_before_each_start(rig):
    script = "import socket; socket.socket(socket.AF_UNIX).bind('own.sock'); print('bound')"
    server = rig.start("--plugin-socket", "own.sock", "--restart", "always", wait=None,
                       cwd=rig.dir, command=[sys.executable, "-c", script])
    server.wait_log("bound", 2)


def test_replacing_a_live_socket_is_logged(rig):
    other = rig.start_plugin(socket=rig.dir / "own.sock")
    server = rig.start("--plugin-socket", rig.dir / "own.sock")
    assert f"process {other.pid} still listens" in server.log


def test_a_file_in_place_of_the_plugins_socket_is_kept(rig):
    (rig.dir / "file").write_text("precious")
    server = rig.start("--plugin-socket", rig.dir / "file", wait=None)
    assert server.wait() == 126
    assert "is not a socket" in server.log
    assert (rig.dir / "file").read_text() == "precious"


def test_one_socket_for_both_sides_is_refused(rig):
    (rig.dir / "alias").symlink_to(rig.dir)
    server = rig.start("--plugin-socket", rig.dir / "alias" / rig.socket.name, wait=None)
    assert server.wait() == 2
    assert "needs a socket of its own" in server.log


def test_json_logs_have_levels_and_leave_the_plugins_output_alone(rig):
    server = start_script(rig, "echo 'not \"json'; exit 3", "--restart", "never",
                          "--log-format", "json", "--log-level", "warn")
    assert server.wait() == 3
    lines = server.log.splitlines()
    lines.remove('not "json')
    entries = [(entry["level"], entry["msg"]) for entry in map(json.loads, lines)]
    assert ("warn", "the plugin exited with status 3") in entries
    assert {level for level, _ in entries} == {"warn"}


def test_a_closed_log_does_not_end_nssup(rig):
    def break_log():
        reader, writer = os.pipe()
        os.dup2(writer, 2)
        os.close(reader)

    server = start_script(rig, "exit 7", "--restart", "never", preexec_fn=break_log)
    assert server.wait() == 7


def test_a_log_that_nobody_reads_holds_nothing_up(rig):
    reader, writer = os.pipe()
    size = fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)
    os.write(writer, bytes(size))
    quiet = ["sh", "-c", 'exec "$@" 2>&1', "quiet", *rig.plugin.command()]
    server = rig.start(command=quiet, preexec_fn=lambda: os.dup2(writer, 2))
    os.close(writer)
    with open(reader, "rb") as log:
        log.read(size)
        assert server.stop() == 0
        assert re.search(rb"warn: \d+ lines were lost.*\n.*stopping on signal", log.read())
