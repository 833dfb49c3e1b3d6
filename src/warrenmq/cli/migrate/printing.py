"""The lines and sections of a migration's reports. Brokers' text cannot control the terminal."""

import click

from warrenmq.admin.migration.format import Remark
from warrenmq.server.logs import printable


def print_line(line: str) -> None:
    click.echo(printable(line))


def print_section(heading: str, lines: list[str]) -> None:
    click.secho(f"\n{printable(heading)}", bold=True)
    for line in lines:
        print_line(line)


def print_remarks(heading: str, remarks: list[Remark]) -> None:
    if remarks:
        print_section(heading, [f"  {each.subject}: {each.reason}" for each in remarks])


def print_added(heading: str, added: dict[str, int]) -> None:
    print_section(heading, [f"{n:>11,}  {name.replace('_', ' ')}" for name, n in added.items()])
