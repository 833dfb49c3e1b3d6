"""Headless Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import unavailable

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
# Keep Chromium from calling anything but the node.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-sync", "--disable-background-networking"]


@contextmanager
def chromium():
    """Meanwhile Playwright runs an event loop in this thread, which other tests cannot share."""
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if program is None:
        unavailable("this test needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)
