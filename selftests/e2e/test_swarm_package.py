"""What `nssup package swarm` writes, and the log file and node name that its plugins rely on."""

import json
import os
import re

import pytest

from selftests.rig import build, run

RECIPES = sorted(path.stem for path in (build.TOP / "supervisor/tools/package/recipes").iterdir()
                 if "\ncommand:" in path.read_text())


@pytest.fixture
def package(tmp_path):
    """Runs it in a directory that holds the image `root`."""
    def call(*words, target="swarm", **options):
        return run(build.nssup(), "package", target, "--rootfs", "root", "--output", "out", *words,
                   cwd=tmp_path, **options)

    (tmp_path / "root").mkdir()
    (tmp_path / "root/driver").write_text("the driver")
    return call


def config(tmp_path):
    return json.loads((tmp_path / "out/config.json").read_text())


def options(tmp_path):
    return json.loads((tmp_path / "out/rootfs/.nssup/options.json").read_text())


def test_the_package_holds_the_driver_the_bundle_and_every_setting(package, tmp_path):
    package("--fs-group", "999", "--mode", "770", "--call-timeout", "1m", "--restart", "never",
            "--target-root", "/data/published", "--", "/driver", 'a "b"\n{node}')
    written = config(tmp_path)
    assert written["entrypoint"] == ["/.nssup/nssup", "run", "--", "/driver", 'a "b"\n{node}']
    assert (tmp_path / "out/rootfs/driver").read_text() == "the driver"
    assert run(tmp_path / "out/rootfs/.nssup/nssup", "--version").stdout.startswith("nssup ")
    assert options(tmp_path) == {"secret-store": "/dev/shm/nssup-secrets",
                                 "fs-group": "999", "mode": "0770", "call-timeout": "60000ms",
                                 "restart": "never", "target-root": ["/data/published"]}

    variables = {entry["name"]: entry["value"] for entry in written["env"]
                 if entry["settable"] == ["value"]}
    of_run = re.findall(r"^  --([a-z-]+)[ \n]", run(build.nssup(), "run", "--help").stdout, re.M)
    assert set(variables) == {"NSSUP_" + name.upper().replace("-", "_") for name in of_run}
    assert variables["NSSUP_LISTEN"] == "/run/docker/plugins/" + written["interface"]["socket"]
    assert variables["NSSUP_STATE_DIR"].startswith(written["propagatedMount"] + "/")


def test_a_file_of_secrets_is_said_to_stay_behind(package):
    assert "'keys.yaml' is not packaged" in package("nfs", "--secrets", "keys.yaml").stderr


def test_a_package_for_plain_docker_serves_volumes_and_binds_the_hosts_secrets(package, tmp_path):
    assert "must be an absolute path" in package("nfs", "--secrets", "keys.yaml", target="docker",
                                                 status=2).stderr
    assert not (tmp_path / "out").exists()
    warned = package("nfs", "--secrets", "/etc/keys.yaml", "--docker-socket", "/run/mine.sock",
                     target="docker").stderr
    assert "ignoring --docker-socket" in warned and "not packaged" not in warned
    written = config(tmp_path)
    variables = {entry["name"]: entry["value"] for entry in written["env"]}
    assert written["interface"]["types"] == ["docker.volumedriver/1.0"]
    assert variables["NSSUP_DOCKER_SOCKET"] == (
        "/run/docker/plugins/" + written["interface"]["socket"])
    assert written["pidhost"] and "CAP_SYS_PTRACE" in written["linux"]["capabilities"]
    bind, = (entry for entry in written["mounts"] if entry["name"] == "secrets")
    assert (bind["source"], bind["destination"], bind["options"]) == (
        "/etc/keys.yaml", options(tmp_path)["secrets"], ["rbind", "ro"])


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_gives_a_package(package, tmp_path, recipe):
    package(recipe.upper())
    written = config(tmp_path)
    assert {"--nodeid={node}", "--endpoint={endpoint}"} <= set(written["entrypoint"])
    assert ("CAP_SYS_MODULE" in written["linux"]["capabilities"]) == recipe.startswith("ceph")
    assert recipe in run(build.nssup(), "package", "--help").stdout


@pytest.mark.parametrize("grant, devices", [("CAP_SYS_ADMIN", True), ("CAP_NET_ADMIN", False)])
def test_capabilities_and_devices_follow_from_the_profile(package, tmp_path, grant, devices):
    text = (f"\ufeffversion: 1\r\ncapabilities:\r\n- {{allow: {grant}, reason: r}}\r\n"
            "syscalls:\r\n- {allow: all, reason: r}\r\n")
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    package("--profile", "mine.yaml", "--", "/driver")
    written = config(tmp_path)
    assert set(written["linux"]["capabilities"]) == {"CAP_SYS_ADMIN", grant}
    assert written["linux"]["allowAllDevices"] == devices
    assert [mount["destination"] for mount in written["mounts"]] == ["/dev"] * devices
    assert (tmp_path / f"out/rootfs{options(tmp_path)['profile']}").read_bytes() == text.encode()


def test_a_recipe_file_and_an_archive(package, tmp_path):
    run("tar", "-czf", "a:b.tgz", "--force-local", "-C", "root", ".", cwd=tmp_path)
    (tmp_path / "r.YML").write_bytes("""\ufeffCommand: [/driver, 010, no]
options: {owner: 1, fs-group: 2, state-dir: /var/lib/x}
environment: {TOKEN: ~x, EMPTY: , NSSUP_GUARDS: warn}
mounts:
  keys: {source: /etc/keys, destination: /keys, read-only: yes}
tmpfs: [/tmp]
""".replace("\n", "\r\n").encode())
    assert "ignoring --state-dir" in package("r.YML", "--rootfs", "a:b.tgz", "--owner", "5").stderr
    written = config(tmp_path)
    assert (tmp_path / "out/rootfs/driver").exists()
    assert written["entrypoint"][3:] == ["/driver", "010", "no"]
    assert options(tmp_path) == {"owner": "5", "fs-group": "2",
                                 "secret-store": "/dev/shm/nssup-secrets"}
    pairs = [(entry["name"], entry["value"]) for entry in written["env"]]
    assert {("TOKEN", "~x"), ("EMPTY", ""), ("NSSUP_GUARDS", "warn")} <= set(pairs)
    assert len(dict(pairs)) == len(pairs)
    assert [(mount["source"], mount["destination"], "ro" in mount["options"])
            for mount in written["mounts"][1:]] == [("/etc/keys", "/keys", True),
                                                    ("tmpfs", "/tmp", False)]


@pytest.mark.parametrize("words, text, message", [
    ("", "", "no plugin to start"),
    ("rdb", "", "there is no recipe 'rdb'; give one of aws-ebs, "),
    ("nfs extra", "", "unexpected argument 'extra'"),
    ("nfs --image x", "", "either --image IMAGE or --rootfs"),
    ("nfs --rootfs absent", "", "--rootfs: cannot read 'absent'"),
    ("nfs --output root/out", "", "must lie outside --rootfs"),
    ("nfs --output root", "", "'root' is not empty"),
    ("nfs --profile absent", "", "absent"),
    ("nfs --parameter a=b", "", "'nssup package swarm' does not take --parameter"),
    ("nfs --http-endpoint node:80", "", "--http-endpoint: 'node:80' is not a port"),
    ("nfs --profile f.yaml", "version: 1\nextends: ./base.yaml", "only a built-in one"),
    ("f.yaml", "comand: []", "f.yaml:1: unknown key 'comand'"),
    ("f.yaml", "command: driver -v", "f.yaml:1: 'command' must be a list"),
    ("f.yaml", "options:\n  owner: me", "f.yaml:2: owner"),
    ("f.yaml", "environment: {A=B: c}", "cannot name a variable"),
    ("f.yaml", "mounts:\n  a: {source: here}", "f.yaml:2: 'here' is not an absolute path"),
    ("f.yaml", "mounts:\n  a: {destination: /a}", "the mount 'a' has no source"),
])
def test_bad_input_writes_nothing(package, tmp_path, words, text, message):
    (tmp_path / "f.yaml").write_text(text)
    (tmp_path / "base.yaml").write_text("version: 1\nextends: default")
    assert message in package(*words.split(), status=2).stderr
    assert not (tmp_path / "out").exists() and os.listdir(tmp_path / "root") == ["driver"]


@pytest.mark.parametrize("link", [".nssup", ".nssup/options.json", ".nssup/lib/glibc-hwcaps"])
def test_an_image_has_no_part_in_the_bundle(package, tmp_path, link):
    """A link would lead a write out of it, and the loader prefers what is in glibc-hwcaps."""
    outside = tmp_path / "outside"
    outside.mkdir()
    (tmp_path / "root" / link).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "root" / link).symlink_to(outside)
    assert "the image has '/.nssup' already" in package("nfs", status=2).stderr
    assert os.listdir(outside) == [] and not (tmp_path / "out/config.json").exists()


@pytest.mark.parametrize("exists", [False, True])
def test_other_users_cannot_reach_the_images_programs_and_devices(package, tmp_path, exists):
    if exists:
        (tmp_path / "out").mkdir(0o755)
    package("nfs")
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700


def test_an_image_cannot_set_nssups_options(tmp_path):
    image = {"Cmd": ["/driver"], "Env": ["NSSUP_PROFILE=unconfined", "NSSUP_GUARDS=warn", "A=b"]}
    (tmp_path / "docker").write_text(f"""#!/bin/sh
case $1 in
image) echo '{json.dumps(image)}' ;;
export) tar -c docker ;;
esac
""")
    (tmp_path / "docker").chmod(0o755)
    done = run("env", f"PATH={tmp_path}:/usr/bin:/bin", build.nssup(), "package", "swarm",
               "--image", "driver", "--output", "out", "--profile", "strict", cwd=tmp_path)
    variables = {entry["name"]: entry["value"] for entry in config(tmp_path)["env"]}
    assert [variables[name] for name in ("NSSUP_PROFILE", "NSSUP_GUARDS", "A")] == ["", "", "b"]
    assert "ignoring the image's NSSUP_PROFILE" in done.stderr


def test_an_archive_that_cannot_be_unpacked_leaves_no_config(package, tmp_path):
    assert "is incomplete: tar failed" in package("nfs", "--rootfs", "root/driver", status=1).stderr
    assert not (tmp_path / "out/config.json").exists()


def supervise(rig, script, *words, **more):
    return rig.nssup("run", "--listen", rig.socket, "--restart", "never", *words, "--", "sh", "-c",
                     script, **more)


def test_the_plugin_is_told_the_name_of_the_node(rig):
    assert supervise(rig, "echo {node}.{node}", "--node-name", "n1").stdout == "n1.n1\n"
    assert supervise(rig, "echo {node}").stdout == os.uname().nodename + "\n"


def test_the_log_file_has_both_outputs_up_to_the_last_line(rig):
    log = rig.dir / "new/log"
    done = supervise(rig, r"printf 'out\033[2J\n'; echo err >&2; exit 3", "--log-file", log,
                     status=3)
    # nssup's own lines may come between the two.
    assert {"out\033[2J", "err"} <= set(done.stderr.splitlines())
    supervise(rig, "", "--log-file", log, "--profile", "absent", status=2)
    shown = rig.nssup("logs", "--log-file", log).stdout
    assert re.search(r"^\d{4}-\S+Z out\\x1b\[2J\n(.*\n)*\S+ err\n", shown, re.M)
    assert "absent" in shown.splitlines()[-1] and log.stat().st_mode & 0o777 == 0o600


def test_the_log_file_is_bounded_and_never_stops_the_plugin(rig):
    log = rig.dir / "log"
    supervise(rig, "head -c 10000000 /dev/zero | tr '\\0' x; echo; echo last", "--log-file", log)
    shown = rig.nssup("logs", "--log-file", log).stdout
    assert 4 << 20 < len(shown) < 8 << 20 and " last\n" in shown

    done = supervise(rig, "echo fine", "--log-file", log / "below")
    assert done.stdout == "fine\n" and "going on without --log-file" in done.stderr
    assert "cannot read" in rig.nssup("logs", "--log-file", rig.dir / "absent", status=1).stderr
