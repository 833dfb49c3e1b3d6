"""The two links of one name by which a client reaches the management node."""

from warrenmq.protocols.amqp10.codec import errors
from warrenmq.protocols.amqp10.codec.addresses import MANAGEMENT
from warrenmq.protocols.amqp10.codec.errors import LINK, SESSION, ConditionError
from warrenmq.protocols.amqp10.codec.performatives import AttachFrame
from warrenmq.protocols.amqp10.links.incoming import IncomingLink, LinkTarget
from warrenmq.protocols.amqp10.links.outgoing import ReplyLink
from warrenmq.protocols.amqp10.management.node import ManagementCall, TokenRenewal
from warrenmq.protocols.amqp10.management.requests import read_request
from warrenmq.protocols.amqp10.session.session import Session

# Of a turn, beyond one for each of a request's bytes.
_REQUEST_COST = 256


class ManagementTarget(LinkTarget):
    def __init__(self, session: Session, renew_token: TokenRenewal) -> None:
        self._session = session
        self._renew_token = renew_token

    def take(self, link: IncomingLink, data: bytes, at: int, end: int, tag: int) -> None:
        session = self._session
        session.context.spend(_REQUEST_COST + end - at)
        replies = _reply_link(session, link.state.name)
        if replies is None:
            text = "received transfer on half open management link pair"
            raise ConditionError(SESSION, errors.PRECONDITION_FAILED, text)
        replies.check_credit()
        try:
            request = read_request(data[at:end])
        except ValueError as error:
            text = f"a management request is malformed: {error}"
            raise ConditionError(LINK, errors.DECODE_ERROR, text) from None
        link.confirm(tag, True)
        vhost = session.context.session
        ManagementCall(request, vhost, session, self._renew_token, replies.respond).start()


def check_pair(session: Session, attach: AttachFrame) -> None:
    if attach.properties.get("paired") is not True:
        text = "Link property 'paired' is not set to boolean value 'true'"
        raise ConditionError(LINK, errors.INVALID_FIELD, text)
    links = session.outgoing if attach.is_receiver else session.incoming
    for link in links.values():
        if link.state.name == attach.name and link.state.address == MANAGEMENT:
            text = f"the management link pair '{attach.name}' has this half already"
            raise ConditionError(LINK, errors.PRECONDITION_FAILED, text)


def _reply_link(session: Session, name: str) -> ReplyLink | None:
    for link in session.outgoing.values():
        state = link.state
        if isinstance(link, ReplyLink) and state.name == name and state.address == MANAGEMENT:
            return link
    return None
