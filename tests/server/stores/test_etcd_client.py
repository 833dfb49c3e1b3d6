"""The client of etcd's gateway, without an etcd."""

import asyncio

import pytest

from warrenmq.server.stores.errors import EtcdError
from warrenmq.server.stores.etcd.client import EtcdClient


def test_a_request_that_outlives_its_member_fails_like_any_other(tmp_path):
    async def ask_after_closing():
        client = EtcdClient(tmp_path / "socket")
        await client.close()
        await client.members()

    with pytest.raises(EtcdError, match="has been stopped"):
        asyncio.run(ask_after_closing())
