"""Why a run fails."""

from mypy_extensions import mypyc_attr


@mypyc_attr(native_class=False)
class PerfError(Exception):
    """The text is one line, for the user."""
