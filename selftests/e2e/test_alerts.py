"""The shipped alert rules and dashboard, with a real Prometheus."""

import json
import re
import urllib.parse
import urllib.request

import pytest
import yaml

from selftests.rig import build, mounts, run
from selftests.rig.sidecars import PORT, Metrics, Registry
from selftests.rig.wait import PATIENCE

pytestmark = pytest.mark.native

RULES = build.TOP / "scripts/monitoring/alerts.yaml"
DASHBOARD = build.TOP / "scripts/monitoring/dashboard.json"
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
          if "alert" in rule}


class Prometheus:
    """Scrapes the one nssup once for each job, and adds that job's labels."""

    def __init__(self, rig, **jobs):
        config = rig.dir / "prometheus.yaml"
        config.write_text(json.dumps({
            "global": {"scrape_interval": "500ms", "evaluation_interval": "200ms",
                       "external_labels": {"nssup_docs": str(build.TOP / "docs")}},
            "rule_files": [str(RULES)],
            "scrape_configs": [
                {"job_name": job,
                 "static_configs": [{"targets": [f"127.0.0.1:{PORT}"], "labels": labels}]}
                for job, labels in jobs.items()]}))
        self.server = rig.spawn("prometheus", f"--config.file={config}",
                                f"--storage.tsdb.path={rig.dir}/tsdb",
                                "--web.listen-address=127.0.0.1:9090")
        self.server.wait_log("Server is ready")

    def get(self, route, **query):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:9090/api/v1/{route}?{urllib.parse.urlencode(query)}",
                         timeout=PATIENCE) as response:
            return json.load(response)["data"]

    def wait_result(self, query):
        return self.server.wait_until(lambda: self.get("query", query=query)["result"], query)

    def wait_alert(self, name, job):
        """Its annotations, as soon as it is pending."""
        return self.server.wait_until(
            lambda: [alert["annotations"] for alert in self.get("alerts")["alerts"]
                     if (alert["labels"]["alertname"], alert["labels"]["job"]) == (name, job)],
            name)[0]


def test_an_alert_leads_to_the_node_and_its_volume(rig):
    rig.state_dir = rig.dir / "it's $(state)"
    server = rig.start("--http-endpoint", PORT)
    prometheus = Prometheus(
        rig, host={}, cluster={"namespace": "storage", "pod": "csi-x7", "container": "plugin",
                               "node": "worker-3"})
    volume = rig.csi.up(rig.csi.create("data"))
    prometheus.wait_result('nssup_volumes{health="ok"} > 0')
    prometheus.wait_result("instance:nssup_instance_info:last")
    assert prometheus.get("query", query='ALERTS{alertname="NssupVolumeUnhealthy"}')["result"] == []

    mounts.unmount(volume.target)
    alert = prometheus.wait_alert("NssupVolumeUnhealthy", "host")
    assert alert["summary"] == (f"Volumes of test.csi.nssup on 127.0.0.1:{PORT} that need "
                                "attention: 1.")
    assert alert["runbook_url"] == f"{build.TOP}/docs/guides/alerts.md#nssupvolumeunhealthy"
    shown = run("sh", "-c", alert["command"], env={"PATH": f"{build.directory()}:/usr/bin"},
                status=1).stdout
    assert re.search("data .*missing", shown)

    alert = prometheus.wait_alert("NssupVolumeUnhealthy", "cluster")
    assert " on worker-3 " in alert["summary"]
    assert alert["command"] == ("kubectl exec -n storage csi-x7 -c plugin -- "
                                "/nssup/bundle/nssup status")

    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel["targets"]:
            prometheus.wait_result(target["expr"].replace("$instance", ".*"))

    server.kill()
    assert "test.csi.nssup on worker-3" in prometheus.wait_alert("NssupDown", "cluster")["summary"]


def test_the_rules_read_only_metrics_that_exist_and_each_has_its_section(rig):
    run("promtool", "check", "rules", "--lint-fatal", RULES)
    rig.start("--http-endpoint", PORT, "--registration-dir", Registry(rig).dir)
    read = {name for rule in ALERTS.values() for name in re.findall(r"\bnssup_\w+", rule["expr"])}
    assert read - {sample.name for sample in Metrics().samples} == set()

    runbook = (build.TOP / "docs/guides/alerts.md").read_text()
    assert re.findall("^## (.*)", runbook, re.M) == list(ALERTS)
    assert [rule["annotations"]["runbook_url"].split("#")[1] for rule in ALERTS.values()] == [
        name.lower() for name in ALERTS]


CALLS = 'nssup_calls_total{method="NodePublishVolume",code="%s",'
# A sample a minute, for 40 minutes.
HISTORIES = [
    ("NssupDown", {"up{": "1 0x40"}),
    ("NssupPluginDown", {"nssup_plugin_up{": "1 0x40"}),
    (None, {"nssup_plugin_up{": "1x37 0x3"}),
    ("NssupPluginRestarting", {"nssup_plugin_restarts_total{": "0+1x40"}),
    (None, {"nssup_plugin_restarts_total{": "0x30 2x10"}),
    ("NssupNotRegistered", {"nssup_registered{": "0x40"}),
    ("NssupStateDiskFailing", {"nssup_checkpoint_writable{": "1x30 0x10"}),
    ("NssupVolumeUnhealthy", {"nssup_volumes_needing_attention{": "0x30 2x10"}),
    (None, {"nssup_volumes_needing_attention{": "0x37 1x3"}),
    ("NssupCallsFailing", {CALLS % "INTERNAL": "0+1x40", CALLS % "OK": "5x40"}),
    (None, {CALLS % "ABORTED": "0+1x40", CALLS % "OK": "0+1x40"}),
    ("NssupOwnershipPending", {"nssup_ownership_pending{": "1x40"}),
    ("NssupFilesLost", {"nssup_keeper_failed_files_total{": "0x30 2x10"}),
    ("NssupFilesLost", {"nssup_keeper_failed_files_total{": "2x40",
                        "nssup_kept_targets_with_failed_files{": "1x40"}),
    (None, {"nssup_keeper_failed_files_total{": "2x40"}),
]


def test_each_alert_fires_for_its_own_fault_alone(tmp_path):
    assert {name for name, _ in HISTORIES} == {None, *ALERTS}
    cases = tmp_path / "cases.yaml"
    cases.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [{
        "input_series": [{"series": start + 'job="j",instance="i"}', "values": values}
                         for start, values in {"nssup_instance_info{": "1", **series}.items()],
        "interval": "1m",
        "promql_expr_test": [{
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "40m",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1}] if name else []}],
    } for name, series in HISTORIES]}))
    run("promtool", "test", "rules", cases)


@pytest.mark.parametrize("labels, command", [
    ('orchestrator="nomad",allocation="5b1c"',
     "nomad alloc exec -task plugin 5b1c /alloc/nssup/nssup status"),
    ('orchestrator="swarm"',
     "docker plugin ls -q -f capability=csinode | xargs -n 1 nssup status --docker-plugin")])
def test_the_command_fits_the_orchestrator(tmp_path, labels, command):
    target = 'job="j",instance="i"'
    cases = tmp_path / "cases.yaml"
    cases.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [{
        "interval": "1m",
        "input_series": [
            {"series": f'nssup_instance_info{{{target},driver="d",{labels}}}', "values": "1x10"},
            {"series": f"nssup_plugin_up{{{target}}}", "values": "0x10"}],
        "alert_rule_test": [{"alertname": "NssupPluginDown", "eval_time": "10m", "exp_alerts": [{
            "exp_labels": {"job": "j", "instance": "i", "driver": "d", "severity": "critical",
                           **dict(re.findall(r'(\w+)="(\w+)"', labels))},
            "exp_annotations": {
                "summary": "d on i is not ready.", "command": command,
                "runbook_url": "file:///usr/share/doc/nssup/docs/guides/alerts.md#nssupplugindown"},
        }]}]}]}))
    run("promtool", "test", "rules", cases)
