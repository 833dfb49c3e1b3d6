"""Serves the web UI's files. They hold no data, so they need no login."""

from functools import partial
from pathlib import Path
from typing import Final

from aiohttp import hdrs, web

_FOLDER: Final = Path(__file__).with_name("ui")
# Not left to the system's table of types: a script that is sent under another type is not run.
_TYPES: Final = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
    ".png": "image/png",
}


def add_ui(application: web.Application) -> None:
    """Each file gets a route of its own, so no path from a request reaches the file system."""
    application.router.add_get("/", partial(_send, _FOLDER / "index.html"))
    for file in _FOLDER.rglob("*"):
        if file.suffix in _TYPES:
            path = f"/{file.relative_to(_FOLDER).as_posix()}"
            application.router.add_get(path, partial(_send, file))


async def _send(file: Path, _: web.Request) -> web.FileResponse:
    headers = {hdrs.CONTENT_TYPE: _TYPES[file.suffix], hdrs.CACHE_CONTROL: "no-cache"}
    return web.FileResponse(file, headers=headers)
