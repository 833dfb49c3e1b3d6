"""The `warrenmq` command. Each subcommand imports what it needs only when it runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from warrenmq import __version__
from warrenmq.cli.migrate.command import migrate
from warrenmq.cli.perf import perf
from warrenmq.core.errors import BrokerError
from warrenmq.server.build import build_kind
from warrenmq.server.logs import printable

_PATH = click.Path(path_type=Path, readable=False)
_PORT = click.IntRange(1, 65535)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokerError as error:
        raise click.ClickException(printable(str(error))) from error


def _core_count(text: str) -> int:
    from warrenmq.server.config.cores import core_count

    return core_count(text)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message=f"WarrenMQ %(version)s ({build_kind()})")
def main() -> None:
    """WarrenMQ, a clustered message broker for RabbitMQ's clients. Manage it with warrenctl."""


main.add_command(migrate)
main.add_command(perf)


@main.command()
@click.option("--name", metavar="PREFIX@HOST", help="Node name.  [default: rabbit@<hostname>]")
@click.option("--port", type=_PORT, metavar="PORT", help="AMQP port.  [default: 5672]")
@click.option("--data-dir", type=_PATH, help="[default: ~/.local/share/warrenmq/<name>]")
@click.option("--join", metavar="NODE", help="On the first start, join this node's cluster.")
@click.option("--ram", is_flag=True, help="Join as a RAM node, which keeps no metadata on disk.")
@click.option("--cookie-file", type=_PATH, help="Shared secret.  [default: ~/.erlang.cookie]")
@click.option("--config", type=_PATH, help="A rabbitmq.conf file.")
@click.option(
    "--cores", type=_core_count, metavar="N|auto", help="How many cores to use.  [default: 1]"
)
@click.option("--stop-at-eof", is_flag=True, hidden=True)
def server(
    name: str | None,
    port: int | None,
    data_dir: Path | None,
    join: str | None,
    ram: bool,
    cookie_file: Path | None,
    config: Path | None,
    cores: int | None,
    stop_at_eof: bool,
) -> None:
    """Run a node until Ctrl-C or SIGTERM."""
    # Imports make many objects and no garbage. The server turns collection on again.
    gc.disable()
    from warrenmq.cli.server import run_server
    from warrenmq.cli.start_options import StartOptions
    from warrenmq.server.config.settings import Options

    with _plain_errors():
        run_server(
            Options(name, port, data_dir, config, cores),
            StartOptions(cookie_file, join, ram, stop_at_eof),
        )


@main.command()
@click.option("--nodes", type=click.IntRange(1, 32), default=3, show_default=True, metavar="COUNT")
@click.option(
    "--ram-nodes",
    type=click.IntRange(0),
    default=0,
    metavar="COUNT",
    help="How many of them are RAM nodes.",
)
@click.option(
    "--port",
    type=_PORT,
    default=5672,
    show_default=True,
    metavar="PORT",
    help="The first node's AMQP port. The others follow it.",
)
@click.option("--data-dir", type=_PATH, help="[default: ~/.local/share/warrenmq/cluster]")
@click.option("--cookie-file", type=_PATH, help="Shared secret.  [default: ~/.erlang.cookie]")
def cluster(
    nodes: int, ram_nodes: int, port: int, data_dir: Path | None, cookie_file: Path | None
) -> None:
    """Run a cluster on this machine's loopback until Ctrl-C."""
    if ram_nodes >= nodes:
        raise click.BadParameter("a cluster needs at least one disc node", param_hint="--ram-nodes")
    if port + nodes > 65536:
        raise click.BadParameter(f"{nodes} ports do not fit from there", param_hint="--port")
    from warrenmq.cli.cluster import run_cluster

    with _plain_errors():
        run_cluster(nodes, ram_nodes, port, data_dir, cookie_file)


@main.command("check-config")
@click.argument("file", type=_PATH, required=False)
@click.option("--config", type=_PATH, hidden=True)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
def check_config(file: Path | None, config: Path | None, strict: bool) -> None:
    """Check a rabbitmq.conf, by default the one that `server` would read, and start nothing."""
    from warrenmq.cli.check_config import check_config

    with _plain_errors():
        check_config(file or config, strict)
