"""The public types. Later releases must keep all that is declared here."""

from typing import Protocol


class NoEtcdWarning(UserWarning):
    """The cluster is one disc node and RAM nodes, because etcd is not installed."""


class Node(Protocol):
    """A broker in a process of its own. What it refuses or fails to do raises `NodeError`."""

    @property
    def name(self) -> str:
        """As in `rabbit1@localhost`."""

    @property
    def port(self) -> int:
        """The AMQP port on 127.0.0.1, which stays the same through restarts."""

    @property
    def url(self) -> str:
        """The AMQP URL, for `guest` and the vhost `/`."""

    @property
    def management_url(self) -> str:
        """The web UI, with the management API below `/api`."""

    def port_of(self, plugin: str) -> int:
        """The port on 127.0.0.1 of a protocol's plugin, such as `rabbitmq_mqtt`."""

    def kill(self) -> None:
        """End the node at once, as `kill -9` does."""

    def stop(self) -> None:
        """Stop the node cleanly, as SIGTERM does."""

    def start(self) -> None:
        """Start the node again with its data, and wait until it is open if it has a majority."""

    def freeze(self) -> None:
        """Suspend the node, which keeps its connections but falls silent."""

    def thaw(self) -> None:
        """Let a frozen node run on."""

    def ctl(self, *arguments: str) -> str:
        """Run `warrenctl` against the node, and return what it prints."""
