"""Changes of the voters, against a stand-in for etcd's member list."""

import asyncio
from types import SimpleNamespace

from warrenmq.core.catalog.draft import Draft
from warrenmq.core.catalog.records import Cluster, EtcdMember, Member
from warrenmq.core.catalog.state import Catalog
from warrenmq.server.membership import reconciler
from warrenmq.server.membership.etcd_member import peer_url
from warrenmq.server.membership.reconciler import VoterReconciler
from warrenmq.server.stores.errors import EtcdError
from warrenmq.server.stores.etcd.client import ListedMember


class Etcd:
    """The learner on the host `broken` never catches up."""

    def __init__(self, url, broken):
        self._members = {1: ListedMember(1, url, False)}
        self._broken = broken
        self._last_id = 1

    async def members(self):
        return list(self._members.values())

    async def add_learner(self, url):
        assert not any(member.is_learner for member in self._members.values())
        self._last_id += 1
        self._members[self._last_id] = ListedMember(self._last_id, url, True)
        return self._last_id

    async def promote(self, member_id):
        if f"//{self._broken}:" in self._members[member_id].url:
            raise EtcdError("it is not in sync")
        self._members[member_id] = self._members[member_id]._replace(is_learner=False)

    async def remove(self, member_id):
        del self._members[member_id]


def test_a_learner_that_never_catches_up_makes_way_for_another(monkeypatch):
    members = [Member(name, name, name, 1, disc=True, has_etcd=True) for name in "abcd"]
    url = peer_url(members[0])
    catalog = Catalog()
    catalog.load(1, [Cluster("id", "name", ("a",), (EtcdMember("a", "a", "s", 1, url),)), *members])

    async def commit(command):
        draft = Draft(catalog)
        assert draft.run(command) is None
        catalog.apply(draft.finish())

    peers = SimpleNamespace(name="a", is_up=bool)
    voters = VoterReconciler(catalog, peers, SimpleNamespace(client=Etcd(url, broken="b")), commit)

    async def scenario():
        for _ in range(20):
            try:
                await voters.step()
            except EtcdError:
                monkeypatch.setattr(reconciler, "LEARNER_PATIENCE_S", 1e-9)
            else:
                monkeypatch.undo()

    asyncio.run(scenario())
    assert [each.node for each in catalog.cluster.etcd_members] == ["a", "c", "d"]
    assert catalog.cluster.voters == ("a", "c", "d")
