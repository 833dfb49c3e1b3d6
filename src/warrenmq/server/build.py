"""What kind of build is running."""

from warrenmq.core import runtime


def is_compiled() -> bool:
    """Whether mypyc compiled the message path. It does so for all of it or none."""
    return not runtime.__file__.endswith((".py", ".pyc"))


def build_kind() -> str:
    return "compiled" if is_compiled() else "interpreted"
