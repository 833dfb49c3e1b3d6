"""What each request to the management node does. A missing permission ends the session."""

import re
from base64 import urlsafe_b64encode
from collections.abc import Callable
from hashlib import sha256
from typing import Any, Final
from urllib.parse import quote, unquote_to_bytes

from warrenmq.core.broker.queue_requests import DeclaredQueue
from warrenmq.core.broker.replies.direct import REPLY_PREFIX
from warrenmq.core.broker.requester import Requester, pass_on, when_authorized
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.catalog import checks
from warrenmq.core.catalog.records import Binding, Exchange, Queue
from warrenmq.core.catalog.wording import exchange_name, queue_name
from warrenmq.core.errors import (
    AccessRefusedError,
    BrokerError,
    NotFoundError,
    PreconditionFailedError,
    UnavailableError,
)
from warrenmq.core.message.amqp10.values import TypedArray, TypedValue, uint, ulong
from warrenmq.core.message.tables import sort_table
from warrenmq.core.queues.control import QueueStatus
from warrenmq.protocols.amqp10.codec.errors import ConditionError
from warrenmq.protocols.amqp10.management.requests import (
    ManagementRequest,
    RequestBody,
    StatusError,
    arguments_as_map,
    checked_name,
    name_in,
)

# Takes a new token, and calls back once the connection has its rights.
TokenRenewal = Callable[[bytes, Requester, Callable[[], None]], None]

_BINDING: Final = re.compile("src=([^;]+);dst([eq])=([^;]+);key=([^;]*);args=([^;]*)")


class ManagementCall:
    """One request, which may wait for the cluster. It is the `Requester` of its own steps."""

    def __init__(
        self,
        request: ManagementRequest,
        session: VhostSession,
        requester: Requester,
        renew_token: TokenRenewal,
        send: Callable[[bytes], None],
    ) -> None:
        self._request = request
        self._session = session
        self._vhost = session.vhost
        self._catalog = session.broker.catalog
        self._requester = requester
        self._renew_token = renew_token
        self._send = send

    def start(self) -> None:
        self._answering_errors(lambda: when_authorized(self, self._route))

    def wait(
        self, then: Callable[[Any], None], on_error: Callable[[BrokerError], None] | None = None
    ) -> Callable[[Any], None]:
        def answered(answer: Any) -> None:
            self._answering_errors(lambda: pass_on(answer, then, on_error))

        return self._requester.wait(answered, answered)

    def _answering_errors(self, step: Callable[[], None]) -> None:
        try:
            step()
        except BrokerError as error:
            status = self._status_of(error)
            if status is None:
                raise
            self._respond(status, str(error))

    def _status_of(self, error: BrokerError) -> int | None:
        method, subject = self._request.method, self._request.segments[:1]
        if isinstance(error, StatusError):
            return error.status
        if isinstance(error, AccessRefusedError | ConditionError):
            return None
        if isinstance(error, UnavailableError):
            return 503
        if isinstance(error, NotFoundError) and subject == ["queues"] and method != "PUT":
            return 404
        if isinstance(error, PreconditionFailedError) and method == "PUT":
            if "queue limit" in str(error):
                return 403
            return 400 if str(error).startswith("unknown exchange type") else 409
        return 400

    def _respond(self, status: int, body: object = None) -> None:
        self._send(self._request.respond(status, body))

    def _done(self, _: object = None) -> None:
        self._respond(204)

    def _counted(self, messages: int) -> None:
        self._respond(200, {"message_count": ulong(messages)})

    def _route(self) -> None:
        request, session = self._request, self._session
        match [request.method, *request.segments]:
            case ["GET", "queues", name]:
                self._get_queue(name_in(name))
            case ["PUT", "queues", name]:
                self._declare_queue(name_in(name))
            case ["DELETE", "queues", name]:
                session.delete_queue(name_in(name), False, False, self, self._counted)
            case ["DELETE", "queues", name, "messages"]:
                session.purge_queue(name_in(name), self, self._counted)
            case ["PUT", "exchanges", name]:
                self._declare_exchange(_not_default(name_in(name)))
            case ["DELETE", "exchanges", name]:
                name = _not_default(name_in(name))
                _check_unreserved(name, exchange_name(self._vhost, name))
                session.delete_exchange(name, False, self, self._done)
            case ["POST", "bindings"]:
                self._bind()
            case ["GET", "bindings"]:
                self._list_bindings()
            case ["DELETE", "bindings", segment]:
                self._unbind(segment)
            case ["PUT", "auth", "tokens"] if isinstance(request.body, bytes):
                self._renew_token(request.body, self, self._done)
            case _:
                path = "/".join(request.segments)
                raise StatusError(400, f"there is no request {request.method} /{path}")

    def _get_queue(self, name: str) -> None:
        missing = StatusError(404, f"{queue_name(self._vhost, name)} not found")
        queue = self._catalog.queues.get((self._vhost, name))

        def inspected(status: QueueStatus) -> None:
            assert queue is not None
            self._respond(200, self._describe(queue, status.ready, status.consumers))

        def asked(exists: bool) -> None:
            if not exists:
                raise missing
            described = self._describe(Queue(self._vhost, name, 0, auto_delete=True), 0, 1)
            described |= {"type": "rabbit_volatile_queue", "exclusive": _flag(True)}
            self._respond(200, described)

        if name.encode().startswith(REPLY_PREFIX):
            self._session.broker.replies.ask(self._vhost, name.encode(), self.wait(asked))
        elif queue is None:
            raise missing
        else:
            self._session.broker.queues.handle(queue).inspect(self.wait(inspected), renew=True)

    def _declare_queue(self, name: str) -> None:
        def declared(answer: DeclaredQueue) -> None:
            queue = checks.require_queue(self._catalog, self._vhost, name)
            described = self._describe(queue, answer.ready, answer.consumers)
            self._respond(201 if answer.is_new else 200, described)

        body = RequestBody("queue", self._request.body, "durable", "exclusive", "auto_delete")
        if not name:
            raise StatusError(400, "declare queue with empty name not allowed")
        _check_unreserved(name, queue_name(self._vhost, name))
        self._session.declare_queue(
            name,
            body.get("durable", True),
            body.get("auto_delete", False),
            body.arguments(),
            self,
            declared,
            exclusive=body.get("exclusive", False),
            with_counts=True,
        )

    def _describe(self, queue: Queue, ready: int, consumers: int) -> dict[str, object]:
        placement = self._catalog.placements.get(queue.id)
        nodes: list[object] = [placement.leader, *placement.mirrors] if placement else []
        return ({"leader": nodes[0]} if nodes else {}) | {
            "message_count": ulong(ready),
            "consumer_count": uint(consumers),
            "name": queue.name,
            "vhost": queue.vhost,
            "durable": _flag(queue.durable),
            "auto_delete": _flag(queue.auto_delete),
            "exclusive": _flag(queue.owner is not None),
            "type": queue.kind.type,
            "arguments": {"x-queue-type": queue.kind.type} | arguments_as_map(queue.arguments),
            "replicas": TypedArray("string", nodes),
        }

    def _declare_exchange(self, name: str) -> None:
        flags = ("durable", "auto_delete", "internal")
        body = RequestBody("exchange", self._request.body, "type", *flags)
        if (self._vhost, name) not in self._catalog.exchanges:
            _check_unreserved(name, exchange_name(self._vhost, name))
        exchange = Exchange(
            self._vhost,
            name,
            body.get("type", "direct"),
            body.get("durable", True),
            body.get("auto_delete", False),
            body.get("internal", False),
            body.arguments(),
        )
        self._session.declare_exchange(exchange, self, self._done)

    def _bind(self) -> None:
        names = ("source", "destination_queue", "destination_exchange", "binding_key")
        body = RequestBody("binding", self._request.body, *names)
        to_queue = "destination_queue" in body.entries
        destination = body.get("destination_queue" if to_queue else "destination_exchange", "")
        binding = Binding(
            self._vhost,
            _not_default(checked_name(body.get("source", ""))),
            checked_name(destination) if to_queue else _not_default(checked_name(destination)),
            to_queue,
            body.get("binding_key", "").encode(),
            body.arguments(),
        )
        self._session.bind(binding, self, self._done)

    def _list_bindings(self) -> None:
        query = self._request.query
        destination = query.get("dstq", query.get("dste"))
        if destination is None or not {"src", "key"} <= query.keys():
            raise StatusError(400, "the query must have 'src', 'key', and 'dste' or 'dstq'")
        wanted = Binding(
            self._vhost, query["src"], destination, "dstq" in query, query["key"].encode()
        )
        self._respond(200, [_describe_binding(binding) for binding in self._bindings_like(wanted)])

    def _unbind(self, segment: str) -> None:
        parts = _BINDING.fullmatch(segment)
        if parts is None:
            raise StatusError(400, f"bad binding path segment '{segment}'")
        source, kind, destination, key, digest = parts.groups()
        wanted = Binding(
            self._vhost, name_in(source), name_in(destination), kind == "q", unquote_to_bytes(key)
        )
        found = [each for each in self._bindings_like(wanted) if _digest(each) == digest]
        if found or not digest:
            self._session.unbind(found[0] if found else wanted, self, self._done)
        else:
            self._done()

    def _bindings_like(self, wanted: Binding) -> list[Binding]:
        """Those that differ from it at most in their arguments."""
        bindings = self._catalog.bindings_to(self._vhost, wanted.destination, wanted.to_queue)
        return [
            binding
            for binding in bindings
            if binding.source == wanted.source and binding.routing_key == wanted.routing_key
        ]


def _describe_binding(binding: Binding) -> dict[str, object]:
    kind = "queue" if binding.to_queue else "exchange"
    source, destination = quote(binding.source, safe=""), quote(binding.destination, safe="")
    key = quote(binding.routing_key, safe="")
    segment = f"src={source};dst{kind[0]}={destination};key={key};args={_digest(binding)}"
    return {
        "source": binding.source,
        f"destination_{kind}": binding.destination,
        "binding_key": binding.routing_key.decode(errors="replace"),
        "arguments": arguments_as_map(binding.arguments),
        "location": f"/bindings/{segment}",
    }


def _digest(binding: Binding) -> str:
    if not binding.arguments:
        return ""
    return urlsafe_b64encode(sha256(sort_table(binding.arguments)).digest()[:12]).decode()


def _flag(value: bool) -> TypedValue:
    """As RabbitMQ writes it. Its client for JavaScript reads the shorter form of true as false."""
    return TypedValue("boolean", value)


def _not_default(exchange: str) -> str:
    if not exchange:
        raise StatusError(403, "operation not permitted on the default exchange")
    return exchange


def _check_unreserved(name: str, subject: str) -> None:
    if name.startswith("amq."):
        raise StatusError(403, f"{subject} starts with reserved prefix 'amq.'")
