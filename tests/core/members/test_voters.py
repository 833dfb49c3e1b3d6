import pytest
from msgspec.structs import replace

from warrenmq.core.catalog.records import Cluster, EtcdMember, Member
from warrenmq.core.members.voters import choose_voters


def chosen(nodes, voters, down="", retiring="", without_etcd="", zones=""):
    """One letter is one node: a capital for a disc node, a small one for a RAM node."""
    members = {
        name: Member(
            name, name, "host", 1, name.isupper(), name not in without_etcd, name in retiring
        )
        for name in nodes
    }
    for name, zone in zip(nodes, zones, strict=False):
        members[name] = replace(members[name], zone=zone)
    in_etcd = tuple(EtcdMember(name, name, name, 1, "url") for name in voters if len(voters) > 1)
    cluster = Cluster("id", "name", tuple(voters), in_etcd)
    return "".join(sorted(choose_voters(cluster, members, lambda name: name not in down)))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("B", "B"),
        ("Bxyz", "B"),
        ("AB", "B"),
        ("ABxy", "ABx"),
        ("ABCx", "ABC"),
        ("ABCD", "ABC"),
        ("ABCDE", "ABCDE"),
        ("ABCDEFx", "ABCDE"),
    ],
)
def test_the_voters_follow_from_the_disc_and_ram_nodes(nodes, expected):
    assert chosen(nodes, voters="B") == expected


def test_a_voter_that_is_down_keeps_its_vote():
    assert chosen("ABCD", voters="ABC", down="C") == "ABC"


def test_a_node_that_is_down_or_lacks_etcd_gains_no_vote():
    assert chosen("ABC", voters="A", down="C") == "A"
    assert chosen("ABCD", voters="A", without_etcd="B") == "ACD"
    assert chosen("ABCD", voters="A", without_etcd="A") == "A"


def test_a_third_disc_node_replaces_the_tie_breaker_once_it_is_up():
    assert chosen("ABCx", voters="ABx", down="C") == "ABx"
    assert chosen("ABCx", voters="ABx") == "ABC"


def test_shrinking_drops_the_voters_that_are_down():
    assert chosen("ABCD", voters="ABCD", down="A") == "BCD"


def test_a_retiring_voter_is_replaced_only_by_a_running_disc_node():
    assert chosen("AB", voters="A", retiring="A", without_etcd="AB") == "B"
    assert chosen("ABx", voters="A", retiring="A", down="B") == "A"


@pytest.mark.parametrize(
    ("nodes", "zones", "voters", "expected"),
    [
        ("ABCD", "1123", "ABC", "ACD"),
        ("ABCD", "1123", "BCD", "BCD"),
        ("ABCD", "1122", "ABC", "ABC"),
        ("ABCD", "11", "ABC", "ACD"),
        ("ABxy", "1213", "ABx", "ABy"),
        ("ABCDE", "11123", "ABCDE", "ADE"),
        ("ABCDE", "11122", "ABC", "ABCDE"),
        ("ABCDEFG", "1112233", "ABCDE", "ABDEF"),
    ],
)
def test_votes_are_spread_over_zones_and_then_stay(nodes, zones, voters, expected):
    assert chosen(nodes, voters, zones=zones) == expected
    assert chosen(nodes, expected, zones=zones) == expected


def test_a_zone_that_is_down_keeps_its_vote():
    assert chosen("ABCD", "ACD", down="D", zones="1123") == "ACD"
