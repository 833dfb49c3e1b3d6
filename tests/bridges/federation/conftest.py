"""Every side of a federation is a vhost of one shared node, unless a test says otherwise."""

from contextlib import ExitStack

import pytest

from tests.bridges.federation.sites import Site


@pytest.fixture
def new_site(node):
    with ExitStack() as sites:

        def make():
            site = Site(node.url, node.management_url)
            sites.callback(site.close)
            return site

        yield make


@pytest.fixture
def up(new_site):
    return new_site()


@pytest.fixture
def down(new_site, up):
    """It is closed first, so that its links do not outlive their upstream."""
    return new_site()
