"""kubernetes-csi's conformance suite cannot tell that nssup stands before a driver."""

from xml.etree import ElementTree

import pytest

from selftests.rig import build, run

SANITY, HOST_PATH = build.peer("csi-sanity"), build.peer("hostpathplugin")

pytestmark = [pytest.mark.native,
              pytest.mark.skipif(not (SANITY and HOST_PATH),
                                 reason="needs csi-sanity and hostpathplugin in NSSUP_PEERS")]


def host_path(rig, name, endpoint, options):
    return [HOST_PATH, "--endpoint", endpoint, "--nodeid", "node-1", "--statedir", rig.dir / name,
            *options]


def results(rig, name):
    """Maps each spec to passed, failed or skipped."""
    report = rig.dir / f"{name}.xml"
    done = run(SANITY, "--csi.endpoint", f"unix://{rig.socket}", "--ginkgo.seed", "1",
               "--csi.stagingdir", rig.staging_root / name,
               "--csi.mountdir", rig.target_root / name,
               "--ginkgo.junit-report", report, "--ginkgo.no-color", status=None, timeout=240)
    print(done.stdout[-8000:], done.stderr)
    return {case.get("name"): case.get("status")
            for case in ElementTree.parse(report).iter("testcase")}


@pytest.mark.parametrize("options", [[], ["--enable-attach"]], ids=["plain", "attach"])
def test_same_results_behind_nssup_as_direct(rig, options):
    rig.use_default_profile()
    rig.serve(*host_path(rig, "direct", f"unix://{rig.socket}", options))
    direct = results(rig, "direct")
    rig.server.stop()

    rig.start(command=host_path(rig, "behind", "{endpoint}", options))
    assert results(rig, "behind") == direct
    assert list(direct.values()).count("passed") >= 50
    assert rig.mounts() == []


@pytest.mark.parametrize("options", [[], ["--enable-attach"]], ids=["plain", "attach"])
def test_same_results_under_strict_as_unconfined(rig, options):
    found = {}
    for name, profile in (("unconfined", "unconfined"),
                          ("strict", rig.profile(directories=[rig.dir / "strict"]))):
        rig.start("--profile", profile, command=host_path(rig, name, "{endpoint}", options))
        found[name] = results(rig, name)
        assert "refused the plugin" not in rig.server.log
        rig.server.stop()
    assert found["strict"] == found["unconfined"]
    assert list(found["strict"].values()).count("passed") >= 50


@pytest.mark.parametrize("start", ["start_plugin", "start"], ids=["direct", "behind_nssup"])
def test_the_test_plugin_conforms(rig, start):
    getattr(rig, start)()
    found = results(rig, "testplugin")
    assert [name for name, status in found.items() if status == "failed"] == []
    assert list(found.values()).count("passed") >= 50
    rig.assert_no_leaks()
