"""What the Helm chart renders. `make pod-drill` installs it, and runs its pods."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.certificates import Authority
from tests.support.programs import require_program
from warrenmq import __version__

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm" / "warrenmq"
TLS = {"secretName": "tls", "only": True, "verifyClients": True}
PROTOCOLS = {
    "extraPlugins": ["rabbitmq_web_mqtt", "rabbitmq_stomp", "rabbitmq_stream"],
    "extraPorts": {"mqtt": 1883, "web-mqtt": 15675, "stomp": 61613, "stream": 5552},
}


def helm(*arguments, **values):
    command = [require_program("helm", "deploy-tools"), *arguments, CHART, "--values", "-"]
    given = json.dumps({"image": {"repository": "warrenmq"}} | values)
    return subprocess.run(command, input=given, capture_output=True, text=True)


def render(release="mq", **values):
    """The objects by their kinds. Of several, the last."""
    done = helm("template", release, **values)
    assert done.returncode == 0, done.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(done.stdout) if each}


def pod_of(objects):
    return objects["StatefulSet"]["spec"]["template"]


def test_the_chart_is_clean_and_of_this_release():
    done = helm("lint", "--strict")
    assert done.returncode == 0, done.stdout
    assert pod_of(render())["spec"]["containers"][0]["image"] == f"warrenmq:{__version__}"


@pytest.mark.parametrize(
    ("values", "ports"),
    [
        ({}, [5672, 15672]),
        ({"tls": {"secretName": "tls"}, "peerDiscovery": "k8s"}, [5671, 5672, 15671, 15672]),
        ({"tls": TLS, "peerDiscovery": "dns", "zone": {"source": "podLabel"}}, [5671, 15671]),
        (PROTOCOLS, [1883, 5552, 5672, 15672, 15675, 61613]),
    ],
)
def test_a_node_takes_every_setting_and_opens_the_ports_of_the_service(tmp_path, values, ports):
    objects = render(**values)
    pod = pod_of(objects)["spec"]
    authority = Authority(tmp_path / "tls")
    for name, path in zip(("tls.crt", "tls.key"), authority.issue("broker"), strict=True):
        path.rename(authority.folder / name)
    authority.file.rename(authority.folder / "ca.crt")
    (tmp_path / "zone.conf").write_text("node_tags.zone = east\n")
    (tmp_path / "conf.d").mkdir()
    for item in pod["volumes"][0]["configMap"]["items"]:
        text = objects["ConfigMap"]["data"][item["key"]]
        text = text.replace("/etc/warrenmq-tls", str(authority.folder))
        (tmp_path / item["path"]).write_text(text.replace("/run/warrenmq", str(tmp_path)))
    variables = {
        "POD_ZONE": "east",
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": "443",
    }
    check = [sys.executable, "-m", "warrenmq", "check-config", "--strict"]
    done = subprocess.run(
        [*check, tmp_path / "rabbitmq.conf"],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    declared = {port["name"]: port["containerPort"] for port in pod["containers"][0]["ports"]}
    assert sorted(declared.values()) == sorted([*ports, 15692, 25672, 25772])
    opened = sorted(map(int, re.findall(r" port (\d+)", done.stdout)))
    assert opened == sorted([*ports, 15692, 25672])
    assert pod["containers"][0]["livenessProbe"]["httpGet"]["port"] in declared


def test_a_setting_restarts_the_pods_and_scaling_does_not():
    pod = pod_of(render())
    assert pod_of(render(replicaCount=5)) == pod
    assert pod_of(render(extraConfig="heartbeat = 17")) != pod
    assert pod_of(render(extraPlugins=["rabbitmq_event_exchange"])) != pod


@pytest.mark.parametrize("cores", [4, "auto"])
def test_the_number_of_cores_reaches_the_node(cores):
    objects = render(cores=cores)
    assert f"\ncores = {cores}\n" in objects["ConfigMap"]["data"]["rabbitmq.conf"]
    assert pod_of(objects) != pod_of(render())


def test_users_text_stays_text():
    config = "  # {{ .Release.Name }}: é\r\ncluster_name = 'a: #b'\n"
    objects = render("m" * 53, extraConfig=config, auth={"username": "no", "password": "'$(A)\"#"})
    assert objects["ConfigMap"]["data"]["extra.conf"] == config
    assert objects["Secret"]["data"]["password"] == "JyQoQSkiIw=="
    variables = pod_of(objects)["spec"]["containers"][0]["env"]
    assert {"name": "RABBITMQ_DEFAULT_USER", "value": "no"} in variables
    assert len(objects["Service"]["metadata"]["name"]) <= 63


def test_only_what_is_asked_for_is_made():
    objects = render(auth={"existingSecret": "ours"}, zone={"source": "none"})
    assert objects.keys().isdisjoint({"Secret", "ClusterRole", "ServiceMonitor", "PrometheusRule"})
    assert "initContainers" not in pod_of(objects)["spec"]


def test_the_monitor_selects_the_service_that_has_the_metrics():
    rules = (DEPLOY / "monitoring" / "alerts.yml").read_text()
    objects = render(metrics={"serviceMonitor": {"enabled": True}, "rules": rules})
    monitor, service = objects["ServiceMonitor"]["spec"], objects["Service"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    names = {port["name"] for port in service["spec"]["ports"]}
    assert {endpoint["port"] for endpoint in monitor["endpoints"]} <= names
    assert objects["PrometheusRule"]["spec"] == yaml.safe_load(rules)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"image": {}}, "image.repository must name"),
        ({"replicas": 5}, "replicas"),
        ({"tls": {"secret": "tls"}}, "secret"),
        ({"tls": {"only": True}}, "need tls.secretName"),
        ({"auth": {"existingSecret": "ours", "password": "x"}}, "takes the place of"),
        ({"extraConfig": "a = b\nmanagement.path_prefix = /mq"}, "management.pathPrefix"),
        ({"metrics": {"rules": "alerts.yml"}}, "the text of a Prometheus rule file"),
    ],
)
def test_a_mistake_in_the_values_is_refused(values, reason):
    done = helm("template", "mq", **values)
    assert done.returncode != 0
    assert reason in done.stderr
