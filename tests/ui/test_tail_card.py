"""The tail on the pages of a queue and an exchange."""

from playwright.sync_api import expect

from tests.support.http_api import Api

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_queue_is_tailed_by_keyboard_and_shows_text_as_text(ui, shared_node):
    api = Api(shared_node)
    api.put("queues/%2F/tailed")
    ui.open("Queues", "tailed")
    card = ui.card("Tail")
    card.get_by_role("button", name="Start").press("Enter")
    expect(card).to_contain_text("Watching: 0 messages")
    api.publish("%2F", "tailed", MARKUP, headers={"big": 2**63 - 1})
    assert api.payloads("%2F", "tailed", "ack_requeue_false") == [MARKUP]
    expect(card.locator("summary")).to_contain_text(["Delivered", "Published"])
    ui.page.keyboard.press("Enter")
    expect(card).to_contain_text("Stopped: 2 messages")
    ui.page.keyboard.press("Tab")
    ui.page.keyboard.press("Enter")
    expect(card.locator("details[open] pre")).to_have_text(MARKUP)
    expect(card.locator("details[open]")).to_contain_text(str(2**63 - 1))


def test_leaving_an_exchanges_page_stops_its_tail(ui):
    ui.open("Exchanges", "amq.topic")
    ui.press("Start", ui.card("Tail"))
    expect(ui.card("Tail")).to_contain_text("Watching")
    with ui.page.expect_response(lambda reply: reply.request.method == "DELETE") as stopped:
        ui.open("Cluster")
    assert stopped.value.status == 204
