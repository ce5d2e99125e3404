#!/usr/bin/python3
"""usage: seeds.py TARGET DIR

Writes the inputs that a fuzz target starts from. The head of each target gives their form.
"""

import gzip
import json
import pathlib
import re
import struct
import sys

TOP = pathlib.Path(__file__).resolve().parents[2]


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7f | 0x80]) + varint(number >> 7)


def field(number, *parts):
    if parts and isinstance(parts[0], int):
        return varint(number << 3) + varint(parts[0])
    value = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number << 3 | 2) + varint(len(value)) + value


def entries(number, pairs):
    return b"".join(field(number, field(1, key), field(2, value)) for key, value in pairs.items())


KEYS = {"nssup.owner": "1000", "NSSUP.fs-group": "5\n", "nssup.mode": "0o750", "pool": "fast",
        "nssup.fs-group-change": "Always", "nssup.fs-type": "XFS\n",
        "nssup.mount-flag": 'ro, context="a,b",password=abc'}
CAPABILITY = (field(2, field(1, "ext4"), field(2, "user=a,password=hunter2"), field(3, "999")) +
              field(3, field(1, 1)))
STAGE = (field(1, "v") + entries(2, {"device": "/dev/a"}) + field(3, "/data/staged/v") +
         field(4, CAPABILITY) + entries(5, {"key": "hunter2\nline"}) + entries(6, KEYS))
PUBLISH = field(1, "v") + field(3, "/data/staged/v") + field(4, "/data/published//./v/")


def csi():
    tokens = {"csi.storage.k8s.io/serviceAccount.tokens": '{"a":"token"}',
              "csi.storage.k8s.io/ephemeral": "true"}
    yield b"\0" + STAGE
    yield b"\x05" + STAGE
    yield b"\x1e" + PUBLISH + field(5, CAPABILITY) + entries(7, {"a": "abc"}) + entries(8, KEYS)
    yield b"\x02" + PUBLISH + field(5, CAPABILITY) + field(6, 1) + entries(8, tokens)
    yield (b"\x08" + PUBLISH + field(1, "csi-" + 64 * "a") +
           field(5, field(1), field(3, field(1, 5))))
    yield b"\0" + field(1, "v") + field(2, "/real/published/.nssup/../v")
    yield b"\0" + field(1, "name") + entries(4, KEYS)
    yield b"\0" + b"".join(field(1, field(1, field(1, kind))) for kind in (1, 2, 6))
    yield b"\0" + field(1, field(1, 1))
    yield b"\0" + STAGE + field(4, field(2, field(2, "noatime")))
    yield b"\0" + field(1, "v") + field(2, "/a") + field(1 << 31, 1) + field(2, "/b")
    yield b"\0" + field(1, "v") + field(4, field(2, field(1 << 31, 1), field(2, "password=abc")))


def checkpoint():
    def piece(kind, data=b""):
        return struct.pack(">BH", kind, len(data)) + data

    def site(path, *more):
        mount = field(9, field(1, "/below"), field(2, "ext4"), field(3, 7 << 8))
        return field(3, field(2, path), field(4, 2), field(5, 1), mount, *more)

    node = field(1, field(1, "boot"), field(2, "swarm"), field(3, "/s"), field(4, "/t"),
                 field(5, "driver"), field(6, 9), field(7, field(1, 1), field(2, 2)), field(8, 1))
    wish = field(17, field(1, 1), field(2, 1000), field(5, 1), field(6, 0o750), field(7, 1))
    volume = field(2, field(1, "v"), site("/s/v", field(8, field(1, "v")), field(14, 1)),
                   site("/t/v", field(1, 1), field(3, "/s/v"), field(16, 1), wish),
                   site("/t/w", field(1, 1), field(22, "/t/v")), field(5, "it\nfailed"))
    managed = field(2, field(1, "w"), field(2, "name"), site("/t/v"),
                    field(4, field(1, 1), field(2, 2), field(4, 1), field(7, "c"), field(9, "n")))
    folders = [field(3, field(1, "/t/v"), field(2, state)) for state in range(3)]
    yield piece(0) + b"".join(piece(1, record) for record in (node, volume, *folders[:2]))
    yield piece(0) + piece(1, volume) + piece(1, managed) + piece(2, node) + piece(3, bytes(9))
    yield piece(3, b"\xfa\xfb\xfc\xf90\xfd") + b"".join(piece(1, record) for record in folders)
    yield piece(0) + piece(1, managed) + piece(1, field(2, field(2, "name")))
    owned = field(4, field(1, 1), field(2, "/t/v"), field(3, 7 << 8), field(4, 2), field(5, 1))
    yield piece(0) + piece(1, node) + piece(2, owned) + piece(1, owned)
    yield piece(0) + piece(1, owned) + piece(1, field(4, field(1, 1)))


def grpc():
    headers, message, compressed, frame, raw, bulk, deafen, hang_up, wait, drain = range(0, 20, 2)
    end, whole, plugin = 1, 4, 1

    def step(move, flags=0, stream=0, payload=b""):
        return struct.pack(">BBBH", move, flags, stream, len(payload)) + payload

    def begin(method, more="", stream=1):
        return step(headers, whole, stream, f":method POST\n:scheme http\n:path {method}\n"
                    f":authority /s\ncontent-type application/grpc\nte trailers\n{more}".encode())

    def call(method, body=b"", more="", stream=1):
        return begin(method, more, stream) + step(message, end, stream, body)

    # nssup's own questions take the plugin's streams 1, 3 and 5.
    respond = step(headers + plugin, whole, 7, b":status 200\ncontent-type application/grpc")
    ok = step(headers + plugin, whole | end, 7, b"grpc-status 0\ngrpc-message a%20b%zz")

    def answer(body=b""):
        return respond + step(message + plugin, 0, 7, body) + ok

    yield call("/a/b", b"x", "grpc-timeout 5S\nkey-bin YQ\nhost h") + answer(b"y")
    yield call("/csi.v1.Identity/Probe") + call("/csi.v1.Node/NodeGetCapabilities", stream=3) + \
        answer(field(1, field(1, field(1, 1))))
    yield call("/csi.v1.Node/NodeGetVolumeStats", field(1, "v") + field(2, "/t")) + answer()
    yield call("/csi.v1.Controller/CreateVolume", entries(4, KEYS)) + answer(field(1))
    yield (begin("/csi.v1.Node/NodeStageVolume", "grpc-encoding gzip") +
           step(compressed, end, 1, gzip.compress(field(1, 99 * "v"), mtime=0)) +
           step(headers + plugin, whole | end, 7, b":status 200\ngrpc-status 5"))
    yield (call("/csi.v1.Controller/GetCapacity", entries(2, KEYS), "grpc-timeout 9m") +
           step(wait, 4) + answer())
    yield (begin("/a/b") + step(deafen + plugin) + step(bulk, 4, 1) + step(deafen + plugin) +
           respond + step(bulk + plugin, 4, 7) + step(frame, 0, 1, b"\x08\0\1\0\0") + ok)
    yield (call("/a/b") + step(frame + plugin, 0, 7, b"\3\0\0\0\7") +
           step(frame + plugin, 0, 0, b"\7" + bytes(8)) + step(frame, 0, 1, b"\3\0\0\0\x08"))
    yield (step(frame + plugin, 0, 0, b"\4\0\3\0\0\0\1") + step(frame, 0, 0, b"\4\0\4\0\0\0\2") +
           call("/a/b") + call("/a/c", stream=3) + answer(b"long") + step(hang_up))
    yield (step(hang_up + plugin) + call("/a/b", more="grpc-timeout 1m") + step(wait, 1) +
           call("/a/b", stream=3) + step(wait, 9) + step(drain) + call("/a/b", stream=5))
    # One field of 4,000 bytes enters the table, and is named until the block is too large.
    yield step(frame, whole, 1, b"\1\x83\x86\x84\x40\1a\x7f\xa1\x1e" + 4000 * b"a" + 20 * b"\xbe")
    yield (step(raw, 0, 0, b"\0\0\x08\6\0\0\0\0\0" + bytes(8)) +
           step(headers, 0, 1, b":method GET") + step(frame, whole, 1, b"\x09\x84"))


def broker():
    def call(kind, flags, *texts):
        return struct.pack(">BBQ", kind, 0, flags) + "".join(text + "\0" for text in texts).encode()

    bind, remount = 0x1000, 0x20
    yield call(0, 0xc0ed0001, "/dev/loop0", "/volume/dir", "ext4", "noatime,errors=continue")
    yield call(0, 0, "/dev/disk", "/in", "xfs", "logdev=/dev/sda")
    yield call(0, 0, "/dev/fd/4", "own", "fuseblk", "fd=3,rootmode=40000")
    yield call(0, 0, "name", "/proc/self/fd/1/../dir", "fuse.sshfs", "user_id=0,fd=3")
    yield call(0, 0, "host:/", "out/../volume/dir", "nfs", "addr=a,context=\"b,c\"")
    yield call(0, 0, "raw", "/proc/thread-self/fd/6", "ext4", 4070 * "a")
    yield call(0, 0, "", "/volumex", "proc", "")
    for source in "/data/v", "/dev/loop0", "up/etc", "own", "own/sub", "foreign/sub", ".":
        yield call(0, bind | 0x4000, source, "/volume/dir", "", "")
    for target in "own", "bound", "raw", "foreign":
        yield call(0, remount | bind | 1, "", target, "", "")
        yield call(0, remount, "", target, "", "errors=remount-ro")
        yield call(1, 1, "", target)
    yield call(0, 1 << 20, "", "/volume/own", "", "")
    for request, fd in (0, 1), (4, 1), (2, 6), (5, 4), (6, 5):
        yield call(2, request << 8 | fd, 24 * "a")


def hook():
    state = {"ociVersion": "1.0.2", "id": "c", "status": "creating", "pid": 9, "bundle": "/b"}
    for notes in [
        {"listen": "unix:///link/a/csi.sock", "plugin-socket": "/p", "state-dir": "/srv/in/d",
         "secrets": "/srv/state/s", "registration-dir": "/srv/a", "registration-path": "/srv/r"},
        {"share": "/srv/a:/csi\n/srv/up/srv/b:/d", "target-root": "/a:/b", "owner": "1"},
        {"SHARE": "[/srv/out:/a]", "call_timeout": "1m30s", "mode": "", "log-level": "error"},
        {"profile": "unconfined"}, {"fs-grop": "1"}, {"guards": 1}, {"secrets": "/srv/loop/a"},
    ]:
        yield json.dumps({**state, "annotations": {f"nssup.{k}": v for k, v in notes.items()}})
    yield json.dumps({**state, "status": "stopped", "pid": 0, "annotations": None})
    yield '{"pid": 9\0, "bundle": "/b"}'
    yield '\ufeff{"hard": 18446744073709551615, "a\\"1": [-1.5e+3, true, "\\\\u0000", {}]}'


def config():
    table = (TOP / "supervisor/config/options.c").read_text()
    samples = {"FLAG": "on", "CHOICE": "none", "DURATION": "1h1.5s", "SIZE": "1.5Gi",
               "PAIRS": "a=b", "SOCKET": "unix:///a", "CHANGE": "Always", "DIRS": "/a:/b"}
    options = [(name, samples.get(kind, "/a" if kind == "ABSOLUTE" else "750"))
               for name, kind in re.findall(r'{ "([a-z-]+)", OPTION_(\w+)', table)]
    for name, value in options:
        yield f"package\nx\n--config\nf\f\f{name}: {value}\n"
    yield ("run\n--listen=/a\n--mount-group\n--config=f\n--\nplugin\fNSSUP_OWNER= 5\r\nNSSUP_MOD=1"
           "\nNSSUP_TARGET_ROOT=/a, /b\fheal: off\nstaging_root: &a [/a, '/b']\ntarget-root: *a\n")
    yield ("volume\ncreate\nv\n--parameter\na=b\fNSSUP_CONFIG=f\nNSSUP_CONTEXT={a: b}\n"
           "NSSUP_MOUNT_FLAG=[a, \"b,c\"]\f{\"size\": 1 Ki, access-mode: multi_node_multi_writer}")
    yield "recover\n--force\n--pid=1\n--dry-ru\fCSI_ENDPOINT=unix:a\f%TAG ! a\n---\na: !!str |\n b"
    yield b"own\n/a\n--config=f\f\f" + "mode: 0750\n".encode("utf-16")


def profile():
    for path in sorted((TOP / "policy/profiles").glob("*.yaml")):
        if path.stem in ("strict", "unconfined"):
            yield path.read_text()
    rules = """version: 1
description: "a \\"b\\" \\u00e9 \\x85\\x9f \\u2028 \\u2029 \\ufeff\\uffff\\x7f"
capabilities: [{allow: all, reason: r}, {deny: [sys_admin, CAP_MKNOD]}]
modules: [{load: [rbd, dm-crypt], reason: r}]
syscalls:
- {deny: all, errno: ENOSYS}
- {allow: [read, mount, cachestat], reason: r}
- {allow: clone, when: {arg: 0, mask: 0x10000000, equals: 0}, errno: EINVAL, reason: r}
- {allow: socket, when: {arg: 1, equals: 4294967297}, reason: r}
"""
    grants = """version: 1
capabilities: [{allow: chown, reason: r}]
syscalls: [{allow: [ioctl, umount2], reason: r}]
broker:
  hotplug: true
  filesystems: [&a {allow: [ext4, "null"], reason: r}]
  devices: [*a, {allow: "sd[a-c]*", reason: r}]
  directories: [{allow: /a//b/, reason: r}]
  flags: [{allow: suid, reason: r}]
  ioctls: [{allow: trim, reason: r}]
"""
    yield rules
    yield grants
    yield f"version: 1\nextends: base.yaml\nbroker: {{devices: [{{deny: ext4}}]}}\f{grants}"
    yield f"version: 1\nextends: ./base.yaml\nbroker: false\nsyscalls: [{{deny: read}}]\f{rules}"


def doctor():
    def thing(kind, name, notes=None, **members):
        return {"kind": kind, "metadata": {"name": name, "annotations": notes}, **members}

    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    things = [
        thing("CSIDriver", "d", spec={"fsGroupPolicy": "None"}),
        thing("CSINode", "n", spec={"drivers": [{"name": "e"}]}),
        thing("Node", "m", spec={"taints": [{"effect": "NoSchedule"}]}),
        thing("StorageClass", "a", default, provisioner="e", parameters={"fsType": "xfs"}),
        thing("StorageClass", "b", default, provisioner="e"),
        *(thing("PersistentVolume", mode, spec={
            "csi": {"driver": "e", "fsType": kind, "readOnly": False}, "accessModes": [mode],
            "storageClassName": "a", "volumeMode": "Filesystem"})
          for mode, kind in [("ReadWriteOncePod", "xfs"), ("ReadWriteMany", "")]),
    ]
    yield json.dumps({"kind": "List", "items": things})
    yield "\ufeff" + "\n".join(map(json.dumps, things[:3]))
    yield '{"kind": "NodeList", "items": [{"metadata": {"name": "n"}}]}'.encode("utf-16")
    yield '# a\nARGS="--root_dir=/a --config \'/b\'" \\\n --kubelet-arg=volume-plugin-dir=/c'


def manifests():
    vendor = (pathlib.Path(__file__).parents[1] / "e2e/data/daemonset.yaml").read_text()

    def member(name, *args, **mount):
        return {"name": name, "image": name, "args": args,
                "volumeMounts": [{"name": "v", "mountPath": "/var", **mount}]}

    def workload(kind, *members):
        return {"kind": kind, "metadata": {"name": "n"},
                "spec": {"template": {"spec": {"hostNetwork": True, "containers": members}}}}

    node = workload("DaemonSet", member("nfsplugin", mountPropagation="Bidirectional"),
                    *(member(name, f"--kubelet-registration-path=/{name}/s") for name in "ab"),
                    member("csi-provisioner", "--csi-address=/var/s"))
    controller = workload("Deployment", member("smbplugin", "/var/b.sock"),
                          member("csi-provisioner", "--csi-address", "unix:///var/a.sock"),
                          member("a-proxy", "/var/a.sock", "/var/b.sock"))
    yield vendor
    yield ("a: !!binary |\n  YQ==\n---\n" + vendor + "...\n").replace("\n", "\r\n").encode("utf-16")
    yield vendor.replace("- name: driver", "- &d\n          name: driver").replace(
        "- name: exporter", "- <<: *d\n          volumeMounts: ~\n          name: exporter")
    yield json.dumps(node, indent=1) + "\n" + json.dumps(controller)
    yield json.dumps({"kind": "List", "items": [node, controller]}).replace('"', "")


def docker():
    options = {"Size": "1.5Gi", "fs-type": "xfs", "mount-flag": 'a,b=c,,context="d,e"',
               "access-mode": "multi-node-reader-only", "nssup.owner": "1", "pool": "\u00e9"}
    yield json.dumps({"Name": "data", "Opts": options})
    yield json.dumps({"Name": "data", "Opts": {"volume-id": "a#b", "share": "/"}})
    yield json.dumps({"Name": "data", "Opts": {"secrets.key": "", "size": 1}})
    yield json.dumps({"Name": "data", "Opts": None, "ID": "f" * 64})


def main(target, folder):
    folder = pathlib.Path(folder)
    folder.mkdir()
    for number, seed in enumerate(globals()[target]()):
        (folder / f"{number:03}").write_bytes(seed.encode() if isinstance(seed, str) else seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
