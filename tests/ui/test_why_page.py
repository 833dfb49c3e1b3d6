"""The diagnosis on a queue's page, its consumers and holders, and the pages of channels."""

from contextlib import ExitStack

import pika
import pytest
from playwright.sync_api import expect

from tests.support.http_api import Api
from tests.support.messaging import Consumer, get, publish, unique

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def connect(shared_node):
    with ExitStack() as connections:

        def open_channel(name):
            parameters = pika.URLParameters(shared_node.url)
            parameters.client_properties = {"connection_name": name}
            return connections.enter_context(pika.BlockingConnection(parameters)).channel()

        yield open_channel


@pytest.fixture
def queue(connect):
    name, channel = unique("orders"), connect("publisher")
    channel.confirm_delivery()
    channel.queue_declare(name, arguments={"x-single-active-consumer": True})
    publish(channel, name, *[b"body"] * 5)
    return name


def test_the_diagnosis_follows_the_queue_until_nothing_is_wrong(ui, connect, queue):
    ui.open("Queues")
    ui.page.get_by_role("searchbox").fill(queue)
    expect(ui.page.get_by_role("columnheader", name="Oldest")).to_be_visible()
    expect(ui.row(queue)).to_contain_text(" s")
    ui.open("Queues", queue)
    diagnosis = ui.card("Diagnosis")
    expect(diagnosis).to_contain_text("The queue has no consumer")
    expect(diagnosis).to_contain_text("What to do: Start a consumer.")
    expect(ui.card("Details")).to_contain_text("Oldest message")
    channel = connect(MARKUP)
    consumer = Consumer(channel, queue, prefetch=2, consumer_tag=MARKUP)
    expect(diagnosis).to_contain_text("Prefetch is full at 1 consumer")
    expect(diagnosis).to_contain_text(f"Consumer '{MARKUP}' of client '{MARKUP}'")
    for _ in range(5):
        channel.basic_ack(consumer.next().tag)
    expect(diagnosis).to_contain_text("Nothing holds this queue up")
    expect(diagnosis).to_contain_text("It is empty, and has 1 consumer.")


def test_consumers_and_holders_lead_to_their_channels_by_keyboard(ui, connect, queue):
    get(connect("script"), queue, auto_ack=False)
    billing = connect("billing")
    Consumer(billing, queue, prefetch=2, consumer_tag="first").take(2)
    Consumer(connect("standby"), queue, consumer_tag="second")
    ui.open("Queues", queue)
    consumers = ui.card("Consumers").locator("tbody tr")
    expect(consumers).to_contain_text(["billingguestActive, prefetch full", "standbyguestWaiting"])
    holders = ui.card("Unacknowledged messages").locator("tbody tr")
    expect(holders).to_contain_text(["scriptguestbasic.get1", "billingguestfirst2"])
    # What can grow long comes last, and buries nothing.
    expect(ui.page.get_by_role("heading", level=2)).to_contain_text(
        ["Diagnosis", "Consumers", "Unacknowledged messages", "Bindings", "Tail", "Messages"]
    )
    holders.last.get_by_role("link").press("Enter")
    expect(ui.card("Details")).to_contain_text("Clientbilling")
    expect(holders).to_contain_text([f"{queue}first2"])
    expect(consumers).to_contain_text([f"first{queue}Active2"])
    with ui.expecting_failure("404"):
        billing.close()
        expect(ui.page.get_by_text("No such channel")).to_be_visible()
        ui.open("Cluster")


def test_channels_are_listed_and_reached_from_their_connection(ui, connect, queue):
    name = unique(MARKUP)
    channel = connect(name)
    Consumer(channel, queue, prefetch=3).take(3)
    channel.connection.channel().tx_select()
    ui.open("Connections")
    ui.row(name).get_by_role("link").click()
    expect(ui.heading).to_have_text("Channels")
    expect(ui.page.locator("tbody tr")).to_contain_text(["Plain130", "transactions000"])
    expect(ui.row(name)).to_have_count(2)


def test_a_plain_user_is_not_led_to_the_channels_of_others(visit, shared_node, connect, queue):
    Api(shared_node).add_user("plain", "management", "%2F")
    get(connect("secret script"), queue, auto_ack=False)
    Consumer(connect("secret worker"), queue, prefetch=1).next()
    ui = visit(shared_node).log_in("plain", "secret")
    ui.open("Queues", queue)
    holders = ui.card("Unacknowledged messages")
    expect(holders.locator("tbody tr")).to_contain_text(["Another user's", "guest"])
    expect(holders.get_by_role("link")).to_have_count(0)
    expect(ui.page.get_by_role("main")).not_to_contain_text("secret")
    ui.open("Channels")
    expect(ui.page.get_by_text("No channels")).to_be_visible()
