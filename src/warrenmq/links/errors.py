"""Why a node could not be talked to."""

from warrenmq.errors import UnavailableError


class UnreachableError(UnavailableError):
    """No conversation came about. `refused` says that nothing listens at the address."""

    def __init__(self, text: str, refused: bool = False) -> None:
        super().__init__(text)
        self.refused = refused


class WrongCookieError(UnreachableError):
    """The other side's certificate comes from another cookie."""


class ProtocolError(Exception):
    """The other side sent something that this version does not understand."""
