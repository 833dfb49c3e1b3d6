"""A TCP proxy on the loopback interface, which a test can cut or silence."""

import select
import socket
import threading
from contextlib import suppress

_READ_BYTES = 64 * 1024


class Proxy:
    """Passes what arrives at `port` on to `target_port`."""

    def __init__(self, target_port):
        self._target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._sockets = set()
        self._silenced = set()
        self._is_cut = self._is_closed = False
        self._accepting = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._accepting.start()
        return self

    def __exit__(self, *_):
        self._is_closed = True
        self.cut()
        self._accepting.join()
        self._listener.close()

    def cut(self):
        """End every connection, and each new one at once."""
        with self._lock:
            self._is_cut = True
            for each in self._sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def refuse(self):
        """End each new connection at once."""
        self._is_cut = True

    def silence(self):
        """From now on the present connections lose all that is sent, even a close."""
        with self._lock:
            self._silenced |= self._sockets

    def heal(self):
        self._is_cut = False

    def _accept(self):
        while not self._is_closed:
            if select.select([self._listener], [], [], 0.05)[0]:
                near = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError), socket.socket() as far:
            far.connect(("127.0.0.1", self._target_port))
            with self._lock:
                if self._is_cut:
                    return
                self._sockets |= {near, far}
            back = threading.Thread(target=self._copy, args=[far, near], daemon=True)
            back.start()
            self._copy(near, far)
            back.join()
            with self._lock:
                self._sockets -= {near, far}

    def _copy(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(_READ_BYTES):
                if source not in self._silenced:
                    sink.sendall(data)
        if source not in self._silenced:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
