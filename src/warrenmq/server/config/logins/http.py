"""The keys of `auth_http`."""

from ssl import SSLContext
from typing import Final, NamedTuple

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.logins.connecting import client_tls, seconds, url
from warrenmq.server.errors import NodeError

# Leaves the next backend of a chain some of the 10 s that a client has for its handshake.
_TIMEOUT_SECONDS: Final = 5.0


class HttpBackendSettings(NamedTuple):
    method: str
    # For "user", and for those of "vhost", "resource" and "topic" that are set.
    urls: dict[str, str]
    seconds: float
    connect_seconds: float
    tls: SSLContext


def http_backend_settings(file: ConfigFile) -> HttpBackendSettings:
    # RabbitMQ's default is a port on localhost, where any local user could answer "allow".
    paths = ("user", "vhost", "resource", "topic")
    urls = {path: file.take(f"auth_http.{path}_path", url("http", "https"), "") for path in paths}
    if not urls["user"]:
        raise NodeError("auth_backends names http, but auth_http.user_path is not set")
    timeout = file.take("auth_http.request_timeout", seconds, _TIMEOUT_SECONDS)
    return HttpBackendSettings(
        method=file.take("auth_http.http_method", values.one_of("GET", "POST"), "GET"),
        urls={path: address for path, address in urls.items() if address},
        seconds=timeout,
        connect_seconds=file.take("auth_http.connection_timeout", seconds, timeout),
        tls=client_tls(file, "auth_http.ssl_options").context,
    )
