"""What a plugin can and cannot do under a profile, seen from inside `nssup run`."""

import os
import platform
import re
import shlex
import signal

import pytest

from selftests.rig import build, run

CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETPCAP = (1 << n for n in (0, 1, 3, 4, 5, 8))
SYS_ADMIN, SYS_RESOURCE, MKNOD = (1 << n for n in (21, 24, 27))
DEFAULT = CHOWN | DAC_OVERRIDE | FOWNER | FSETID | SYS_ADMIN | SYS_RESOURCE | MKNOD

EXTENDS_DEFAULT = "version: 1\nextends: default\n"
NOT_ROOT = ("setpriv", "--reuid=1000", "--regid=999", "--clear-groups")
PASSED_ON = {"clone_thread", "unshare_mounts", "setns", "add_key", "keyctl", "fchmodat2",
             "statmount", "listmount", "open_tree_attr"}


@pytest.fixture
def confined(rig):
    """Runs a command as the plugin, to its end. `prefix` is a command that runs nssup."""
    rig.use_default_profile()
    home = rig.dir / "home"
    home.mkdir()
    home.chmod(0o1777)

    def call(*command, profile=None, prefix=(), **options):
        # A relative path, since another user may not be able to reach the build directory.
        return run(*prefix, "./nssup", "run", "--restart", "never", "--listen", home / "csi.sock",
                   "--state-dir", home / "state", *(("--profile", profile) if profile else ()),
                   "--", *command, cwd=build.directory(), **options)

    return call


@pytest.fixture
def profile_file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "profile.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "profile.yaml"

    return write


def privileges(status):
    fields = re.findall(r"^(Cap\w+|NoNewPrivs|Seccomp_filters):\s+(\w+)$", status, re.M)
    return {name: int(value, 16) for name, value in fields}


def own_privileges():
    with open("/proc/self/status") as status:
        return privileges(status.read())


def expected(permitted, bounding=None, ambient=0):
    return {"CapPrm": permitted, "CapEff": permitted, "CapInh": ambient, "CapAmb": ambient,
            "CapBnd": permitted if bounding is None else bounding, "NoNewPrivs": 1,
            "Seccomp_filters": own_privileges()["Seccomp_filters"] + 1}


def plugin_privileges(confined, **options):
    """Those of a child of the plugin, which has been through a second exec; and nssup's log."""
    done = confined("sh", "-c", "cat /proc/self/status; true", **options)
    return privileges(done.stdout), done.stderr


def ambient(names):
    return f"--inh-caps={names}", f"--ambient-caps={names}"


@pytest.mark.parametrize("prefix", [(), ("setpriv", *ambient("+kill,+sys_admin"))])
def test_default_limits_every_capability_set(confined, prefix):
    seen, _ = plugin_privileges(confined, prefix=prefix)
    assert seen == expected(DEFAULT & own_privileges()["CapBnd"])


def test_unconfined_takes_nothing_away(confined):
    seen, log = plugin_privileges(confined, profile="unconfined")
    assert seen == own_privileges()
    assert "CAP_" not in log


def test_a_capability_that_nssup_lacks_is_logged(confined):
    seen, log = plugin_privileges(
        confined, prefix=("setpriv", "--bounding-set=-all,+chown,+kill,+setpcap,+sys_admin"))
    assert seen == expected(CHOWN | SYS_ADMIN)
    assert re.search("without CAP_DAC_OVERRIDE, .*CAP_MKNOD", log)
    assert "CAP_CHOWN" not in log


def test_without_setpcap_root_regains_nothing_from_the_bounding_set(confined):
    seen, log = plugin_privileges(
        confined, prefix=("setpriv", "--bounding-set=-all,+chown,+kill,+sys_admin"))
    assert seen == expected(CHOWN | SYS_ADMIN, bounding=CHOWN | KILL | SYS_ADMIN)
    assert "lacks CAP_SETPCAP" in log


def test_a_user_without_capabilities_is_still_filtered(confined):
    seen, log = plugin_privileges(confined, prefix=NOT_ROOT)
    assert seen == expected(0, bounding=own_privileges()["CapBnd"])
    assert "CAP_SYS_ADMIN" in log


@pytest.mark.parametrize("who", [NOT_ROOT, ("setpriv", "--securebits=+noroot")])
def test_ambient_capabilities_are_passed_on_as_far_as_granted(confined, who):
    seen, _ = plugin_privileges(confined, prefix=(*who, *ambient("+kill,+setpcap,+sys_admin")))
    assert seen == expected(SYS_ADMIN, ambient=SYS_ADMIN)


@pytest.mark.parametrize("profile", ["default", "unconfined"])
def test_no_descriptor_is_inherited(confined, profile):
    with open("/etc/passwd") as file:
        done = confined("sh", "-c", "ls /proc/$$/fd; true", profile=profile,
                        pass_fds=[file.fileno(), os.dup2(file.fileno(), 700)])
    assert done.stdout.split() == ["0", "1", "2"]


def answers(confined, profile):
    done = confined(build.tool("probe_syscalls"), profile=profile)
    return dict(line.split() for line in done.stdout.splitlines())


@pytest.mark.needs("pidfd_getfd")
def test_the_filter_refuses_what_it_should_and_nothing_else(confined, profile_file):
    kernel = answers(confined, "unconfined")
    assert "success" not in kernel.values() and PASSED_ON < set(kernel)
    wanted = {name: kernel[name] if name in PASSED_ON else "EPERM" for name in kernel}
    wanted["clone3"] = "ENOSYS"
    assert answers(confined, "default") == wanted

    # With every capability left in place, an EPERM can only be the filter's.
    filter_alone = profile_file(EXTENDS_DEFAULT + "capabilities: [{allow: all, reason: a test}]")
    assert answers(confined, filter_alone) == wanted
    if same := [name for name in set(kernel) - PASSED_ON if kernel[name] == wanted[name]]:
        pytest.skip(f"this machine refuses {', '.join(same)} even without nssup's filter")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("abi", ["x32", "i386"])
def test_other_abis_are_closed(confined, abi):
    probe = build.tool("probe_syscalls")
    if confined(probe, abi, profile="unconfined", status=None).returncode:
        pytest.skip(f"this kernel has no {abi} ABI")
    confined(probe, abi, status=128 + signal.SIGSYS)


def test_programs_fall_back_from_clone3(confined):
    script = ("import concurrent.futures as f, os, subprocess;"
              "print(f.ThreadPoolExecutor().submit(subprocess.getoutput, 'echo thread').result());"
              "os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)")
    assert confined("/usr/bin/python3", "-c", script).stdout == "thread\n"


def shell(confined, directory, script, **options):
    return confined("sh", "-euc", f"cd {shlex.quote(str(directory))}\n{script}", **options)


@pytest.mark.parametrize("origin", ["debian", "conda-forge"])
@pytest.mark.parametrize("fs_type", ["ext4", "xfs"])
def test_a_volume_can_be_formatted_and_mounted(confined, rig, tmp_path, origin, fs_type):
    mount = "mount" if origin == "debian" else build.conda_program("util-linux", "mount")
    if not mount:
        pytest.skip("needs conda-forge's util-linux")
    done = shell(confined, tmp_path, f"""
        mkdir staged target
        truncate -s 300M image
        device=$(losetup --find --show image)
        mkfs.{fs_type} -q "$device"
        blkid -p -o value -s TYPE "$device"
        {mount} -o noatime "$device" staged
        losetup -d "$device"
        echo data >staged/file
        chown -R 1000:999 staged
        chmod 2770 staged
        {mount} --bind staged target
        {mount} -o remount,bind,ro target
        {mount} --make-rshared target
        stat -c '%a %u:%g' target
        cat target/file
        touch target/file 2>/dev/null || echo read-only
        fsfreeze -f staged
        fsfreeze -u staged
        umount target staged
        """)
    assert done.stdout.splitlines() == [fs_type, "2770 1000:999", "data", "read-only"]
    rig.assert_no_leaks()


@pytest.mark.needs("fsopen", "fsconfig", "fsmount", "move_mount")
def test_the_new_mount_api_works(confined, tmp_path):
    done = shell(confined, tmp_path, f"""
        mkdir staged target
        {shlex.quote(str(build.tool("mount_by_descriptor")))} staged target
        findmnt -no OPTIONS target
        """)
    assert {"ro", "size=1024k"} <= set(done.stdout.strip().split(","))


def test_fuse_works(confined, tmp_path):
    done = shell(confined, tmp_path, """
        mkdir source target
        bindfs source target
        echo data >target/file
        findmnt -no FSTYPE target
        cat source/file
        fusermount -u target
        """)
    assert re.fullmatch(r"fuse\S*\ndata\n", done.stdout)


@pytest.mark.parametrize("encoding, newline", [
    ("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.needs("clone3")
def test_a_profile_file_adds_and_removes(confined, profile_file, encoding, newline):
    profile = profile_file((EXTENDS_DEFAULT + """
capabilities:
  - allow: CAP_KILL
    reason: stop the café's daemons
  - deny: [CAP_MKNOD, CAP_SYS_RESOURCE]
syscalls:
  - allow: clone3
    reason: a test
  - deny: setns
    errno: EACCES
""").replace("\n", newline), encoding)
    seen, _ = plugin_privileges(confined, profile=profile)
    assert seen == expected(DEFAULT & ~MKNOD & ~SYS_RESOURCE | KILL)
    seen = answers(confined, profile)
    assert (seen["clone3"], seen["setns"], seen["bpf"]) == ("EINVAL", "EACCES", "EPERM")


@pytest.mark.parametrize("text, message", [
    (EXTENDS_DEFAULT + "sycalls: []", "profile.yaml:3: unknown key 'sycalls'"),
    (EXTENDS_DEFAULT + "syscalls:\r\n- deny: raed", "profile.yaml:4: unknown system call 'raed'"),
    (EXTENDS_DEFAULT + "capabilities:\n- deny: FLY", "profile.yaml:4: unknown capability 'FLY'"),
    (EXTENDS_DEFAULT + "syscalls:\n\t- deny: bpf", "profile.yaml:4: "),
    ("version: 1\nextends: profile.yaml", "profile.yaml:2: 'extends' makes a cycle"),
    ("version: 1", "refuses execve"),
    pytest.param("#" * (2 << 20), "profile.yaml", id="too large"),
])
def test_a_faulty_profile_stops_the_start(confined, profile_file, text, message):
    done = confined("echo", "started", profile=profile_file(text), status=2)
    assert message in done.stderr
    assert done.stdout == ""


def test_an_unknown_profile_is_answered_with_the_known_ones(confined):
    done = confined("true", profile="defualt", status=2)
    assert re.search("unknown profile 'defualt'.*default.*unconfined", done.stderr)
