"""Why a migration, or one queue's part of it, stops. Each text is one line, for the user."""


class MigrationError(Exception):
    """Ends the run, unless it is one of the kinds below and is dealt with."""


class RefusedError(MigrationError):
    """A broker said no to this request, and may say yes to others."""


class UnreachableError(MigrationError):
    """A broker cannot answer now. What it was asked may still have happened."""


def cause_of(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
