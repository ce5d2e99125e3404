"""`nssup package oci`: what it writes, and what runtimes make of that."""

import json
import re

import pytest

from selftests.rig import build, mounts, process
from selftests.rig.outside import ROOTS, RUNTIMES, Plain


def package(bundle, *options, **more):
    return process.run(build.nssup(), "package", "oci", bundle, *options, **more)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.needs("enter", "clone")
def test_the_bundle_runs_confined_and_supervised(rig, runtime):
    rig.use_default_profile()  # it checks what that grants; test_broker_hook.py has the broker
    container = Plain(rig, runtime=runtime)
    container.write(*container.plugin_command())
    package(container.bundle, *container.share, *ROOTS, *container.supervision)
    container.launch()
    volume = container.csi.up(container.csi.create())
    assert mounts.at(container.on_host(volume.target))

    status = container.inside("/proc/1/status").read_text()
    fields = dict(re.findall(r"(\w+):\t(.*)", status))
    assert (fields["Seccomp"], fields["NoNewPrivs"]) == ("2", "1")
    sys_resource = 1 << 24  # which not every machine has to give
    assert int(fields["CapBnd"], 16) & ~sys_resource == 0x820001b
    container.run("unshare", "--uts", "true")
    assert "not permitted" in container.run("unshare", "--user", "true", status=1).stderr
    container.delete()
    assert not rig.socket.exists()


@pytest.mark.needs("enter")
def test_the_hook_sees_to_the_profiles_modules(rig):
    """The name is too long for the kernel to be asked."""
    profile = rig.dir / "profile.yaml"
    profile.write_text("version: 1\nextends: default\n"
                       "modules: [{load: absent_from_any_kernel, reason: a test}]\n")
    container = Plain(rig).write()
    package(container.bundle, *container.share, "--profile", profile)
    assert "cannot load kernel module 'absent_from_any_kernel'" in container.launch(status=1)


def test_poststop_is_written_only_where_a_supervisor_may_run(tmp_path):
    file = tmp_path / "config.json"
    file.write_text("{}")
    for options, count in [(["--listen", "/a", "--plugin-socket", "/b"], 1), ([], 0),
                           (["--allow-host-dir", "/srv"], 1)]:
        package(tmp_path, *ROOTS, *options)
        hooks = json.loads(file.read_text())["hooks"]
        assert (len(hooks["createRuntime"]), len(hooks["poststop"])) == (1, count)


@pytest.mark.parametrize("source, warns", [("link", True), ("other", False)])
def test_a_state_directory_that_a_brokered_container_could_reach_is_warned_of(
        tmp_path, source, warns):
    for name in "lib", "other":
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("lib")
    (tmp_path / "config.json").write_text(json.dumps({"mounts": [
        {"source": "proc", "destination": "/proc"},
        {"source": str(tmp_path / source), "destination": "/host"}]}))
    done = package(tmp_path, "--profile", "strict", "--listen", "/a", "--plugin-socket", "/b",
                   "--state-dir", tmp_path / "lib/nssup")
    assert ("which holds --state-dir" in done.stderr) == warns


def test_every_other_field_is_kept(tmp_path):
    theirs = {"path": "/bin/theirs", "args": ["theirs", "hook"], "timeout": 5}
    config = {
        "z-first": [1.50, -0, "\u00e9 \"12\" \\", None],
        "process": {"user": {"uid": 1000}, "rlimits": [{"hard": 2**64 - 1, "soft": 2**63 + 1}]},
        "hooks": {"createRuntime": [theirs], "poststart": [{"args": ["/bin/nssup", "hook"]}]},
        "linux": {"sysctl": {"a.b": "1"}, "seccomp": {"defaultAction": "SCMP_ACT_LOG"}},
    }
    file = tmp_path / "config.json"
    file.write_text("\ufeff" + json.dumps(config, indent=1), newline="\r\n")
    file.chmod(0o640)
    (tmp_path / "options.yaml").write_text("owner: 7\n")
    words = ["--share", "/srv:/csi", "--profile=default", "--create-target", "--config",
             "options.yaml"]
    package(".", *words, cwd=tmp_path, env={"NSSUP_FS_GROUP": "9"})
    once = file.read_text()
    package(".", *words, cwd=tmp_path, env={"NSSUP_FS_GROUP": "9"})
    assert file.read_text() == once and file.stat().st_mode & 0o777 == 0o640

    written = json.loads(once)
    ours = {"path": str(build.nssup().resolve()),
            "env": ["NSSUP_FS_GROUP=9", "NSSUP_SECRET_STORE=/run/nssup/secrets"],
            "args": ["nssup", "hook", "--share=/srv:/csi", "--create-target=true",
                     f"--config={tmp_path}/options.yaml"]}
    assert written.pop("hooks") == {"createRuntime": [theirs, ours], "poststart": [],
                                    "poststop": [ours]}
    assert "CAP_SYS_ADMIN" in written["process"].pop("capabilities")["ambient"]
    assert written["process"].pop("noNewPrivileges")
    assert written["linux"].pop("seccomp")["defaultAction"] == "SCMP_ACT_ERRNO"
    del config["hooks"], config["linux"]["seccomp"]
    assert json.dumps(written) == json.dumps(config)


@pytest.mark.parametrize("text, options, message", [
    ("{", [], "it is not JSON"),
    ('{"a": 9\0, "b": 1}', [], "it holds a NUL byte"),
    ('{"hooks": []}', [], "'hooks' is not an object"),
    ('{"hooks": {"createRuntime": {}}}', [], "'createRuntime' is not an array"),
    ('{"process": 1}', [], "'process' is not an object"),
    ("{}", ["--share", "/srv"], "expected HOSTDIR:DIR"),
    ("{}", ["--listen", "/a"], "needs both"),
    ("{}", ["--listen", "a", "--plugin-socket", "/b"], "--listen: a hook needs an absolute path"),
    ("{}", ["--listen", "/a", "--plugin-socket", "/b", "--share", "/var/lib:/c"], "are nested"),
    ("{}", ["--profile", "absent"], "absent"),
    ("{}", ["--restart", "always"], "a hook does not take --restart"),
    ("{}", ["--log-file", "/log"], "a hook does not take --log-file"),
])
def test_a_refusal_leaves_the_file_alone(tmp_path, text, options, message):
    file = tmp_path / "config.json"
    file.write_text(text)
    assert message in package(tmp_path, *options, status=2).stderr
    assert file.read_text() == text and list(tmp_path.iterdir()) == [file]
