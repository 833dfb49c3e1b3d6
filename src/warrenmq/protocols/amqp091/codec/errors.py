"""Errors that only the protocol has. Each of them closes the connection."""

from mypy_extensions import mypyc_attr

from warrenmq.core.errors import BrokerError


@mypyc_attr(native_class=False)
class FrameError(BrokerError):
    """Bytes that cannot be decoded."""


@mypyc_attr(native_class=False)
class CommandInvalidError(BrokerError):
    """A method that a client may not send, or not at this point."""


@mypyc_attr(native_class=False)
class ChannelError(BrokerError):
    """A method on a channel that is not open, or on the wrong channel."""


@mypyc_attr(native_class=False)
class UnexpectedFrameError(BrokerError):
    """A frame that is out of its place in a message."""


@mypyc_attr(native_class=False)
class InternalError(BrokerError):
    """A bug of ours."""
