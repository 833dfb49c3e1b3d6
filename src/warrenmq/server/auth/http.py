"""The HTTP backend: a web service answers "allow" or "deny" to each login and question."""

from collections.abc import Mapping

from warrenmq.server.auth.backend import (
    Account,
    Backend,
    BackendError,
    DeniedError,
    Question,
    RequestLimit,
)
from warrenmq.server.auth.web_client import REQUESTS_MAX, WebClient
from warrenmq.server.config.logins.http import HttpBackendSettings


class HttpBackend(Backend):
    def __init__(self, settings: HttpBackendSettings) -> None:
        self._settings = settings
        self._client = WebClient(settings.tls, settings.seconds, settings.connect_seconds)
        self._limit = RequestLimit(REQUESTS_MAX, settings.seconds)

    async def authenticate(self, name: str, password: bytes | None) -> Account:
        proof = {} if password is None else {"password": password}
        tags = await self.request("user", {"username": name, **proof})
        if tags is None:
            raise DeniedError("the service said deny")
        return _HttpAccount(self, name, tags)

    async def authorize(self, name: str, password: bytes | None) -> Account:
        # As in RabbitMQ, the service's tags count only if it authenticates.
        await self.authenticate(name, password)
        return _HttpAccount(self, name, ())

    async def close(self) -> None:
        await self._client.close()

    async def request(self, path: str, fields: Mapping[str, str | bytes]) -> tuple[str, ...] | None:
        """The words after "allow", or None for "deny"."""
        settings = self._settings
        if path not in settings.urls:
            raise BackendError(f"auth_http.{path}_path is not set")
        async with self._limit.turn(is_login=path == "user"):
            reply = await self._client.request(settings.method, settings.urls[path], fields)
        match reply.decode("utf-8-sig", "replace").lower().split():
            case ["allow", *tags]:
                return tuple(tags)
            case ["deny", *_]:
                return None
        raise BackendError(f"the service's {path}_path answered neither allow nor deny")


class _HttpAccount(Account):
    def __init__(self, backend: HttpBackend, name: str, tags: tuple[str, ...]) -> None:
        super().__init__(name, tags)
        self._backend = backend

    def decide(self, question: Question) -> None:
        return None

    async def ask(self, question: Question, tags: tuple[str, ...]) -> bool:
        fields = {"username": self.name, "vhost": question.vhost, "tags": " ".join(tags)}
        if question.kind == "vhost":
            fields["ip"] = question.address
        else:
            fields.update(resource=question.kind, name=question.name, permission=question.right)
        if question.kind == "topic":
            fields["routing_key"] = question.routing_key
            fields["variable_map.username"] = self.name
            fields["variable_map.vhost"] = question.vhost
        if question.client_id:
            name = "variable_map.client_id" if question.kind == "topic" else "client_id"
            fields[name] = question.client_id
        path = question.kind if question.kind in ("vhost", "topic") else "resource"
        return await self._backend.request(path, fields) == ()
