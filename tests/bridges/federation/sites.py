"""A vhost of any broker as one side of a federation, driven through its management API."""

from types import SimpleNamespace
from urllib.parse import urlsplit

import pika

from tests.support.http_api import Api, eventually, quoted
from tests.support.messaging import unique


class Site:
    def __init__(self, url, management_url):
        self.api = Api(SimpleNamespace(management_url=management_url))
        self.vhost = unique("site")
        self.api.put(f"vhosts/{self.vhost}")
        self.api.put(f"permissions/{self.vhost}/guest", configure=".*", write=".*", read=".*")
        self.uri = urlsplit(url)._replace(path=f"/{self.vhost}").geturl()
        self.local_uri = f"amqp:///{self.vhost}"
        self.connect()

    def connect(self):
        self.connection = pika.BlockingConnection(pika.URLParameters(f"{self.uri}?heartbeat=0"))
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()

    def close(self):
        if self.connection.is_open:
            self.connection.close()
        self.api.send("DELETE", f"vhosts/{self.vhost}")

    def parameter(self, name, component="federation-upstream"):
        return f"parameters/{component}/{self.vhost}/{quoted(name)}"

    def set_upstream(self, name, uri, **options):
        keys = {key.replace("_", "-"): value for key, value in options.items()}
        self.api.put(self.parameter(name), value={"uri": uri, "reconnect-delay": 1} | keys)

    def federate(self, pattern, apply_to, definition=None):
        definition = definition or {"federation-upstream-set": "all"}
        terms = {"pattern": pattern, "definition": definition, "apply-to": apply_to}
        self.api.put(f"policies/{self.vhost}/federate-{apply_to}", **terms)

    def links(self):
        return self.api.get(f"federation-links/{self.vhost}")

    def await_links(self, count=1, status="running"):
        def look():
            links = self.links()
            return [link["status"] for link in links] == [status] * count and [links]

        return eventually(look)[0]

    def subscribe(self, exchange, key, queue="inbox", kind="topic", arguments=None):
        self.channel.exchange_declare(exchange, kind, durable=True)
        self.channel.queue_declare(queue, durable=True)
        self.channel.queue_bind(queue, exchange, key, arguments)

    def bindings_for_links(self, exchange):
        reply = self.api.send("GET", f"exchanges/{self.vhost}/{exchange}/bindings/source")
        rows = reply.json() if reply.ok else []
        return [row for row in rows if row["destination"].startswith("federation: ")]

    def await_bindings(self, exchange, *keys):
        def look():
            rows = self.bindings_for_links(exchange)
            return sorted(row["routing_key"] for row in rows) == sorted(keys) and [rows]

        return eventually(look)[0]

    def names(self, section):
        """Of the queues or exchanges that links have declared here."""
        rows = self.api.get(f"{section}/{self.vhost}")
        return sorted(row["name"] for row in rows if row["name"].startswith("federation: "))
