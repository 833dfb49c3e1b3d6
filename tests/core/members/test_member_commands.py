import pytest
from msgspec.structs import replace

from warrenmq.core.catalog.commands.topology import MovePlacement
from warrenmq.core.catalog.draft import Draft
from warrenmq.core.catalog.errors import UnfinishedError
from warrenmq.core.catalog.records import (
    Cluster,
    Exchange,
    FeatureLevel,
    Member,
    Placement,
    Queue,
    Vhost,
)
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.members.commands import (
    AddMember,
    Arrive,
    ChangeVoters,
    NoteEtcd,
    RaiseLevel,
    RemoveMember,
    ReplaceMember,
    Retire,
    SetNodeType,
)
from warrenmq.core.members.losses import losses_among
from warrenmq.core.members.placing import LOST
from warrenmq.core.members.voters import choose_voters


def member(name, has_etcd=True):
    """A capital is a disc node, and a small letter a RAM node."""
    return Member(name, f"id-{name}", "host", 1, name.isupper(), has_etcd, boot=1)


def catalog_of(names, voters="A"):
    catalog = Catalog()
    catalog.load(1, [Cluster("id", "name", tuple(voters)), Vhost("/"), *map(member, names)])
    return catalog


def refusal(catalog, command):
    """Commit the command, or say why not."""
    draft = Draft(catalog)
    error = draft.run(command)
    if transaction := draft.finish():
        catalog.apply(transaction)
    return str(error or "")


def test_a_name_is_unique_but_a_join_may_be_repeated():
    catalog = catalog_of("AB")
    assert not refusal(catalog, AddMember(member("B")))
    impostor = replace(member("B"), node_id="other")
    assert "already has a node named B" in refusal(catalog, AddMember(impostor))


def test_a_zone_is_not_recorded_while_an_older_node_would_drop_it():
    catalog, joiner = catalog_of("A"), replace(member("B"), zone="east")
    assert not refusal(catalog, AddMember(joiner, 2))
    assert catalog.members["B"].zone == ""
    catalog.load(9, [*catalog.records(), FeatureLevel(2)])
    assert not refusal(catalog, AddMember(joiner, 2))
    assert catalog.members["B"].zone == "east"


def with_copies_on_b(count, in_sync):
    catalog = catalog_of("ABC", voters="ABC")
    placements = [Placement(n, 1, 1, "A", in_sync, ("B",)) for n in range(count)]
    catalog.load(2, [*catalog.records(), FeatureLevel(2), *placements])
    return catalog, ReplaceMember(replace(member("B"), node_id="new", boot=0), 2, "id-B", 1)


def test_a_wiped_node_takes_its_name_back_only_once_all_its_copies_are_marked():
    catalog, command = with_copies_on_b(1000, {"A": 1, "B": 1})
    steps = 0
    while catalog.members["B"].node_id != "new":
        draft = Draft(catalog)
        assert isinstance(draft.run(command, in_steps=True), UnfinishedError | None)
        catalog.apply(draft.finish())
        steps += 1
    assert steps > 1
    assert all(each.in_sync == {"A": 1, "B": LOST} for each in catalog.placements.values())
    assert catalog.cluster.voters == ("A", "C")

    refilled = Placement(0, 3, 1, "A", {"A": 1, "B": 2}, ("B",))
    assert not refusal(catalog, MovePlacement(refilled))
    assert not refusal(catalog, command)
    assert catalog.placements[0] == refilled


def test_of_two_nodes_that_leave_together_the_last_with_a_copy_stays():
    catalog = catalog_of("ABC", voters="C")
    queue, placement = (
        Queue("/", "q", 7, True),
        Placement(7, 1, 1, "A", {"A": 1, "B": 1}, ("B", "C")),
    )
    catalog.load(2, [*catalog.records(), queue, placement])
    assert "every node upgraded" in refusal(catalog, RemoveMember("A", "id-A", lossless=True))
    catalog.load(3, [*catalog.records(), FeatureLevel(2)])
    assert not refusal(catalog, RemoveMember("A", "id-A", lossless=True))
    assert "only whole copy of 1" in refusal(catalog, RemoveMember("B", "id-B", lossless=True))
    assert not refusal(catalog, RemoveMember("B", "id-B"))


@pytest.mark.parametrize(
    ("in_sync", "mirrors", "up", "fates"),
    [
        ({"A": 1}, "B", "AC", []),
        ({"A": LOST}, "B", "AC", ["emptied"]),
        ({"A": LOST}, "BC", "AC", ["left to a stale copy"]),
        ({"A": LOST, "B": 1}, "B", "AC", ["emptied"]),
        ({"A": 1, "B": 1}, "BC", "AC", []),
        ({"A": 1, "B": 1}, "BC", "C", ["left to a stale copy"]),
    ],
)
def test_a_copy_that_is_lost_or_down_is_no_reason_to_erase_another(in_sync, mirrors, up, fates):
    catalog, placement = catalog_of("ABC"), Placement(7, 1, 1, "A", in_sync, tuple(mirrors))
    catalog.load(2, [*catalog.records(), Queue("/", "q", 7, True), placement])
    assert [loss.fate for loss in losses_among(catalog, "B", [7], up.__contains__)] == fates


def test_a_node_that_has_come_back_meanwhile_is_not_replaced():
    catalog, command = with_copies_on_b(1, {"A": 1, "B": 1})
    assert not refusal(catalog, Arrive("B", "host", 1, True, 2, {}, 2))
    assert "has just come back" in refusal(catalog, command)
    assert (catalog.members["B"].node_id, catalog.placements[0].in_sync["B"]) == ("id-B", 1)


def test_a_late_proposal_cannot_put_a_wiped_copy_in_sync():
    catalog, command = with_copies_on_b(1, {"A": 1})
    assert not refusal(catalog, command)
    assert not refusal(catalog, AddMember(command.member, 2)), "the join is asked for again"
    late = Placement(0, 2, 1, "A", {"A": 1, "B": 1}, ("B",))
    assert "B has lost its copy" in refusal(catalog, MovePlacement(late))


def test_only_a_join_that_needs_etcd_is_refused_without_it():
    catalog = catalog_of("A")
    assert not refusal(catalog, AddMember(member("B", has_etcd=False)))
    assert "missing on B: install etcd" in refusal(catalog, AddMember(member("x")))
    assert list(catalog.members) == ["A", "B"]


@pytest.mark.parametrize(
    "command", [Retire("A"), SetNodeType("A", False), RemoveMember("A", "id-A")]
)
def test_the_last_disc_node_stays(command):
    assert "only disc node" in refusal(catalog_of("Axy"), command)


def test_two_disc_nodes_cannot_both_leave():
    catalog = catalog_of("ABx", voters="ABx")
    assert not refusal(catalog, Retire("A"))
    assert "only disc node" in refusal(catalog, Retire("B"))


def test_the_only_disc_voter_must_hand_its_vote_on_first():
    assert "hand its vote" in refusal(catalog_of("AB"), SetNodeType("A", False))


def test_a_late_removal_spares_a_new_node_of_the_same_name():
    catalog = catalog_of("AB")
    assert not refusal(catalog, RemoveMember("B", "an-earlier-node"))
    assert "B" in catalog.members


def test_of_two_steps_from_the_same_voters_one_is_taken():
    catalog = catalog_of("ABC")
    seen = catalog.cluster
    assert not refusal(catalog, ChangeVoters(seen, ("B",), ()))
    assert "changed meanwhile" in refusal(catalog, ChangeVoters(seen, ("C",), ()))


@pytest.mark.parametrize(("ended", "survives"), [({}, True), ({"B": 9}, True), ({"B": 1}, False)])
def test_a_transient_exchange_goes_only_when_every_node_has_stopped(ended, survives):
    catalog = catalog_of("AB")
    catalog.load(2, [*catalog.records(), Exchange("/", "events", "fanout", durable=False)])
    assert not refusal(catalog, Arrive("A", "host", 1, True, 2, ended))
    assert (("/", "events") in catalog.exchanges) is survives


def test_a_join_that_is_run_again_late_keeps_the_boot():
    catalog = catalog_of("AB")
    assert not refusal(catalog, AddMember(replace(member("B"), boot=0)))
    assert catalog.members["B"].boot == 1


@pytest.mark.parametrize("meanwhile", [Arrive("B", "host", 1, True, 2, {}), AddMember(member("x"))])
def test_the_level_rises_only_for_the_boots_that_were_seen(meanwhile):
    catalog = catalog_of("AB")
    assert not refusal(catalog, meanwhile)
    assert "meanwhile" in refusal(catalog, RaiseLevel(2, {"A": 1, "B": 1}))
    assert catalog.level == 1
    boots = {name: each.boot for name, each in catalog.members.items()}
    assert not refusal(catalog, RaiseLevel(2, boots))
    assert catalog.level == 2


def test_after_the_rise_an_older_release_neither_joins_nor_arrives():
    catalog = catalog_of("AB")
    assert not refusal(catalog, RaiseLevel(2, {"A": 1, "B": 1}))
    assert "upgrade it to WarrenMQ 0.2.0" in refusal(catalog, AddMember(member("x")))
    assert "too old" in refusal(catalog, Arrive("B", "host", 1, True, 2, {}))
    assert not refusal(catalog, AddMember(member("x"), level=2))


def with_etcd(name, minor):
    return replace(member(name), etcd_version=(3, minor))


def catalog_with_etcd(**minors):
    catalog = Catalog()
    members = [with_etcd(name, minor) for name, minor in minors.items()]
    catalog.load(1, [Cluster("id", "name", ("A",)), FeatureLevel(2), *members])
    return catalog


@pytest.mark.parametrize(("minor", "suits"), [(4, False), (5, True), (6, True), (7, False)])
def test_a_join_is_refused_if_its_etcd_could_not_take_the_vote_that_it_calls_for(minor, suits):
    refused = refusal(catalog_with_etcd(A=5, B=5), AddMember(with_etcd("C", minor), level=2))
    expected = f"needs etcd 3.5 or 3.6, to work with that of A, but C has 3.{minor}"
    assert not refused if suits else expected in refused


def test_a_member_with_an_older_etcd_gets_no_vote_until_that_is_upgraded():
    catalog = catalog_with_etcd(A=5, B=4, C=5, D=6)
    assert choose_voters(catalog.cluster, catalog.members, bool) == ["A", "C", "D"]
    assert not refusal(catalog, NoteEtcd("B", (3, 5)))
    assert choose_voters(catalog.cluster, catalog.members, bool) == ["A", "B", "C"]


def test_no_etcd_version_is_stored_while_an_older_node_could_drop_it():
    catalog = catalog_of("A")
    assert not refusal(catalog, NoteEtcd("A", (3, 5)))
    assert catalog.members["A"] == member("A")
