"""One call to a node without an event loop, so that `warrenctl` starts quickly."""

import socket
import time
from typing import Final

from warrenmq.core.framing import (
    BATCH_BYTES,
    URGENT,
    PayloadQueue,
    ProtocolError,
    Reassembler,
)
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.links.failures import unanswered, unreachable
from warrenmq.server.links.messages import (
    OWN_TOPIC,
    PROTOCOL_VERSION,
    CallRequest,
    decode,
    encode,
    result_of,
)
from warrenmq.server.links.names import Address

# A node that is running answers a handshake at once, however long the call itself may take.
_CONNECT_SECONDS: Final = 10.0


def call(
    credentials: LinkCredentials, address: Address, verb: str, payload: bytes, timeout: float
) -> bytes:
    """As `calls.call`, but blocking."""
    deadline = time.monotonic() + timeout
    try:
        endpoint = (address.host, address.port)
        with socket.create_connection(endpoint, min(timeout, _CONNECT_SECONDS)) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection = credentials.dialling.wrap_socket(plain)
    except (OSError, UnicodeError) as error:
        raise unreachable(address, error) from error
    request = CallRequest(PROTOCOL_VERSION, address.node, verb, payload)
    try:
        with connection:
            _send(connection, encode(request), deadline)
            answer = decode(_receive(connection, deadline))
    except (OSError, ProtocolError) as error:
        raise unanswered(address, error) from error
    return result_of(answer, address)


def _send(connection: socket.socket, payload: bytes, deadline: float) -> None:
    outbox = PayloadQueue()
    outbox.add(OWN_TOPIC, payload, URGENT)
    while outbox:
        connection.settimeout(_time_left(deadline))
        connection.sendall(outbox.take_batch())


def _receive(connection: socket.socket, deadline: float) -> bytes:
    reassembler = Reassembler()
    while True:
        connection.settimeout(_time_left(deadline))
        data = connection.recv(BATCH_BYTES)
        if not data:
            raise ConnectionError("the connection was closed")
        if payloads := reassembler.feed(data):
            return payloads[0][1]


def _time_left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left
