"""Each finding of `nssup doctor` on a host or in a container, provoked."""

import errno
import json
import os
import socket

import pytest

from selftests.rig import build, mounts, process
from selftests.rig.kubernetes import empty_node, stand_in, write
from selftests.rig.outside import ROOTS, STAGING, TARGETS, Plain
from selftests.rig.syscalls import without
from selftests.rig.wait import wait_for

UUID = "0b9cbf3e-5a51-4c0c-9d0e-7f1d2a3b4c5d"
# These depend on the machine, or on the scratch directory being a tmpfs.
BACKGROUND = {"capability-missing", "kernel-feature", "private-dev", "state-volatile"}


class Report:
    def __init__(self, done):
        assert done.returncode in (0, 1), done.stderr
        vars(self).update(json.loads(done.stdout))
        assert self.healthy == (done.returncode == 0)
        assert self.healthy == all(found["severity"] != "error" for found in self.findings)
        assert all(found["problem"] and found["remedy"] for found in self.findings)
        self.summary = {(found["id"], found["subject"]) for found in self.findings
                        if found["id"] not in BACKGROUND}

    def one(self, kind, subject=None):
        [found] = [found for found in self.findings
                   if found["id"] == kind and (subject is None or found["subject"] == str(subject))]
        return found

    def has(self, kind):
        return any(found["id"] == kind for found in self.findings)


def doctor(rig, *options, prefix=(), **more):
    return Report(process.run(*prefix, build.nssup(), "doctor", "--json", *options, status=None,
                              env={"NSSUP_STATE_DIR": rig.state_dir}, **more))


def fuse(rig, path):
    """Mounts a FUSE filesystem, and returns its daemon."""
    source = rig.dir / "source"
    source.mkdir(exist_ok=True)
    path.mkdir()
    daemon = rig.spawn("bindfs", "-f", source, path)
    daemon.wait_until(lambda: mounts.at(path), "the mount")
    os.statvfs(path)
    return daemon


def test_a_healthy_node_and_its_troubles(rig):
    rig.start()
    volume = rig.csi.create()
    rig.csi.up(volume)
    before = mounts.table(), (rig.state_dir / "checkpoint").read_bytes()
    report = doctor(rig, "--listen", rig.socket)
    assert (report.healthy, report.summary, report.systemd_unit) == (True, set(), None)
    assert (mounts.table(), (rig.state_dir / "checkpoint").read_bytes()) == before

    private = str(rig.state_dir / "plugin/csi.sock")
    with rig.plugin.quirk("not_ready"):
        assert doctor(rig).summary == {("plugin-not-ready", private)}
    with rig.plugin.fail("Probe", "UNIMPLEMENTED", times=None):
        assert doctor(rig, "--listen", rig.socket).summary == set()
    with rig.plugin.gate("Probe", times=None):
        assert ("plugin-silent", private) in doctor(rig, "--worker-timeout", "300ms").summary

    process.freeze(rig.server.pid)
    assert ("status-unknown", str(rig.state_dir)) in doctor(rig, "--worker-timeout=300ms").summary

    rig.server.kill()
    elsewhere = doctor(rig, prefix=["unshare", "--mount", "sh", "-c",
                                    'mount -t tmpfs other "$0" && exec "$@"', rig.target_root])
    assert "--pid" in elsewhere.one("volume-unhealthy")["remedy"]
    mounts.unmount(volume.target)
    mounts.set_propagation(rig.target_root, "private")
    assert doctor(rig).summary == {("volume-unhealthy", volume.id),
                                   ("root-not-shared", str(rig.target_root))}

    damaged = bytearray(before[1])
    damaged[damaged.index(volume.id.encode())] ^= 1
    (rig.state_dir / "checkpoint").write_bytes(damaged)
    assert doctor(rig).has("checkpoint-damaged")
    assert (rig.state_dir / "checkpoint").read_bytes() == damaged


@pytest.mark.parametrize("long_for", ["both", "the doctor"])
def test_the_plugin_is_probed_where_the_state_directory_is_too_long_for_a_socket(rig, long_for):
    long = rig.dir / ("long" * 30)
    rig.start("--state-dir", long if long_for == "both" else rig.state_dir)
    if long_for == "the doctor":
        long.mkdir()
        mounts.bind(rig.state_dir, long)
    with rig.plugin.quirk("not_ready"):
        assert doctor(rig, "--state-dir", long).has("plugin-not-ready")


def test_a_plugin_that_never_answers(rig):
    options = ("--target-root", rig.target_root, "--worker-timeout", "300ms")
    silent = {("plugin-silent", str(rig.socket))}
    assert doctor(rig, *options, "--plugin-socket", rig.socket).summary == silent
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(rig.socket))
        listener.listen()
        assert doctor(rig, *options, "--listen", f"unix://{rig.socket}").summary == silent
    assert not rig.state_dir.exists()

    rig.socket.unlink()
    rig.start(command=["sleep", "600"], wait="listening")
    wait_for(lambda: process.accepts(rig.state_dir / "control"), "the control socket")
    assert doctor(rig).summary == {("plugin-silent", str(rig.state_dir))}


@pytest.mark.parametrize("error, word", [(errno.ENOSYS, "missing"), (errno.EPERM, "refused")])
@pytest.mark.needs("alter", "enter")
def test_kernel_features(rig, error, word):
    calls = ["seccomp", "open_tree", "move_mount", "pidfd_open", "openat2", "mount_setattr"]
    report = doctor(rig, prefix=without(",".join(calls), error))
    assert all(word in report.one("kernel-feature", call)["problem"] for call in calls)
    assert not report.healthy
    assert not doctor(rig).has("kernel-feature")


@pytest.mark.parametrize("call, word", [("landlock_create_ruleset", "Landlock"),
                                        ("pidfd_getfd", "pidfd_getfd")])
@pytest.mark.needs("broker", "enter")
def test_what_the_broker_needs_of_the_kernel(rig, call, word):
    prefix = without(call)
    report = doctor(rig, "--profile", "strict", prefix=prefix)
    assert word in report.one("kernel-feature", "strict")["problem"] and not report.healthy
    assert not doctor(rig, "--profile", "default", prefix=prefix).has("kernel-feature")
    assert not doctor(rig, "--profile", "strict").has("kernel-feature")


def test_piped_input_is_not_dropped_in_silence(rig):
    assert "nssup doctor -'" in rig.nssup("doctor", input="{}", status=None).stderr


@pytest.mark.needs("alter", "enter")
def test_capabilities(rig):
    report = doctor(rig, prefix=["setpriv", "--bounding-set=-sys_admin,-chown,-mknod",
                                 "--inh-caps=-all"])
    assert [report.one("capability-missing", f"CAP_{name}")["severity"]
            for name in ("SYS_ADMIN", "CHOWN", "MKNOD")] == ["error", "warning", "warning"]
    assert not report.has("kernel-feature")
    assert not doctor(rig, "--profile", "unconfined").has("capability-missing")
    assert "absent" in doctor(rig, "--profile", "absent").one("check-failed")["problem"]


def test_private_dev(rig):
    mounts.tmpfs("/dev")
    report = doctor(rig, "--target-root", rig.target_root, stdin=None)
    assert "bind the host's /dev" in report.one("private-dev")["remedy"]
    assert report.summary == set()
    mounts.mount("devtmpfs", "/dev", "devtmpfs")
    assert not doctor(rig, "--target-root", rig.target_root).has("private-dev")


def test_propagation_in_a_container(rig):
    mounts.replace_root()
    mounts.tmpfs("/data/published")
    assert doctor(rig).one("no-roots")["severity"] == "warning"
    found = doctor(rig, "--orchestrator", "swarm").one("root-not-shared")
    assert found["subject"] == "/data/published"
    assert "private mount" in found["problem"] and "propagatedMount" in found["remedy"]
    report = doctor(rig, "--orchestrator", "nomad")
    assert "root filesystem" in report.one("root-not-shared")["problem"]

    slave = rig.dir / "slave"
    slave.mkdir()
    mounts.bind(rig.target_root, slave)
    mounts.set_propagation(slave, "slave")
    mounts.set_propagation(rig.staging_root, "private")
    before = mounts.table()
    report = doctor(rig, "--target-root", slave, "--staging-root", rig.staging_root, "--fix")
    assert "slave mount" in report.one("root-not-shared", slave)["problem"]
    assert "only on the host" in report.one("root-not-shared", slave)["remedy"]
    assert report.one("root-not-shared", rig.staging_root)["severity"] == "warning"
    assert mounts.table() == before and not os.path.exists("/local")


@pytest.mark.needs("enter", "clone")
def test_a_container_from_its_host(rig):
    container = Plain(rig).write()
    container.launch()
    options = ("--pid", container.pid, *ROOTS)
    report = doctor(rig, *options, "--fix")
    assert (report.examined, report.summary) == ("container", {("root-not-shared", str(TARGETS))})
    assert "private mount" in report.one("root-not-shared")["problem"]
    container.run("mount", "--make-rshared", "/csi")
    assert "not with the host" in doctor(rig, *options).one("root-not-shared")["problem"]

    rig.nssup("prepare", *options, *container.share)
    assert doctor(rig, *options).summary == set()
    rig.start_plugin(socket=container.host / "csi.sock")
    fuse(rig, container.on_host(STAGING / "dead")).kill()
    assert doctor(rig, *options, "--plugin-socket", "/csi/csi.sock").summary == {
        ("dead-mount", str(STAGING / "dead"))}
    assert doctor(rig, *options, "--plugin-socket", "/csi/absent.sock").has("plugin-silent")

    weak = rig.spawn("unshare", "--mount", "setpriv", "--bounding-set=-sys_admin",
                     "--inh-caps=-all", "sh", "-c", "echo ready; exec sleep 600")
    weak.wait_log("ready")
    report = doctor(rig, "--pid", weak.pid, "--profile", "default")
    found = report.one("capability-missing", "CAP_SYS_ADMIN")
    assert found["problem"].startswith("the plugin lacks")
    weak.kill()
    assert str(weak.pid) in rig.nssup("doctor", "--pid", weak.pid, status=None).stderr


def test_fix_mends_the_host(rig):
    holder = mounts.tmpfs(rig.dir / 'a "100%" $disk')
    options = ("--host", "--target-root", holder / "pods", "--staging-root", holder / "plugins")
    before = mounts.table()
    report = doctor(rig, *options)
    assert report.one("root-not-shared")["mount_point"] == str(holder)
    assert (report.examined, report.healthy, report.systemd_unit) == ("host", False, None)
    rig.nssup("doctor", *options, env={"NSSUP_FIX": "true"}, status=1)
    powerless = doctor(rig, *options, "--fix",
                       prefix=["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-all"])
    assert "--fix failed" in powerless.one("root-not-shared")["remedy"]
    assert mounts.table() == before

    text = rig.nssup("doctor", *options, "--fix").stdout
    assert "fixed root-not-shared: " in text
    assert (f'ExecStart=/bin/mount --make-rshared "{rig.dir}/a \\x22100%%\\x22 $$disk"\n'
            "\n[Install]") in text
    assert mounts.propagation(holder) == "shared"
    assert len(mounts.table()) == len(before) and list(holder.iterdir()) == []
    assert doctor(rig, *options, "--fix").summary == set()


def test_a_bare_host_with_a_private_root(rig):
    empty_node()
    assert doctor(rig, "--host").one("root-not-shared")["mount_point"] == "/"
    report = doctor(rig, "--host", "--fix")
    assert report.one("root-not-shared")["severity"] == "fixed"
    assert '--make-rshared "/"\n' in report.systemd_unit
    assert mounts.propagation("/") == mounts.propagation("/var/lib") == "shared"

    # As `ip netns` leaves it.
    os.mkdir("/run/netns")
    mounts.bind("/run/netns", "/run/netns")
    report = doctor(rig, "--host")
    assert report.one("nested-shared", "/run/netns")["severity"] == "warning"
    assert not report.has("root-not-shared")


def test_nested_shared_mounts(rig):
    inner, files, target = (rig.target_root / name for name in ("plugins", "files", "target"))
    for path in (inner, files, target):
        path.mkdir()
    mounts.bind(files, target)
    assert doctor(rig, "--target-root", rig.target_root).summary == set()

    mounts.bind(inner, inner)
    for root in (rig.target_root, inner / "below"):
        assert doctor(rig, "--target-root", root).summary == {("nested-shared", str(inner))}
    # What the finding warns of: one mount becomes two.
    (inner / "volume").mkdir()
    mounts.mount("tmpfs", inner / "volume", "tmpfs")
    assert len(mounts.at(inner / "volume")) == 2


def test_dead_hung_and_stacked_mounts(rig):
    dead, hung, stacked = (rig.target_root / name for name in ("dead", "hung", "stack\ned"))
    fuse(rig, dead).kill()
    process.freeze(fuse(rig, hung).pid)
    copy = rig.target_root / "copy"
    copy.mkdir()
    mounts.bind(dead, copy)
    stacked.mkdir()
    for _ in range(3):
        mounts.bind(rig.dir / "source", stacked)
        mounts.set_propagation(stacked, "private")
    mounts.tmpfs(rig.target_root / "fine")

    report = doctor(rig, "--target-root", rig.target_root)
    assert report.summary == {("dead-mount", str(dead)), ("dead-mount", str(copy)),
                              ("hung-mount", str(hung)), ("stacked-mount", str(stacked))}
    assert "has 3 mounts" in report.one("stacked-mount")["problem"]
    text = rig.nssup("doctor", "--target-root", stacked, status=1).stdout
    assert "stack\\ned' has 3" in text and "stack\ned" not in text


def test_a_root_behind_a_hung_mount(rig):
    process.freeze(fuse(rig, rig.dir / "hung").pid)
    report = doctor(rig, "--target-root", rig.dir / "hung/pods", "--worker-timeout", "100ms",
                    "--plugin-socket", rig.socket)
    assert report.summary >= {("check-hung", "roots"), ("plugin-silent", str(rig.socket))}
    assert ("check-hung", "mounts") not in report.summary


def test_where_the_state_is_kept(rig):
    roots = ("--target-root", rig.target_root, "--staging-root", rig.staging_root)
    assert "reboot" in doctor(rig, *roots).one("state-volatile")["problem"]
    assert doctor(rig, *roots, "--state-dir", rig.target_root / "state").has("nested-directories")

    beside = (*roots, "--listen", rig.dir / "csi/csi.sock", "--state-dir", rig.dir / "csi/state")
    assert doctor(rig, *beside, "--orchestrator", "nomad").has("state-deleted")
    assert not doctor(rig, *beside, "--orchestrator", "mesos").has("state-deleted")

    rig.state_dir.mkdir()
    for source, who in ((f"pods/{UUID}/volumes/kubernetes.io~empty-dir/state", "kubelet"),
                        (f"nomad/alloc/{UUID}/plugin/local", "Nomad")):
        (rig.dir / source).mkdir(parents=True)
        mounts.bind(rig.dir / source, rig.state_dir)
        assert who in doctor(rig, *roots).one("state-deleted")["problem"]
        mounts.unmount(rig.state_dir)


def test_kubelets_root_on_the_host(rig):
    empty_node()
    mounts.set_propagation("/var/lib", "shared")
    real = "/var/lib/k0s/kubelet"
    kubelet = stand_in(rig, "kubelet", "--v=1", "--root-dir", f"{real}/")
    report = doctor(rig, "--orchestrator", "kubernetes")
    assert (report.examined, report.summary) == ("host", {("kubelet-root", real)})
    assert f"--target-root {real}/pods" in report.one("kubelet-root")["remedy"]
    assert doctor(rig, "--orchestrator=kubernetes", "--target-root", f"{real}/pods").healthy

    mounts.tmpfs(real)
    assert doctor(rig).summary == {("root-not-shared", real)}
    kubelet.kill()
    stand_in(rig, "kubelet")
    assert doctor(rig, "--orchestrator", "kubernetes").summary == set()


def test_kubelets_root_from_a_pod(rig):
    empty_node()
    host = mounts.tmpfs(rig.dir / "host", "shared")
    mounts.bind(write(host / f"var/lib/k0s/kubelet/pods/{UUID}/etc-hosts", ""),
                write("/etc/hosts", ""))
    for path in (host / "var/lib/kubelet", "/var/lib/kubelet"):
        os.makedirs(path)
    mounts.bind(host / "var/lib/kubelet", "/var/lib/kubelet")
    assert doctor(rig, "--orchestrator", "kubernetes").summary == {
        ("kubelet-root", "/var/lib/k0s/kubelet")}

    mounts.unmount("/var/lib/kubelet")
    mounts.bind(host / "var/lib/k0s/kubelet", "/var/lib/kubelet")
    assert doctor(rig, "--orchestrator", "kubernetes").summary == set()


@pytest.mark.parametrize("driver, profile, lacking", [
    ("smb.csi.k8s.io", "default", "CAP_DAC_READ_SEARCH"), ("smb.csi.k8s.io", "smb", None),
    ("iscsi.csi.k8s.io", "default", "CAP_SYS_CHROOT")])
def test_doctor_knows_what_a_driver_needs(rig, driver, profile, lacking):
    rig.start("--profile", profile, plugin=["--name", driver])
    report = doctor(rig)
    assert report.has("driver-capability") == bool(lacking)
    if lacking:
        found = report.one("driver-capability", driver)
        assert lacking in found["problem"]
        assert f"--profile {driver.split('.')[0]}," in found["remedy"]
