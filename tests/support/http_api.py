"""A small client for the management API."""

import time
from urllib.parse import quote

import requests


def eventually(look, seconds=30):
    """What `look` returns, as soon as that is true."""
    deadline = time.monotonic() + seconds
    while not (seen := look()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return seen


def quoted(name):
    return quote(name, safe="")


class Api:
    def __init__(self, node, auth=("guest", "guest")):
        self.node = node
        self.auth = auth

    def send(self, method, path, body=None, **options):
        url = f"{self.node.management_url}/api/{path}"
        return requests.request(method, url, json=body, auth=self.auth, timeout=90, **options)

    def call(self, method, path, body=None):
        reply = self.send(method, path, body)
        assert reply.ok, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def get(self, path):
        return self.call("GET", path)

    def put(self, path, **body):
        return self.call("PUT", path, body)

    def post(self, path, **body):
        return self.call("POST", path, body)

    def add_user(self, name, tags, vhost=None, configure=".*", write=".*", read=".*"):
        """Returns a client that is logged in as that user."""
        self.put(f"users/{name}", password="secret", tags=tags)
        if vhost is not None:
            self.put(f"permissions/{vhost}/{name}", configure=configure, write=write, read=read)
        return Api(self.node, (name, "secret"))

    def publish(self, vhost, queue, payload, **properties):
        return self.post(
            f"exchanges/{vhost}/amq.default/publish",
            routing_key=queue,
            payload=payload,
            payload_encoding="string",
            properties=properties,
        )

    def take(self, vhost, queue, ackmode="ack_requeue_false", count=1000):
        path = f"queues/{vhost}/{quoted(queue)}/get"
        return self.post(path, count=count, ackmode=ackmode, encoding="auto")

    def payloads(self, vhost, queue, ackmode="ack_requeue_true"):
        return [message["payload"] for message in self.take(vhost, queue, ackmode)]
