"""Looking at messages, and moving them, in a real browser."""

from datetime import UTC, datetime

import pika
import pytest
from playwright.sync_api import expect

from tests.support.messaging import await_depth, await_message, depth, drain, get, publish, unique

LIMITED = {"x-queue-type": "quorum", "x-delivery-limit": 1}


@pytest.fixture
def channel(shared_node):
    with pika.BlockingConnection(pika.URLParameters(shared_node.url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


def declare(channel, arguments=None):
    return channel.queue_declare(unique("browsed"), durable=True, arguments=arguments).method.queue


def dies_into(parked):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": parked}


def reject(channel, queue, parked, *bodies):
    before = depth(channel, parked)
    for body in bodies:
        publish(channel, queue, body)
        channel.basic_reject(await_message(channel, queue, auto_ack=False).tag, requeue=False)
    await_depth(channel, parked, before + len(bodies))


def look(ui):
    with ui.page.expect_response(lambda response: "/messages?" in response.url):
        ui.press("Browse")
    return ui.card("Messages")


def test_looking_at_a_queue_with_a_delivery_limit_changes_nothing(ui, channel):
    queue = declare(channel, LIMITED)
    publish(channel, queue, b"one", b"two")
    ui.open("Queues", queue)
    for _ in range(3):
        card = look(ui)
    assert depth(channel, queue) == 2
    expect(card.locator("pre")).to_have_text(["one", "two"])
    first = get(channel, queue)
    assert (first.body, first.method.redelivered, first.headers) == (b"one", False, {})


@pytest.mark.parametrize("trouble", ["reject-publish", "reject-publish-dlx", "drop-head", "gone"])
def test_dead_letters_that_cannot_go_back_stay_once(ui, channel, trouble):
    parked = declare(channel, LIMITED)
    overflow = {} if trouble == "gone" else {"x-max-length": 1, "x-overflow": trouble}
    source = declare(channel, dies_into(parked) | overflow)
    reject(channel, source, parked, b"one", b"two")
    if trouble == "gone":
        channel.queue_delete(source)
    else:
        publish(channel, source, b"filler")

    ui.open("Queues", parked)
    for _ in range(3):
        ui.do("Move dead letters back", "Move")
    assert drain(channel, parked) == [b"one", b"two"]
    why = f"refused by queue '{source}', which is full"
    if trouble == "gone":
        why = f"queue '{source}' does not exist"
    else:
        assert drain(channel, source) == [b"filler"]
    expect(ui.card("Messages").get_by_role("status")).to_have_text(f"2 messages left here: {why}.")


@pytest.mark.parametrize(
    ("body", "properties", "shown"),
    [
        (b"", {"headers": {"order": 2**63 - 1}}, "order: 9223372036854775807"),
        (b"", {"headers": {"deep": {"ids": [2**53 + 1]}}}, "deep: {ids: [9007199254740993]}"),
        (("a" + "é" * 30_000).encode(), {}, "aéééé"),
        (b"", {"timestamp": 1_700_000_000}, "timestamp: 2023-11-14 22:13:20 UTC"),
        (b"", {"headers": {"at": datetime(2024, 2, 3, tzinfo=UTC)}}, "at: 2024-02-03 00:00:00 UTC"),
    ],
    ids=["64 bits", "nested", "cut character", "timestamp", "timestamp header"],
)
def test_a_message_is_shown_exactly(ui, channel, body, properties, shown):
    queue = declare(channel)
    publish(channel, queue, body, **properties)
    ui.open("Queues", queue)
    expect(look(ui)).to_contain_text(shown)


def test_json_and_celery_tasks_are_readable_and_a_body_downloads_whole(ui, channel):
    queue = declare(channel)
    body = b'[[9007199254740993],{"to":"a, \\"b\\": {c}"},{}]'
    task = {"lang": "py", "task": "shop.charge", "id": "7f", "argsrepr": "(9007199254740993,)"}
    publish(channel, queue, body, headers=task)
    ui.open("Queues", queue)
    card = look(ui)
    expect(card.locator("dl").first).to_contain_text("Celery taskshop.chargeArguments(90071992547")
    laid_out = '[\n  [\n    9007199254740993\n  ],\n  {\n    "to": "a, \\"b\\": {c}"\n  },\n  {}\n]'
    assert card.locator("pre").text_content() == laid_out
    with ui.page.expect_download() as download:
        ui.press("Download")
    assert download.value.path().read_bytes() == body


def test_messages_are_paged_searched_and_chosen_from_the_keyboard(ui, channel):
    queue, other = declare(channel), declare(channel)
    publish(channel, queue, *[b"order %d" % number for number in range(25)])
    ui.open("Queues", queue)
    card, keys = look(ui), ui.page.keyboard
    card.get_by_role("button", name="Newer").press("Enter")
    expect(card.locator("pre")).to_have_text([f"order {number}" for number in range(20, 25)])
    expect(card.get_by_role("button", name="Newer")).to_be_focused()

    card.get_by_label("Select Message 22").press("Space")
    card.get_by_role("button", name="Move 1 selected").press("Enter")
    keys.type(other)
    keys.press("Enter")
    expect(card.get_by_role("status")).to_have_text(f"1 message moved to queue '{other}'.")
    expect(card.locator("pre")).to_have_count(4)
    expect(card.get_by_role("checkbox", checked=True)).to_have_count(0)

    card.get_by_label("Containing").fill("ORDER 2")
    keys.press("Enter")
    expect(card.locator("pre")).to_have_count(5)
    ui.do("Copy all matching", "Copy", {"To queue": other})
    ui.do("Delete all matching", "Delete")
    expect(card.get_by_role("status")).to_have_text("5 messages deleted.")
    assert drain(channel, other) == [b"order %d" % number for number in (21, 2, 20, 22, 23, 24)]
    assert depth(channel, queue) == 19


def test_what_can_be_done_with_a_ticked_message_stays_in_sight(ui, channel):
    queue = declare(channel)
    publish(channel, queue, *[b"order"] * 21)
    ui.open("Queues", queue)
    card = look(ui)
    card.get_by_label("Select Message 20").check()
    expect(card.get_by_role("button", name="Move 1 selected")).to_be_in_viewport()


def test_the_question_names_the_search_that_it_would_act_on(ui, channel):
    queue = declare(channel)
    publish(channel, queue, b"order 1", b"order 12")
    ui.open("Queues", queue)
    ui.page.get_by_label("Containing").fill("order 1")
    ui.page.get_by_label("In state").select_option("ready")
    look(ui).get_by_label("Containing").fill("order 12")
    ui.press("Delete all matching")
    expect(ui.dialog).to_contain_text("Delete every ready message that contains “order 1”?")


def test_the_list_follows_each_change_that_its_page_makes(ui, channel):
    ui.open("Queues", declare(channel))
    ui.press("Browse messages")
    card = ui.card("Messages")
    expect(card).to_contain_text("There are no messages.")
    expect(card.get_by_label("Containing")).to_be_focused()
    for body in ("one", "two"):
        ui.do("Publish", "Publish", {"Body": body})
    expect(card.locator("pre")).to_have_text(["one", "two"])
    ui.do("Move dead letters back", "Move")
    expect(card).to_contain_text("2 messages left here")
    ui.press("Change arguments")
    ui.answer("Preview", {"Arguments": '{"x-max-length": 1}'})
    ui.answer("Change")
    expect(card.locator("pre")).to_have_text(["two"])
    expect(card).not_to_contain_text("2 messages left here")


def test_the_page_of_a_deleted_queue_says_so(ui, channel):
    queue = declare(channel)
    ui.open("Queues", queue)
    with ui.expecting_failure("404"):
        channel.queue_delete(queue)
        expect(ui.page.get_by_role("alert").first).to_contain_text("This no longer exists.")
        ui.open("Cluster")


def test_one_group_of_dead_letters_is_replayed(ui, channel):
    parked = declare(channel)
    first, second = declare(channel, dies_into(parked)), declare(channel, dies_into(parked))
    reject(channel, first, parked, b"one")
    reject(channel, second, parked, b"two", b"three")
    ui.open("Queues", parked)
    ui.press("Group dead letters")
    expect(ui.row(second).locator("td")).to_contain_text(["rejected", second, "2"])
    ui.row(first).get_by_role("button", name="Show").press("Enter")
    expect(ui.card("Messages").locator(":focus pre")).to_have_text(["one"])
    ui.press("Group dead letters")
    ui.do("Replay", "Move", within=ui.row(second))
    expect(ui.row(second)).to_have_count(0)
    assert drain(channel, second) == [b"two", b"three"]
    assert drain(channel, parked) == [b"one"]


def test_a_delayed_message_is_shown_and_deleted(ui, channel):
    exchange = unique("later")
    channel.exchange_declare(exchange, "x-delayed-message", arguments={"x-delayed-type": "direct"})
    publish(channel, "key", b"tomorrow", exchange=exchange, headers={"x-delay": 86_400_000})
    ui.open("Exchanges", exchange)
    card = look(ui)
    expect(card.locator("pre")).to_have_text("tomorrow")
    expect(card.locator("dt")).to_contain_text(["Due"])
    ui.do("Delete all", "Delete")
    expect(card).to_contain_text("1 message deleted.There are no messages.")
