"""What the supervisor sets up once, and each core inherits."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from warrenmq.core.catalog.machines import FIRST_CORE, core_name
from warrenmq.server.config.protocols import ProtocolListener
from warrenmq.server.config.settings import Config
from warrenmq.server.cores.board import Board, shared_board
from warrenmq.server.data_folder import CORES_FOLDER, RUN_FOLDER, stored_cores
from warrenmq.server.errors import NodeError
from warrenmq.server.ports import opening
from warrenmq.server.resources import Resources


@dataclass(frozen=True)
class Machine:
    name: str
    config: Config
    # The first core's data folder, which holds those of the others.
    path: Path
    board: Board
    # Of the folder with the cores' sockets and process ids.
    run_descriptor: int

    def numbers(self) -> list[int]:
        """The cores that should run: those asked for, and those with data to hand over."""
        return sorted({*range(FIRST_CORE, self.config.cores + 1), *stored_cores(self.path)})

    def config_of(self, number: int) -> Config:
        config = replace(
            self.config,
            pid_file=self.pid_file_of(number),
            keeps_pid_file=False,
            protocols=tuple(
                each.for_core(number, self.config.cores) for each in self.config.protocols
            ),
        )
        if number == FIRST_CORE:
            return config
        return replace(
            config,
            name=core_name(self.name, number),
            host_implied=False,
            data_dir=self.path / CORES_FOLDER / str(number),
            former_data_dir=None,
            listeners=config.listeners if number <= config.cores else (),
            management=(),
            prometheus=(),
            dist_port=config.dist_port + number - FIRST_CORE,
        )

    def pid_file_of(self, number: int) -> Path:
        return self.path / RUN_FOLDER / f"{number}.pid"

    def socket_of(self, number: int) -> str:
        """By the descriptor, since a socket's path may be only a hundred bytes long."""
        return f"/proc/self/fd/{self.run_descriptor}/{number}.sock"


@contextmanager
def open_machine(name: str, path: Path, config: Config) -> Iterator[Machine]:
    with ExitStack() as undo:
        descriptor = undo.enter_context(_run_folder(path))
        for protocol, listener in (*config.client_listeners, *_listeners_of_cores(config)):
            undo.enter_context(_claim_port(protocol.upper(), *listener.address[:2]))
        board, resources = shared_board(), Resources(path, config.limits)
        board.memory_limit, board.disk_free_limit = map(
            _in_word, (resources.memory_limit, resources.disk_free_limit)
        )
        yield Machine(name, config, path, board, descriptor)


def _listeners_of_cores(config: Config) -> Iterator[tuple[str, ProtocolListener]]:
    """Those that are one core's own."""
    for settings in config.protocols:
        for number in range(FIRST_CORE, config.cores + 1):
            for listener in settings.for_core(number, config.cores).listeners:
                if listener not in settings.listeners:
                    yield settings.name, listener


def _in_word(size: int) -> int:
    return min(size, 2**63 - 1)


@contextmanager
def _run_folder(data_path: Path) -> Iterator[int]:
    """Only this user may enter it, which is why links between cores need no cookie."""
    path = data_path / RUN_FOLDER
    with ExitStack() as undo:
        try:
            path.mkdir(mode=0o700, exist_ok=True)
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            undo.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.fchmod(descriptor, 0o700)
        except BlockingIOError:
            raise NodeError(f"the data folder {data_path} is locked by a running node") from None
        except OSError as error:
            raise NodeError(f"cannot use the folder {path}: {error.strerror}") from error
        _clear(path)
        undo.callback(_clear, path)
        yield descriptor


def _clear(run_path: Path) -> None:
    for leftover in (*run_path.glob("*.pid"), *run_path.glob("*.sock")):
        leftover.unlink(missing_ok=True)


@contextmanager
def _claim_port(purpose: str, host: str | None, port: int) -> Iterator[None]:
    """The kernel would let a second machine's cores share the port too, without a word.

    So each also takes a name for it, which lasts while its listeners are closed.
    """
    with socket.socket(socket.AF_UNIX) as claim:
        with opening(purpose, host, port):
            claim.bind(f"\0warrenmq {host} {port}")
        yield
