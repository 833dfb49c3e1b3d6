"""A node's data folder: locked while in use, and marked with its format and its owner."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct, structs

from warrenmq.core.catalog.levels import LEVEL_0_1, TOP_LEVEL
from warrenmq.core.catalog.machines import FIRST_CORE
from warrenmq.server.config.cores import CORES_MAX
from warrenmq.server.config.settings import Config
from warrenmq.server.disk.durable import sync_path, write_json
from warrenmq.server.errors import NodeError

IDENTITY_FILE: Final = "node.json"
# With several cores: a data folder for each but the first, by its number; and their sockets.
CORES_FOLDER: Final = "cores"
RUN_FOLDER: Final = "run"


class _Format(Struct):
    # The highest feature level at which anything here may have been written.
    format: int


class _Identity(_Format, omit_defaults=True):
    name: str
    # Random, and new after a reset, so that an emptied node is never taken for its former self.
    node_id: str
    host_implied: bool
    # A reset was begun. Were it cut short, half a folder would pass for a whole one.
    resetting: bool = False


class DataFolder:
    """The opened and locked folder. Its `node.json` says which node owns it."""

    def __init__(self, config: Config) -> None:
        self.path = (config.data_dir or _default_path(config)).absolute()
        self._check_not_moved(config.former_data_dir)
        self.catalog = self.path / "catalog"
        self.messages = self.path / "messages"
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise self._unusable(error) from error
        try:
            self._open(config)
        except BaseException:
            self.close()
            raise

    @property
    def name(self) -> str:
        """The node's name. It keeps its first host part if the machine has been renamed."""
        return self._identity.name

    @property
    def node_id(self) -> str:
        return self._identity.node_id

    @property
    def format(self) -> int:
        return self._identity.format

    def raise_format(self, level: int) -> None:
        """Shut older releases out. Nothing may be written at `level` until this has returned."""
        if level > self.format:
            try:
                self._save(structs.replace(self._identity, format=level))
            except OSError as error:
                raise self._unusable(error) from error

    def erase_messages(self) -> None:
        """Delete the messages of a node that has no catalog, so any release opens its folder."""
        try:
            if self.messages.exists():
                shutil.rmtree(self.messages)
                os.fsync(self._descriptor)
            if self.format != LEVEL_0_1:
                self._save(structs.replace(self._identity, format=LEVEL_0_1))
        except OSError as error:
            raise self._unusable(error) from error

    def erase_cores(self) -> None:
        """Delete the other cores' folders, which mean nothing without this one's cluster."""
        try:
            if (self.path / CORES_FOLDER).exists():
                shutil.rmtree(self.path / CORES_FOLDER)
                os.fsync(self._descriptor)
        except OSError as error:
            raise self._unusable(error) from error

    def remove(self) -> None:
        """Delete the folder itself. Cut short at any point, it leaves that of a new node."""
        self.reset()
        try:
            shutil.rmtree(self.path)
        except OSError as error:
            raise self._unusable(error) from error

    def reset(self) -> None:
        """Delete everything that the node stored, and nothing else."""
        try:
            self._save(structs.replace(self._identity, resetting=True))
            for folder in (self.catalog, self.messages, self.path / CORES_FOLDER):
                if folder.exists():
                    shutil.rmtree(folder)
            os.fsync(self._descriptor)
            self._save(_Identity(LEVEL_0_1, self.name, _new_id(), self._identity.host_implied))
        except OSError as error:
            raise self._unusable(error) from error

    def close(self) -> None:
        os.close(self._descriptor)

    def _open(self, config: Config) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (self.path / IDENTITY_FILE).exists():
                self._identity = _read_identity(self.path)
            else:
                self._check_unused()
                self._save(_Identity(LEVEL_0_1, config.name, _new_id(), config.host_implied))
        except BlockingIOError:
            raise NodeError(f"the data folder {self.path} is locked by a running node") from None
        except OSError as error:
            raise self._unusable(error) from error
        if self.name != config.name and not _was_renamed(self._identity, config):
            raise NodeError(
                f"the data folder {self.path} belongs to {self.name}, not {config.name}: "
                "use that --name, or another --data-dir"
            )
        if self._identity.resetting:
            self.reset()

    def _check_not_moved(self, former: Path | None) -> None:
        """Release 0.1.0 did not read rabbitmq-env.conf. Obeying it must not leave data behind."""
        if former is None or os.path.exists(self.path / IDENTITY_FILE):
            return
        if os.path.exists(former / IDENTITY_FILE):
            raise NodeError(
                f"rabbitmq-env.conf leads to the new data folder {self.path}, but there is data in "
                f"{former}: choose with --data-dir and --name"
            )

    def _check_unused(self) -> None:
        if (self.path / "msg_stores").exists() or (self.path / "schema.DAT").exists():
            raise NodeError(f"{self.path} holds RabbitMQ's data, which WarrenMQ does not read")
        if self.catalog.exists() or self.messages.exists():
            raise NodeError(f"the data folder {self.path} has data but no {IDENTITY_FILE}")

    def _save(self, identity: _Identity) -> None:
        write_json(self.path / IDENTITY_FILE, identity)
        self._identity = identity

    def _unusable(self, error: OSError) -> NodeError:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        return NodeError(f"cannot use the data folder {self.path}: {cause}")


def stored_cores(path: Path) -> list[int]:
    """The numbers of the further cores that have a folder in this data folder."""
    folder = path / CORES_FOLDER
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise NodeError(f"cannot use the folder {folder}: {error.strerror}") from error
    return [number for number in range(FIRST_CORE + 1, CORES_MAX + 1) if str(number) in names]


def add_core_folders(path: Path, numbers: Iterable[int]) -> None:
    """A power cut must not take away a folder in which messages have been fsynced."""
    folder = path / CORES_FOLDER
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        for number in set(numbers) - {FIRST_CORE}:
            (folder / str(number)).mkdir(mode=0o700, exist_ok=True)
        sync_path(folder)
        sync_path(path)
    except OSError as error:
        raise NodeError(f"cannot use the folder {folder}: {error.strerror}") from error


def _new_id() -> str:
    return secrets.token_hex(16)


def _read_identity(folder: Path) -> _Identity:
    path = folder / IDENTITY_FILE
    try:
        content = path.read_bytes()
        version = msgspec.json.decode(content, type=_Format).format
        if not LEVEL_0_1 <= version <= TOP_LEVEL:
            raise NodeError(
                f"the data folder {folder} has format {version}, "
                f"and this version of WarrenMQ reads formats {LEVEL_0_1} to {TOP_LEVEL}"
            )
        return msgspec.json.decode(content, type=_Identity)
    except OSError as error:
        raise NodeError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NodeError(f"{path} is damaged: {error}") from error


def _was_renamed(identity: _Identity, config: Config) -> bool:
    same_prefix = identity.name.partition("@")[0] == config.name.partition("@")[0]
    return same_prefix and identity.host_implied and config.host_implied


def _default_path(config: Config) -> Path:
    """The folder with the node's name, or the one it used before the machine was renamed."""
    path = config.data_base / config.name
    if os.path.exists(path) or not config.host_implied:
        return path
    same_prefix = config.data_base.glob(f"{config.name.partition('@')[0]}@*/{IDENTITY_FILE}")
    former = [
        f.parent for f in sorted(same_prefix) if _was_renamed(_read_identity(f.parent), config)
    ]
    if len(former) > 1:
        raise NodeError(
            f"{former[0]} and {former[1]} could each be this node's data: choose with --data-dir"
        )
    return former[0] if former else path
