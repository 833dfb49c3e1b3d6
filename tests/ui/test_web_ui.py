"""The web UI in a real browser, against real nodes. One module, so that one browser serves all."""

import json
import os
import re
import resource
from contextlib import contextmanager
from types import SimpleNamespace

import pika
import pytest
from playwright.sync_api import expect

from tests.support.messaging import eventually, publish

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def channel(shared_node):
    parameters = pika.URLParameters(shared_node.url)
    parameters.client_properties = {"connection_name": MARKUP}
    connection = pika.BlockingConnection(parameters)
    channel = connection.channel()
    channel.confirm_delivery()
    yield channel
    if connection.is_open:
        connection.close()


def depth(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def test_login_refuses_a_wrong_password_and_lasts_until_logout(visit, shared_node):
    ui = visit(shared_node)
    with ui.expecting_failure("401"):
        ui.log_in(password="wrong")
        expect(ui.page.get_by_role("alert")).to_have_text("The username or password is wrong.")
    ui.log_in()
    expect(ui.heading).to_have_text("Cluster")
    ui.page.reload()
    expect(ui.page.get_by_text("Healthy")).to_be_visible()
    ui.open("Definitions")
    ui.press("Log out")
    expect(ui.heading).to_have_text("Log in")
    assert ui.page.context.cookies() == []


def test_publish_browse_and_purge(ui, channel):
    ui.open("Queues")
    ui.do("New queue", "Create", {"Name": "letters/#1?"})
    ui.press("Publish")
    ui.answer("Publish", {"Body": "héllo", "Headers": "{not json"})
    expect(ui.dialog.get_by_role("alert")).to_contain_text("Headers: this is not JSON")
    ui.answer("Publish", {"Headers": '{"attempt": 7}'})
    expect(ui.dialog).to_have_count(0)

    ui.press("Browse")
    expect(ui.card("Messages").locator("pre")).to_have_text(["héllo"])
    expect(ui.card("Messages")).to_contain_text("attempt: 7")

    # The focus starts on Cancel, so a stray Enter destroys nothing.
    ui.press("Purge")
    ui.page.keyboard.press("Enter")
    expect(ui.dialog).to_have_count(0)
    assert depth(channel, "letters/#1?") == 1
    ui.do("Purge", "Purge")
    assert depth(channel, "letters/#1?") == 0


def test_dead_letters_move_back(ui, channel):
    channel.queue_declare("parked")
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "parked"}
    channel.queue_declare("jobs", arguments=arguments)
    publish(channel, "jobs", b"job")
    channel.basic_reject(channel.basic_get("jobs")[0].delivery_tag, requeue=False)
    eventually(lambda: depth(channel, "parked") == 1, "the dead letter")

    ui.open("Queues", "parked")
    ui.press("Browse")
    expect(ui.card("Messages")).to_contain_text("rejected in jobs")
    ui.do("Move dead letters back", "Move")
    expect(ui.page.get_by_text("1 message moved to queue 'jobs'.")).to_be_visible()
    assert channel.basic_get("jobs", auto_ack=True)[2] == b"job"
    assert depth(channel, "parked") == 0


def test_markup_in_names_and_messages_shows_as_text(ui, channel):
    def shows_as_text(place):
        expect(place.get_by_text(MARKUP).first).to_be_visible()
        expect(ui.page.locator("img[src=x]")).to_have_count(0)

    channel.queue_declare(MARKUP)
    channel.queue_bind(MARKUP, "amq.direct", MARKUP)
    publish(channel, MARKUP, MARKUP.encode(), headers={MARKUP: MARKUP})
    ui.page.get_by_role("searchbox").fill(MARKUP)
    shows_as_text(ui.page.locator("table.map"))
    ui.open("Connections")
    shows_as_text(ui.page.locator("tbody"))
    ui.open("Queues", MARKUP)
    shows_as_text(ui.card("Bindings"))
    ui.press("Browse")
    shows_as_text(ui.card("Messages"))
    ui.press("Delete")
    shows_as_text(ui.dialog)
    with ui.deleting_its_subject("Queues"):
        ui.answer("Delete")
    shows_as_text(ui.page.locator("#toasts"))


def test_a_name_that_a_browser_would_resolve_is_refused(ui, channel):
    # Purging it would be a DELETE of queues/%2F/./contents, which is the queue "contents".
    channel.queue_declare(".")
    ui.open("Queues")
    ui.page.get_by_role("link", name=".", exact=True).click()
    expect(ui.page.get_by_role("alert")).to_contain_text("A browser cannot address the name")


def test_a_long_list_is_searched_paged_and_sorted_from_the_keyboard(ui, channel):
    for number in range(60):
        channel.queue_declare(f"batch-{number:02}", exclusive=True)
    publish(channel, "batch-42", b"only")
    ui.open("Queues")
    ui.page.keyboard.press("/")
    ui.page.keyboard.type("batch-")
    expect(ui.page.get_by_text("1\u201350 of 60")).to_be_visible()
    ui.page.get_by_role("button", name="Next").press("Enter")
    expect(ui.row("batch-")).to_have_count(10)
    ui.page.reload()
    expect(ui.row("batch-").first).to_contain_text("batch-50")

    ready = ui.page.get_by_role("button", name="Ready")
    ready.press("Enter")
    expect(ui.row("batch-").first).to_contain_text("batch-42")
    expect(ready).to_be_focused()
    ui.page.get_by_role("searchbox").fill("nothing like it")
    expect(ui.page.get_by_text("No queues match")).to_be_visible()


def test_a_binding_routes_until_it_is_removed(ui, channel):
    channel.queue_declare("invoices")
    ui.open("Exchanges")
    ui.do("New exchange", "Create", {"Name": "billing", "Type": "topic"})
    binding = {"Named": "invoices", "Routing key": "invoice.#"}
    ui.do("Add binding", "Bind", binding, within=ui.card("Bindings from this exchange"))
    ui.do("Publish", "Publish", {"Routing key": "invoice.paid", "Body": "42"})
    assert channel.basic_get("invoices", auto_ack=True)[2] == b"42"

    ui.do("Unbind", "Unbind")
    ui.press("Publish")
    ui.answer("Publish", {"Routing key": "invoice.paid"})
    expect(ui.dialog.get_by_role("alert")).to_contain_text("No queue took the message")


def test_a_connection_is_closed(ui, channel):
    ui.open("Connections")
    ui.do("Close", "Close connection", within=ui.row(MARKUP))
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        channel.connection.sleep(15)


def test_a_policy_is_refused_with_the_reason_and_applies_once_corrected(ui, channel):
    channel.queue_declare("capped")
    ui.open("Policies")
    ui.press("New policy")
    with ui.expecting_failure("400"):
        ui.answer("Preview", {"Name": "cap", "Pattern": "^capped$", "Definition": '{"max-len": 1}'})
        expect(ui.dialog.get_by_role("alert")).to_contain_text("max-len")
    ui.answer("Preview", {"Definition": '{"max-length": 1}'})
    ui.answer("Create")
    expect(ui.row("^capped$")).to_contain_text("max-length: 1")
    publish(channel, "capped", b"old", b"new")
    assert depth(channel, "capped") == 1


def test_a_new_user_sees_only_what_tags_and_permissions_allow(ui, visit, shared_node, channel):
    channel.queue_declare("private")
    ui.open("Virtual hosts")
    ui.do("New virtual host", "Create", {"Name": "shop"})
    ui.open("Users")
    ui.do("New user", "Create", {"Name": "ada", "Password": "secret", "Tags": "monitoring"})
    ui.do("Grant access", "Save", {"Virtual host": "shop"})
    ui.do("Edit account", "Save", {"Tags": "policymaker"})

    ada = visit(shared_node).log_in("ada", "secret")
    sections = ada.page.get_by_role("navigation").get_by_role("link")
    everyones = ["Cluster", "Queues", "Exchanges", "Connections", "Channels"]
    expect(sections).to_have_text([*everyones, "Policies", "Shovels", "Federation"])
    expect(ada.page.get_by_text("No queues yet")).to_be_visible()
    ada.page.evaluate("location.hash = '#/users'")
    expect(ada.heading).to_have_text("Not available")

    ada.open("Policies")
    expect(ada.page.get_by_text("No policies")).to_be_visible()
    with ada.expecting_failure("401"), ui.deleting_its_subject("Users"):
        ui.do("Delete", "Delete")
        expect(ada.page.get_by_text("Your session has ended")).to_be_visible()


def test_definitions_are_exported_and_imported(ui, channel, tmp_path):
    channel.queue_declare("original", durable=True)
    ui.open("Definitions")
    with ui.page.expect_download() as download:
        ui.press("Download")
    definitions = json.loads(download.value.path().read_bytes())
    original = next(queue for queue in definitions["queues"] if queue["name"] == "original")

    file = tmp_path / "copy.json"
    file.write_text(json.dumps({"queues": [original | {"name": "copy"}]}))
    ui.page.get_by_label("File").set_input_files(file)
    ui.do("Import", "Import")
    assert depth(channel, "copy") == 0
    ui.page.get_by_role("searchbox").fill("copy")
    expect(ui.page.locator("tbody strong")).to_have_text(["copy"])


@contextmanager
def few_descriptors(node):
    """Half of so low a limit is reserved, and the node already uses more than the other half."""
    pid = node.ctl_json("status")["pid"]
    used = len(os.listdir(f"/proc/{pid}/fd"))
    before = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (used + 6, before[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_NOFILE, before)


def test_the_map_shows_an_alarm_and_a_failover(visit, start_cluster):
    cluster = start_cluster(["disc", "disc", "ram"])
    watched, leader, ram = cluster
    with pika.BlockingConnection(pika.URLParameters(leader.url)) as connection:
        ui = visit(watched).log_in()
        ui.open("Policies")
        policy = {"Name": "ha", "Pattern": "^orders$", "Definition": '{"ha-mode": "all"}'}
        ui.press("New policy")
        ui.answer("Preview", policy)
        ui.answer("Create")
        expect(ui.dialog).to_have_count(0)
        connection.channel().queue_declare("orders", durable=True)
        connection.channel().queue_declare("lonely", durable=True)

    ui.open("Cluster")
    nodes, lanes = ui.page.locator(".node"), ui.row("orders").locator(".stop")
    expect(nodes).to_contain_text(["Disc", "Disc", "RAM"])
    expect(ui.page.get_by_text("3 of 3 up")).to_be_visible()
    expect(lanes).to_have_text(["", "Leader", ""])
    expect(lanes.get_by_role("img", name="Mirror in sync")).to_have_count(2)

    with few_descriptors(ram):
        expect(nodes.nth(2)).to_contain_text("File descriptor alarm")
        expect(ui.page.get_by_text("New clients are refused")).to_be_visible()
        expect(ui.page.get_by_text(f"{ram.name} is short of file descriptors")).to_be_visible()
    expect(ui.card("Events")).to_contain_text(f"{ram.name} cleared its file descriptor alarm")

    ram.ctl("set_vm_memory_high_watermark", "0")
    expect(nodes.nth(2)).to_contain_text("Memory alarm")
    expect(ui.page.get_by_text(f"{ram.name} is short of memory")).to_be_visible()

    leader.kill()
    expect(nodes.nth(1)).to_contain_text("Not running")
    expect(lanes.nth(1)).to_have_text("Down")
    expect(lanes.get_by_text("New leader")).to_have_count(1)
    expect(ui.row("lonely").locator(".stop")).to_have_text(["", "Leader down", ""])
    expect(ui.card("Events")).to_contain_text(f"{leader.name} went down")
    expect(ui.card("Events")).to_contain_text(f"1 queue failed over from {leader.name}")

    with ui.expecting_failure("net::ERR_"):
        watched.kill()
        expect(ui.page.get_by_role("alert")).to_contain_text(
            re.compile("does not answer.* is from")
        )
        ui.page.close()


def test_partitions_and_delayed_messages_are_shown(ui, channel):
    channel.queue_declare("split", arguments={"x-partitions": 3})
    channel.exchange_declare("split", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    publish(channel, "split", b"1", b"2", b"3")
    publish(channel, "", b"later", exchange="split", headers={"x-delay": 86_400_000})
    ui.page.get_by_role("searchbox").fill("split")
    expect(ui.row("split")).to_have_count(4)
    expect(ui.row("partition 2")).to_contain_text("Leader")
    ui.open("Queues", "split")
    expect(ui.card("Partitions").locator("tbody tr")).to_have_count(3)
    ui.open("Exchanges", "split")
    expect(ui.card("Details")).to_contain_text("1 waiting")
    expect(ui.card("Delayed messages")).to_contain_text("Leader")
    channel.queue_delete("split")
    channel.exchange_delete("split")


def test_the_ui_works_below_a_path_prefix(visit, start_cluster):
    (node,) = start_cluster(1, "management.path_prefix = /mq")
    ui = visit(SimpleNamespace(management_url=f"{node.management_url}/mq")).log_in()
    ui.open("Exchanges", "amq.topic")
    ui.page.reload()
    expect(ui.heading).to_have_text("amq.topic")
