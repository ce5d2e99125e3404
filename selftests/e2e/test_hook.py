"""`nssup hook` under real runtimes, and by hand."""

import glob
import json
import os

import pytest

from selftests.rig import build, disk, installed, mounts, podman, process
from selftests.rig.outside import (ROOTS, RUNTIMES, SHIFT, STAGING, TARGETS, Plain,
                                   nssup_processes)
from selftests.rig.wait import wait_for

pytestmark = pytest.mark.needs("enter", "clone")


def supervised(rig, name, runtime="runc", **more):
    container = Plain(rig, name, runtime)
    container.add_hook(*container.share, *ROOTS, *container.supervision, "--fs-group", "999",
                       **more)
    return container.write(*container.plugin_command())


def survive_a_new_container(rig, container, replace):
    """`replace` kills the container and starts another."""
    csi = container.csi
    volume = csi.up(csi.create(fs_type="ext4"))
    target, staged = container.on_host(volume.target), container.on_host(volume.staged)
    process.run_as(1000, 999, "touch", target / "file")
    mounts.unmount(staged)

    replace()
    wait_for(lambda: mounts.at(staged), "the volume to be staged again")
    wait_for(lambda: rig.status()["healthy"], "recovery to finish")
    assert len(mounts.at(target)) == 1 and (target / "file").exists()
    csi.down(volume)
    assert mounts.below(container.host) == []
    wait_for(lambda: not rig.loop_devices(), "the loop device to be free")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_volume_outlives_its_container(rig, runtime):
    first, second = supervised(rig, "first", runtime), supervised(rig, "second", runtime)

    def replace():
        first.kill()
        second.launch()
        first.delete()  # its poststop comes late, and must spare the new supervisor

    first.launch()
    survive_a_new_container(rig, first, replace)
    volume = second.csi.up(second.csi.create("kept"))
    second.delete()
    assert not rig.socket.exists() and mounts.at(second.on_host(volume.target))
    wait_for(lambda: not nssup_processes(), "the supervisor and its workers to end")


@pytest.mark.needs("pidfd_getfd")
def test_podman(rig):
    container = Plain(rig)
    prefix = installed.install(rig.dir / "prefix")
    shipped = json.loads((prefix / "share/nssup/nssup-hook.json").read_text())
    assert shipped["hook"]["path"] == f"{prefix}/bin/nssup"
    shipped["hook"]["args"] += ["--allow-host-dir", str(rig.dir)]
    shipped["hook"]["env"] = [f"NSSUP_STATE_DIR={rig.state_dir}"]
    hooks = rig.dir / "hooks.d"
    hooks.mkdir()
    (hooks / "nssup.json").write_text(json.dumps(shipped))
    engine = podman.command(rig, "--hooks-dir", hooks)
    binds = [f"--volume={entry['source']}:{entry['destination']}:{','.join(entry['options'])}"
             for entry in container.config["mounts"] if entry["type"] == "bind"]

    def start(name, share=container.host, **more):
        annotations = {"share": f"{share}:/csi", "staging-root": STAGING, "target-root": TARGETS,
                       "listen": rig.socket, "plugin-socket": container.SOCKET, "fs-group": 999,
                       "state-dir": rig.state_dir}
        return process.run(
            *engine, "run", "--detach", "--name", name, "--privileged", *podman.BARE, *binds,
            *(f"--annotation=nssup.{key}={value}" for key, value in annotations.items()),
            "--rootfs", container.rootfs, *container.plugin_command("--endpoint", container.SOCKET),
            **more)

    def replace():
        process.run(*engine, "kill", "first")
        start("second")

    refused = start("refused", share="/etc", status=None)
    assert refused.returncode != 0 and "may not name the host's '/etc'" in refused.stderr
    start("first")
    survive_a_new_container(rig, container, replace)
    process.run(*engine, "rm", "--force", "--time=0", "first", "second")
    wait_for(lambda: not nssup_processes(), "the supervisor to end")


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.needs("pidfd_getfd")
def test_every_stage_shares_and_shows_its_failure(rig, runtime):
    for stage in "createRuntime", "prestart", "poststart":
        container = Plain(rig, stage, runtime)
        container.add_hook("--allow-host-dir", container.host, stages=[stage])
        container.config["annotations"] = {"nssup.share": container.share[1], "nssup.owner": "7",
                                           "nssup.target-root": f"/csi/{stage}"}
        container.write().launch()
        wait_for(lambda: not nssup_processes(), "the hook's work to end")
        container.run("mount", "--mkdir", "-t", "tmpfs", "volume", f"/csi/{stage}/volume")
        assert len(mounts.at(container.host / stage / "volume")) == 1
        assert (container.host / stage).stat().st_uid == 7
        container.delete()

        container.config["annotations"]["nssup.share"] = "/etc:/csi"
        shown = container.write("sleep", "12345").launch(status=None)
        assert "nssup.share: an annotation may not name the host's '/etc'" in shown
        wait_for(lambda: all("12345" not in words for words in process.processes().values()),
                 "the container to be stopped")


@pytest.mark.parametrize("runtime", ["runc", "crun"])
def test_a_user_namespace_is_prepared_before_the_pivot(rig, runtime):
    container = Plain(rig, runtime=runtime)
    container.map_ids()
    container.add_hook(*container.share, *ROOTS, "--owner", "5")
    container.write().launch()
    wait_for(lambda: not nssup_processes(), "the hook's work to end")
    container.run("mount", "--mkdir", "-t", "tmpfs", "volume", STAGING.parent / "volume")
    assert mounts.at(container.host / "volume")
    assert container.on_host(TARGETS).stat().st_uid == SHIFT + 5


def state_of(container, status="running", **more):
    return json.dumps({"ociVersion": "1.0.2", "id": container.name, "status": status,
                       "pid": container.pid, "bundle": str(container.bundle), **more})


@pytest.mark.parametrize("hierarchies", [["."], ["cpu", "systemd"]])
def test_the_supervisor_is_clear_of_the_runtime(rig, hierarchies):
    container, other = Plain(rig), Plain(rig, "other")
    container.write().launch()
    other.write().launch()
    state, other_state = state_of(container), state_of(other)
    stopped = state_of(container, "stopped")
    # Plain files stand in for the machine's cgroups.
    members = [mounts.tmpfs(f"/sys/fs/cgroup/{name}") / "cgroup.procs"
               for name in [".", *hierarchies]][1:]
    for file in members:
        file.touch()

    for _ in range(2):  # as at two stages; it returns only once its pipes are closed
        rig.nssup("hook", *container.supervision, input=state)
    supervisor, copier = sorted(nssup_processes())
    assert os.getsid(supervisor) == supervisor == os.getsid(copier)
    assert [int(file.read_text()) for file in members] == [supervisor] * len(members)
    wait_for(lambda: (rig.state_dir / "log").exists(), "the log")
    held = [os.readlink(f"/proc/{pid}/fd/{fd}") for pid in (supervisor, copier) for fd in range(3)]
    assert held == ["/dev/null", "/dev/null", held[3], held[2], "/dev/null", "/dev/null"]

    refused = rig.nssup("hook", *container.supervision, input=other_state, status=1)
    assert "in use for the container 'plugin'" in refused.stderr
    rig.nssup("hook", *container.supervision, input=stopped)
    assert not process.is_alive(supervisor)
    rig.nssup("hook", *container.supervision, input=stopped)


@pytest.mark.parametrize("spoiled", [disk.frozen, disk.read_only])
def test_a_supervisor_starts_and_stops_on_a_disk_that_takes_no_writes(rig, spoiled):
    rig.use_default_profile()  # the broker's socket must be in the state directory
    disk.put_state_on_ext4(rig)
    container = Plain(rig)
    container.write(*container.plugin_command()).launch()
    options = *container.supervision, *ROOTS, "--worker-timeout", "1s"
    running, stopped = state_of(container), state_of(container, "stopped")
    rig.nssup("hook", *options, input=running)
    volume = container.csi.up(container.csi.create())
    rig.nssup("hook", *options, input=stopped)
    with spoiled(rig.state_dir):
        for _ in range(2):  # the second finds the first
            rig.nssup("hook", *options, input=running)
        container.csi.down(volume)
        assert rig.status()["checkpoint_error"]
    wait_for(lambda: rig.status()["checkpoint_error"] is None, "the checkpoint to catch up")
    rig.nssup("hook", *options, input=stopped)
    assert not rig.socket.exists() and not glob.glob("/run/nssup-*-control")
    assert "stopping on signal" in (rig.state_dir / "log").read_text()


def test_a_supervisor_does_not_wait_for_its_log(rig):
    disk.put_state_on_ext4(rig)
    container = Plain(rig)
    container.write(*container.plugin_command()).launch()
    rig.nssup("hook", *container.supervision, *ROOTS, "--worker-timeout", "1s",
              input=state_of(container))
    volume = container.csi.up(container.csi.create())
    with disk.frozen(rig.state_dir):
        container.csi.down(volume)
    wait_for(lambda: "may be frozen" in (rig.state_dir / "log").read_text(), "the log to catch up")


def test_a_supervisor_that_cannot_start_stops_the_container(rig):
    container = supervised(rig, "plugin")
    rig.socket.write_text("precious")
    assert "it exists and is not a socket" in container.launch(status=1)
    assert rig.socket.read_text() == "precious"


def test_annotations_are_held_to_what_the_hook_allows(rig):
    allowed = rig.dir / "allowed"
    allowed.mkdir()
    (allowed / "link").symlink_to("/etc")
    container = Plain(rig)
    container.add_hook("--allow-host-dir", allowed, stages=["createRuntime"])
    container.config["hooks"]["createRuntime"][0]["env"] += [f"NSSUP_STATE_DIR={allowed}/state"]
    for key, value, message in [
        ("share", f"{allowed}/link:/x", "may not name the host's '/etc'"),
        ("share", f"{allowed}/../host:/x", "it holds '..'"),
        ("share", f"{allowed}-not:/x", "may not name"),
        ("share", f"{allowed}:/x", "could rewrite the checkpoint"),
        ("share", f"{allowed}/state/other-driver:/x", "could rewrite the checkpoint"),
        ("state-dir", f"{allowed}/link/new", "may not name the host's '/etc/new'"),
        ("state-dir", f"{allowed}/elsewhere", f"must lie in '{allowed}/state'"),
        ("secrets", f"{allowed}/secrets.yaml", f"must lie in '{allowed}/state'"),
        ("listen", f"unix://{rig.socket}", "may not name"),
        ("secrets", "relative", "it is not absolute"),
        ("allow-host-dir", "/", "--allow-host-dir cannot be set by an annotation"),
        ("config", f"{allowed}/file", "--config cannot be set by an annotation"),
        ("fsgroup", "1", "did you mean nssup.fs-group?"),
        ("owner", "postgres", "nssup.owner"),
        ("owner", "1", "nothing to prepare"),
        ("listen", f"{allowed}/csi.sock", "needs both --listen and --plugin-socket"),
    ]:
        container.config["annotations"] = {f"nssup.{key}": value}
        assert message in container.write().launch(status=1).splitlines()[-1]


# What each runtime sets, with the values that a pod's author would put in their place.
POD_MARKS = {
    "cri-o": {"io.kubernetes.cri-o.Name": "", "io.kubernetes.cri-o.SandboxID": "",
              "io.container.manager": "libpod"},
    "containerd": {"io.kubernetes.cri.container-type": "container"},
    "unknown": {"io.kubernetes.cri-o.ContainerType": "container"},
}
PODMAN_MARKS = {"io.kubernetes.cri-o.SandboxID": "1", "io.kubernetes.cri-o.TTY": "false",
                "io.container.manager": "libpod"}


@pytest.mark.parametrize("marks, options, shared", [
    *(pytest.param(marks, [], False, id=name) for name, marks in POD_MARKS.items()),
    pytest.param(POD_MARKS["cri-o"], ["--allow-pod-annotations"], True, id="allowed"),
    pytest.param(PODMAN_MARKS, [], True, id="podman")])
def test_a_pods_annotations_count_only_if_the_hook_says_so(rig, marks, options, shared):
    allowed = rig.dir / "allowed"
    allowed.mkdir()
    (allowed / "of-the-host").touch()
    container = Plain(rig)
    container.config["linux"]["rootfsPropagation"] = "rshared"
    container.add_hook("--allow-host-dir", allowed, *options)
    container.config["annotations"] = {**marks, "nssup.share": f"{allowed}:/x"}
    container.write().launch()
    assert container.inside("/x/of-the-host").exists() == shared


def test_no_annotation_shares_the_secret_store(rig):
    (rig.dir / "allowed").mkdir()
    container = Plain(rig)
    container.add_hook("--allow-host-dir", rig.dir / "allowed",
                       "--secret-store", rig.dir / "allowed/secrets", stages=["createRuntime"])
    container.config["annotations"] = {"nssup.share": f"{rig.dir}/allowed:/x"}
    assert "would show the container --secret-store" in container.write().launch(status=1)


@pytest.mark.needs("pidfd_getfd")
def test_an_allowed_share_cannot_be_swapped_for_a_symlink(rig):
    """Under crun the shares are made again after the container's program has started."""
    container = Plain(rig, runtime="crun")
    shared, forbidden = container.host / "shared", rig.dir / "forbidden"
    process.run("mount", "--bind", "--make-shared", container.host, container.host)
    shared.mkdir()
    (forbidden / "secret").mkdir(parents=True)
    container.add_hook("--allow-host-dir", container.host)
    container.config["annotations"] = {"nssup.share": f"{shared}:/parent/shared"}
    log = rig.logs / "container"
    process.run("sh", "-c", 'exec "$@" >>"$0" 2>&1', log, *container.runtime, "create",
                "--bundle", container.write().bundle, container.name)
    secret = container.inside("/parent/shared/secret")

    # Any program in the container could do all this.
    shared.rename(container.host / "moved")
    shared.symlink_to(forbidden)
    (container.rootfs / "parent").rename(container.rootfs / "moved")
    process.run(*container.runtime, "start", container.name, status=None)
    wait_for(lambda: not nssup_processes(), "the hook's work to end")
    assert not secret.exists()
    assert f"'{shared}' is a symbolic link" in log.read_text()


def test_options_that_would_do_nothing_are_refused(rig):
    container = Plain(rig)
    for option, message in [("--restart=always", "a hook does not take --restart"),
                            ("--profile=default", "give --profile to 'nssup package oci'")]:
        container.add_hook(*ROOTS, option)
        assert message in container.write().launch(status=1).splitlines()[-1]


def test_an_option_beats_an_annotation_which_beats_a_variable(rig):
    container = Plain(rig)
    container.write().launch()
    rig.nssup("hook", "--owner", "1", *ROOTS, env={"NSSUP_FS_GROUP": "3"},
              input=state_of(container, annotations={"nssup.owner": "2", "nssup.fs-group": "2"}))
    found = container.on_host(TARGETS).stat()
    assert (found.st_uid, found.st_gid) == (1, 2)


def test_a_process_outside_the_bundle_is_left_alone(rig):
    container, other = Plain(rig), Plain(rig, "other")
    container.write()
    other.write().launch()
    for status in "creating", "running":
        state = state_of(other, status, bundle=str(container.bundle))
        assert "is not in the container whose root is" in rig.nssup(
            "hook", *ROOTS, input=state, status=1).stderr
    assert process.is_alive(other.pid) and not os.listdir(other.host)


GOOD = {"ociVersion": "1.0.2", "id": "c", "status": "creating", "pid": 1, "bundle": "/absent"}


def hook(text, *options, **more):
    return process.run(build.nssup(), "hook", *options, input=text, **more)


def test_a_container_that_asks_for_nothing_is_ignored():
    state = json.dumps({**GOOD, "annotations": {"other": "x", "nssup.share": ""}})
    done = hook("\ufeff" + state + "\r\n", "--allow-host-dir", "/srv", "--fs-group", "9",
                env={"CSI_ENDPOINT": "/run/csi.sock"})
    assert done.stdout + done.stderr == ""


def test_malformed_input_gets_a_clear_error():
    for state, message in [
        ("", "it is empty"),
        ('{"id": "c"', "it is not JSON: line 1"),
        ("[" * 100000, "it is not JSON"),
        ("[]", "it is not a JSON object"),
        (json.dumps(GOOD) + "\0", "it is not JSON"),
        ('{"pid": 1, "pid": 2}', "duplicate object key"),
        (" " * (17 << 20), "limit"),
        ({"id": 7}, "'id' is missing, empty or not text"),
        ({"bundle": ""}, "'bundle' is missing"),
        ({"status": "paused"}, "'status': 'paused' is not one of"),
        ({"annotations": []}, "'annotations' is not an object"),
        *(({"pid": pid}, "'pid' is missing or not a process id")
          for pid in (None, "1", 0, -1, 1.5, 2**32 + 1, 10**30)),
        ({}, "cannot open '/absent/config.json'"),
    ]:
        text = state if isinstance(state, str) else json.dumps({**GOOD, **state})
        assert message in hook(text, *ROOTS, status=2).stderr


def test_the_supervisors_log_has_a_limit(rig):
    container = Plain(rig)
    container.write().launch()
    rig.nssup("hook", *container.supervision, input=state_of(container))
    log, limit = rig.state_dir / "log", 4 << 20
    wait_for(log.exists, "the log")
    os.truncate(log, limit)
    rig.nssup("hook", *container.supervision, input=state_of(container, "stopped"))
    assert log.stat().st_size < limit <= (rig.state_dir / "log.previous").stat().st_size
