"""`warrenmq check-config`: validates the settings and prints their warnings, starting nothing."""

import os
from pathlib import Path

import click

from warrenmq.admin.definitions.transfer import read_definitions
from warrenmq.server.config.settings import Options, load_config
from warrenmq.server.errors import NodeError
from warrenmq.server.logs import printable


def check_config(path: Path | None, strict: bool) -> None:
    config = load_config(Options(config_file=path), os.environ)
    for warning in config.warnings:
        click.echo(printable(f"Warning: {warning}"), err=True)
    if strict and config.warnings:
        raise NodeError("--strict does not allow warnings")
    if config.definitions is not None:
        read_definitions(config.definitions)
    files, verb = config.config_files, "are" if config.config_files[1:] else "is"
    verdict = f"{', '.join(map(str, files))} {verb} valid" if files else "There is no config file"
    click.echo(printable(f"{verdict}. {config.name} would listen on:"))
    click.echo(f"  {'cluster':<11} {config.cluster_ports_text()}")
    for purpose, listeners in config.listeners_by_purpose().items():
        for listener in listeners:
            click.echo(f"  {purpose:<11} {listener}")
