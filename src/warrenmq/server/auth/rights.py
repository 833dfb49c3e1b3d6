"""The rights of one login, from an `Account` that may have to ask its server."""

import logging
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Final, NamedTuple

from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.catalog.access import Right
from warrenmq.server.auth.backend import Account, BackendError, Question

log = logging.getLogger(__name__)

Spawn = Callable[[Coroutine[None, None, None]], None]

# For each login. Beyond it, the answer that was used longest ago is asked for again.
ANSWERS_MAX: Final = 1_000
# Long enough for the request that asked to be run again. A grant lasts as long as the login.
_REFUSAL_SECONDS: Final = 1.0


class _Answer(NamedTuple):
    is_allowed: bool
    expires_at: float
    # How many questions had been sent when it was last used.
    used_at: int


class AccountRights:
    def __init__(self, account: Account, tags: tuple[str, ...], address: str, spawn: Spawn) -> None:
        self.address = address
        self._account = account
        self._tags = tags
        self._spawn = spawn
        self._answers: OrderedDict[Question, _Answer] = OrderedDict()
        self._sent = 0
        self._client_id = ""

    def for_client(self, _vhost: str, _exchange: str, client_id: str) -> "AccountRights":
        """They are one login's own, so they need no copy."""
        self._client_id = client_id
        return self

    def may_enter(self, vhost: str) -> bool:
        return self._answer(Question("vhost", vhost, address=self.address))

    def may_access(self, vhost: str, right: Right, kind: str, name: str) -> bool:
        return self._answer(Question(kind, vhost, name, right))

    def may_use_topic(self, vhost: str, right: Right, exchange: str, routing_key: bytes) -> bool:
        key = routing_key.decode(errors="surrogateescape")
        return self._answer(Question("topic", vhost, exchange, right, key))

    def _answer(self, question: Question) -> bool:
        if self._client_id:
            question = question._replace(client_id=self._client_id)
        known = self._answers.pop(question, None)
        if known is not None and time.monotonic() < known.expires_at:
            self._answers[question] = _Answer(known.is_allowed, known.expires_at, self._sent)
            return known.is_allowed
        decision = self._account.decide(question)
        if decision is None:
            raise AnswerPending(partial(self._wait, question))
        return decision

    def _wait(self, question: Question, resume: Callable[[], None]) -> None:
        answers = self._answers
        # A request is run again from its start. Were it to lose one of its answers to gain the
        # next, as a message with a thousand CC keys would, it would never end.
        while len(answers) >= ANSWERS_MAX and next(iter(answers.values())).used_at < self._sent:
            answers.popitem(last=False)
        self._sent += 1
        self._spawn(self._ask(question, resume))

    async def _ask(self, question: Question, resume: Callable[[], None]) -> None:
        is_allowed, user = False, self._account.name
        try:
            is_allowed = await self._account.ask(question, self._tags)
        except BackendError as error:
            log.warning("cannot check the rights of user %r, so it is refused: %s", user, error)
        except Exception:
            log.exception("checking the rights of user %r failed, so it is refused", user)
        expires_at = math.inf if is_allowed else time.monotonic() + _REFUSAL_SECONDS
        self._answers[question] = _Answer(is_allowed, expires_at, self._sent)
        resume()
