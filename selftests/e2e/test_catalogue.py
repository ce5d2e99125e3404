"""The catalogue of drivers, as Kubernetes, Nomad and Swarm get it."""

import json
import re

import pytest
import yaml

from selftests.rig import build, run
from selftests.rig.manual import shown

RECIPES = {path.stem: yaml.safe_load(path.read_text())
           for path in (build.TOP / "supervisor/tools/package/recipes").iterdir()}


def package(target, image, *words, **options):
    return run(build.nssup(), "package", target, "--name", "d", "--bundle-image", "nssup:1",
               "--image", image, *words, **options)


def plugin(image, *words):
    """Its command, its profile, and what was logged."""
    done = package("kubernetes", image, *words)
    container, = list(yaml.safe_load_all(done.stdout))[2]["spec"]["template"]["spec"]["containers"]
    variables = {entry["name"]: entry.get("value") for entry in container["env"]}
    return container["command"][3:], variables.get("NSSUP_PROFILE"), done.stderr


def test_the_table_in_the_docs_is_made_from_it():
    page = (build.TOP / "docs/reference/drivers.md").read_text()
    assert run(build.TOP / "scripts/driver-table", "--print").stdout == page
    assert all(f"| `{name}` " in page for name in RECIPES)


def test_every_driver_is_found_by_its_images():
    for recipe in RECIPES.values():
        word = recipe.get("argument", "-v").replace("*", "")
        for image in recipe["images"]:
            assert plugin(f"mirror:5000/{image}:1", "--", word) == (
                [*recipe.get("entrypoint", []), word], recipe.get("options", {}).get("profile"), "")


@pytest.mark.parametrize("image, known", [
    ("smbplugin", True), ("a.io:5000/b/smbplugin:v1", True), ("smbplugin@sha256:00", True),
    ("a/smbplugin:1@sha256:00", True), ("my-smbplugin:1", False), ("smbplugin/other", False),
    ("smbplugin:5000/other", False), ("other:smbplugin", False), ("driver", False)])
def test_registry_and_tag_do_not_matter(image, known):
    _, profile, log = plugin(image, "--", "/program")
    assert (profile, "does not know" in log) == (("smb", False) if known else (None, True))


def test_the_user_beats_the_catalogue():
    assert plugin("smbplugin", "--profile", "default", "--", "/x") == (["/x"], "default", "")
    assert plugin("other", "--profile", "default", "--", "/x") == (["/x"], "default", "")


def test_one_image_holds_several_drivers():
    assert plugin("cephcsi", "--", "cephcsi", "-type", "rbd")[1] == "ceph"
    assert "does not know" in plugin("cephcsi", "--", "cephcsi", "--type=liveness")[2]


def test_nomad_gets_the_command_and_the_profile(tmp_path):
    package("nomad", "mirror/smbplugin:v2", "--output", tmp_path)
    job = (tmp_path / "plugin.nomad.hcl").read_text()
    assert 'NSSUP_PROFILE = "smb"' in job and '"/smbplugin",' in job
    assert "no plugin to start" in package("nomad", "hostpathplugin", "--output", tmp_path,
                                           status=2).stderr


def test_a_users_file_comes_first(tmp_path):
    file = tmp_path / "mine.yaml"
    whole = yaml.safe_load(shown("reference/drivers.md", "API_TOKEN", "yaml"))
    file.write_text("\ufeff" + shown("reference/drivers.md", "my-driver:", "yaml") + yaml.dump({
        "whole": whole, "ceph": {"Images": ["cephcsi"], "options": {"listen": "/a"}}}),
        newline="\r\n")
    assert plugin("a/my-driver:2", "--catalogue", file, "--", "-v") == (
        ["/driver", "-v"], "iscsi", "")
    assert plugin("cephcsi", "--catalogue", file, "--", "x", "--type=rbd")[1:] == (None, "")
    assert plugin("smbplugin", "--catalogue", file)[1] == "smb"

    (tmp_path / "root").mkdir()
    run(build.nssup(), "package", "swarm", "whole", "--catalogue", file, "--rootfs", "root",
        "--output", "out", cwd=tmp_path)
    assert json.loads((tmp_path / "out/config.json").read_text())["entrypoint"][3] == "/driver"


@pytest.mark.parametrize("text, message", [
    ("images: [x]", "write each recipe beneath a name"),
    ("- a", "mine.yaml:1: expected a map"),
    ("a:\n  imags: [x]", "mine.yaml:2: unknown key 'imags'"),
    ("a: {entrypoint: /x}", "'entrypoint' must be a list"),
    ("a: {argument: rbd}", "must have the form --FLAG=VALUE"),
    ("a: {attach-required: maybe}", "mine.yaml:1"),
    ("a: {images: [x], options: {profile: absent}}", "the recipe 'a': unknown profile"),
])
def test_a_wrong_file_is_refused(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    done = package("kubernetes", "x", "--catalogue", tmp_path / "mine.yaml", "--", "x", status=2)
    assert message in done.stderr and not done.stdout


@pytest.mark.parametrize("image", [["nfsplugin", "--", "-v"], ["cephcsi", "--", "--type=nfs"]])
def test_an_nfs_driver_can_start_statd_and_loses_nothing_of_default(image):
    def capabilities(profile):
        done = run(build.nssup(), "policy", "export", "--security-context", "--profile", profile)
        return set(re.findall(r"\b[A-Z][A-Z_]+\b", done.stdout))

    assert capabilities(plugin(*image)[1] or "default") == capabilities("default") | {
        "SETUID", "SETGID", "SETPCAP", "NET_BIND_SERVICE"}
