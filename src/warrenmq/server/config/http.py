"""What the management and Prometheus ports serve, and under which paths."""

import re
from typing import Final, NamedTuple

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile

_HEADERS: Final = {
    "management.csp.policy": "Content-Security-Policy",
    "management.hsts.policy": "Strict-Transport-Security",
    "management.headers.content_type_options": "X-Content-Type-Options",
    "management.headers.frame_options": "X-Frame-Options",
    "management.headers.xss_protection": "X-XSS-Protection",
}


class HttpSettings(NamedTuple):
    # Both begin with a slash and end without one, or are empty.
    path_prefix: str
    metrics_path: str
    per_object_metrics: bool
    # Sent with each reply of the management port, in addition to its own.
    headers: dict[str, str]


def http_settings(file: ConfigFile) -> HttpSettings:
    headers = {name: file.take(key, values.text, "") for key, name in _HEADERS.items()}
    return HttpSettings(
        path_prefix=file.take("management.path_prefix", _path, ""),
        metrics_path=file.take("prometheus.path", _path, "/metrics"),
        per_object_metrics=file.take("prometheus.return_per_object_metrics", values.boolean, False),
        headers={name: value for name, value in headers.items() if value},
    )


def _path(value: str) -> str:
    steps = [step for step in value.split("/") if step]
    if not all(re.fullmatch(r"[\w~.-]+", step, re.ASCII) and step.strip(".") for step in steps):
        raise ValueError(f"{value!r} is not a path of letters, digits and '_-.~', such as /mq")
    return "".join(f"/{step}" for step in steps)
