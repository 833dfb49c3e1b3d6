"""The target's side of `warrenmq migrate`. Its first request loads the rest."""

from typing import Final

from msgspec import DecodeError, msgpack

from warrenmq.admin.migration.format import (
    BATCH_MAX_BYTES,
    BatchResult,
    DefinitionsResult,
    MigratedBatch,
)
from warrenmq.management.call import Call
from warrenmq.management.errors import bad_request
from warrenmq.management.routes import BODY_MAX_BYTES, LARGE_BODY_MAX_BYTES, HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR

routes: Final = HttpRoutes()


@routes(ADMINISTRATOR, "POST", "migration/definitions", body_max_bytes=LARGE_BODY_MAX_BYTES)
async def admit_definitions(call: Call) -> DefinitionsResult:
    from warrenmq.admin.migration import definitions

    return await definitions.admit(call.broker, call.user.name, call.content, call.flag("dry_run"))


# Only for administrators, since a message's `user_id` and exchange are taken at their word.
@routes(
    ADMINISTRATOR,
    "POST",
    "migration/messages/{vhost}",
    body_max_bytes=BATCH_MAX_BYTES + BODY_MAX_BYTES,
    plus_one_message=True,
)
async def take_in_messages(call: Call) -> BatchResult:
    from warrenmq.admin.migration import messages, streams

    try:
        batch = msgpack.decode(call.content, type=MigratedBatch)
    except (DecodeError, RecursionError, UnicodeError) as error:
        raise bad_request(f"not a batch of messages in MessagePack: {error}") from None
    if batch.publisher:
        return await streams.append(call.broker, call.session, batch)
    return await messages.take_in(call.broker, call.session, batch)
