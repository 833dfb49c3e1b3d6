"""The dashboard and the alert rules, against promtool and a Prometheus that scrapes a real node."""

import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import requests
import yaml

from tests.support.http_api import Api
from tests.support.messaging import eventually
from tests.support.programs import require_program
from warrenmq.testing.ports import free_port

MONITORING = Path(__file__).parents[2] / "deploy" / "monitoring"
ALERT_CASES = Path(__file__).with_name("alert_cases.yml")
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
GROUPS = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
SELECTOR = re.compile(r"\b(?:up|(?:rabbitmq|warrenmq)_\w+)\b(?:\{.*?\})?")


def test_each_alert_fires_when_it_should_and_only_then():
    promtool = require_program("promtool", "deploy-tools")
    subprocess.run([promtool, "check", "rules", MONITORING / "alerts.yml"], check=True)
    subprocess.run([promtool, "test", "rules", ALERT_CASES], check=True)
    cases = yaml.safe_load(ALERT_CASES.read_text())["tests"]
    tested = {check["alertname"] for case in cases for check in case["alert_rule_test"]}
    assert tested == {rule["alert"] for rule in RULES}


@pytest.fixture(params=[1, 2], ids=["one core", "two cores"])
def query(start_cluster, tmp_path, request):
    """Asks a Prometheus that scrapes a node as the chart's ServiceMonitor would."""
    program = require_program("prometheus", "deploy-tools")
    metrics_port, port = free_port(), free_port()
    config = f"prometheus.tcp.port = {metrics_port}"
    node = start_cluster(0).add_node(config=config, cores=request.param)
    api = Api(node)
    api.put("queues/%2F/orders", durable=True)
    api.put("exchanges/%2F/later", type="x-delayed-message", arguments={"x-delayed-type": "topic"})
    api.publish("%2F", "orders", "one", delivery_mode=2)
    scrape = {
        "scrape_interval": "500ms",
        "static_configs": [{"targets": [f"127.0.0.1:{metrics_port}"]}],
    }
    per_queue = {
        "metrics_path": "/metrics/detailed",
        "params": {"family": ["queue_coarse_metrics", "queue_consumer_count"]},
    }
    jobs = [scrape | {"job_name": "warrenmq"}, scrape | {"job_name": "warrenmq-queues"} | per_queue]
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": jobs}))

    def ask(expression):
        with suppress(requests.ConnectionError):
            reply = requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": expression})
            assert reply.status_code in (200, 503), reply.text
            return reply.ok and reply.json()["data"]["result"]

    command = [program, "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command.append(f"--web.listen-address=127.0.0.1:{port}")
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            yield ask
        finally:
            process.kill()


def test_every_panel_has_data_and_every_alert_its_metrics(query):
    # Two samples of each job, as a rate needs.
    eventually(lambda: query("count(sum_over_time(up[5m]) > 1) == 2"), "the scrapes", 60)
    (identity, *_) = query("rabbitmq_identity_info")
    variables = {
        "$cluster": identity["metric"]["rabbitmq_cluster"],
        "$node": identity["metric"]["instance"],
        "$__rate_interval": "5m",
    }

    def filled(expression):
        return re.sub(r"\$\w+", lambda found: variables[found[0]], expression)

    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert query(filled(selector))[0]["metric"][label] == variables[f"${variable['name']}"]
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", ()):
            series = query(filled(target["expr"]))
            assert series, f"the panel {panel['title']} would be empty"
            legend = re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))
            assert series[0]["metric"].keys() >= set(legend), panel["title"]
    for rule in RULES:
        selectors = SELECTOR.findall(rule["expr"])
        assert selectors and [each for each in selectors if not query(each)] == [], rule["alert"]
