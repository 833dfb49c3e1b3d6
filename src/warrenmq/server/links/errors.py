"""Errors of a connection to another node."""

from warrenmq.core.errors import UnavailableError


class UnreachableError(UnavailableError):
    """No connection was made, so the request was not run.

    `refused` says that the node does not listen at the address, and `gone` that this is the word
    of the process that does.
    """

    kind = "UnreachableError"

    def __init__(self, text: str, refused: bool = False, gone: bool = False) -> None:
        super().__init__(text)
        self.refused = refused or gone
        self.gone = gone


class WrongCookieError(UnreachableError):
    """The other side's certificate comes from another cookie."""

    kind = "WrongCookieError"
