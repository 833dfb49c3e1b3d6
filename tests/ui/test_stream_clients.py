"""The stream protocol's clients, on their stream's page."""

from contextlib import closing

from playwright.sync_api import expect

from tests.support.stream_wire import Code, StreamWire, entry

MARKUP = "<img src=x onerror=alert(1)>"


def test_publishers_and_consumers_are_shown_with_their_names_as_text(ui, shared_node):
    with closing(StreamWire(shared_node.port_of("rabbitmq_stream"))) as wire:
        assert wire.open("/").create("clicks") == Code.OK
        assert wire.declare_publisher(0, "clicks", MARKUP) == Code.OK
        wire.publish(0, {1: entry(b"x")})
        assert wire.join(0, "clicks", "billing") == wire.join(1, "clicks", "billing") == Code.OK
        assert wire.consumer_update() == (0, True)
        ui.open("Queues", "clicks")
        expect(ui.card("Stream publishers")).to_contain_text(MARKUP)
        rows = ui.card("Stream consumers").locator("tbody tr")
        expect(rows).to_contain_text(["The active one", "Waiting its turn"])
        ui.open("Cluster")
