"""A bare STOMP client, for tests that look at each frame or send wrong ones."""

import re
import socket
from collections import deque
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from tests.support.messaging import PATIENCE_S

_ESCAPES = {"\\": "\\\\", ":": "\\c", "\n": "\\n", "\r": "\\r"}
_MEANINGS = {code: meaning for meaning, code in _ESCAPES.items()}


class Frame(NamedTuple):
    command: str
    headers: dict
    body: bytes

    @property
    def error(self):
        """An ERROR frame's title and text."""
        assert self.command == "ERROR", self
        return self.headers["message"], self.body.decode()


def frame(command, body=b"", **headers):
    """An underscore in a header's name stands for a hyphen. A header that is None is left out."""
    lines = [
        f"{name.replace('_', '-')}:{str(value).translate(str.maketrans(_ESCAPES))}\n"
        for name, value in headers.items()
        if value is not None
    ]
    return f"{command}\n{''.join(lines)}\n".encode() + body + b"\0"


def take_frame(data):
    """Remove the first frame from a bytearray. None if it is not all there."""
    del data[: len(data) - len(data.lstrip(b"\n")) if data[:1] == b"\n" else 0]
    start = data.find(b"\n\n") + 2
    if start == 1:
        return None
    command, *lines = data[: start - 2].decode(errors="replace").split("\n")
    headers = {}
    for line in lines:
        name, value = (re.sub(r"\\.", lambda m: _MEANINGS[m[0]], part) for part in line.split(":"))
        headers.setdefault(name, value)
    length = headers.get("content-length")
    end = data.find(b"\0", start) if length is None else start + int(length)
    if not 0 <= end < len(data):
        return None
    assert data[end] == 0
    body = bytes(data[start:end])
    del data[: end + 1]
    return Frame(command, headers, body)


class StompWire:
    def __init__(self, port, tls=None):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.version = None
        # Those that came while something else was awaited.
        self.messages = deque()
        self._data = bytearray()
        self._receipts = count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def write(self, command, body=b"", **headers):
        self.socket.sendall(frame(command, body, **headers))

    def read(self):
        """The next frame, or None once the broker has closed."""
        while (taken := take_frame(self._data)) is None:
            data = b""
            with suppress(ConnectionResetError):
                data = self.socket.recv(1 << 16)
            if not data:
                return None
            self._data += data
        return taken

    def answer(self):
        """The next frame that is no MESSAGE."""
        while (taken := self.read()) is not None and taken.command == "MESSAGE":
            self.messages.append(taken)
        return taken

    def log_in(self, **headers):
        defaults = {"accept_version": "1.2", "login": "guest", "passcode": "guest"}
        self.write("CONNECT", **defaults | headers)
        return self.answer()

    def open(self, **headers):
        self.connected = self.log_in(**headers)
        assert self.connected.command == "CONNECTED", self.connected
        self.version = self.connected.headers["version"]
        return self

    def call(self, command, body=b"", **headers):
        """Send a frame, and wait for its receipt."""
        receipt = f"r{next(self._receipts)}"
        self.write(command, body, receipt=receipt, **headers)
        assert self.answer() == Frame("RECEIPT", {"receipt-id": receipt}, b"")

    def refused(self, command, body=b"", **headers):
        self.write(command, body, **headers)
        return self.answer().error

    def send(self, destination, *bodies, **headers):
        for body in bodies:
            self.call("SEND", body, destination=destination, **headers)

    def subscribe(self, destination, id="s", **headers):
        self.call("SUBSCRIBE", destination=destination, id=id, **headers)
        return self

    def message(self):
        taken = self.messages.popleft() if self.messages else self.read()
        assert taken is not None and taken.command == "MESSAGE", taken
        return taken

    def take(self, how_many):
        return [self.message() for _ in range(how_many)]

    def settle(self, message, command="ACK", **headers):
        if self.version == "1.2":
            self.call(command, id=message.headers["ack"], **headers)
        else:
            self.call(command, message_id=message.headers["message-id"], **headers)

    def round_trip(self):
        self.call("BEGIN", transaction="round trip")
        self.call("ABORT", transaction="round trip")

    def disconnect(self):
        self.call("DISCONNECT")
        assert self.is_closed()

    def is_closed(self):
        """Reads to the end, which may follow an ERROR frame."""
        while (taken := self.answer()) is not None:
            assert taken.command == "ERROR", taken
        return True
