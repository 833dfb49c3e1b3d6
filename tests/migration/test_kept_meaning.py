"""What the source does not say outright: its defaults, and counts that it does not keep."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from tests.migration.following import following
from tests.migration.migrating import INCOMPLETE, between, fill, migrate, take_all
from tests.support.http_api import Api
from tests.support.messaging import Consumer, await_message, bodies, depth, get, numbered
from tests.support.metadata import channel_on

QUORUM = {"x-queue-type": "quorum"}


@contextmanager
def disguised(node, edit):
    """The URL of a relay to the node's API, which passes each object of an answer to `edit`."""

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = {"Authorization": self.headers["Authorization"]}
            reply = requests.get(node.management_url + self.path, headers=headers, timeout=60)
            content = json.dumps(reply.json(object_hook=edit)).encode()
            self.send_response_only(reply.status_code)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def without_counts(row):
    return {name: value for name, value in row.items() if not name.startswith("messages")}


def as_version_4(row):
    return row | {"rabbitmq_version": "4.2.5"} if "rabbitmq_version" in row else row


def hold(channel, queue, count, how):
    if how == "consumer":
        Consumer(channel, queue).take(count)
    else:
        for _ in range(count):
            await_message(channel, queue, auto_ack=False)


@pytest.mark.parametrize("how", ["consumer", "get"])
def test_a_source_without_counts_is_not_called_empty(source, target, vhost, old, how):
    fill(old, "orders", numbered(30))
    hold(old, "orders", 30, how)
    with disguised(source, without_counts) as api:
        output = migrate(*between(source, target), "--from-management", api, status=INCOMPLETE)
    assert f"any messages in queue 'orders' in vhost '{vhost}': the source does not say" in output


def declare_quorum_queues(node, vhost, channel):
    Api(node).put(f"policies/{vhost}/few", pattern="^ruled$", definition={"delivery-limit": 30})
    for priority in (1, 4, 5, None, 9):
        fill(channel, "plain", [str(priority).encode()], QUORUM, priority=priority)
    for name, arguments in {"ruled": {}, "own": {"x-delivery-limit": 25}}.items():
        fill(channel, name, [b"poison"], QUORUM | arguments)


def deliveries_until_dropped(channel, queue):
    count = 0
    while count < 50 and (delivery := get(channel, queue, auto_ack=False)):
        channel.basic_reject(delivery.tag)
        count += 1
    return count


def check_quorum_queues_of_version_4(channel):
    # Its clients declare it as before.
    fill(channel, "plain", [], QUORUM)
    assert set(bodies(arrived := take_all(channel, "plain"))[:2]) == {b"5", b"9"}
    assert bodies(arrived)[2:] == [b"1", b"4", b"None"]
    fill(channel, "plain", [b"poison"], QUORUM)
    counts = [deliveries_until_dropped(channel, name) for name in ("plain", "ruled", "own")]
    assert counts == [21, 31, 26]


@pytest.mark.parametrize("is_live", [False, True])
def test_quorum_queues_keep_the_defaults_of_version_4(source, target, vhost, new, is_live):
    with channel_on(source, vhost) as old:
        declare_quorum_queues(source, vhost, old)
    with disguised(source, as_version_4) as api:
        if is_live:
            with following(source, target, vhost, "--from-management", api) as run:
                run.finish()
        else:
            output = migrate(*between(source, target), "--from-management", api)
            assert "keeps its two priorities and its default delivery limit of 20" in output
    check_quorum_queues_of_version_4(new)


def test_those_of_version_3_gain_none(source, target, vhost, old, new):
    declare_quorum_queues(source, vhost, old)
    migrate(*between(source, target))
    assert bodies(take_all(new, "plain")) == [b"1", b"4", b"5", b"None", b"9"]
    assert "changed_arguments" not in Api(target).get(f"queues/{vhost}/plain")


def test_guest_is_added_to_a_target_only_on_request(source, start_cluster, vhost, old):
    (target,) = start_cluster(1, "default_user = admin\ndefault_pass = secret")
    fill(old, "orders", numbered(3))
    url = target.management_url.replace("//", "//admin:secret@")

    output = migrate("--from", source.url, "--to", url)

    assert "user 'guest': it has the default password, so it is not added" in output
    api = Api(target, ("admin", "secret"))
    assert "guest" not in [user["name"] for user in api.get("users")]
    assert len(api.payloads(vhost, "orders")) == 3 and depth(old, "orders") == 0

    migrate("--from", source.url, "--to", url, "--add-guest")

    assert Api(target).get("whoami")["name"] == "guest"
