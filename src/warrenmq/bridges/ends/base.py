"""What a bridge can do at either of its ends, wherever that is and whatever its protocol."""

# Interpreted: it is not on a message's path.

import asyncio
from abc import ABC, abstractmethod
from typing import NamedTuple, NoReturn

from warrenmq.bridges.pump import MessageSink, MessageSource
from warrenmq.bridges.uris import BridgeUri
from warrenmq.client.errors import ClientError, RefusedError
from warrenmq.client.requests import QueueDepth


class MissingError(RefusedError):
    """The queue or the exchange does not exist, or is unavailable."""


class ConsumerTerms(NamedTuple):
    queue: str
    tag: str
    # 0 is no limit.
    prefetch: int
    no_ack: bool
    arguments: bytes


class FlowEnd(ABC):
    """One connection, and the source or the sink of one pump at most.

    Once the end has failed, every request raises why.
    """

    def __init__(self, uri: BridgeUri) -> None:
        self.uri = uri
        self.server_properties: dict[str, object] = {}
        # Its result is why the end is of no more use.
        self.failure: asyncio.Future[ClientError] = asyncio.get_running_loop().create_future()

    @property
    def cluster_name(self) -> str:
        return str(self.server_properties.get("cluster_name", ""))

    def fail(self, error: ClientError) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    async def lost(self) -> NoReturn:
        raise await asyncio.shield(self.failure)

    @abstractmethod
    async def open_sink(
        self, wants_confirms: bool, address: bytes | None, trusted: bool
    ) -> MessageSink:
        """`address` is checked now, if every message has the same."""

    @abstractmethod
    async def open_source(self, terms: ConsumerTerms) -> MessageSource:
        """It delivers nothing until `consume`."""

    @abstractmethod
    async def consume(self) -> None: ...

    @abstractmethod
    async def cancel(self) -> None:
        """What has been delivered can still be acknowledged."""

    @abstractmethod
    async def close(self) -> None:
        """Wait a little for the acknowledgements to be taken, then `abort`. It never raises."""

    @abstractmethod
    def abort(self) -> None:
        """What was delivered and not acknowledged goes back to its queue."""


class End(FlowEnd):
    """An end that also has RabbitMQ's queues, exchanges and bindings.

    Tables are raw. A request that is refused raises `RefusedError`, and the end stays usable.
    """

    async def ensure_queue(self, name: str, arguments: bytes = b"") -> None:
        """One that exists is taken as it is, whatever its type and arguments."""
        try:
            await self.inspect_queue(name)
        except MissingError:
            await self.declare_queue(name, arguments)

    @abstractmethod
    async def declare_queue(
        self,
        name: str,
        arguments: bytes = b"",
        *,
        durable: bool = True,
        exclusive: bool = False,
        auto_delete: bool = False,
    ) -> str:
        """Returns its name, which the broker chooses if `name` is empty."""

    @abstractmethod
    async def inspect_queue(self, name: str) -> QueueDepth: ...

    @abstractmethod
    async def delete_queue(
        self, name: str, *, if_unused: bool = False, if_empty: bool = False
    ) -> None: ...

    @abstractmethod
    async def declare_exchange(
        self,
        name: str,
        kind: str,
        arguments: bytes = b"",
        *,
        durable: bool = True,
        auto_delete: bool = False,
        internal: bool = False,
    ) -> None: ...

    @abstractmethod
    async def inspect_exchange(self, name: str) -> None: ...

    @abstractmethod
    async def delete_exchange(self, name: str, *, if_unused: bool = False) -> None: ...

    @abstractmethod
    async def bind(
        self,
        source: str,
        destination: str,
        key: bytes,
        arguments: bytes = b"",
        *,
        to_queue: bool = True,
    ) -> None: ...

    @abstractmethod
    async def unbind(
        self,
        source: str,
        destination: str,
        key: bytes,
        arguments: bytes = b"",
        *,
        to_queue: bool = True,
    ) -> None: ...
