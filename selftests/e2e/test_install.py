"""`make install`, `make dist` and `make image`, each used away from the checkout."""

import json
import pathlib
import re
import socket
import tarfile

import pytest
import yaml

from selftests.rig import build, installed, podman, run
from selftests.rig.manual import shown
from selftests.rig.outside import hide_unified_cgroups
from selftests.rig.wait import PATIENCE

pytestmark = pytest.mark.native


def files(top):
    return {str(path.relative_to(top)) for path in top.rglob("*") if not path.is_dir()}


def test_the_installed_program_does_the_job_and_finds_its_bundle(rig):
    build.make("release", "install", f"PREFIX={rig.dir}/prefix")
    installed.hide_builds()
    installed.do_main_job(rig, rig.dir / "prefix/bin/nssup")
    run(rig.dir / "prefix/bin/nssup", "package", "bundle", "--output", rig.dir / "copy")
    run("diff", "-r", rig.dir / "prefix/lib/nssup", rig.dir / "copy")


def test_destdir_holds_every_file_and_uninstall_leaves_only_those_of_others(tmp_path):
    stage, prefix = tmp_path / "a stage", tmp_path / "prefix"
    top = stage / prefix.relative_to("/")
    for _ in range(2):
        build.make("release", "install", f"DESTDIR={stage}", f"PREFIX={prefix}/")

    assert not prefix.exists() and len(files(stage)) == len(files(top))
    assert {"bin/nssup", "share/man/man8/nssup-run.8", "share/doc/nssup/docs/guides/install.md",
            "share/bash-completion/completions/nssup",
            "share/nssup/monitoring/alerts.yaml"} <= files(top)
    run("diff", "-r", build.TOP / "docs", top / "share/doc/nssup/docs")
    assert run("find", top, "-perm", "/022", "-o", "!", "-perm", "-444").stdout == ""
    hook = json.loads((top / "share/nssup/nssup-hook.json").read_text())
    assert hook["hook"]["path"] == f"{prefix}/bin/nssup"
    unit = (top / "lib/systemd/system/nssup@.service").read_text()
    assert f"\nExecStart={prefix}/bin/nssup " in unit

    others = {"bin/other", "share/man/man8/other.8", "share/nssup/mine.json"}
    for name in others:
        (top / name).touch()
    for _ in range(2):
        build.make("release", "uninstall", f"DESTDIR={stage}", f"PREFIX={prefix}")
    assert files(top) == others and not (top / "lib/nssup").exists()
    assert not (top / "share/doc/nssup").exists()


@pytest.mark.parametrize("prefix", ["opt", "/a b", "/a|b", "/%i"])
def test_a_prefix_that_the_unit_cannot_name_is_refused(tmp_path, prefix):
    refused = run(build.TOP / "scripts/install", build.directory(), status=2,
                  env={"DESTDIR": f"{tmp_path}/", "PREFIX": prefix})
    assert f"PREFIX '{prefix}' must be an absolute path" in refused.stderr
    assert list(tmp_path.iterdir()) == []


def test_without_apt_the_setup_lists_what_to_install(tmp_path):
    for program in pathlib.Path("/usr/bin").iterdir():
        if not program.name.startswith(("apt", "dpkg")):
            (tmp_path / program.name).symlink_to(program)
    listed = run(build.TOP / "scripts/setup", "demo", env={"PATH": tmp_path}).stderr
    assert {"libseccomp-dev", "protobuf-c-compiler", "runc"} <= set(listed.split())

    lacking = run(build.TOP / "scripts/setup", "build", status=1,
                  env={"PATH": tmp_path, "PKG_CONFIG_LIBDIR": "/absent"}).stderr
    assert "'libseccomp'" in lacking and lacking.endswith("the build needs those libraries\n")


def test_the_tarball_does_the_job_and_has_every_licence(rig):
    with tarfile.open(installed.package("dist", "-*.tar.gz")) as archive:
        assert {(member.uid, member.gid) for member in archive} == {(0, 0)}
        archive.extractall(rig.dir / "opt")
    bundle, = (rig.dir / "opt").iterdir()
    assert bundle.name == f"nssup-{installed.version()}"
    installed.hide_builds()
    installed.do_main_job(rig, bundle / "nssup")

    terms = dict(re.findall(r"^(lib\S+) (\S+) \S+=\S+$", (bundle / "licenses/README").read_text(),
                            re.M))
    assert {"nssup", "ld.so", *terms} == files(bundle / "lib")
    cited = re.findall(r"common-licenses/([\w.-]*\w)",
                       "".join((bundle / "licenses" / name).read_text() for name in terms.values()))
    assert {"nssup", "LGPL-2.1", *cited} <= files(bundle / "licenses")


def test_the_image_works_as_the_init_container(rig, tmp_path):
    image = installed.package("image", "-*.oci.tar")
    manifests = rig.nssup("package", "kubernetes", "--name", "test.csi.nssup", "--image", "driver",
                          "--bundle-image", installed.image_name(), "--", "plugin").stdout
    init, = next(item["spec"]["template"]["spec"]["initContainers"]
                 for item in yaml.safe_load_all(manifests) if item["kind"] == "DaemonSet")
    hide_unified_cgroups()
    engine = podman.command(rig)

    # Not `load`, which would take Docker's manifest; the test of the docs has Docker do that.
    run(*engine, "pull", f"oci-archive:{image}")
    installed.hide_builds()
    run(*engine, "run", "--rm", "--pull=never", *podman.BARE, "--read-only", "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
        f"--volume={tmp_path}:{init['volumeMounts'][0]['mountPath']}",
        "--entrypoint", json.dumps(init["command"]), init["image"])
    installed.do_main_job(rig, tmp_path / "nssup")


def test_the_unit_has_to_do_with_docker_only_once_it_is_told_to(tmp_path):
    units = installed.install(tmp_path) / "lib/systemd/system"
    (units / "docker.service").write_text("[Service]\nExecStart=/bin/true\n")
    (units / "nssup@test.service.d").mkdir()

    def verify(addition):
        (units / "nssup@test.service.d/override.conf").write_text(addition)
        done = run("systemd-analyze", "verify", "--man=no", units / "nssup@test.service",
                   status=None)
        return done.stdout + done.stderr

    # As for a driver that runs in a container. systemd breaks a cycle by not starting one of them.
    needs_docker = "[Unit]\nRequires=docker.service\nAfter=docker.service\n"
    for_docker = shown("guides/systemd.md", "NSSUP_DOCKER_SOCKET", "ini")
    assert "DOCKER" not in (units / "nssup@.service").read_text()
    assert "nssup" not in verify(needs_docker) + verify(for_docker)
    assert "ordering cycle" in verify(needs_docker + for_docker)


def test_systemd_accepts_the_unit(tmp_path):
    unit = installed.install(tmp_path) / "lib/systemd/system/nssup@.service"
    verified = run("systemd-analyze", "verify", "--man=no", unit.with_name("nssup@test.service"),
                   unit.with_name("nssup-keeper.service"))
    assert "nssup" not in verified.stdout + verified.stderr

    # `scripts/guest systemd` shows that these spare mounts and daemons. Many others would not.
    service = unit.read_text().split("\n[Service]\n")[1].split("\n[")[0]
    assert set(re.findall(r"^(\w+)=", service, re.M)) == {
        "Type", "Environment", "EnvironmentFile", "ExecStart", "SyslogIdentifier", "KillMode",
        "OOMPolicy", "SuccessExitStatus", "Restart", "RestartSec", "RestartPreventExitStatus"}
    assert "\nKillMode=process\n" in service


@pytest.mark.parametrize("name", ["/run/notify", "@notify"])
def test_the_service_manager_hears_only_of_a_start_that_succeeded(rig, name):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        assert rig.start(command=["/absent"], env={"NOTIFY_SOCKET": name}, wait=None).wait() == 127
        with pytest.raises(BlockingIOError):
            manager.recv(100, socket.MSG_DONTWAIT)

        server = rig.start(command=["sleep", "infinity"], env={"NOTIFY_SOCKET": name}, wait=None)
        manager.settimeout(PATIENCE)
        assert manager.recv(100) == b"READY=1"
        assert rig.status()["plugin"]["pid"]
        assert server.stop() == 143


@pytest.mark.parametrize("name", ["/run/absent", "vsock:2:1", "/" + "x" * 200])
def test_a_service_manager_that_cannot_be_told_stops_nothing(rig, name):
    server = rig.start("--restart", "never", command=["true"], env={"NOTIFY_SOCKET": name},
                       wait=None)
    assert server.wait() == 0 and re.search(f"warn: .*'{name[:100]}'", server.log)


@pytest.mark.parametrize("name", ["nssup", "dist/nssup"])
def test_the_release_is_hardened(name):
    build.make("release")
    program = build.directory("release") / name
    elf = run("readelf", "--wide", "--file-header", "--program-headers", "--dynamic", "--dyn-syms",
              program, env={"LC_ALL": "C"}).stdout

    assert re.search(r"Type: +DYN", elf) and re.search(r"\(FLAGS_1\).* PIE", elf)
    assert " GNU_RELRO " in elf and re.search(r"\(FLAGS\) +BIND_NOW", elf)
    assert re.search(r" GNU_STACK .* RW ", elf) and " RWE " not in elf
    assert not re.search("TEXTREL|RPATH|RUNPATH", elf)
    # The launcher is static and stripped, so it shows no symbols.
    if name == "nssup":
        assert " __stack_chk_fail@" in elf and " __snprintf_chk@" in elf
        assert not re.search(r" (v?f?printf|v?sprintf)@", elf)
        assert b"NSSUP_FAULT_SOCKET" not in program.read_bytes()
