"""`nssup policy`, and the log of refused calls."""

import json
import re

import pytest
import yaml

from selftests.rig import build, run
from selftests.rig.strict import Strict

BUILT_IN = sorted(path.stem for path in (build.TOP / "policy/profiles").glob("*.yaml"))
STRICT = "version: 1\nextends: strict\n"


def policy(*arguments, **options):
    return run(build.nssup(), "policy", *arguments, **options)


def without_comments(text):
    return re.sub(r"^ *#.*\n", "", text, flags=re.M)


def test_list_names_every_profile():
    assert [line.split()[0] for line in policy("list").stdout.splitlines()] == BUILT_IN
    assert {*"default strict unconfined block fuse nfs smb iscsi".split()} <= {*BUILT_IN}


@pytest.mark.parametrize("name", BUILT_IN)
def test_show_writes_a_profile_that_means_the_same(name, tmp_path):
    shown = tmp_path / f"{name}.yaml"
    shown.write_text(policy("show", name).stdout)
    assert "extends:" not in shown.read_text() and re.search(r"# <\w+>:\d+", shown.read_text())
    assert policy("check", shown).stdout == "ok\n"
    assert without_comments(policy("show", shown).stdout) == without_comments(shown.read_text())
    for options in ([], ["--security-context"]):
        assert policy("export", shown, *options).stdout == policy("export", name, *options).stdout


def test_show_keeps_text_as_text(tmp_path):
    odd = '/a "b"\\, #c]: \n\u00e9'
    source, shown = tmp_path / "odd\n.yaml", tmp_path / "shown.yaml"
    source.write_text(json.dumps({"version": 1, "extends": "strict", "description": odd, "broker": {
        "directories": [{"allow": odd, "reason": odd}]}}))
    shown.write_text(policy("show", source).stdout)
    assert shown.read_text().count(json.dumps(odd, ensure_ascii=False)) == 3
    assert without_comments(policy("show", shown).stdout) == without_comments(shown.read_text())


@pytest.mark.parametrize("text, complaint", [
    ("syscalls:\n- {allow: mont, reason: x}", ":4: unknown system call 'mont'"),
    ("capabilities:\n- {allow: SYS_ADMIN, reason: x}", ":4: CAP_SYS_ADMIN would get round"),
    ("capabilities:\n- {allow: MKNOD, reason: x}", ":4: CAP_MKNOD would get round"),
    ("syscalls:\n- {allow: unshare, reason: x}", ":4: unshare could make a user namespace"),
    ("syscalls:\n- {allow: clone3, reason: x}", ":4: clone3 could make a user namespace"),
    ("syscalls:\n- {allow: clone, when: {arg: 0, equals: 0x10000000}, reason: x}",
     ":4: clone could make a user namespace"),
    ("syscalls:\n- deny: sendmsg", ":4 restricts sendmsg"),
    ("broker: maybe", ":3: 'broker' must be true or false"),
    ("broker:\n  volumes: []", ":4: unknown key 'volumes'"),
    ("broker:\n  ioctls: [{allow: shrink, reason: x}]", ":4: unknown name 'shrink' in 'ioctls'"),
    ("broker:\n  flags: [{allow: exec, reason: x}]", ":4: unknown name 'exec' in 'flags'"),
    ("broker:\n  filesystems: [{allow: all, reason: x}]", ":4: unknown name 'all'"),
    ("broker:\n  filesystems: [{allow: btrfs}]", ":4: a rule that allows something needs"),
    ("broker:\n  devices: [{allow: /dev/sda, reason: x}]", "without /dev/"),
    ("broker:\n  devices: [{deny: loop0}]", ":4: 'deny' takes back an inherited grant"),
    ("broker:\n  directories: [{allow: data, reason: x}]", "it is not absolute"),
    ("broker:\n  directories: [{allow: /" + "x/" * 1100 + ", reason: x}]", "more than 2048 bytes"),
], ids=lambda value: value[:30])
def test_check_names_the_fault(tmp_path, text, complaint):
    (tmp_path / "p.yaml").write_text(STRICT + text + "\n")
    done = policy("check", tmp_path / "p.yaml", status=2)
    assert complaint in done.stderr and "p.yaml:" in done.stderr


def test_a_file_as_windows_saves_it_and_leaving_the_broker(tmp_path):
    path = tmp_path / "p.yaml"
    text = "\ufeff" + STRICT + "Broker:\n  HotPlug: True\n  Filesystems:\n  - Deny: XFS\n"
    path.write_bytes(text.replace("\n", "\r\n").encode())
    shown = policy("show", path).stdout
    assert "hotplug: true" in shown and '["ext4"]' in shown
    path.write_text(STRICT + "broker: false\ncapabilities: [{allow: SYS_ADMIN, reason: x}]\n")
    assert "broker:" not in policy("show", path).stdout


def test_wrong_usage():
    for words in (["frob"], ["list", "x"], ["show", "nothing"], ["learn"], ["show", "--", "true"]):
        assert policy(*words, status=2).stderr.count("\n") == 1


def test_export():
    seccomp = json.loads(policy("export", "strict", "--state-dir", "/nowhere/state").stdout)
    assert seccomp["listenerPath"] == "/nowhere/state/seccomp.sock"

    def actions(name, request=0):
        return [entry["action"] for entry in seccomp["syscalls"] if name in entry["names"]
                and all(request & test["value"] == test["valueTwo"]
                        for test in entry.get("args", []))]

    freeze = 0xC0045877
    for found in (actions("mount"), actions("umount2"), actions("ioctl", freeze | 1 << 40)):
        assert found == ["SCMP_ACT_NOTIFY"]
    for bit in range(32):
        assert actions("ioctl", freeze ^ 1 << bit) == ["SCMP_ACT_ALLOW"]
    assert json.loads(policy("export", "strict", "--security-context").stdout) == {
        "privileged": False, "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"], "add": ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"]},
        "seccompProfile": {"type": "Localhost", "localhostProfile": "nssup/strict.json"}}


def test_the_log_gives_the_line_that_allows_a_refused_call(rig):
    def attempt(profile, status):
        return rig.nssup("run", "--restart", "never", "--listen", rig.socket, "--profile", profile,
                         "--", "setarch", "-R", "true", status=status).stderr

    log = attempt("default", status=1)
    assert "refused the plugin the system call personality, with ENOSYS (<default>:" in log
    extended = rig.dir / "extended.yaml"
    extended.write_text("version: 1\nextends: default\n" + re.search(r"add '(.*)'", log)[1])
    assert "refused" not in attempt(extended, status=0)


def test_refusals_hold_where_the_kernel_gives_no_second_listener(rig):
    def nssup(name):
        return ["run", "--restart", "never", "--listen", rig.dir / f"{name}.sock",
                "--state-dir", rig.dir / name, "--profile"]

    outer = rig.dir / "outer.yaml"
    outer.write_text("version: 1\nextends: unconfined\nsyscalls: [{deny: acct}]\n")
    done = rig.nssup(*nssup("outer"), outer, "--", build.nssup(), *nssup("inner"), "default", "--",
                     "unshare", "--user", "true", status=1)
    assert "Operation not permitted" in done.stderr and "refused" not in done.stderr


@pytest.mark.needs("broker")
def test_learn_writes_what_the_plugin_needs_and_no_more(rig):
    def work():
        volumes = [rig.csi.create("one"), rig.csi.create("two"), rig.csi.create(fs_type="ext4")]
        for volume in volumes:
            rig.csi.down(rig.csi.up(volume))
            rig.csi.delete(volume)

    learnt = rig.dir / "learnt.yaml"
    command = [build.nssup(), "policy", "learn", learnt, "--from-scratch", "--profile", "strict",
               "--listen", rig.socket, "--state-dir", rig.state_dir,
               "--staging-root", rig.staging_root, "--target-root", rig.target_root,
               "--", *rig.plugin.command()]
    rig.serve(*command)
    work()
    assert rig.server.stop() == 0
    text = learnt.read_text()
    assert f'["{rig.plugin.data_dir}/volumes"]' in text and '["ext4"]' in text
    assert "when: {arg: 0" in text
    assert not re.search(r"\b(xfs|trim|CAP_SYS_ADMIN|semget|inotify_init)\b", text)
    assert "File exists" in run(*command, status=2).stderr and learnt.read_text() == text

    plugin = Strict(rig).start(profile=learnt)
    work()
    assert plugin.refusals() == []
    assert plugin("libc('inotify_init1', 0)") == "ENOSYS"


@pytest.mark.needs("broker")
def test_learn_adds_to_its_base_profile(rig):
    base, learnt = rig.dir / "base.yaml", rig.dir / "elsewhere/learnt.yaml"
    base.write_text("version: 1\nextends: strict\nbroker: {filesystems: [deny: tmpfs]}\n")
    learnt.parent.mkdir()
    share = rig.dir / "work/share"
    share.mkdir(parents=True)
    script = f"setarch -R true && mount -t tmpfs none {share} && umount {share}"
    rig.serve("env", "--chdir", rig.dir, build.nssup(), "policy", "learn", learnt,
              "--profile", base.name, "--listen", rig.socket, "--state-dir", rig.state_dir,
              "--staging-root", rig.staging_root, "--target-root", rig.target_root,
              "--", *rig.plugin.command())
    for name in ("one", "two"):
        rig.csi.down(rig.csi.up(rig.csi.create(name)))
    Strict(rig).sh(script)
    assert rig.server.stop() == 0

    def added(rules):
        return [name for rule in rules for name in rule["allow"]]

    written = yaml.safe_load(learnt.read_text())
    assert written["extends"] == str(base) and added(written["syscalls"]) == ["personality"]
    assert {key: added(rules) for key, rules in written["broker"].items() if key != "hotplug"} == {
        "filesystems": ["tmpfs"], "working-directories": [str(share.parent)],
        "directories": [f"{rig.plugin.data_dir}/volumes"]}

    plugin = Strict(rig).start(profile=learnt)
    plugin.sh(script)
    assert plugin("libc('inotify_init1', 0)") == "ok"
    rig.csi.down(rig.csi.up(rig.csi.create("unseen", fs_type="ext4")))


@pytest.mark.needs("broker")
@pytest.mark.parametrize("options", [[], ["--from-scratch"]])
def test_learn_gives_a_brokered_plugin_no_user_namespace(rig, options):
    learnt = rig.dir / "learnt.yaml"
    rig.nssup("policy", "learn", learnt, *options, "--profile", "strict", "--restart", "never",
              "--listen", rig.socket, "--", "unshare", "--user", "true")
    assert re.search(r"unshare.*\n.*when: {arg: 0", policy("show", learnt).stdout)
    assert policy("check", learnt).stdout == "ok\n"
