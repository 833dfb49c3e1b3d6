"""Reads every source of settings into one `ConfigFile`, in RabbitMQ's order."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from warrenmq.server.config.advanced import parameters_in_arguments, parameters_in_file
from warrenmq.server.config.environment import ERLANG_ARGUMENTS, Environment, read_environment
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.locations import Locations, read_text
from warrenmq.server.config.plugins import Plugins, read_plugins
from warrenmq.server.errors import NodeError


class Sources(NamedTuple):
    file: ConfigFile
    main_file: Path | None
    environment: Environment
    plugins: Plugins
    # About all but the keys, which `file` reports once they have been taken.
    warnings: list[str]


def read_sources(
    config_option: Path | None, data_dir: Path | None, process: Mapping[str, str]
) -> Sources:
    environment = read_environment(config_option, process)
    variables = environment.variables
    locations = Locations(config_option, variables)
    plugins = read_plugins(locations.plugins_file(data_dir), variables)
    file = ConfigFile("", "", variables, plugins.enabled)
    warnings = environment.warnings + plugins.warnings()
    for name in ERLANG_ARGUMENTS:
        warnings += _add_arguments(file, f"RABBITMQ_{name}", variables)

    main, fragments = locations.main_file, locations.fragments()
    classic = main if main and _is_classic(main) else None
    for path in filter(None, (None if classic else main, *fragments)):
        file.add_file(path)
    for path in locations.misnamed_fragments():
        warnings.append(f"{path} is not used: a fragment is a file whose name ends in .conf")
    if not fragments and (pattern := variables.get("RABBITMQ_CONFIG_FILES")):
        warnings.append(f"RABBITMQ_CONFIG_FILES: there is no file in {pattern}")

    advanced = locations.find("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced.config")
    if advanced and not os.path.exists(advanced):
        if not os.path.exists(with_extension := Path(f"{advanced}.config")):
            warnings.append(f"RABBITMQ_ADVANCED_CONFIG_FILE: there is no {advanced}")
        advanced = with_extension if os.path.exists(with_extension) else None
    for path in filter(None, (classic, advanced)):
        try:
            file.add_terms(str(path), parameters_in_file(read_text(path)))
        except ValueError as error:
            raise NodeError(f"{path}: {error}") from error
        file.paths.append(path)
    return Sources(file, main, environment, plugins, warnings)


def _is_classic(path: Path) -> bool:
    """Whether this is a rabbitmq.config, which has the syntax of advanced.config."""
    return path.suffix == ".config" and read_text(path).lstrip().startswith(("[", "%"))


def _add_arguments(file: ConfigFile, variable: str, variables: Mapping[str, str]) -> list[str]:
    try:
        parameters, flags = parameters_in_arguments(variables.get(variable, ""))
    except ValueError as error:
        raise NodeError(f"{variable}: {error}") from error
    file.add_terms(variable, parameters)
    advice = {"-setcookie": "set RABBITMQ_ERLANG_COOKIE", "-config": "set RABBITMQ_CONFIG_FILE"}
    return [
        f"{variable}: {flag} is not used: {advice.get(flag, 'WarrenMQ does not run on Erlang')}"
        for flag in flags
    ]
