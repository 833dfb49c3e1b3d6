"""For tests that use `warrenctl` a great deal."""

import io
import os
import subprocess
from contextlib import redirect_stderr, redirect_stdout, suppress
from unittest.mock import patch

import amqp

from warrenmq.cli.ctl.main import run


def run_ctl_in_process(node, *arguments):
    """Stands in for `LocalNode.run_ctl`, to spare an interpreter's start for each call."""
    with (
        patch.dict(os.environ, node.environment, clear=True),
        redirect_stdout(io.StringIO()) as output,
        redirect_stderr(io.StringIO()) as errors,
    ):
        status = run(["-n", node.name, *arguments])
    return subprocess.CompletedProcess(arguments, status, output.getvalue(), errors.getvalue())


class Clients:
    """Call it to connect."""

    def __init__(self):
        self._connections = []

    def __call__(self, node, vhost="/", user="guest", password="guest"):
        connection = amqp.Connection(
            f"127.0.0.1:{node.port}", user, password, virtual_host=vhost, confirm_publish=True
        )
        connection.connect()
        self._connections.append(connection)
        return connection

    def close(self):
        for connection in self._connections:
            with suppress(OSError, amqp.AMQPError):
                connection.close()


def declare(channel, name, messages=0, **arguments):
    channel.queue_declare(name, durable=True, auto_delete=False, arguments=arguments)
    for _ in range(messages):
        channel.basic_publish(amqp.Message("body"), routing_key=name)
