"""Makes the docs' list of configuration keys from the table. Run it after changing the table."""

from pathlib import Path

from warrenmq.server.config.keys import GROUPS, Verdict

PAGE = Path(__file__).parents[2] / "docs/operating/configuration-keys.md"

INTRODUCTION = """\
# Configuration keys

<!-- Made from src/warrenmq/server/config/keys.py by `python tests/support/key_list.py`. -->

What becomes of each key of RabbitMQ 3.13 and 4.2, and of WarrenMQ's own.
[Configuration](configuration.md) has their values and defaults. Any other key gets a warning.

`*` is any one name, `{a,b}` is either, and `=value` means the key with that value only.
A key that is not honoured includes those below it, and the longest entry that fits decides.
"""
SECTIONS = {
    Verdict.HONOURED: ("Subject", "A key of a listener or a backend that is off gets a warning."),
    Verdict.NO_MEANING: ("Reason", "These are accepted quietly."),
    Verdict.NAMED: ("Reason", "The node starts without them, and names each in its log."),
    Verdict.REFUSED: (
        "Reason",
        "The node does not start. With `unsupported_settings = warn` it does, and names each.",
    ),
}


def key_list():
    lines = [INTRODUCTION]
    for verdict, (column, note) in SECTIONS.items():
        lines.append(f"## {verdict.value.capitalize()}\n\n{note}\n\n| {column} | Keys |\n|---|---|")
        for group in GROUPS:
            if group.verdict is verdict:
                patterns = ", ".join(f"`{pattern}`" for pattern in group.patterns.split())
                lines.append(f"| {group.why[0].upper()}{group.why[1:]} | {patterns} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(key_list())
