"""Where RabbitMQ's configuration files are looked for. Cheap to import, for `warrenctl`."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from warrenmq.server.errors import NodeError
from warrenmq.server.text_files import decode_text

_MAIN_FILE: Final = "rabbitmq.conf"


class Locations:
    """The paths that `--config`, the environment and the defaults lead to."""

    def __init__(self, config_option: Path | None, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._system = Path(environ.get("SYS_PREFIX") or "/", "etc/rabbitmq")
        self.main_file = config_option or self._main_file()
        # With --config, a node is kept apart from a RabbitMQ that is installed on its machine.
        self._folders = [] if config_option else [self._system]
        # A file of another name may lie beside another program's conf.d.
        if self.main_file and self.main_file.name == _MAIN_FILE:
            self._folders.append(self.main_file.parent)

    def find(self, variable: str, name: str) -> Path | None:
        """The file that `variable` names, there or not, or else `name` if a folder has it."""
        if named := self._environ.get(variable):
            return Path(named)
        return next((each / name for each in self._folders if os.path.exists(each / name)), None)

    def fragments(self) -> list[Path]:
        place = self.find("RABBITMQ_CONFIG_FILES", "conf.d")
        if place is None:
            return []
        if os.path.isdir(place) and not os.access(place, os.R_OK | os.X_OK):
            raise NodeError(f"cannot read the config folder {place}: Permission denied")
        # As in RabbitMQ, all the files of a folder count if the variable names it.
        names = "*" if self._environ.get("RABBITMQ_CONFIG_FILES") else "*.conf"
        pattern = f"{glob.escape(str(place))}/{names}" if os.path.isdir(place) else str(place)
        return [Path(path) for path in sorted(glob.glob(pattern)) if not os.path.isdir(path)]

    def misnamed_fragments(self) -> list[Path]:
        """Those that were saved as .CONF or .conf.txt, and so are not read."""
        place = self.find("RABBITMQ_CONFIG_FILES", "conf.d")
        files = set(place.glob("[!.]*")) - set(self.fragments()) if place else ()
        return sorted(each for each in files if each.name.lower().endswith((".conf", ".conf.txt")))

    def plugins_file(self, data_dir: Path | None) -> Path:
        """The one that there is, or else a place where this user can make one."""
        name = "enabled_plugins"
        named_dir = self._environ.get("RABBITMQ_MNESIA_DIR")
        own = Path(data_dir or named_dir or data_base(self._environ), name)
        writable = [each / name for each in self._folders if os.access(each, os.W_OK)]
        new = own if os.path.exists(own) or not writable else writable[-1]
        return self.find("RABBITMQ_ENABLED_PLUGINS_FILE", name) or new

    def _main_file(self) -> Path | None:
        named = self._environ.get("RABBITMQ_CONFIG_FILE")
        # RabbitMQ lets the variable leave out the extension.
        stem = named or self._system / "rabbitmq"
        for path in filter(None, (named, f"{stem}.conf", f"{stem}.config")):
            if os.path.isfile(path):
                return Path(path)
        return Path(named) if named else None


def data_base(environ: Mapping[str, str]) -> Path:
    """The folder that holds a data folder for each node."""
    shared = environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(environ.get("RABBITMQ_MNESIA_BASE") or Path(shared, "warrenmq"))


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise NodeError(f"cannot read the config file {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise NodeError(f"{path}: this is not UTF-8 or UTF-16 text") from error
