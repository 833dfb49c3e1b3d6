"""The two verbs. What does their work is imported when one is used."""

from pathlib import Path
from typing import Final

from warrenmq.cli.ctl.session import CtlSession, usage_error


def backup(ctl: CtlSession, file: str, *queues: str) -> None:
    """Save definitions and messages, without consuming: all, with -p a vhost's, or some queues'."""
    from warrenmq.cli.ctl.backup.saving import save

    path = _path_of(file)
    ctl.announce(f'Backing up to "{file}" ...')
    save(ctl, path, ctl.vhost if queues else ctl.chosen_vhost, list(queues))


def restore(
    ctl: CtlSession, file: str, *, append: bool = False, replace: bool = False, check: bool = False
) -> None:
    """Check a backup as a whole, then load it, or go on with a restore that was interrupted."""
    from warrenmq.cli.ctl.backup.restoring import load

    if append + replace + check > 1:
        raise usage_error("give only one of --append, --replace and --check")
    path = _path_of(file)
    ctl.announce(f'{"Checking" if check else "Restoring from"} "{file}" ...')
    load(ctl, path, append, replace, check)


def _path_of(file: str) -> Path:
    if file == "-":
        raise usage_error("a backup needs a file, and cannot go through a pipe")
    # `Path` drops the slash, and a backup would take the folder's name.
    if not file or file.endswith("/"):
        raise usage_error(f"give the name of a file, not '{file}'")
    return Path(file)


VERBS: Final = (backup, restore)
