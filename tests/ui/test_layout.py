"""Every page and dialog, with long names in it, at a phone's width and by keyboard."""

from pathlib import Path

import pika
import pytest
from playwright.sync_api import expect

from tests.support.http_api import Api, quoted
from tests.support.messaging import publish
from tests.ui.conftest import PATIENCE_MS
from tests.ui.visitor import Visitor

PHONE = {"width": 390, "height": 844}
LAPTOP_WIDTHS = (1024, 1152, 1280)
LONG = "w" * 200
CONTROL_ROLES = {"button", "link", "textbox", "searchbox", "combobox", "checkbox", "spinbutton"}
# The pages that the navigation does not lead to directly.
ITEMS = [
    f"#/queues/{LONG}/{LONG}",
    f"#/queues/{LONG}/split",
    f"#/exchanges/{LONG}/{LONG}",
    f"#/users/{LONG}",
    f"#/vhosts/{LONG}",
]


@pytest.fixture(scope="module")
def crowded(shared_node):
    """A node with one of everything, each under a long name."""
    api = Api(shared_node)
    api.put(f"vhosts/{LONG}", description=LONG)
    api.add_user(LONG, ["administrator", LONG], LONG, configure=f".*|{LONG}")
    api.put(f"topic-permissions/{LONG}/{LONG}", exchange=LONG, write=f".*|{LONG}", read=".*")
    api.put(f"policies/{LONG}/{LONG}", pattern=LONG, definition={"dead-letter-exchange": LONG})
    upstream = {"uri": f"amqp:///{LONG}", "exchange": LONG[2:]}
    api.put(f"parameters/federation-upstream/{LONG}/{LONG}", value=upstream)
    federated = {"pattern": "^amq.fanout$", "definition": {"federation-upstream": LONG}}
    api.put(f"policies/{LONG}/federate", **federated)
    shovel = {"src-uri": f"amqp:///{LONG}", "src-exchange": LONG[1:], "dest-uri": f"amqp:///{LONG}"}
    api.put(f"parameters/shovel/{LONG}/{LONG}", value=shovel | {"dest-queue": LONG})
    parameters = pika.URLParameters(shared_node.url.replace("%2F", LONG))
    parameters.credentials = pika.PlainCredentials(LONG, "secret")
    parameters.client_properties, parameters.heartbeat = {"connection_name": LONG}, 0
    with pika.BlockingConnection(parameters) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.exchange_declare(LONG, "x-delayed-message", arguments={"x-delayed-type": "topic"})
        channel.queue_declare(LONG, arguments={"x-dead-letter-exchange": LONG})
        channel.queue_declare("split", arguments={"x-partitions": 2})
        channel.queue_bind(LONG, LONG, LONG, {"note": LONG})
        channel.exchange_bind(LONG, "amq.direct", LONG)
        publish(channel, LONG, LONG.encode(), LONG.encode(), headers={"note": LONG})
        channel.basic_qos(prefetch_count=1)
        channel.basic_consume(LONG, lambda *_: None, consumer_tag=LONG)
        yield shared_node


@pytest.fixture
def ui(browser, crowded):
    with browser.new_context(reduced_motion="reduce", viewport=PHONE) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script(path=Path(__file__).with_name("inspection.js"))
        visitor = Visitor(context.new_page(), crowded.management_url)
        expect(visitor.heading).to_have_text("Log in")
        yield visitor
        assert visitor.take_errors() == []


def ask(ui, question):
    return ui.page.evaluate(f"inspection.{question}()")


def each_page(ui, node):
    ui.log_in(LONG, "secret")
    expect(ui.heading).to_have_text("Cluster")
    links = ui.page.get_by_role("navigation", name="Sections").get_by_role("link").all()
    channel = f"#/channels/{quoted(Api(node).get('channels')[0]['name'])}"
    for address in [*(link.get_attribute("href") for link in links), *ITEMS, channel]:
        ui.page.evaluate("address => { location.hash = address }", address)
        ask(ui, "settle")
        expect(ui.page.get_by_text("Loading…")).to_have_count(0)
        expect(ui.heading).not_to_have_text("Not available")
        yield address.replace(LONG, "LONG")


def each_dialog(ui):
    """Presses one button of each name. None acts before its dialog is answered."""
    buttons = ui.page.locator("main button.button[type=button][aria-disabled=false]").or_(
        ui.page.locator("main button.button[type=button]:enabled:not([aria-disabled])")
    )
    for label in dict.fromkeys(buttons.all_text_contents()):
        button = buttons.get_by_text(label, exact=True).first
        if button.is_visible():
            button.press("Enter")
            ask(ui, "settle")
            if ui.dialog.count():
                yield label
                ui.page.keyboard.press("Escape")
                expect(ui.dialog).to_have_count(0)


def faults_on_screen(ui, devtools):
    # Held down, for a round of the screen from wherever the focus is.
    ui.page.keyboard.press("+".join(["Tab"] * (ask(ui, "countControls") + 4)))
    nameless = [
        node["role"]["value"]
        for node in devtools.send("Accessibility.getFullAXTree")["nodes"]
        if node.get("role", {}).get("value") in CONTROL_ROLES and not node["name"]["value"].strip()
    ]
    faults = {
        "overflowing": ask(ui, "overflowing"),
        "not reached by Tab": ask(ui, "unreached"),
        "without a name": nameless,
    }
    return {kind: found for kind, found in faults.items() if found}


def test_on_a_phone_nothing_overflows_and_tab_reaches_each_control_by_name(ui, crowded):
    devtools = ui.page.context.new_cdp_session(ui.page)
    faults = {"login": faults_on_screen(ui, devtools)}
    for page in each_page(ui, crowded):
        faults[page] = faults_on_screen(ui, devtools)
        for dialog in each_dialog(ui):
            faults[f"{page}: {dialog}"] = faults_on_screen(ui, devtools)
    assert "#/users/LONG: Edit account" in faults
    assert {place: found for place, found in faults.items() if found} == {}


def test_on_a_laptop_long_names_push_nothing_out_of_sight(ui, crowded):
    faults = {}
    for page in each_page(ui, crowded):
        for width in LAPTOP_WIDTHS:
            ui.page.set_viewport_size({"width": width, "height": 800})
            faults[f"{page} at {width}"] = ask(ui, "overflowing")
    assert {page: found for page, found in faults.items() if found} == {}
