"""`nssup doctor` on the output of `kubectl get -o json`."""

import codecs
import json

import pytest

from selftests.rig import build, process

DRIVER = "rbd.csi.ceph.com"
COMMAND = "kubectl get csidrivers,csinodes,nodes,storageclasses,pv -o json"


def item(kind, name, annotations=None, **fields):
    return {"apiVersion": "v1", "kind": kind,
            "metadata": {"name": name, "annotations": annotations}, **fields}


def driver(policy):
    return item("CSIDriver", DRIVER, spec={"fsGroupPolicy": policy} if policy else {})


def csi_node(name, *drivers):
    return item("CSINode", name,
                spec={"drivers": [{"name": one, "nodeID": name} for one in drivers] or None})


def storage_class(name="fast", default="true", provisioner=DRIVER, **fields):
    return item("StorageClass", name, {"storageclass.kubernetes.io/is-default-class": default},
                provisioner=provisioner, **fields)


def volume(name, mode, fs_type="", **spec):
    return item("PersistentVolume", name,
                spec={"accessModes": [mode], "storageClassName": "fast",
                      "csi": {"driver": DRIVER, "fsType": fs_type}, **spec})


def listing(*items):
    return json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4) + "\n"


def doctor(*arguments, **options):
    return process.run(build.nssup(), "doctor", *arguments, **options)


def examine(*items):
    done = doctor("-", "--json", input=listing(*items), status=None)
    findings = json.loads(done.stdout)["findings"]
    assert done.returncode == any(found["severity"] == "error" for found in findings)
    return [f"{found['severity']} {found['id']}: {found['problem']}" for found in findings]


def test_each_finding():
    node, good, default = csi_node("a", DRIVER), driver("File"), storage_class()
    typed = storage_class(parameters={"csi.storage.k8s.io/fstype": "ext4"})
    master = item("Node", "master", spec={"taints": [{"effect": "NoSchedule", "key": "x"}]})
    cases = [
        ([good, node, default, storage_class("local", "false", "rancher.io/local-path")], []),
        ([node, typed], [("error csidriver-missing", DRIVER)]),
        ([node, default], [("error csidriver-missing", DRIVER), ("error fsgroup-", "'fast'")]),
        ([driver("None"), node, typed], [("error fsgroup-skipped", "policy None")]),
        ([driver(None), node, default, volume("ok", "ReadWriteOnce", "xfs"),
          volume("raw", "ReadWriteMany", volumeMode="Block"), volume("ro", "ReadOnlyMany")], []),
        ([driver("ReadWriteOnceWithFSType"), node, typed, volume("bare", "ReadWriteOnce"),
          volume("rwx", "ReadWriteMany", "ext4"), volume("pod", "ReadWriteOncePod", "ext4")],
         [("error fsgroup-skipped", "no fsType: 'bare'"), ("error fsgroup-skipped", "'rwx'"),
          ("warning fsgroup-skipped", "'pod'")]),
        ([good, node, default, csi_node("b"), item("Node", "b"), item("Node", "c"), master],
         [("error driver-not-on-node", "nodes 'b', 'c',"), ("warning driver-not", "'master'")]),
        ([good, default, *(csi_node(f"n{number}") for number in range(5000))],
         [("error driver-not-on-node", "'n4' and 4995 more")]),
        ([good, node, storage_class(default="false")], [("error no-default-class", "Pending")]),
        ([good, node, default, storage_class("slow")], [("warning several-default", "'slow'")]),
        ([driver(None)], [("warning input-incomplete", "CSINode"), ("warning fsgroup-", "any"),
                          ("error no-default-class", "")]),
    ]
    for items, expected in cases:
        found = examine(*items)
        assert len(found) == len(expected), found
        for line, (start, detail) in zip(found, expected):
            assert line.startswith(start) and detail in line


def test_forms_of_the_input(tmp_path):
    items = [driver("None"), csi_node("a", DRIVER), storage_class(parameters={"note": "é日😀"})]
    whole = json.dumps({"kind": "List", "items": items}, indent=4, ensure_ascii=False)
    expected = doctor("-", input=whole, status=1).stdout
    assert "error fsgroup-skipped: " in expected and "\n  remedy: " in expected

    raw = {"kind": "CSIDriverList", "items": [{k: v for k, v in items[0].items() if k != "kind"}]}
    for content in (codecs.BOM_UTF8 + whole.replace("\n", "\r\n").encode(),
                    whole.encode("utf-16"), codecs.BOM_UTF16_BE + whole.encode("utf-16-be"),
                    "\n".join(map(json.dumps, [raw, *items[1:], item("Pod", "p")])).encode()):
        (tmp_path / "all.json").write_bytes(content)
        assert doctor(tmp_path / "all.json", status=1).stdout == expected
    (tmp_path / "one.json").write_text(json.dumps(items[0]))
    assert doctor(tmp_path / "one.json", "-", input=listing(*items[1:]),
                  status=1).stdout == expected


@pytest.mark.parametrize("path", ["-", "/absent", "/"])
def test_other_input_names_the_command(path):
    texts = ["", "NAME   ATTACHREQUIRED\nrbd    true\n", "apiVersion: v1\nkind: List\n", "[]", "{}",
             listing(), listing(item("Pod", "p")), listing(7), listing({"kind": "Node"}),
             listing(driver("File"))[:-20], "[" * 100000]
    for text in texts if path == "-" else [""]:
        done = doctor(path, input=text, status=2)
        assert COMMAND in done.stderr and not done.stdout
