"""Makes the docs' list of what the tools leave out. Run it after changing the table."""

from pathlib import Path

from warrenmq.admin.left_out import OMISSIONS

PAGE = Path(__file__).parents[2] / "docs/operating/left-out.md"

INTRODUCTION = """\
# Verbs, routes and metrics that are left out

<!-- Made from src/warrenmq/admin/left_out.py by `python tests/support/left_out_page.py`. -->

WarrenMQ has every [verb](warrenctl.md) of `rabbitmqctl`, `rabbitmq-diagnostics`, `rabbitmq-queues`,
`rabbitmq-streams` and `rabbitmq-upgrade`, and every [route and metric](http-api.md), of RabbitMQ
3.13.7 and 4.2.5, except these. A verb here exits with 64 and a route answers 404, both with the
reason. `*` is any text, and stands only for the names that those two pages do not give.
"""


def left_out_page():
    lines = [INTRODUCTION]
    for kind in ("verbs", "routes", "metrics"):
        lines.append(f"## {kind.capitalize()}\n\n| Reason | Left out |\n|---|---|")
        for each in OMISSIONS:
            if names := getattr(each, kind).split():
                listed = ", ".join(f"`{name.replace(':', ' ')}`" for name in names)
                lines.append(f"| {each.reason} | {listed} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(left_out_page())
