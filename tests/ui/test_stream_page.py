"""A stream's page, which offers nothing that only a queue can do."""

from playwright.sync_api import expect

from tests.support.messaging import publish, unique
from tests.support.metadata import channel_on


def test_a_stream_shows_its_offsets_and_cannot_be_purged(ui, shared_node):
    name = unique("events")
    ui.open("Queues")
    ui.do("New queue", "Create", {"Name": name, "Type": "stream"})
    expect(ui.heading).to_have_text(name)
    with channel_on(shared_node) as channel:
        publish(channel, name, b"one", b"two", b"three")
    expect(ui.card("Details")).to_contain_text("0 to 2")
    expect(ui.card("Diagnosis")).to_contain_text("It is a stream with offsets 0 to 2")
    for label in ("Purge", "Browse messages"):
        expect(ui.page.get_by_role("button", name=label, exact=True)).to_have_count(0)
    expect(ui.page.get_by_role("main")).not_to_contain_text("false")
