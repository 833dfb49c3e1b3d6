"""Definitions files. Those beside this file were exported by RabbitMQ 3.13.7 and 4.2.5."""

import hashlib
import json
import os
from base64 import b64encode
from contextlib import closing
from pathlib import Path

import amqp
import pytest

from benchmarks.rabbitmq import running
from tests.support.messaging import eventually
from tests.support.operating import Clients, declare, run_ctl_in_process
from warrenmq.testing.nodes import LocalCluster, LocalNode

SAMPLES = Path(__file__).parent / "definitions"
PASSWORDS = {
    "admin": "admin-burrow-1",
    "analyst": "analyst-clöver-3",
    "guest": "guest",
    "monitor": "monitor-meadow-4",
    "shop-app": "shop-carrot-2",
}
SECTIONS = [
    "users",
    "permissions",
    "topic_permissions",
    "parameters",
    "policies",
    "queues",
    "exchanges",
    "bindings",
]


@pytest.fixture(autouse=True)
def quick_ctl(monkeypatch):
    monkeypatch.setattr(LocalNode, "run_ctl", run_ctl_in_process)


@pytest.fixture
def connect():
    with closing(Clients()) as clients:
        yield clients


@pytest.fixture(scope="module")
def shop(watched, tmp_path_factory):
    """A node that has imported the 3.13 sample."""
    with watched(LocalCluster(tmp_path_factory.mktemp("shop"), 1)) as cluster:
        cluster[0].ctl("import_definitions", str(SAMPLES / "rabbitmq-3.13.json"))
        yield cluster[0]


@pytest.fixture
def saved(tmp_path):
    def save(definitions):
        path = tmp_path / "definitions.json"
        path.write_text(definitions if isinstance(definitions, str) else json.dumps(definitions))
        return str(path)

    return save


def exported(node, *options):
    return json.loads(node.ctl("export_definitions", "-", *options))


def unordered(definitions):
    return {
        name: sorted(json.dumps(entry, sort_keys=True) for entry in definitions[name])
        for name in SECTIONS
    }


@pytest.mark.parametrize("version", ["3.13", "4.2"])
def test_an_export_of_rabbitmq_is_imported_whole_and_works(start_cluster, connect, version):
    first, second = start_cluster(["disc", "ram"])
    sample = SAMPLES / f"rabbitmq-{version}.json"
    second.ctl("import_definitions", str(sample))
    assert unordered(exported(first)) == unordered(json.loads(sample.read_bytes()))
    assert first.ctl_json("cluster_status")["cluster_name"] == "shop-production"
    for user, password in PASSWORDS.items():
        first.ctl("authenticate_user", user, password)

    channel = connect(first, "shop", "shop-app", PASSWORDS["shop-app"]).channel()
    channel.basic_publish(amqp.Message("paid"), "orders", "order.paid.card")
    channel.basic_publish(
        amqp.Message("bill", application_headers={"kind": "invoice", "year": 2025}), "documents"
    )
    rows = first.ctl_json("list_queues", "-p", "shop")
    assert [row["name"][:8] for row in rows if row["messages"]] == [
        "audit.lo",
        "factures",
        "payments",
    ]
    assert "with 0 changes" in first.ctl("import_definitions", str(sample))


def test_a_node_that_boots_from_definitions_has_no_guest(start_cluster, connect, tmp_path):
    definitions = {
        "users": [{"name": "ann", "password": "secret", "tags": "a,b"}],
        "vhosts": [{"name": "v", "default_queue_type": "undefined"}],
        "permissions": [{"user": "ann", "vhost": "v", "configure": "", "write": "", "read": "q"}],
    }
    queue = {"name": "q", "vhost": "v", "arguments": {"x-queue-type": "undefined"}}
    (tmp_path / "1.json").write_text(json.dumps({"queues": [queue]}))
    (tmp_path / "2.json").write_text(json.dumps(definitions, indent=1), "utf-16", newline="\r\n")
    [node] = start_cluster(1, f"load_definitions = {tmp_path}")
    assert connect(node, "v", "ann", "secret").channel().basic_get("q") is None
    assert node.ctl_json("list_users") == [{"user": "ann", "tags": ["a", "b"]}]


GOOD = {"vhosts": [{"name": "new"}], "users": [{"name": "new", "password": "p"}]}


@pytest.mark.parametrize(
    ("definitions", "problem"),
    [
        ('{"users": [', "cannot be read"),
        ({"name": "package.json"}, "has no users"),
        (GOOD | {"queues": [{"vhost": "new"}]}, "`name` - at `$.queues[0]`"),
        (GOOD | {"queues": [{"name": "q"}]}, "queues[0]: no vhost is named"),
        (GOOD | {"queues": [{"name": "q" * 256, "vhost": "new"}]}, "longer than 255 bytes"),
        (
            GOOD | {"queues": [{"name": "q", "vhost": "new", "arguments": {"x-max-age": "1D"}}]},
            "x-max-age",
        ),
        (
            GOOD | {"queues": [{"name": "q", "vhost": "new", "arguments": {"a": 2**70}}]},
            "does not fit",
        ),
        (
            GOOD | {"queues": [{"name": n, "vhost": "analytics"} for n in "ab"]},
            "queues[1]: cannot declare",
        ),
        (GOOD | {"users": [{"name": "u", "password_hash": "?"}]}, "users[0]: the password hash"),
        (
            GOOD
            | {"parameters": [{"vhost": "new", "component": "shovel", "name": "s", "value": {}}]},
            "shovel",
        ),
        (
            GOOD
            | {
                "bindings": [
                    {"vhost": "new", "source": "x", "destination": "q", "destination_type": "queue"}
                ]
            },
            "bindings[0]: no exchange 'x'",
        ),
    ],
)
def test_one_bad_entry_is_named_and_nothing_is_imported(shop, saved, definitions, problem):
    before = exported(shop)
    result = shop.run_ctl("import_definitions", saved(definitions))
    assert result.returncode == 65
    assert problem in result.stderr
    assert exported(shop) == before


def test_a_queue_that_exists_is_kept_with_a_warning(shop, saved):
    before = exported(shop)
    queue = {"name": "unrouted", "vhost": "shop", "arguments": {"x-expires": 1}}
    result = shop.run_ctl("import_definitions", saved({"queues": [queue]}))
    assert (result.returncode, "inequivalent arg 'x-expires'" in result.stderr) == (0, True)
    assert exported(shop) == before


def test_one_vhost_is_copied_into_another(shop, tmp_path):
    path = tmp_path / "shop.json"
    shop.ctl("export_definitions", "-p", "shop", str(path))
    assert path.stat().st_mode & 0o077 == 0
    shop.ctl("add_vhost", "copy")
    shop.ctl("import_definitions", "-p", "copy", str(path))
    assert exported(shop, "-p", "copy") == exported(shop, "-p", "shop")
    shop.ctl("delete_vhost", "copy")


def test_what_belongs_to_a_client_is_not_exported(shop, connect):
    channel = connect(shop).channel()
    declare(channel, "shared")
    for name, exclusive in [("", False), ("mine", True)]:
        channel.queue_bind(channel.queue_declare(name, exclusive=exclusive).queue, "amq.fanout")
    definitions = exported(shop, "-p", "/")
    assert ([queue["name"] for queue in definitions["queues"]], definitions["bindings"]) == (
        ["shared"],
        [],
    )


def test_an_import_of_several_transactions(shop, saved):
    ends = {"source": "amq.topic", "destination": "q", "destination_type": "queue"}
    bindings = [ends | {"routing_key": str(key)} for key in range(2500)]
    shop.ctl("add_vhost", "large")
    shop.ctl(
        "import_definitions",
        "-p",
        "large",
        saved({"queues": [{"name": "q"}], "bindings": bindings}),
    )
    assert len(exported(shop, "-p", "large")["bindings"]) == 2500
    shop.ctl("delete_vhost", "large")


@pytest.mark.timeout(400)
@pytest.mark.skipif("WARRENMQ_RABBITMQ_3_13_7" not in os.environ, reason="needs real RabbitMQ")
def test_rabbitmq_imports_our_export(shop, saved):
    ours = exported(shop)
    with running() as [rabbit]:
        rabbit.ctl("import_definitions", saved(ours))
        eventually(
            lambda: rabbit.ctl("list_bindings", "-s", "-p", "shop").count("\n") == 14,
            "the import",
            60,
        )
        theirs = json.loads(rabbit.ctl("export_definitions", "-"))
        rabbit.ctl("authenticate_user", "analyst", PASSWORDS["analyst"])
        exchanges = rabbit.ctl("list_exchanges", "-s", "-p", "shop", "name", "type", "internal")
    listed = shop.ctl("list_exchanges", "-s", "-p", "shop", "name", "type", "internal")
    assert sorted(exchanges.splitlines()) == sorted(listed.splitlines())
    # rabbitmqctl leaves internal exchanges out of its export.
    for name in set(SECTIONS) - {"exchanges"}:
        assert len(theirs[name]) == len(ours[name]), name
    assert "with 0 changes" in shop.ctl("import_definitions", saved(theirs))


def test_the_loose_forms_that_rabbitmq_imports(warrenmq_node, saved):
    node, here = warrenmq_node, {"vhost": "v"}
    md5 = b64encode(b"salt" + hashlib.md5(b"saltold").digest()).decode()
    ends = {"source": "x", "destination": "q", "destination_type": "queue", **here}
    path = saved(
        {
            "users": [
                {"name": "short", "password_hash": "changeme", "tags": [7]},
                {"name": "odd", "password_hash": md5, "hashing_algorithm": "bcrypt", "tags": ""},
                {"name": "old", "password_hash": f"{md5}\n", "administrator": True},
                None,
            ],
            "vhosts": [
                {"name": "v", "description": [], "default_queue_type": "rabbit_classic_queue"}
            ],
            "permissions": None,
            "global_parameters": [{"name": "unset"}],
            "parameters": [
                {"component": "vhost-limits", "name": "limits", "value": {"max-queues": 1}, **here},
                {"component": "vhost-limits", "name": "limits", "value": [], "vhost": "/"},
            ],
            "policies": [
                {
                    "name": "p",
                    "pattern": r"^(?!amq\.).*(?<!_error|_skipped)$",
                    "definition": {"queue-master-locator": "balanced"},
                    "priority": 1.75,
                    "apply-to": None,
                    **here,
                }
            ],
            "exchanges": [
                {"name": "x", "type": "direct", "internal": None, "auto_delete": None, **here}
            ],
            "queues": [
                {"name": "q", "type": None, "durable": None, **here},
                {"name": "q_error", **here},
                {"name": "never", "durable": False, "type": "quorum", **here},
            ],
            "bindings": [ends | {"routing_key": None}, ends | {"routing_key": 1}],
        }
    )
    warnings = node.run_ctl("import_definitions", path).stderr
    for text in ("'short' has no password", "'odd' has no password", "rounded to 2", "'never'"):
        assert text in warnings
    first = exported(node)
    users = {user["name"]: (user["tags"], user["password_hash"]) for user in first["users"]}
    assert (users["short"], users["old"]) == ((["7"], ""), (["administrator"], md5))
    assert node.run_ctl("authenticate_user", "short", "changeme").returncode == os.EX_DATAERR
    node.ctl("authenticate_user", "old", "old")
    assert node.ctl_json("list_queues", "-p", "v", "name", "durable", "policy") == [
        {"name": "q", "durable": True, "policy": "p"},
        {"name": "q_error", "durable": True, "policy": ""},
    ]
    assert [each["value"] for each in first["parameters"]] == [{"max-queues": 1}]
    assert [(each["internal"], each["auto_delete"]) for each in first["exchanges"]] == [
        (False,) * 2
    ]
    assert [each["routing_key"] for each in first["bindings"]] == ["", "1"]
    node.ctl("import_definitions", path)
    assert exported(node) == first
