"""Scenarios that make nssup show its options, JSON and metrics, as one line for each fact."""

import json
import re
import signal
import subprocess

from selftests.plugin import kernel
from selftests.rig import build, mounts, process, wait_for
from selftests.rig.container import Container
from selftests.rig.kubernetes import empty_node, stand_in, write
from selftests.rig.sidecars import PORT, Metrics, Registry
from selftests.rig.volumes import kill_daemons, shut_down, signal_daemons, wait_idle, with_canary

from . import checkpoint, samples

# The keys and labels whose values are words of the interface.
ENUMERATED = {"action", "code", "examined", "health", "kernel", "kind", "le", "level", "method",
              "op", "orchestrator", "outcome", "result", "severity", "state", "step", "type",
              "user"}

# Each gets as far as reading its variables, and changes nothing.
HARMLESS = {"run": [], "status": [], "recover": ["--force"], "logs": [], "volume": ["none", "x"],
            "doctor": ["/absent"], "flexvolume": ["none"], "own": ["/absent"], "prepare": [],
            "hook": [], "policy": ["none"], "package": ["none"]}


def facts(value, path, key=None):
    """Such as "status.volumes[].busy bool" and "status.volumes[].health = ok"."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from facts(member, f"{path}.{name}", name)
    elif isinstance(value, list):
        yield f"{path} list"
        for item in value:
            yield from facts(item, f"{path}[]")
    elif isinstance(value, str) and key in ENUMERATED:
        yield f"{path} = {value}"
    else:
        yield f"{path} {'null' if value is None else type(value).__name__}"


def ask(rig, command, *words):
    done = rig.nssup(command, "--json", *words, status=None)
    assert done.stdout, done.stderr
    return list(facts(json.loads(done.stdout), command))


def options(rig):
    names = set()
    for command, words in HARMLESS.items():
        text = rig.nssup(command, "--help").stdout.split("Options:")[1].split("\n\n")[0]
        rows = re.findall(r"^  --([\w-]+)( [A-Z\[]\S*)?(.*(?:\n   .*)*)", text, re.M)
        for name, value, meaning in rows:
            yield f"{command} --{name}{' VALUE' if value else ''}"
            meaning = " ".join(meaning.split()).replace("| ", "|")
            if value == " WORD":
                for choice in re.search(r": (\S+\|\S+)", meaning)[1].split("|"):
                    yield f"{command} --{name} = {choice}"
            if default := re.search(r"\(default: (\S+)\)$", meaning):
                yield f"{command} --{name} defaults to {default[1]}"
        names |= {name for name, _, _ in rows}
        # nssup answers a variable in the wrong case with its true name.
        misspelt = {f"nssup_{name.replace('-', '_')}": "x" for name, _, _ in rows}
        done = rig.nssup(command, *words, env=misspelt, status=None, stdin=subprocess.DEVNULL)
        for variable in re.findall(r"did you mean (NSSUP_\w+)", done.stderr):
            yield f"{command} ${variable}"

    for name in names:
        config = write(rig.dir / "config.yaml", f"{name}:\n")
        if rig.nssup("policy", "list", "--config", config, status=None).returncode == 0:
            yield f"config key {name}"
        variable = f"NSSUP_{name.upper().replace('-', '_')}"
        if variable in rig.nssup("policy", "list", env={variable: "?"}, status=None).stderr:
            yield f"${variable} is checked"


def lifecycle(rig):
    """Every state that a crash can leave, and the step that follows it."""
    checkpoint.move_roots(rig)
    samples.managed(rig)
    rig.server.kill()
    log = write(rig.dir / "log", (rig.state_dir / "checkpoint").read_bytes())
    for data in checkpoint.prefixes(log):
        checkpoint.install(rig, data)
        yield from ask(rig, "status")
        yield from ask(rig, "recover", "--dry-run")


def volume_verbs(rig):
    rig.start(plugin=["--require-attach"])
    for verb, *words in (["create", "--parameter", "kind=dir"], ["attach"],
                         ["publish", "--target", rig.target_root / "data"], ["unpublish"],
                         ["detach"], ["delete"]):
        yield from ask(rig, "volume", verb, "data", *words)
    yield from ask(rig, "status")


def recovery(rig):
    rig.start()
    stacked, lost, untidy = (with_canary(rig, name) for name in "abc")
    replaced = with_canary(rig, "d", fs_type="ext4")
    (untidy.staging / "left").touch()
    rig.csi.down(untidy)
    (rig.target_root / "unknown").mkdir()
    mounts.bind(lost.staged, rig.target_root / "unknown")
    unanswered = rig.csi.create("e")
    rig.csi.stage(unanswered)
    rig.plugin.fail("NodePublishVolume", when="after")
    assert rig.csi.publish(unanswered, wait=False).exception()
    rig.server.kill()

    mounts.bind(stacked.target, stacked.target)
    for volume in lost, replaced:
        mounts.unmount(volume.target)
    mounts.tmpfs(replaced.target)
    yield from ask(rig, "status")
    yield from ask(rig, "recover")
    yield from ask(rig, "recover", "--forget", "--dry-run", lost.id)
    rig.start_plugin()
    rig.plugin.fail("NodePublishVolume", volume=lost, times=None)
    yield from ask(rig, "recover", "--force", lost.id, replaced.id, "--plugin-socket", rig.socket)
    yield from ask(rig, "status")

    # From a namespace that does not see the roots.
    script = f'umount -l {rig.staging_root} {rig.target_root}; exec "$@"'
    done = process.run("unshare", "-m", "sh", "-c", script, "sh", build.nssup(), "status", "--json",
                       "--state-dir", rig.state_dir, status=1)
    yield from facts(json.loads(done.stdout), "status")


def faulty(rig):
    rig.start("--heal", "off", "--probe", "none")
    dead, hung = (with_canary(rig, name, kind="fuse") for name in ("dead", "hung"))
    with_canary(rig, "sound")
    failing = with_canary(rig, "failing", fs_type="xfs")
    shut_down(failing.target)
    kill_daemons(rig, dead)
    signal_daemons(rig, hung, signal.SIGSTOP)
    rig.server.kill()
    yield from ask(rig, "status")
    yield from ask(rig, "recover", "--dry-run")


def workload(rig):
    """One that a heal does not reach."""
    supervisor = rig.start()
    volume = with_canary(rig, kind="fuse")
    container = Container(rig, "workload")
    container.bind(volume.target, "/data", "rprivate")
    container.start("sh", "-c", "echo ready; exec sleep infinity", wait=None).wait_log("ready")
    rig.server = supervisor
    kill_daemons(rig, volume)
    wait_for(lambda: wait_idle(rig)["volumes"][0]["needs_restart"], "the workload to be listed")
    yield from (fact for fact in ask(rig, "status") if "needs_restart" in fact)
    yield from (fact for fact in ask(rig, "doctor", "--pid", container.pid) if "examined" in fact)


def ownership(rig):
    hold = rig.faults.hold("own.sync*")
    rig.start("--fs-group", "9")
    volume = rig.csi.create(fs_type="ext4")
    rig.csi.stage(volume)
    rig.csi.publish(volume, wait=False)
    hold.wait()
    rig.server.kill()
    hold.release()
    yield from ask(rig, "status")
    yield from ask(rig, "recover", "--dry-run")

    tree = mounts.tmpfs(rig.dir / "tree")
    yield from ask(rig, "own", tree, "--fs-group", "9")
    yield from ask(rig, "own", tree, "--fs-group", "9", "--fs-group-change", "OnRootMismatch")
    mounts.mount(None, tree, flags=kernel.MS_REMOUNT | kernel.MS_BIND | kernel.MS_RDONLY)
    yield from ask(rig, "own", tree, "--fs-group", "10")


def doctor(rig):
    root = mounts.tmpfs(rig.dir / "private") / "pods"
    # Which other findings there are depends on the machine.
    for words in [], ["--fix"]:
        report = json.loads(rig.nssup("doctor", "--json", "--host", "--target-root", root, *words,
                                      status=None).stdout)
        report["findings"] = [one for one in report["findings"] if one["id"] == "root-not-shared"]
        yield from facts(report, "doctor")
    objects = write(rig.dir / "objects.json", '{"kind": "Node", "metadata": {"name": "one"}}')
    yield from ask(rig, "doctor", objects)


def flexvolume(rig):
    empty_node()
    stand_in(rig, "kubelet")
    stand_in(rig, "kube-controller-manager")
    directory = rig.dir / "drivers"
    driver = write(rig.dir / "driver", '#!/bin/sh\necho \'{"status": "Success"}\'\n')
    (directory / "a~absent").mkdir(parents=True)
    write(directory / "a~plain/plain", "")
    for words in ["check"], ["install", "a/b", driver], ["list"], ["remove", "a/b"]:
        yield from ask(rig, "flexvolume", *words, "--dir", directory)


def policy(rig):
    for line in rig.nssup("policy", "list").stdout.splitlines():
        name = line.split()[0]
        yield f"profile {name}"
        for words in [], ["--security-context"]:
            yield from facts(json.loads(rig.nssup("policy", "export", name, *words).stdout),
                             "policy")


def monitoring(rig):
    registry = Registry(rig)
    rig.start("--http-endpoint", PORT, "--registration-dir", registry.dir, "--log-format", "json",
              "--log-level", "debug")
    registry.register()
    rig.csi.down(rig.csi.up(rig.csi.create()))
    metrics = Metrics()
    yield from re.findall(r"^# (TYPE .*)", metrics.page, re.M)
    for sample in metrics.samples:
        yield f"{sample.name}{{{','.join(sorted(sample.labels))}}}"
        yield from facts(sample.labels, sample.name)

    log = rig.server.log + rig.nssup("recover", "--force", "--log-format", "json", status=2,
                                     env={"nssup_prune": "x"}).stderr
    for line in re.findall(r"^\{.*", log, re.M):
        yield from facts(json.loads(line), "log")


SCENARIOS = {scenario.__name__: scenario for scenario in (
    options, lifecycle, volume_verbs, recovery, faulty, workload, ownership, doctor, flexvolume,
    policy, monitoring)}


def observe(rig, name):
    rig.use_default_profile()
    return sorted(set(SCENARIOS[name](rig)))
