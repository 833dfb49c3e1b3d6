"""A vhost that a test has to itself, with short verbs for its queues and its shovels."""

import pika

from tests.support.http_api import Api, quoted
from tests.support.messaging import depth, eventually, publish, queue_exists, unique

PATIENCE_S = 40


class Site:
    def __init__(self, node, vhost=None):
        self.node = node
        self.api = Api(node)
        self.vhost = vhost or unique("site")
        self.api.put(f"vhosts/{self.vhost}")
        self.api.put(f"permissions/{self.vhost}/guest", configure=".*", write=".*", read=".*")
        parameters = pika.URLParameters(self.uri("remote") + "?heartbeat=0")
        self.connection = pika.BlockingConnection(parameters)
        self.channel = self.connection.channel()

    def close(self):
        self.connection.close()
        self.api.call("DELETE", f"vhosts/{self.vhost}")

    def uri(self, way="local", port=None):
        """Over the network, a vhost of the same node is like any other broker."""
        host = "" if way == "local" else f"guest:guest@127.0.0.1:{port or self.node.port}"
        return f"amqp://{host}/{self.vhost}"

    def declare(self, queue, *bodies, **arguments):
        self.channel.queue_declare(queue, durable=True, arguments=arguments)
        self.fill(queue, *bodies)

    def fill(self, queue, *bodies, **properties):
        with self.connection.channel() as channel:
            publish(channel, queue, *bodies, **{"delivery_mode": 2} | properties)

    def has(self, queue):
        return queue_exists(self.connection, queue)

    def depth(self, queue):
        return depth(self.channel, queue)

    def await_depth(self, queue, count):
        eventually(
            lambda: self.has(queue) and self.depth(queue) == count,
            f"{count} messages in {queue}",
            PATIENCE_S,
        )

    def set_shovel(self, name="s", api=None, **keys):
        reply = self.try_shovel(name, api, **keys)
        assert reply.ok, reply.text

    def try_shovel(self, name="s", api=None, **keys):
        """Both URIs are this vhost's unless they are given."""
        value = {"src-uri": self.uri(), "dest-uri": self.uri(), "reconnect-delay": 0.1}
        value |= {key.replace("_", "-"): each for key, each in keys.items()}
        return (api or self.api).send("PUT", self._parameter(name), {"value": value})

    def clear_shovel(self, name="s"):
        self.api.call("DELETE", self._parameter(name))

    def shovels(self):
        return self.api.get(f"shovels/{self.vhost}")

    def await_shovel(self, condition="running"):
        """The status of the one shovel, once it has that state or meets that condition."""
        holds = condition if callable(condition) else lambda row: row["state"] == condition
        return eventually(
            lambda: next(filter(holds, self.shovels()), None), f"a shovel: {condition}", PATIENCE_S
        )

    def await_reason(self, text):
        return self.await_shovel(lambda row: text in row.get("reason", ""))

    def _parameter(self, name):
        return f"parameters/shovel/{self.vhost}/{quoted(name)}"
