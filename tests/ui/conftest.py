"""Headless Chromium, and a node for it to look at."""

from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.browsers import chromium
from tests.ui.visitor import Visitor
from warrenmq.testing.nodes import LocalCluster

# Only a failing test waits this long.
PATIENCE_MS = 30_000


# Playwright leaves an event loop running in this thread, which other packages' tests cannot share.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def shared_node(browser, watched, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ui")
    with watched(LocalCluster(folder, 1, plugins=["rabbitmq_stream"])) as cluster:
        yield cluster[0]


@contextmanager
def visiting(browser, node):
    with browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_MS)
        yield Visitor(context.new_page(), node.management_url)


@pytest.fixture(scope="module")
def administrator(browser, shared_node):
    with visiting(browser, shared_node) as visitor:
        yield visitor.log_in()


@pytest.fixture
def ui(administrator):
    """A tab that tests share, logged in and on the map. Any error in the console fails the test."""
    administrator.page.keyboard.press("Escape")
    administrator.open("Cluster")
    yield administrator
    assert administrator.take_errors() == []


@pytest.fixture
def visit(browser, start_cluster):
    """Opens a node's UI with no cookies. Any error in the console fails the test.

    It takes `start_cluster` so that its tabs close before the nodes that they poll.
    """
    visitors = []
    with ExitStack() as tabs:

        def open_ui(node):
            visitors.append(tabs.enter_context(visiting(browser, node)))
            return visitors[-1]

        yield open_ui
    assert [error for visitor in visitors for error in visitor.take_errors()] == []
