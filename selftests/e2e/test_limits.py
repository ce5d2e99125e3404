"""Input past a stated limit is refused, in bounded memory. test_proxy_limits.py has the proxy's."""

import json

import pytest

from selftests.rig import build, refused, run

MIB = 1 << 20
LAUGHS = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join(9 * [f'*a{n - 1}'])}]\n" for n in range(1, 13))


def measured(*arguments, **options):
    """Standard error, and the most memory that nssup has held."""
    done = run("/usr/bin/time", "-qf", "%M", build.nssup(), *arguments, **options)
    *said, kib = done.stderr.splitlines()
    return "\n".join(said), int(kib) << 10


def assert_refused(*arguments, reason, within, status=2, **options):
    said, peak = measured(*arguments, status=status, **options)
    assert reason in said
    # The sanitizer's realloc() always copies.
    assert build.VARIANT == "sanitize" or peak - measured("--version")[1] < within + 4 * MIB


@pytest.mark.parametrize("arguments, limit", [
    (["doctor", "/dev/zero"], 256 * MIB), (["hook"], 16 * MIB),
    (["status", "--config", "/dev/zero"], MIB), (["policy", "check", "/dev/zero"], MIB),
], ids=["doctor", "hook", "config", "profile"])
def test_endless_input(arguments, limit):
    with open("/dev/zero") as zeros:
        assert_refused(*arguments, stdin=zeros, reason=f"limit of {limit} bytes", within=limit)


def test_an_endless_bundle_config(tmp_path):
    (tmp_path / "config.json").symlink_to("/dev/zero")
    state = {"id": "c", "status": "creating", "pid": 1, "bundle": str(tmp_path)}
    assert_refused("hook", "--target-root", "/t", input=json.dumps(state),
                   reason=f"limit of {16 * MIB} bytes", within=16 * MIB)


def test_yaml_that_is_small_but_stands_for_much(tmp_path):
    for text, reason in [(LAUGHS, "the limit is 20000"), (500000 * "[", "the limit is 16 levels"),
                         (f"- &a {100000 * 'x'}\n" + 9000 * "- *a\n", "too much text")]:
        (tmp_path / "a.yaml").write_text(text)
        assert_refused("status", "--config", tmp_path / "a.yaml", reason=reason, within=2 * MIB)


def test_a_checkpoint_that_is_too_large_is_not_read(tmp_path):
    with open(tmp_path / "checkpoint", "wb") as sparse:
        sparse.truncate(1024 * MIB + 1)
    assert_refused("status", "--state-dir", tmp_path, status=1, reason="limit of 1 GiB", within=0)


@pytest.mark.parametrize("option, value", [("--mount-flag", "{}"), ("--parameter", "k{}=v")])
def test_too_many_values_of_an_option(option, value):
    for count, reason in (1024, "missing argument"), (1025, "limit of 1024 values"):
        words = [f"{option}={value.format(number)}" for number in range(count)]
        assert_refused("volume", *words, reason=reason, within=0)


def test_too_many_roots(rig):
    roots = [f"--target-root={rig.dir}/{number}" for number in range(17)]
    assert_refused("run", "--listen", rig.socket, "--state-dir", rig.dir / "s", *roots,
                   "--", "true", reason="more than 16 roots", within=0)


def test_a_volume_id_that_is_too_long(rig):
    rig.start()
    volume = rig.csi.create()
    with refused("INVALID_ARGUMENT", "more than 2048 bytes"):
        rig.csi.stage(volume, volume_id=2049 * "v")
    assert not rig.plugin.calls("NodeStageVolume")
