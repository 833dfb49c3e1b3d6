"""`warrenmq migrate`: its options and its exit status."""

from pathlib import Path
from typing import Final

import click

from warrenmq.server.logs import printable

_INCOMPLETE: Final = 3
# What a shell reports for a command that Ctrl-C ended.
_INTERRUPTED: Final = 130


# click would quote a stray argument, which is likely a URL with its password.
@click.command(context_settings={"allow_extra_args": True})
@click.option(
    "--from",
    "source",
    required=True,
    envvar="WARRENMQ_MIGRATE_FROM",
    show_envvar=True,
    metavar="URL",
    help="RabbitMQ, as amqp[s]://USER:PASSWORD@HOST:PORT.",
)
@click.option(
    "--from-management",
    "source_api",
    metavar="URL",
    help="Its management API, as http[s]://HOST:PORT.  [default: its port + 10000]",
)
@click.option(
    "--to",
    "targets",
    required=True,
    multiple=True,
    envvar="WARRENMQ_MIGRATE_TO",
    show_envvar=True,
    metavar="URL",
    help="A WarrenMQ node's management API, or its AMQP URL if the API is on its port + 10000. "
    "Repeat it to name nodes to fall back on.",
)
@click.option(
    "--to-management",
    "target_apis",
    multiple=True,
    metavar="URL",
    help="That node's management API, once for each --to.  [default: its port + 10000]",
)
@click.option(
    "--ca-file",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Certificates to trust for amqps and https, besides the system's.",
)
@click.option("--vhost", metavar="NAME", help="Migrate only this vhost, with its users.")
@click.option(
    "--follow",
    is_flag=True,
    help="Keep the vhost's messages flowing between the two while its clients move over.",
)
@click.option("--back", is_flag=True, help="Follow the other way: from --to, back to --from.")
@click.option(
    "--hand-over-links",
    is_flag=True,
    help="Start shovels and federation upstreams on the new side, and delete them from the old.",
)
@click.option(
    "--add-guest", is_flag=True, help="Copy the user guest even with its default password."
)
@click.option("--dry-run", is_flag=True, help="Print the plan, and change nothing.")
@click.pass_context
def migrate(
    context: click.Context,
    source: str,
    source_api: str | None,
    targets: tuple[str, ...],
    target_apis: tuple[str, ...],
    ca_file: Path | None,
    vhost: str | None,
    follow: bool,
    back: bool,
    hand_over_links: bool,
    add_guest: bool,
    dry_run: bool,
) -> None:
    """Move in from a running RabbitMQ.

    It copies the definitions, and then moves the messages. Each leaves RabbitMQ only once WarrenMQ
    has confirmed it, so it is safe to interrupt and to run again. Both users must be
    administrators.

    With --follow, clients need not stop. It runs until Ctrl-C, and says when that is safe.

    The exit status is 0 if everything was moved, 3 if something is left, and 1 after an error.
    """
    if context.args:
        raise click.UsageError("give the brokers with --from and --to")
    follow |= back
    if follow and vhost is None:
        raise click.UsageError("a live migration is of one vhost: name it with --vhost")
    if follow and dry_run:
        raise click.UsageError("for the plan, give --dry-run without --follow or --back")
    import asyncio

    from warrenmq.cli.migrate.follow_report import FollowReport
    from warrenmq.cli.migrate.report import MigrationReport
    from warrenmq.client.errors import ClientError
    from warrenmq.core.errors import BrokerError
    from warrenmq.migration.choices import MigrationChoices
    from warrenmq.migration.endpoints import parse_endpoints
    from warrenmq.migration.live.run import follow as run_live
    from warrenmq.migration.run import MigrationOutcome, run

    report = FollowReport(vhost or "") if follow else MigrationReport(dry_run)
    choices = MigrationChoices(vhost, hand_over_links, add_guest)
    try:
        endpoints = parse_endpoints(source, source_api, list(targets), list(target_apis), ca_file)
        if isinstance(report, FollowReport):
            outcome = asyncio.run(run_live(endpoints, choices, back, report))
        else:
            outcome = asyncio.run(run(endpoints, choices, dry_run, report))
    except (ClientError, BrokerError) as error:
        report.failed()
        raise click.ClickException(printable(str(error))) from error
    except KeyboardInterrupt:
        outcome = MigrationOutcome([], is_interrupted=True)
    report.ended(outcome)
    context.exit(_INTERRUPTED if outcome.is_interrupted else _INCOMPLETE if outcome.left else 0)
