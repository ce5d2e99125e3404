"""Secrets belong to their volume: the file of --secrets, the digests, and --secret-store."""

import errno
import json
import os
import stat
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from selftests.plugin import kernel
from selftests.released import checkpoint
from selftests.rig import build, mounts, process, refused, wait_for
from selftests.rig.container import Container
from selftests.rig.outside import ROOTS, STAGING, Plain
from selftests.rig.strict import Strict
from selftests.rig.volumes import (canary_lives, kill_daemons, lose_mounts, wait_idle,
                                   with_canary)

TOKENS = "csi.storage.k8s.io/serviceAccount.tokens"
A, B, NEW = ({"remote": name, "key": f"key-of-{name}"} for name in ("a", "b", "new"))


def write(rig, content):
    path = rig.dir / "secrets.yaml"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def publish(rig, **secrets):
    """Volumes of a kind that comes back unasked."""
    return [with_canary(rig, name, mode="MULTI_NODE_MULTI_WRITER", secrets=its_own)
            for name, its_own in secrets.items()]


def crash(rig, volumes):
    rig.server.kill()
    for volume in volumes:
        lose_mounts(volume)


def start(rig, *options, **more):
    rig.start(*options, **more)
    wait_idle(rig)


def sent(rig, volume, method="NodeStageVolume"):
    return [dict(call.request.secrets) for call in rig.plugin.calls(method, volume)]


def needs_secrets(rig):
    return {entry["id"] for entry in rig.status()["volumes"] if entry["needs_secrets"]}


def stored(store):
    return sorted(path for path in store.rglob("*") if path.is_file())


def drop_digests(rig):
    """Leaves the checkpoint as the release that kept none would have written it."""
    path = rig.state_dir / "checkpoint"
    data = path.read_bytes()
    kind = checkpoint.record_class(build.TOP / "selftests/e2e/data/released/0.1.0")
    old = bytearray(data[:checkpoint.HEADER_SIZE])
    for record in checkpoint.records(data, kind):
        body = record.SerializeToString()
        old += b"\xfa\xfb\xfc"
        for byte in struct.pack("<II", len(body), zlib.crc32(body, 1)) + body:
            old += bytes([0xf9, byte - 0xf9 + 0x30] if 0xf9 <= byte <= 0xfd else [byte])
        old += b"\xfd"
    path.write_bytes(old)


@pytest.fixture
def store(rig):
    return mounts.tmpfs(rig.dir / "memory", "private") / "secrets"


@pytest.mark.parametrize("command", ["recover", "run"])
def test_one_volumes_secrets_never_mount_another(rig, command):
    rig.start()
    a, b, twin = volumes = publish(rig, a=A, b=B, twin=A)
    crash(rig, volumes)
    file = write(rig, dict(reversed(A.items())))
    if command == "run":
        start(rig, "--secrets", file)
    else:
        start(rig)
        rig.nssup("recover", "--secrets", file, status=None)
    assert sent(rig, b) == [B] and not mounts.at(b.target)
    assert canary_lives(a.target) and canary_lives(twin.target)
    assert needs_secrets(rig) == {"b"}
    assert "with the same ones, or with new ones" in rig.nssup("recover", status=1).stdout

    rig.nssup("recover", "--secrets", write(rig, NEW), "b")
    assert sent(rig, b) == [B, NEW] and canary_lives(b.target)


def test_naming_a_volume_does_not_give_it_the_supervisors_file(rig):
    rig.start()
    volumes = publish(rig, b=B)
    crash(rig, volumes)
    file = write(rig, A)
    start(rig, "--secrets", file)
    rig.nssup("recover", "b", status=1)
    rig.nssup("recover", "b", env={"NSSUP_SECRETS": file}, status=1)
    assert sent(rig, "b") == [B]
    rig.nssup("recover", "b", "--secrets", file)
    assert sent(rig, "b") == [B, A]


@pytest.mark.parametrize("command", ["recover", "run"])
def test_a_file_holds_a_set_for_each_volume_and_one_for_the_rest(rig, command):
    rig.start()
    volumes = publish(rig, a=A, b=B, c=A)
    crash(rig, volumes)
    file = write(rig, "\ufeffVolumes:\r\n  a: {key: one}\r\n  elsewhere: {key: x}\r\n"
                      "  b:\r\n    Stage: {key: two}\r\n    PUBLISH: {key: three}\r\n"
                      "SHARED:\r\n  key: four\r\n".encode())
    start(rig, *(["--secrets", file] if command == "run" else []))
    if command == "recover":
        rig.nssup("recover", "--secrets", file)
    assert [sent(rig, volume, method)[1:] for volume in volumes
            for method in ("NodeStageVolume", "NodePublishVolume")] == [
        [{"key": key}] for key in ("one", "one", "two", "three", "four", "four")]


def test_a_plain_file_may_have_any_key_and_a_mixed_one_is_refused(rig):
    rig.start()
    volume, = publish(rig, a=A)
    lose_mounts(volume)
    for text, message in [(b"key: hush\nvolumes: {a: {key: hush}}", "secrets.yaml:1: expected"),
                          (b"a: {key: hush}", "only 'volumes' and 'shared'"),
                          (b"volumes: {a: hush}", "expected secrets"),
                          (b"volumes: {a: {staged: {key: hush}}}", "'stage' and 'publish'"),
                          (b"shared: {key: [hush]}", "'key' must be")]:
        error = rig.nssup("recover", "--secrets", write(rig, text), status=2).stderr
        assert message in error and "hush" not in error
    rig.nssup("recover", "--secrets", write(rig, b"shared: true\nvolumes: b\n"), "a")
    assert sent(rig, volume) == [A, {"shared": "true", "volumes": "b"}]


def test_a_supervisor_that_does_not_know_sets_is_never_sent_them_as_plain(rig):
    class Released(grpc.GenericRpcHandler):
        def service(self, call):
            def answer(request, context):
                asked.append((call.method, json.loads(request).get("secrets")))
                context.abort(grpc.StatusCode.FAILED_PRECONDITION,
                              f"the supervisor cannot serve {call.method}")
            return grpc.unary_unary_rpc_method_handler(answer)

    asked = []
    rig.state_dir.mkdir()
    server = grpc.server(ThreadPoolExecutor(1), [Released()])
    server.add_insecure_port(f"unix:{rig.state_dir}/control")
    server.start()
    rig.nssup("recover", "--secrets", write(rig, A), status=1)
    done = rig.nssup("recover", "--secrets", write(rig, {"volumes": {"a": A}}), status=1)
    server.stop(None)
    assert "too old" in done.stderr
    assert asked == [("/nssup.Control/Recover", A), ("/nssup.Control/RecoverWithSecretSets", None)]


@pytest.mark.parametrize("others", [{}, {"b": B}], ids=["lone", "two"])
def test_a_record_from_before_digests_is_served_only_if_it_is_alone(rig, others):
    rig.start()
    volumes = publish(rig, a=A, **others)
    crash(rig, volumes)
    drop_digests(rig)
    start(rig, "--secrets", write(rig, A))
    assert canary_lives(volumes[0].target) == (not others)
    if others:
        assert "cannot tell them from another" in rig.nssup("recover", status=1).stdout
        rig.csi.down(volumes[0])
        rig.nssup("recover", status=1)
        assert sent(rig, "b") == [B]


def test_a_crash_before_the_digest_does_not_make_an_old_record(rig):
    rig.faults.inject(errno.EAGAIN, "digest.start", times=None)
    rig.start()
    volumes = publish(rig, b=B)
    crash(rig, volumes)
    rig.faults.clear()
    start(rig, "--secrets", write(rig, A))
    assert sent(rig, "b") == [B] and needs_secrets(rig) == {"b"}


def test_the_same_secrets_cost_one_digest_whatever_the_tokens(rig):
    rig.serve_faults()
    rig.start()
    volumes = publish(rig, **{f"v{number}": A for number in range(8)})
    for number in range(4):
        rig.csi.publish(volumes[0],
                        volume_context={**volumes[0].context, TOKENS: f"token-{number}"},
                        secrets={**A, TOKENS: f"token-{number}"})
    assert rig.faults.names().count("digest.start") == 1
    assert b"key-of-a" not in (rig.state_dir / "checkpoint").read_bytes()


def test_a_digest_that_could_not_start_is_computed_later(rig):
    rig.faults.inject(errno.EAGAIN, "digest.start", times=None)
    rig.start()
    volumes = publish(rig, a=A)
    size = (rig.state_dir / "checkpoint").stat().st_size
    rig.faults.clear()
    wait_for(lambda: (rig.state_dir / "checkpoint").stat().st_size > size, "the digest's record")
    crash(rig, volumes)
    start(rig, "--secrets", write(rig, A))
    assert canary_lives(volumes[0].target)


def test_a_publishs_secrets_are_not_a_stages_if_they_have_differed(rig):
    rig.start()
    volume = rig.csi.create(mode="MULTI_NODE_MULTI_WRITER", secrets=B)
    rig.csi.stage(volume, secrets=A)
    rig.csi.publish(volume)
    crash(rig, [volume])
    start(rig)
    with refused("FAILED_PRECONDITION", "its secrets were lost"):
        rig.csi.publish(volume)
    rig.nssup("recover", "--secrets", write(rig, A), status=1)
    assert sent(rig, volume) == [A, A] and sent(rig, volume, "NodePublishVolume") == [B]
    rig.csi.publish(volume)


def test_no_file_stands_in_for_tokens(rig):
    rig.start()
    volume = rig.csi.create(mode="MULTI_NODE_MULTI_WRITER")
    rig.csi.stage(volume)
    rig.csi.publish(volume, volume_context={TOKENS: "token"})
    crash(rig, [volume])
    start(rig, "--secrets", write(rig, {"shared": A}))
    assert "service-account tokens were lost" in rig.nssup("recover", status=1).stdout
    assert sent(rig, volume, "NodePublishVolume") == [{}]


def test_volumes_of_the_volume_command_keep_their_own(rig):
    rig.start()
    for name, secrets in ("a", A), ("b", B):
        rig.nssup("volume", "create", name, "--secrets", write(rig, secrets))
        rig.nssup("volume", "publish", name, "--target", rig.target_root / name)
    rig.reboot()
    start(rig, "--secrets", write(rig, A))
    assert sent(rig, "a") == [A, A] and sent(rig, "b") == [B] and needs_secrets(rig) == {"b"}
    rig.nssup("recover", "--secrets", write(rig, B))
    assert sent(rig, "b") == [B, B]


def test_stored_secrets_outlast_nssup_and_go_with_their_paths(rig, store):
    rig.start("--secret-store", store)
    a, b = volumes = publish(rig, a=A, b=B)
    rig.csi.publish(b, secrets=NEW, volume_context={**b.context, TOKENS: "token"})
    assert {stat.S_IMODE(path.stat().st_mode) for path in stored(store)} == {0o600}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (store, *store.iterdir())} == {0o700}
    crash(rig, volumes)
    assert not any(entry["needs_secrets"] for entry in json.loads(
        rig.nssup("status", "--json", "--secret-store", store, status=1).stdout)["volumes"])

    start(rig, "--secret-store", store)
    assert sent(rig, a) == [A, A] and sent(rig, b) == [B, B] and needs_secrets(rig) == set()
    again = rig.plugin.calls("NodePublishVolume", b)[-1].request
    assert (dict(again.secrets), again.volume_context[TOKENS]) == (NEW, "token")
    assert canary_lives(a.target) and len(stored(store)) == 4
    rig.csi.down(a)
    assert len(stored(store)) == 2
    rig.nssup("recover", "--forget", "b", status=None)
    assert stored(store) == []


def test_declared_secrets_replace_stored_ones(rig, store):
    rig.start("--secret-store", store)
    volumes = publish(rig, a=A)
    crash(rig, volumes)
    start(rig, "--secret-store", store, "--secrets", write(rig, {"shared": NEW}))
    assert sent(rig, "a") == [A, NEW]


def test_a_start_clears_its_own_stale_files_and_no_others(rig, store):
    rig.start("--secret-store", store)
    rig.nssup("volume", "create", "own", "--secrets", write(rig, B))
    volume, = publish(rig, a=A)
    rig.server.stop()
    rig.start("--secret-store", store, "--state-dir", rig.dir / "another")
    rig.server.stop()
    assert len(stored(store)) == 3

    rig.start()
    rig.csi.down(volume)
    rig.server.stop()
    start(rig, "--secret-store", store)
    assert len(stored(store)) == 1 and needs_secrets(rig) == set()
    rig.reboot()
    start(rig, "--secret-store", store)
    assert stored(store) == [] and needs_secrets(rig) == {"own"}


def test_the_store_must_be_a_tmpfs(rig):
    disk = rig.dir / "disk"
    disk.mkdir()
    process.run("truncate", "-s", "8M", rig.dir / "image")
    process.run("mkfs.ext4", "-q", rig.dir / "image")
    process.run("mount", "-o", "loop", rig.dir / "image", disk)
    done = rig.nssup("run", "--listen", rig.socket, "--secret-store", disk / "secrets", "--",
                     "true", status=2)
    assert "is not on a tmpfs" in done.stderr and not (disk / "secrets").exists()
    kernel.unmount(disk)


def test_a_store_that_is_full_or_another_users_fails_no_call(rig, store):
    store.mkdir()
    os.chown(store, 1000, 1000)
    rig.start("--secret-store", store)
    publish(rig, a=A)
    rig.server.wait_log("belongs to user 1000")
    assert list(store.iterdir()) == []
    rig.server.stop()

    os.chown(store, 0, 0)
    process.run("mount", "-o", "remount,size=4k", store.parent)
    rig.start("--secret-store", store)
    publish(rig, b=B)
    rig.server.wait_log("its secrets will not outlast nssup")


@pytest.mark.needs("broker")
def test_a_brokered_plugin_cannot_see_the_store(rig, store):
    (rig.dir / "alias").mkdir()
    mounts.bind(store.parent, rig.dir / "alias")
    rig.start("--profile", rig.profile(), "--secret-store", store)
    publish(rig, a=A)
    plugin = Strict(rig)
    file = stored(store)[0].relative_to(store)
    for top in (store, rig.dir / "alias/secrets"):
        assert (top / file).exists()
        assert plugin(f"can_open('{top / file}', os.O_RDONLY)") == "ENOENT"


def test_a_heal_after_a_restart_uses_the_targets_own_secrets(rig):
    rig.start(plugin=["--stage-at", "nothing"])
    a, b = (with_canary(rig, name, kind="fuse", secrets=its) for name, its in (("a", A), ("b", B)))
    rig.server.kill()
    for volume in a, b:
        kill_daemons(rig, volume)
    start(rig, "--secrets", write(rig, A), plugin=["--stage-at", "nothing"])
    wait_for(lambda: canary_lives(a.target), "the heal")
    assert sent(rig, b, "NodePublishVolume") == [B]
    rig.csi.publish(b)
    assert canary_lives(b.target)
    wait_for(lambda: not needs_secrets(rig), "the digest to show that they are the stage's too")


def test_a_volume_with_secrets_heals_in_a_new_container(rig, store):
    def run_container(name):
        container = Container(rig, name)
        for root in rig.staging_root, rig.target_root:
            container.bind(root, root, "rshared")
        container.bind(rig.state_dir, "/state")
        container.bind(store, "/secrets")
        container.config["process"]["env"] += ["NSSUP_SECRET_STORE=/secrets"]
        container.start(container.NSSUP, "run", "--state-dir", "/state",
                        "--staging-root", rig.staging_root, "--target-root", rig.target_root,
                        "--", *container.plugin_command("--require-secret", "key=key-of-a"))
        return container

    rig.use_default_profile()
    store.mkdir()
    rig.state_dir.mkdir()
    first = run_container("first")
    volume = first.csi.up(first.csi.create(kind="fuse", secrets=A))
    (volume.target / "canary").write_text("alive")
    process.kill(first.pid)
    wait_for(lambda: not canary_lives(volume.target), "the daemon to end with its container")
    run_container("second")
    wait_for(lambda: canary_lives(volume.target), "the heal")


@pytest.mark.needs("enter", "clone")
def test_a_packaged_bundle_keeps_secrets_for_its_next_container(rig):
    def launch(name):
        container = Plain(rig, name)
        container.config["linux"]["rootfsPropagation"] = "rshared"
        container.write(*container.plugin_command())
        rig.nssup("package", "oci", container.bundle, *container.share, *ROOTS,
                  *container.supervision, "--profile", "unconfined")
        container.launch()
        return container

    first = launch("first")
    volume = first.csi.up(first.csi.create(secrets=A))
    staged = first.on_host(STAGING / volume.id / volume.id)
    first.delete()
    mounts.unmount(staged)
    launch("second")
    wait_for(lambda: mounts.at(staged), "the volume to be staged again")
    assert sent(rig, volume) == [A, A]


def test_the_store_does_not_give_a_deleted_volumes_secrets_to_its_namesake(rig, store):
    rig.start("--secret-store", store)
    rig.nssup("volume", "create", "data", "--secrets", write(rig, A))
    rig.server.stop()
    rig.start()
    rig.nssup("volume", "delete", "data", "--secrets", write(rig, A))
    rig.nssup("volume", "create", "data", "--secrets", write(rig, B))
    rig.server.stop()
    start(rig, "--secret-store", store)
    rig.nssup("volume", "publish", "data", "--target", rig.target_root / "data", status=None)
    assert sent(rig, "data") == [] and stored(store) == []


def test_the_store_does_not_bring_back_secrets_that_were_replaced(rig, store):
    rig.start("--secret-store", store)
    volume, = publish(rig, a=A)
    rig.server.stop()
    start(rig)
    rig.csi.stage(volume, secrets=NEW)
    crash(rig, [volume])
    start(rig, "--secret-store", store)
    assert sent(rig, volume) == [A, NEW] and needs_secrets(rig) == {"a"}


def test_a_set_for_a_name_does_not_serve_the_volume_with_that_id(rig):
    rig.start()
    volumes = publish(rig, b=B)
    other = rig.csi.create("other")
    rig.nssup("volume", "create", "b", "--volume-id", other.id, "--secrets", write(rig, A))
    crash(rig, volumes)
    start(rig, "--secrets", write(rig, {"volumes": {"b": A}}))
    assert sent(rig, "b") == [B] and needs_secrets(rig) == {"b"}


def test_new_secrets_are_synced_before_their_call_is_answered(rig):
    faults = rig.faults
    rig.start()
    volume, = publish(rig, a=A)
    before = faults.names().count("store.sync.before")
    rig.csi.publish(volume, secrets=NEW)
    assert faults.names().count("store.sync.before") > before
