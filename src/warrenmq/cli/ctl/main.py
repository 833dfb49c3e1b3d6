"""`warrenctl`: the verbs, options and exit codes of rabbitmqctl and its sister tools.

A verb is a function. Its parameters after the session are its arguments, its keyword-only ones
are its options, and its docstring is its help.
"""

import gc
import os
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from difflib import get_close_matches
from inspect import Parameter, signature
from pathlib import Path
from typing import Any, Final, NoReturn

from warrenmq.admin.errors import BrokerStateError
from warrenmq.admin.left_out import why_no_verb
from warrenmq.cli.ctl import (
    access,
    browsing,
    checks,
    connections,
    diagnostics,
    feature_flags,
    federation,
    maintenance,
    message_path,
    nodes,
    parameters,
    plugins,
    queue_arguments,
    replicas,
    shovels,
    stomp,
    streams,
    tail,
    topology,
    why,
)
from warrenmq.cli.ctl.backup import verbs as backups
from warrenmq.cli.ctl.interruption import INTERRUPTED
from warrenmq.cli.ctl.output import printable
from warrenmq.cli.ctl.session import CtlSession, VerbError, usage_error
from warrenmq.core.catalog.errors import NoSuchUserError, NoSuchVhostError
from warrenmq.core.errors import AlreadyExistsError, BrokerError, OutcomeUnknownError
from warrenmq.server.config.environment import read_environment
from warrenmq.server.links.cookie import CookieError


def _name_of(verb: Callable[..., None]) -> str:
    return verb.__name__.rstrip("_")


_GROUPS: Final[dict[str, Sequence[Callable[..., None]]]] = {
    "Nodes and the cluster": nodes.VERBS,
    "Users, permissions and virtual hosts": access.VERBS,
    "Queues, exchanges and policies": (
        *topology.VERBS,
        *queue_arguments.VERBS,
        *message_path.VERBS,
    ),
    "Messages": (*browsing.VERBS, *tail.VERBS),
    "Limits, parameters and definitions": parameters.VERBS,
    "Shovels": shovels.VERBS,
    "Federation": federation.VERBS,
    "Backups": backups.VERBS,
    "Connections": (*connections.VERBS, *stomp.VERBS),
    "Health checks": checks.VERBS,
    "Diagnostics": (*diagnostics.VERBS, *why.VERBS),
    "Replicas and maintenance": maintenance.VERBS,
    "Members of quorum queues": replicas.VERBS,
    "Streams": streams.VERBS,
    "Plugins": plugins.VERBS,
    "Upgrades": feature_flags.VERBS,
}
_VERBS: Final = {_name_of(verb): verb for group in _GROUPS.values() for verb in group}

# Any other refusal is EX_UNAVAILABLE.
_EXIT_CODES: Final[dict[type[Exception], int]] = {
    BrokerStateError: os.EX_USAGE,
    NoSuchVhostError: os.EX_DATAERR,
    NoSuchUserError: os.EX_NOUSER,
    AlreadyExistsError: os.EX_SOFTWARE,
    OutcomeUnknownError: os.EX_TEMPFAIL,
    CookieError: os.EX_CONFIG,
}
# A letter means different things to different verbs.
_SHORT_OPTIONS: Final = {
    "add_vhost": {"description": "-d"},
    "check_port_connectivity": {"address": "-a"},
    "delete_queue": {"if_empty": "-e", "if_unused": "-u"},
    "enable_feature_flag": {"experimental": "-e", "opt_in": "-o"},
    "list": {"enabled": "-E", "implicitly_enabled": "-e", "minimal": "-m"},
    "log_location": {"all_": "-a"},
    "log_tail": {"number": "-N"},
    "update_vhost_metadata": {"description": "-d"},
    "wait": {"pid": "-P"},
}
# Stands in for "infinity", which sockets do not take.
_TIMEOUT_MAX_SECONDS: Final = 1e6

_COMMON_OPTIONS: Final = """\
  -n, --node NODE        prefix@host, or prefix@host:port (default: RABBITMQ_NODENAME, or rabbit)
  -p, --vhost VHOST      the virtual host (default: /)
  -q, --quiet            leave out the banner
  -s, --silent           leave out the banner and the table header
  -t, --timeout SECONDS  how long to wait for the node
  --no-table-headers     leave out the table header
  --formatter FORMAT     table, json, csv, or pretty_table (the default on a terminal)
  --cookie-file FILE     the cluster's cookie (default: where the server looks for it)"""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise usage_error(message)


def main() -> None:
    # The process is short-lived, and most of its work is importing.
    gc.disable()
    # For the node's name and the cookie. A file that this user cannot read is the server's alone.
    with suppress(BrokerError):
        os.environ.update(read_environment(None, os.environ).variables)
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:
        # The reader has seen enough. Without this, Python complains again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = os.EX_OK
    gc.freeze()
    sys.exit(status)


def run(command_line: list[str]) -> int:
    try:
        _run_verb(*_parse(command_line))
    except VerbError as error:
        return _fail(error, error.status)
    except (BrokerError, CookieError) as error:
        return _fail(error, _EXIT_CODES.get(type(error), os.EX_UNAVAILABLE))
    return os.EX_OK


def _fail(error: Exception, status: int) -> int:
    print("Error:", *map(printable, str(error).split("\n")), sep="\n", file=sys.stderr)
    return status


def _parse(command_line: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The verb with its arguments, and the options, which may come anywhere before a `--`."""
    if any("\ud800" <= character <= "\udfff" for character in "".join(command_line)):
        raise usage_error("the command line is not valid UTF-8")
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=SUPPRESS)
    add = parser.add_argument
    add("words", nargs="*")
    add("-h", "-?", "--help", action="store_true")
    add("--list-commands", action="store_true")
    add("-n", "--node", default=os.environ.get("RABBITMQ_NODENAME", "").strip() or "rabbit")
    add("-p", "--vhost", dest="chosen_vhost")
    add("-q", "--quiet", action="store_true")
    add("-s", "--silent", action="store_true")
    add("-t", "--timeout", type=_seconds)
    add("-l", "--longnames", action="store_true")
    add("--table-headers", action=BooleanOptionalAction)
    add("--formatter", choices=("table", "json", "csv", "pretty_table"))
    add("--cookie-file", type=Path)
    add("--erlang-cookie")
    of_verbs = {name: flag for verb in _VERBS.values() for name, flag in _options(verb).items()}
    short = next((_SHORT_OPTIONS[word] for word in command_line if word in _SHORT_OPTIONS), {})
    for name, is_flag in of_verbs.items():
        spellings = [_spelled(name), *short.get(name, "").split()]
        add(*spellings, dest=name, action="store_true" if is_flag else "append")
    end = command_line.index("--") if "--" in command_line else len(command_line)
    parsed, unknown = parser.parse_known_intermixed_args(command_line[:end])
    options = vars(parsed)
    if unknown:
        for name in options.get("words", [])[:1]:
            _refuse_left_out(name, unknown)
        raise usage_error(f"unrecognized arguments: {' '.join(unknown)}")
    # A node's name may have dots in it with or without this.
    options.pop("longnames", None)
    return options.pop("words", []) + command_line[end + 1 :], options


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = 0
    if not seconds > 0:
        raise ArgumentTypeError(f"'{text}' is not a number of seconds above 0")
    return min(seconds, _TIMEOUT_MAX_SECONDS)


def _run_verb(words: list[str], options: dict[str, Any]) -> None:
    if options.pop("list_commands", False) or words[:1] == ["autocomplete"]:
        print(*sorted(name for name in _VERBS if name.startswith("".join(words[1:]))), sep="\n")
        return
    if options.pop("help", False) or words[:1] == ["help"]:
        topics = [word for word in words if word != "help"]
        print(_help_of(_find(topics[0])) if topics else _overview())
        return
    if not words:
        raise usage_error(_overview())
    verb, arguments = _find(words[0]), words[1:]
    common = {
        field.name: options.pop(field.name) for field in fields(CtlSession) if field.name in options
    }
    session = CtlSession(**common)
    if strays := [_spelled(name) for name in options if name not in _options(verb)]:
        _refuse_left_out(words[0], strays)
        raise usage_error(f"{words[0]} does not take {', '.join(strays)}\n\n{_help_of(verb)}")
    try:
        signature(verb).bind(session, *arguments)
    except TypeError as error:
        problem = "too many" if "too many" in str(error) else "not enough"
        raise usage_error(f"{problem} arguments\n\n{_help_of(verb)}") from None
    verb(session, *arguments, **_single_values(verb, options))
    if not session.answered:
        session.show({"node": session.name, "result": "ok"}, [])


def _single_values(verb: Callable[..., None], options: dict[str, Any]) -> dict[str, Any]:
    """The last of a repeated option counts, but passing over a criterion would widen a choice."""
    given = {name: values for name, values in options.items() if isinstance(values, list)}
    repeated = [_spelled(name) for name, values in given.items() if len(values) > 1]
    if repeated and verb in browsing.VERBS:
        raise usage_error(f"{', '.join(repeated)} may be given only once")
    return options | {name: values[-1] for name, values in given.items()}


def _find(name: str) -> Callable[..., None]:
    if name in _VERBS:
        return _VERBS[name]
    _refuse_left_out(name, [])
    similar = get_close_matches(name, _VERBS, n=1)
    hint = f"Did you mean '{similar[0]}'?" if similar else "'warrenctl help' lists them all."
    raise usage_error(f"Command '{name}' not found. {hint}")


def _refuse_left_out(name: str, options: list[str]) -> None:
    if name not in _VERBS and (reason := why_no_verb(name)):
        raise usage_error(f"Command '{name}' is not supported: {reason}.")
    for option in options:
        if reason := why_no_verb(f"{name}:{option}"):
            raise usage_error(f"{name} {option} is not supported: {reason}.")


def _program() -> str:
    """Every verb works under any name, so a symlink can stand in for each of RabbitMQ's tools."""
    name = Path(sys.argv[0]).name
    return name if name.startswith("rabbitmq") else "warrenctl"


def _parameters(verb: Callable[..., None]) -> list[Parameter]:
    return list(signature(verb).parameters.values())[1:]


def _options(verb: Callable[..., None]) -> dict[str, bool]:
    """Each option, and whether it is a flag rather than one that takes a value."""
    return {p.name: p.default is False for p in _parameters(verb) if p.kind is p.KEYWORD_ONLY}


def _spelled(option: str) -> str:
    return f"--{option.strip('_').replace('_', '-')}"


def _usage_of(parameter: Parameter) -> str:
    name = parameter.name.strip("_").upper()
    if parameter.kind is parameter.KEYWORD_ONLY:
        return f"[{_spelled(parameter.name)}{'' if parameter.default is False else f' {name}'}]"
    if parameter.kind is parameter.VAR_POSITIONAL:
        return f"[{name}...]"
    return name if parameter.default is parameter.empty else f"[{name}]"


def _help_of(verb: Callable[..., None]) -> str:
    usage = " ".join([_name_of(verb), *map(_usage_of, _parameters(verb))])
    return f"Usage: {_program()} {usage}\n\n{verb.__doc__}"


def _overview() -> str:
    parts = [f"Usage: {_program()} [OPTIONS] VERB [ARGUMENTS]", f"Options:\n{_COMMON_OPTIONS}"]
    for title, verbs in _GROUPS.items():
        width = 1 + max(len(verb.__name__) for verb in verbs)
        lines = [f"  {_name_of(verb):<{width}} {verb.__doc__}" for verb in verbs]
        parts.append("\n".join([f"{title}:", *lines]))
    return "\n\n".join([*parts, "'warrenctl help VERB' shows a verb's arguments."])
