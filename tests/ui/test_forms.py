"""Forms do what they show, overwrite nothing, and say what happened."""

import json
import uuid

import pika
import pytest
import requests
from playwright.sync_api import expect

from tests.support.http_api import Api, eventually
from tests.ui.visitor import Visitor

POLICY = {"pattern": "^none$", "definition": {"max-length": 5}}
RIGHTS = {"configure": "", "write": "", "read": ""}


@pytest.fixture
def api(shared_node):
    return Api(shared_node)


@pytest.fixture
def name(api):
    """Of a virtual host that is not the first, and of a user with permissions in it."""
    name = f"v{uuid.uuid4().hex[:8]}"
    api.put(f"vhosts/{name}")
    api.add_user(name, "administrator", name)
    return name


@pytest.fixture
def channel(shared_node, name):
    url = shared_node.url.replace("%2F", name)
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


def go(ui, address, heading):
    ui.page.evaluate("address => { location.hash = address }", f"#/{address}")
    expect(ui.heading).to_have_text(heading)


def refused(ui, verb, values, text):
    ui.answer(verb, values)
    expect(ui.dialog.get_by_role("alert")).to_contain_text(text)


def insist(ui, verb):
    ui.dialog.get_by_label("That is what I mean").check()
    ui.answer(verb)
    expect(ui.dialog).to_have_count(0)


def toasts(ui):
    return ui.page.locator("#toasts")


@pytest.mark.parametrize(
    ("section", "noun"), [("Queues", "queue"), ("Exchanges", "exchange"), ("Policies", "policy")]
)
def test_a_new_form_starts_on_the_vhost_that_the_list_shows(ui, name, section, noun):
    ui.open(section)
    ui.page.get_by_label("Show virtual host").select_option(name)
    ui.press(f"New {noun}")
    expect(ui.dialog.get_by_label("Virtual host")).to_have_value(name)


def test_editing_a_user_reports_a_change_or_a_deletion_made_elsewhere(ui, api, name):
    ui.open("Users", name)
    ui.press("Edit account")
    expect(ui.dialog).to_be_visible()
    api.put(f"users/{name}", password="newer", tags="administrator")
    with ui.expecting_failure("412"):
        refused(ui, "Save", {"Tags": "monitoring"}, "has been changed")
    assert Api(api.node, (name, "newer")).get("whoami")["tags"] == ["administrator"]

    ui.press("Cancel")
    ui.press("Edit account")
    expect(ui.dialog).to_be_visible()
    with ui.expecting_failure("status of 4"):
        api.call("DELETE", f"users/{name}")
        refused(ui, "Save", {"Tags": "monitoring"}, "has been deleted")
        ui.press("Cancel")
        expect(ui.page.get_by_text("No such user")).to_be_visible()
        ui.open("Users")
        expect(ui.row("guest")).to_be_visible()
    assert api.send("GET", f"users/{name}").status_code == 404


def test_editing_a_policy_reports_a_change_or_a_deletion_made_elsewhere(ui, api, name):
    path = f"policies/{name}/cap"
    api.put(path, **POLICY)
    # So that the policy matches something, and there is no other warning.
    api.put(f"queues/{name}/none")
    go(ui, f"policies?vhost={name}", "Policies")
    for change, words, left in [
        (lambda: api.put(path, **POLICY, priority=7), "has been changed", [7]),
        (lambda: api.call("DELETE", path), "has been deleted", []),
    ]:
        ui.press("Edit")
        expect(ui.dialog).to_be_visible()
        change()
        ui.answer("Preview", {"Priority": "3"})
        with ui.expecting_failure("412"):
            refused(ui, "Save", {}, words)
        assert [policy["priority"] for policy in api.get(f"policies/{name}")] == left
        ui.press("Cancel")


def test_editing_permissions_does_not_undo_a_revocation(ui, api, name):
    ui.open("Users", name)
    ui.press("Edit", ui.card("Permissions"))
    expect(ui.dialog).to_be_visible()
    api.call("DELETE", f"permissions/{name}/{name}")
    with ui.expecting_failure("412"):
        refused(ui, "Save", {"Read": "^a"}, "has been deleted")
        ui.press("Cancel")
        ui.press("Grant access")
        api.put(f"permissions/{name}/{name}", **RIGHTS)
        refused(ui, "Save", {"Virtual host": name}, "exists already")
    assert api.get(f"permissions/{name}/{name}").items() >= RIGHTS.items()


def test_a_topic_permission_restricts_until_it_is_removed(ui, api, name):
    def may_publish(key):
        body = {"routing_key": key, "payload": "", "payload_encoding": "string"}
        user = Api(api.node, (name, "secret"))
        return user.send("POST", f"exchanges/{name}/amq.topic/publish", body).ok

    ui.open("Users", name)
    card = ui.card("Topic permissions")
    ui.press("Restrict an exchange")
    values = {"Virtual host": name, "Exchange": "amq.topik", "Write": "^eu"}
    refused(ui, "Save", values, "no topic exchange")
    ui.answer("Save", {"Exchange": "amq.topic"})
    expect(card).to_contain_text("^eu")
    assert (may_publish("eu"), may_publish("us")) == (True, False)
    ui.do("Edit", "Save", {"Write": "^us"}, within=card)
    assert (may_publish("eu"), may_publish("us")) == (False, True)
    ui.do("Remove", "Remove", within=card)
    assert may_publish("eu")


@pytest.mark.parametrize(("kind", "limit"), [("user", "Channels"), ("vhost", "Queues")])
def test_a_limit_is_set_guarded_and_lifted(ui, api, name, kind, limit):
    path, row = f"{kind}-limits/{name}", ui.card("Limits").locator("tr", has_text=limit)
    if kind == "user":
        ui.open("Users", name)
    else:
        go(ui, f"vhosts?search={name}", "Virtual hosts")
        ui.row(name).get_by_role("link", name="Limits").click()
    ui.press("Change", row)
    refused(ui, "Save", {"At most": "0"}, "refuses all new")
    ui.answer("Save", {"At most": "12"})
    expect(row).to_contain_text("12")
    assert api.get(path)[0]["value"] == {f"max-{limit.lower()}": 12}

    ui.press("Change", row)
    expect(ui.dialog.get_by_label("At most")).to_have_value("12")
    api.put(f"{path}/max-{limit.lower()}", value=34)
    with ui.expecting_failure("412"):
        refused(ui, "Save", {"At most": ""}, "has been changed")
    ui.press("Cancel")
    expect(row).to_contain_text("34")
    ui.do("Change", "Save", {"At most": ""}, within=row)
    expect(row).to_contain_text("Unlimited")
    assert api.get(path) == []


def test_creating_what_exists_says_so(ui, api, name):
    for section, noun in [("Queues", "queue"), ("Exchanges", "exchange")]:
        for outcome in (f"Created {noun}-1.", f"{noun}-1 exists already"):
            ui.open(section)
            ui.do(f"New {noun}", "Create", {"Name": f"{noun}-1", "Virtual host": name})
            expect(toasts(ui)).to_contain_text(outcome)
            expect(ui.heading).to_have_text(f"{noun}-1")
    for outcome in ("Bound.", "That binding exists already"):
        ui.do("Add binding", "Bind", {"Named": "queue-1"}, ui.card("Bindings from this exchange"))
        expect(toasts(ui)).to_contain_text(outcome)

    for section, noun, values in [
        ("Users", "user", {"Password": "other"}),
        ("Virtual hosts", "virtual host", {"Description": "other"}),
    ]:
        ui.open(section)
        ui.press(f"New {noun}")
        with ui.expecting_failure("412"):
            refused(ui, "Create", {"Name": name, **values}, "exists already")
        ui.press("Cancel")
    assert Api(api.node, (name, "secret")).get(f"vhosts/{name}")["description"] == ""


def test_a_publish_that_some_queues_refuse_says_where_the_message_is(ui, api, name, channel):
    channel.queue_declare("roomy")
    channel.queue_declare("full", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    for queue in ("roomy", "full"):
        channel.queue_bind(queue, "amq.fanout")
    go(ui, f"exchanges/{name}/amq.fanout", "amq.fanout")
    ui.press("Publish")
    with ui.expecting_failure("400"):
        refused(ui, "Publish", {"Body": "once"}, "1 of 2 queues took the message")
    expect(ui.dialog.get_by_role("alert")).to_contain_text("refused by 'full'")
    assert api.payloads(name, "roomy") == ["once"]


def test_a_purge_that_misses_a_partition_says_what_it_deleted(visit, start_cluster):
    here, other = start_cluster(["disc", "ram"])
    api = Api(here)
    api.put("queues/%2F/split", durable=True, arguments={"x-partitions": 2})
    # With no key, these all go to the partition that this node leads.
    for body in "abc":
        api.publish("%2F", "split", body)
    ui = visit(here).log_in()
    ui.open("Queues", "split")
    other.stop()
    ui.press("Purge")
    with ui.expecting_failure("404"):
        refused(ui, "Purge", {}, "only 1 of 2 partitions, which held 3 messages")
    expect(ui.dialog.get_by_role("alert")).to_contain_text(other.name)
    assert api.get("queues/%2F/split")["messages"] == 0


def test_a_message_is_published_as_written_or_refused(ui, name, channel):
    channel.queue_declare("letters")
    go(ui, f"queues/{name}/letters", "letters")
    ui.press("Publish")
    headers = '{"id": 9007199254740993}'
    refused(ui, "Publish", {"Headers": headers, "Properties": '{"colour": "red"}'}, "colour")
    refused(ui, "Publish", {"Properties": '{"headers": {"id": 1}}'}, "given twice")
    ui.answer("Publish", {"Properties": '{"headers": {"more": 1}, "type": "t"}'})
    expect(ui.dialog).to_have_count(0)
    got, properties, _ = channel.basic_get("letters", auto_ack=True)
    assert (got.message_count, properties.type) == (0, "t")
    assert properties.headers == {"id": 2**53 + 1, "more": 1}


def test_a_delay_is_offered_where_the_exchange_acts_on_it(ui, api, name, channel):
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.queue_declare("due")
    channel.queue_bind("due", "later")
    go(ui, f"exchanges/{name}/later", "later")
    ui.do("Publish", "Publish", {"Delay in milliseconds": "20"})
    expect(toasts(ui)).to_contain_text("will be routed in 20 ms")
    (message,) = eventually(lambda: api.take(name, "due"))
    assert message["properties"]["headers"] == {"x-delay": -20}

    go(ui, f"exchanges/{name}/amq.direct", "amq.direct")
    ui.press("Publish")
    expect(ui.dialog.get_by_label("Body")).to_be_visible()
    expect(ui.dialog.get_by_label("Delay")).to_have_count(0)


def test_nobody_locks_themselves_out_by_a_slip(visit, api, name):
    ui = visit(api.node).log_in(name, "secret")
    ui.open("Users", name)
    expect(ui.page.get_by_role("button", name="Delete")).to_have_count(0)
    ui.press("Edit account")
    for tags in ("adminstrator", "monitoring", ""):
        refused(ui, "Save", {"Tags": tags}, "lock yourself out")
    passwords = {"New password": "newer", "New password again": "newre"}
    refused(ui, "Save", {"Tags": "administrator", **passwords}, "passwords differ")
    assert Api(api.node, (name, "secret")).get("whoami")["tags"] == ["administrator"]

    with ui.expecting_failure("401"):
        ui.answer("Save", {"New password again": "newer"})
        expect(ui.heading).to_have_text("Log in")
        expect(ui.log_in(name, "newer").heading).to_have_text(name)


def test_an_import_that_would_lock_out_its_user_warns_first(ui, api, tmp_path):
    own, file = api.get("users/guest"), tmp_path / "users.json"
    ui.open("Definitions")
    for change, words in [
        ({"tags": "monitoring"}, "takes away your administrator tag"),
        ({"password_hash": ""}, "replaces your password"),
    ]:
        file.write_text(json.dumps({"users": [own | change]}))
        ui.page.get_by_label("File").set_input_files(file)
        ui.press("Import")
        refused(ui, "Import", {}, words)
        ui.dialog.get_by_label("That is what I mean").check()
        expect(ui.dialog.get_by_role("button", name="Import")).to_be_visible()
        ui.press("Cancel")
    assert api.get("users/guest") == own


def test_an_unknown_tag_is_saved_only_when_it_is_meant(ui, api, name):
    ui.open("Users", name)
    ui.press("Edit account")
    for _ in range(2):
        refused(ui, "Save", {"Tags": "monitorng"}, "not a known tag")
    assert api.get(f"users/{name}")["tags"] == ["administrator"]
    insist(ui, "Save")
    assert api.get(f"users/{name}")["tags"] == ["monitorng"]


def test_a_name_with_a_space_that_cannot_be_seen_is_caught(ui, api, name):
    for section, noun, values in [
        ("Users", "user", {"Password": "secret"}),
        ("Virtual hosts", "virtual host", {}),
        ("Policies", "policy", {"Definition": json.dumps(POLICY["definition"])}),
        ("Exchanges", "exchange", {}),
        ("Queues", "queue", {"Virtual host": name}),
    ]:
        ui.page.keyboard.press("Escape")
        ui.open(section)
        ui.press(f"New {noun}")
        verb = "Preview" if noun == "policy" else "Create"
        refused(ui, verb, {"Name": "twin ", **values}, "ends with a space")
    refused(ui, "Create", {"Name": "tw\u200bin"}, "U+200B")
    refused(ui, "Create", {"Name": " twin"}, "starts with a space")
    assert api.get(f"queues/{name}") == []

    insist(ui, "Create")
    expect(ui.heading).to_have_text("“ twin”")
    ui.press("Delete")
    expect(ui.dialog).to_contain_text("Delete “ twin”?")
    go(ui, f"queues?vhost={name}", "Queues")
    expect(ui.page.get_by_title("“ twin” starts with a space")).to_be_visible()


def test_every_binding_can_be_reached(ui, api, name, channel):
    channel.queue_declare("busy")
    # They differ in nothing that a search of names and keys could tell.
    for number in range(51):
        channel.queue_bind("busy", "amq.headers", "", {"n": number})
    go(ui, f"queues/{name}/busy", "busy")
    card = ui.card("Bindings")
    expect(card).to_contain_text("1\u201350 of 51")
    following = card.get_by_role("button", name="Next")
    following.press("Enter")
    expect(card).to_contain_text("n: 50")
    expect(following).to_be_focused()
    ui.do("Unbind", "Unbind", within=card)
    expect(card).to_contain_text("1\u201350 of 50")


def test_every_list_on_the_page_shows_a_change_at_once(visit, api, name):
    api.put(f"exchanges/{name}/loop")
    ui = visit(api.node).log_in()
    ui.open("Exchanges")
    # No timer fires from here on, so no list is refreshed by its own polling.
    ui.page.evaluate("() => { window.setTimeout = () => 0 }")
    go(ui, f"exchanges/{name}/loop", "loop")
    into = ui.card("Bindings to this exchange")
    expect(into).to_contain_text("No exchange routes here")
    binding = {"To a": "exchange", "Named": "loop", "Routing key": "again"}
    ui.do("Add binding", "Bind", binding, within=ui.card("Bindings from this exchange"))
    expect(into).to_contain_text("again")


def test_a_users_page_offers_a_vhost_that_was_added_meanwhile(ui, api, name):
    for vhost in api.get("vhosts"):
        api.put(f"permissions/{vhost['name'].replace('/', '%2F')}/{name}", **RIGHTS)
    ui.open("Users", name)
    expect(ui.card("Permissions")).to_contain_text(name)
    api.put(f"vhosts/{name}-2")
    ui.do("Grant access", "Save")
    expect(ui.card("Permissions")).to_contain_text(f"{name}-2")


def test_the_list_of_definitions_says_its_age_and_can_be_refreshed(ui, api, name):
    go(ui, f"definitions?search={name}", "Definitions")
    expect(ui.page.get_by_text("This list is from")).to_be_visible()
    api.put(f"queues/{name}/latest", durable=True)
    ui.press("Refresh")
    expect(ui.row("latest")).to_be_visible()


def on_definitions(ui):
    ui.open("Definitions")
    expect(ui.row("guest").first).to_be_visible()
    return ui


def shows_only_the_login(page):
    expect(page.get_by_role("heading", level=1)).to_have_text("Log in")
    assert "guest" not in page.content()


def test_a_logout_clears_every_tab_and_voids_the_cookie_on_every_node(visit, start_cluster):
    cluster = start_cluster(["disc", "ram"])
    ui = on_definitions(visit(cluster[0]).log_in())
    # The other node's page shares the cookie, but not the storage by which tabs tell each other.
    tabs = [Visitor(ui.page.context.new_page(), node.management_url) for node in cluster]
    tabs[1].page.evaluate("localStorage.setItem('warrenmq.logged-in', 'yes')")
    tabs[1].page.reload()
    for tab in tabs:
        on_definitions(tab)
    cookies = {each["name"]: each["value"] for each in ui.page.context.cookies()}

    def replies():
        options = {"cookies": cookies, "headers": {"X-Requested-With": "test"}, "timeout": 90}
        return [requests.get(f"{n.management_url}/api/definitions", **options) for n in cluster]

    assert {(r.status_code, r.headers["Cache-Control"]) for r in replies()} == {(200, "no-store")}
    ui.press("Log out")
    for visitor in (ui, *tabs):
        shows_only_the_login(visitor.page)
    assert [reply.status_code for reply in replies()] == [401, 401]
    ui.page.go_back()
    shows_only_the_login(ui.page)


def test_a_page_that_the_browser_kept_for_back_holds_nothing(visit, shared_node):
    """Playwright turns that cache off, so the page is given the events that it would get."""
    ui = on_definitions(visit(shared_node).log_in())
    send = "name => dispatchEvent(new PageTransitionEvent(name, { persisted: true }))"
    ui.page.evaluate(send, "pagehide")
    assert "guest" not in ui.page.content()
    ui.page.evaluate(send, "pageshow")
    expect(ui.row("guest").first).to_be_visible()

    ui.page.evaluate(send, "pagehide")
    assert ui.page.request.delete(f"{shared_node.management_url}/api/login").ok
    with ui.expecting_failure("401"):
        ui.page.evaluate(send, "pageshow")
        shows_only_the_login(ui.page)
