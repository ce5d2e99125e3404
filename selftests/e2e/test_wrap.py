"""`nssup package kubernetes --wrap`: what it finds in a stream, and what it writes."""

import json
import subprocess

import pytest
import yaml

from selftests.rig import build
from selftests.rig.manifests import (NSSUP, PLUGINS, VENDOR, container, containers, package, plugin,
                                     pod_of, registrar, sidecar, variables, workload, wrap, wrapped)

SMB = "mirror.example.com:5000/any/smbplugin:v9@sha256:00"
OTHER = """\
# Source: chart/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: other}   # as it was
data:
  mode: 0750
  script: |
    --- not a document
    é\t😀
"""


def simple(name="node", driver="one", *more, **fields):
    return workload(name, plugin("driver", SMB, sockets=[driver]), registrar(driver), *more,
                    **fields)


def csi_driver(name, **spec):
    return {"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": name},
            "spec": spec}


def port_of(member):
    return member["livenessProbe"]["httpGet"]["port"]


def on_host(item, member, path):
    volume, = (mount["name"] for mount in member["volumeMounts"] if mount["mountPath"] == path)
    return next(v["hostPath"]["path"] for v in pod_of(item)["volumes"] if v["name"] == volume)


def test_all_else_keeps_its_very_bytes():
    vendor = VENDOR.replace("privileged: true}", "privileged: true}  # a must")
    before, middle, after = wrap(OTHER, vendor, OTHER).stdout.split("\n---\n")
    assert before + "\n" == after == OTHER
    kept = middle.splitlines()
    assert [line.strip() for line in vendor.splitlines()
            if line not in kept and "csi.sock" not in line] == [
        "- name: liveness-probe", "image: sig-storage/livenessprobe:v2.15.0",
        "command: [/driver, --node=$(NODE)]", "tcpSocket: {port: 29653}",
        "- name: registrar", "image: sig-storage/csi-node-driver-registrar:v2.13.0",
        "- {name: registration, mountPath: /registration}"]


@pytest.mark.parametrize("form", [
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: "---\n---\n" + text.rstrip("\n"),
    lambda text: text + "...\n",
    lambda text: json.dumps(yaml.safe_load(text)),
    lambda text: json.dumps(yaml.safe_load(text), indent=4),
    lambda text: yaml.safe_dump(yaml.safe_load(text), default_flow_style=True),
    lambda text: yaml.safe_dump({"kind": "List", "items": [yaml.safe_load(text)]}),
    lambda text: text.replace("    spec:\n", "    spec:\n      initContainers:\n"),
], ids=["windows", "bare", "ended", "json", "indented", "flow", "list", "null"])
def test_every_form_of_the_file_gives_the_same_object(form):
    made, = wrapped(form(VENDOR))
    assert made.get("items", [made]) == wrapped(VENDOR)


def test_json_stays_json_and_utf16_is_read():
    text = wrap(json.dumps(simple(), indent=2), words=["--add-csi-driver"]).stdout
    _, end = json.JSONDecoder().raw_decode(text)
    assert json.loads(text[end:])["spec"]["attachRequired"] is False
    done = subprocess.run([build.nssup(), "package", "kubernetes", "--wrap", "--bundle-image",
                           "nssup:1"], input=(OTHER + "---\n" + VENDOR).encode("utf-16"),
                          capture_output=True, check=True)
    assert done.stdout.decode() == wrap(OTHER, VENDOR).stdout


def test_a_document_in_braces_is_not_printed_anew():
    """The next one has no "---", and would run into it."""
    text = json.dumps(simple()).replace('"volumeMounts": ', '"volumeMounts": &mounts ', 1)
    done = wrap(text[:-1] + ', "x": *mounts}\n' + json.dumps(simple("next", "two")), status=2)
    assert "it is in braces, and has an alias" in done.stderr and not done.stdout


def test_an_alias_does_not_carry_nssup_into_another_container():
    text = VENDOR.replace("          env:\n            - {name: CSI",
                          "          env: &env\n            - {name: CSI").replace(
        "image: vendor/exporter:1.0", "image: vendor/exporter:1.0\n          env: *env")
    made = containers(*wrapped(text))
    assert made["driver"] == containers(*wrapped(VENDOR))["driver"]
    assert list(variables(made["exporter"])) == ["CSI_ENDPOINT", "NODE"]


def test_a_newer_bundle_is_the_upgrade():
    old = wrap(simple(), words=["--profile", "iscsi", "--state-dir", "/state"]).stdout
    assert wrap(old, words=["--bundle-image", "nssup:2"]).stdout == old.replace("p:1", "p:2")
    done = wrap(old, words=["--heal", "workloads", "--state-dir", "/other"])
    assert "keeps its --state-dir" in done.stderr and "/other" not in done.stdout
    made = yaml.safe_load(done.stdout)
    assert pod_of(made)["hostPID"] is True
    assert variables(containers(made)["driver"]).items() >= {
        "NSSUP_HEAL": "workloads", "NSSUP_PROFILE": "iscsi"}.items()


@pytest.mark.parametrize("env, words, profile", [
    ({}, [], "smb"), ({"NSSUP_PROFILE": "block"}, [], "block"),
    ({"NSSUP_PROFILE": "block"}, ["--profile", "ceph"], "ceph")])
def test_the_catalogue_gives_the_entrypoint_and_the_profile(env, words, profile):
    made, = wrapped(workload("node", plugin("driver", SMB, "--v=5", env=env), registrar()),
                    words=words)
    driver, = containers(made).values()
    assert driver["command"] + driver["args"] == [NSSUP, "run", "--", "/smbplugin", "--v=5"]
    assert [entry["value"] for entry in driver["env"] if "PROFILE" in entry["name"]] == [profile]


def test_keepers_get_a_daemon_set_of_their_own_once():
    item, words = simple(nodeSelector={"disk": "yes"}), ["--heal", "keep"]
    for given in item, *wrapped(item):
        driver, keepers = wrapped(given, words=words)
        assert keepers["spec"]["updateStrategy"] == {"type": "OnDelete"}
        assert pod_of(keepers)["nodeSelector"] == {"disk": "yes"}
        ours, keeper = containers(driver)["driver"], containers(keepers)["keeper"]
        assert (variables(ours)["NSSUP_KEEPER_SOCKET"].replace(
            "/var/lib/nssup", on_host(driver, ours, "/var/lib/nssup"))
            == on_host(keepers, keeper, "/keeper") + keeper["command"][-1].removeprefix("/keeper"))
        assert wrapped(driver, keepers, words=words) == [driver, keepers]
    assert len(wrapped(item, words=[*words, "--keeper-socket", "/run/keeper.sock"])) == 1


def test_a_program_in_args(tmp_path):
    item = workload("node", plugin("driver", "mine:1", "/bin/mine", "-v"), registrar())
    assert "docker image inspect --format '{{json .Config.Entrypoint}}' mine:1" in wrap(
        item, status=2).stderr
    (tmp_path / "more.yaml").write_text("mine: {images: [mine], entrypoint: []}\n")
    driver = containers(*wrapped(item, words=["--catalogue", tmp_path / "more.yaml"]))["driver"]
    assert driver["command"] + driver["args"] == [NSSUP, "run", "--", "/bin/mine", "-v"]


def test_an_unknown_driver_gets_the_default_profile_and_a_warning():
    done = wrap(VENDOR)
    assert "does not know the driver of 'vendor/driver:1.0'" in done.stderr
    assert "NSSUP_PROFILE" not in done.stdout


def test_sidecars_from_the_drivers_own_image():
    def own(item, program):
        return {**item, "image": SMB, "command": [program, *item["args"]], "args": []}

    helper = plugin("helper", SMB, sockets=[], command=["/refresh"])
    made, = wrapped(workload(
        "node", helper, plugin("driver", SMB), own(registrar(), "/csi-node-driver-registrar"),
        own(sidecar("probe", "one", "--http-endpoint=:9000"), "/livenessprobe")))
    assert list(containers(made)) == ["helper", "driver"]
    assert containers(made)["helper"] == helper
    assert port_of(containers(made)["driver"]) == 9000


def test_two_plugins_in_one_pod_share_nothing():
    made, = wrapped(workload(
        "node", plugin("first", SMB), plugin("second", SMB, sockets=["two"]), registrar("two"),
        registrar(), sidecar("livenessprobe", "one", "--health-port=9001")))
    first, second = containers(made).values()
    assert (port_of(first), port_of(second)) == (9001, 9808)
    for member, driver in (first, "one"), (second, "two"):
        assert on_host(made, member, "/nssup/socket") == f"{PLUGINS}/{driver}"
        assert variables(member)["NSSUP_REGISTRATION_PATH"].startswith(f"{PLUGINS}/{driver}/")
        for path in "/var/lib/nssup", "/nssup/secrets":
            assert on_host(made, member, path).endswith(f"/kube-system.node.registrar-{driver}")


def test_drivers_on_the_hosts_network_get_ports_of_their_own():
    def ports(*items):
        return [port_of(containers(made)["driver"]) for made in wrapped(*items)]

    one, two = (simple(name, name, hostNetwork=True) for name in ("one", "two"))
    assert len({*ports(one), *ports(two), 9808}) == 3

    one, two = (simple(name, name, sidecar("livenessprobe", name, "--health-port=9000"),
                       hostNetwork=True) for name in ("one", "two"))
    first, second = ports(one, two)
    assert first == 9000 != second
    assert ports(two, *wrapped(one)) == [second, first]


@pytest.mark.parametrize("address, endpoint", [("localhost:9000", "9000"),
                                               (":9000", "[$(NSSUP_POD_IP)]:9000")])
def test_a_port_on_loopback_stays_there(address, endpoint):
    liveness = sidecar("livenessprobe", "one", "--http-endpoint", address)
    made, = wrapped(simple("node", "one", liveness, hostNetwork=True))
    driver = containers(made)["driver"]
    assert variables(driver)["NSSUP_HTTP_ENDPOINT"] == endpoint
    assert ("host" in driver["livenessProbe"]["httpGet"]) == (endpoint == "9000")


@pytest.mark.parametrize("words, wanted", [
    (["--ownership-method", "map"], "true"), (["--ownership-method", "auto"], "true"),
    (["--ownership-method", "walk"], None),
    (["--ownership-method", "map", "--mount-group=no"], "false")])
def test_a_map_needs_the_pods_group(words, wanted):
    for item in simple(), *wrapped(simple()):
        driver = containers(*wrapped(item, words=words))["driver"]
        assert variables(driver).get("NSSUP_MOUNT_GROUP") == wanted


@pytest.mark.parametrize("others, words, warning", [
    ([], [], "no CSIDriver for 'smb.csi.k8s.io'"),
    ([csi_driver("other", fsGroupPolicy="File")], [], "no CSIDriver for 'smb.csi.k8s.io'"),
    ([csi_driver("smb.csi.k8s.io")], [], "skips fsGroup on volumes that have no fsType"),
    ([csi_driver("one", fsGroupPolicy="None")], [], "skips fsGroup on every volume"),
    ([csi_driver("one", fsGroupPolicy="None")], ["--mount-group"], None),
    ([csi_driver("smb.csi.k8s.io", fsGroupPolicy="File")], [], None),
    ([], ["--add-csi-driver"], None)])
def test_warnings_about_the_csi_driver(others, words, warning):
    log = wrap(simple(), *others, words=words).stderr
    assert warning in log if warning else not log


def test_a_csi_driver_is_added_once():
    renamed = workload("other", plugin("driver", SMB, "--drivername=$(NAME)", env={"NAME": "a.b"}),
                       registrar())
    *_, first, second = wrapped(simple(), simple("twin"), renamed, words=["--add-csi-driver"])
    spec = {"attachRequired": False, "podInfoOnMount": False, "fsGroupPolicy": "File"}
    assert [first, second] == [csi_driver("smb.csi.k8s.io", **spec), csi_driver("a.b", **spec)]
    _, added = wrapped(VENDOR, words=["--add-csi-driver", "--name", "c.d"])
    assert added == csi_driver("c.d", **{**spec, "attachRequired": True})


def test_controllers_only_on_request():
    controller = workload(
        "controller", sidecar("csi-provisioner"), sidecar("csi-attacher"), sidecar("livenessprobe"),
        container("driver", SMB, mounts={"one": "/sockets/"}), kind="Deployment",
        securityContext={"runAsNonRoot": True})
    assert wrapped(simple(), controller)[1] == controller
    _, made = wrapped(simple(), controller, words=["--wrap-controllers", "--heal", "workloads"])
    provisioner, *same, driver = containers(made).values()
    assert same == pod_of(controller)["containers"][1:3]
    assert provisioner["args"][-1] == "--csi-address=/csi/nssup.sock"
    assert variables(driver)["NSSUP_LISTEN"] == "/sockets/nssup.sock"
    assert "host" not in json.dumps(made) and "Probe" not in json.dumps(made)
    assert pod_of(made)["initContainers"][0]["securityContext"]["runAsUser"] > 0

    both = simple("both", "one", sidecar("csi-provisioner"))
    for item in both, *wrapped(both):
        made = containers(*wrapped(item, words=["--wrap-controllers"]))
        assert made["csi-provisioner-one"]["args"][-1] == "--csi-address=/csi/nssup.sock"


@pytest.mark.parametrize("driver, socket", [("one", "nssup"), ("two", "nssup-2"), ("other", "csi")])
def test_a_provisioner_keeps_its_driver_when_one_process_serves_two(driver, socket):
    item = workload("node", plugin("driver", SMB, sockets=["one", "two"]), registrar("one"),
                    registrar("two"), sidecar("csi-provisioner", driver))
    once, = wrapped(item, words=["--wrap-controllers"])
    provisioner = containers(once)[f"csi-provisioner-{driver}"]
    assert provisioner["args"][-1] == f"--csi-address=/csi/{socket}.sock"
    assert wrapped(once, words=["--wrap-controllers"]) == [once]


@pytest.mark.parametrize("text", [
    "", "# nothing\n", OTHER,
    yaml.safe_dump(simple(nodeSelector={"kubernetes.io/os": "windows"})),
    VENDOR.replace("/var/lib/kubelet/plugins/vendor/csi.sock", r"C:\\var\\csi.sock"),
], ids=["empty", "comment", "other", "windows", "windows-path"])
def test_a_stream_with_no_plugin_passes_through(text):
    done = wrap(text)
    assert done.stdout == text and "holds no CSI node plugin" in done.stderr


UNKNOWN = workload("bad", plugin("driver", "mine:1"), registrar())
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize("item, words, message", [
    (UNKNOWN, [], "DaemonSet 'bad': standard input:"),
    (UNKNOWN, ["--", "/mine"], "give their entrypoints with --catalogue"),
    (simple("bad", "one", plugin("twin", SMB)), [], "name the plugin's with --container"),
    (simple("bad", "one", container("driver", "other:1")), [], "two containers are named 'driver'"),
    (simple("bad"), ["--state-dir", "/state"], "DaemonSet 'bad': it cannot share --state-dir"),
    (simple("bad", hostNetwork=True), ["--http-endpoint", "1"], "another driver has its port"),
    (simple("bad", initContainers=[{"name": "nssup"}]), [], "has only a part of nssup"),
    (workload("bad", plugin("driver", SMB, sockets="abcdefghi"), *map(registrar, "abcdefghi")), [],
     "the limit of 8 drivers"),
    (VENDOR, ["--add-csi-driver"], "give the name of its driver with --name"),
    (VENDOR.replace("name: vendor-node", "name:"), [], "it has no metadata.name"),
    (OTHER, ["--patch", "x"], "--wrap' does not take --patch"),
    ("a: [\n", [], "standard input:"),
    ("Error: no such chart\nUsage\n", [], "standard input:"),
    ("just words\n", [], "this is not a Kubernetes object"),
    (BOMB, [], "with aliases copied"),
    ("[" * 1000, [], "nested too deeply"),
    ("---\n" * 20001, [], "the limit of 20000 documents"),
], ids=lambda value: "" if "\n" in value or len(value) > 80 else None)
def test_a_failure_writes_nothing(item, words, message):
    done = wrap(simple("good", "two", hostNetwork=True), item, words=words, status=2)
    assert message in done.stderr and not done.stdout


def test_a_patch_is_written_for_each_plugin_of_a_stream():
    text = "---\n".join([OTHER, VENDOR, yaml.safe_dump(simple())])
    patches = list(yaml.safe_load_all(package("--patch", "-", input=text).stdout))
    assert [patch["metadata"]["name"] for patch in patches] == ["vendor-node", "node"]
    assert containers(patches[1])["driver"]["command"][-1] == "/smbplugin"


def test_json_may_escape_a_character_as_a_surrogate_pair():
    item = simple()
    item["metadata"]["annotations"] = notes = {"a": "é😀😀", "b": r"\ud83d\ude00", "c": "\\😀"}
    assert json.loads(wrap(json.dumps(item)).stdout)["metadata"]["annotations"] == notes
