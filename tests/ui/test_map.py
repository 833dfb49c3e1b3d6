"""The map during and after an incident."""

import re

import pika
import pytest
from playwright.sync_api import expect

from tests.support.http_api import Api, eventually
from warrenmq.testing.nodes import LocalCluster

QUEUES = 300
MIRRORED = 3


@pytest.fixture(scope="module")
def cluster(browser, watched, tmp_path_factory):
    """The RAM node leads every queue, so the one voter can fail them over alone."""
    with watched(LocalCluster(tmp_path_factory.mktemp("map"), ["disc", "ram"])) as cluster:
        api = Api(cluster[0])
        api.put("policies/%2F/ha", pattern="^z", definition={"ha-mode": "all"})
        api.put("queues/%2F/a-split", durable=True, arguments={"x-partitions": 4})
        api.publish("%2F", "a-split", "waiting")
        with pika.BlockingConnection(pika.URLParameters(cluster[1].url)) as connection:
            channel = connection.channel()
            for number in range(QUEUES - MIRRORED - 1):
                channel.queue_declare(f"plain-{number}", durable=True)
            for number in range(MIRRORED):
                channel.queue_declare(f"z-mirrored-{number}", durable=True)
        eventually(lambda: api.get("cluster-map")["health"] == {"down": 0, "degraded": 0})
        yield cluster


@pytest.fixture(scope="module")
def charted(cluster):
    """With enough of a past for a line."""
    eventually(lambda: len(Api(cluster[0]).get("cluster-history")["points"]) > 1)
    return cluster


@pytest.fixture(scope="module")
def failed_over(charted):
    """Its tests come last, since the others need the RAM node."""
    charted[1].kill()
    api = Api(charted[0])
    eventually(lambda: "failover" in [e["kind"] for e in api.get("cluster-history")["events"]])
    return charted


def test_partitions_are_not_counted_as_queues(cluster, visit):
    ui = visit(cluster[0]).log_in()
    card = ui.card("Nodes and queues")
    expect(card.locator(".summary")).to_contain_text(f"Queues{QUEUES}")
    expect(card.locator("footer")).to_contain_text(f"of {QUEUES} queues")
    ui.page.get_by_role("searchbox").fill("split")
    expect(ui.row("a-split")).to_have_count(4)
    expect(card.locator("footer a")).to_have_text("1 queue")


@pytest.mark.parametrize("width", [390, 800])
def test_a_narrow_window_shows_every_lane_with_its_marks_under_their_node(cluster, visit, width):
    ui = visit(cluster[0]).log_in()
    ui.page.set_viewport_size({"width": width, "height": 800})
    leader = ui.row("z-mirrored-0").get_by_text("Leader").bounding_box()
    node = ui.page.locator(".node").filter(has_text=cluster[1].name).bounding_box()
    assert node["x"] < leader["x"] < leader["x"] + leader["width"] < node["x"] + node["width"]
    hidden = "box => box.scrollWidth - box.clientWidth"
    assert ui.page.locator("html").evaluate(hidden) == 0
    assert ui.page.locator(".scroll").evaluate(hidden) == 0


def test_the_map_is_marked_stale_when_its_node_dies(charted, visit):
    ui = visit(charted[1]).log_in()
    card = ui.card("Nodes and queues")
    expect(card).to_contain_text("1 of 1 up")
    expect(card).not_to_contain_text("Stale")
    with ui.expecting_failure("net::ERR_"):
        charted[1].kill()
        expect(card).to_contain_text(re.compile(r"Stale: as of \d\d:\d\d:\d\d"))
        expect(card.locator(".map")).to_have_css("filter", "grayscale(1)")
        ui.page.close()


def test_whoever_comes_later_is_shown_the_failover(failed_over, visit):
    survivor, leader = failed_over
    ui = visit(survivor).log_in()
    expect(ui.row("z-mirrored").get_by_text("New leader")).to_have_count(MIRRORED)
    expect(ui.row("plain").first).to_contain_text("Leader down")
    expect(ui.card("Events")).to_contain_text(f"{leader.name} went down")
    expect(ui.card("Events")).to_contain_text(f"{MIRRORED} queues failed over from {leader.name}")


def test_a_restarted_node_has_the_hour_from_its_peer(failed_over, visit):
    survivor, restarted = failed_over
    before = Api(survivor).get("cluster-history")["points"]
    restarted.start()
    ui = visit(restarted).log_in()
    expect(ui.card("Events").get_by_role("listitem")).to_contain_text(
        [f"{restarted.name} is back", f"{MIRRORED} queues failed over", "went down"]
    )
    assert before
    assert Api(restarted).get("cluster-history")["points"][: len(before)] == before
    chart = ui.card("Queued messages")
    ui.press("1 hour", chart)
    expect(chart).to_contain_text("1 hour ago")
    # Further left than anything that the page has polled itself.
    start = chart.locator(".series-0 path.line")
    expect(start).to_have_attribute("d", re.compile(r"^M5([0-8]\d|9[0-8])\."))
    ui.press("1 min", chart)
    expect(chart).to_contain_text("1 min ago")


def test_the_hour_counts_only_what_the_user_may_see(failed_over):
    api = Api(failed_over[0])
    api.put("vhosts/elsewhere")
    outsider = api.add_user("outsider", "management", "elsewhere").get("cluster-history")
    assert max(point["messages_ready"] for point in api.get("cluster-history")["points"]) == 1
    assert {point["messages_ready"] for point in outsider["points"]} == {0}
    listed = failed_over[0].ctl_json("list_cluster_events")
    assert [row["kind"] for row in listed if row["kind"] != "failover"] == [
        event["kind"] for event in outsider["events"]
    ]
    assert "failover" in [row["kind"] for row in listed]
