"""The errors of a client. Each text is one line, for the user, and has no password in it."""

# Interpreted: interpreted code derives errors from these.


class ClientError(Exception):
    """Work with a broker cannot go on."""


class RefusedError(ClientError):
    """A broker said no to this request, and may say yes to others."""


def cause_of(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
