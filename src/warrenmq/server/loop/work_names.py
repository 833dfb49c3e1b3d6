"""Names for what the event loop is running, for the log."""

from functools import partial
from types import FrameType
from typing import Final

_OURS: Final = "warrenmq."
# Frames from here outwards run the loop, and are the same for all work.
_LOOP_MODULES: Final = frozenset({"asyncio.events", "asyncio.base_events", "asyncio.runners"})
_MONITOR_MODULES: Final = frozenset({"warrenmq.server.loop.lag", "warrenmq.server.loop.supervisor"})


def name_of_action(action: object) -> str:
    """Never its `repr`, which may hold a message."""
    while isinstance(action, partial):
        action = action.func
    return str(getattr(action, "__qualname__", type(action).__qualname__))


def name_of_stack(frame: FrameType | None) -> str:
    """The callback or coroutine that the loop called, whom it serves, and where it has got to.

    Compiled code has no frames, so it is known by the interpreted code that called it.
    """
    frames: list[FrameType] = []
    while frame is not None and _module_of(frame) not in _LOOP_MODULES:
        if _module_of(frame) in _MONITOR_MODULES:
            frames.clear()
        else:
            frames.append(frame)
        frame = frame.f_back
    if not frames:
        return "the event loop itself"
    ours = [each for each in frames if _module_of(each).startswith(_OURS)] or frames
    steps = dict.fromkeys(map(_name_of_frame, (ours[-1], ours[0], frames[0])))
    subject = next(filter(None, map(_subject_of, reversed(frames))), "")
    return " > ".join(steps) + (f" for {subject}" if subject else "")


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _name_of_frame(frame: FrameType) -> str:
    if _module_of(frame) == "warrenmq.server.loop.clock":
        return name_of_action(frame.f_locals.get("action"))
    return frame.f_code.co_qualname


def _subject_of(frame: FrameType) -> str:
    """An HTTP request, or the `owner` of a scope or of a socket's protocol."""
    local = frame.f_locals
    request = local.get("request")
    if type(request).__module__.startswith("aiohttp."):
        return f"HTTP {getattr(request, 'method', '')} {getattr(request, 'path', '')}"
    owner = getattr(local.get("self"), "owner", "")
    return owner if isinstance(owner, str) else ""
