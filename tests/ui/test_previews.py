"""The UI says what a change would do before it makes it, and where a message would go."""

import json
import uuid

import pytest
from playwright.sync_api import expect

from tests.support.http_api import Api, eventually

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def api(shared_node):
    return Api(shared_node)


@pytest.fixture
def vhost(api):
    name = f"v{uuid.uuid4().hex[:8]}"
    api.put(f"vhosts/{name}")
    yield name
    api.send("DELETE", f"vhosts/{name}")


def fill(api, vhost, queue, count, **arguments):
    api.put(f"queues/{vhost}/{queue}", arguments=arguments)
    for number in range(count):
        api.publish(vhost, queue, str(number))


def depth(api, vhost, queue):
    return api.get(f"queues/{vhost}/{queue}")["messages"]


def propose_policy(ui, vhost, values):
    ui.open("Policies")
    ui.press("New policy")
    ui.answer("Preview", {"Name": "new", "Virtual host": vhost, **values})


def choose_file(ui, tmp_path, definitions, vhost):
    file = tmp_path / "definitions.json"
    file.write_text(json.dumps(definitions))
    ui.open("Definitions")
    ui.page.get_by_label("Import into").select_option(vhost)
    ui.page.get_by_label("File").set_input_files(file)
    ui.press("Import")


def test_a_policy_that_matches_nothing_says_so_before_it_is_saved(ui, api, vhost):
    fill(api, vhost, "orders", 3)
    propose_policy(ui, vhost, {"Pattern": "^ordres", "Definition": '{"max-length": 1}'})
    expect(ui.card("Preview")).to_contain_text("It matches nothing")
    assert api.get(f"policies/{vhost}") == []

    # What was previewed is no longer what would be saved.
    ui.answer("Preview", {"Pattern": "^orders"})
    expect(ui.card("Preview")).to_contain_text("2 messages in 1 queue would be dropped")
    assert depth(api, vhost, "orders") == 3
    ui.answer("Create")
    eventually(lambda: depth(api, vhost, "orders") == 1)


def test_a_key_that_is_held_or_pressed_twice_does_not_pass_the_preview(ui, api, vhost):
    fill(api, vhost, "orders", 3)
    propose_policy(ui, vhost, {"Definition": '{"max-length": 2}'})
    keys, preview = ui.page.keyboard, ui.card("Preview")
    expect(preview).to_contain_text("1 message in 1 queue would be dropped")
    ui.dialog.get_by_label("Definition").fill('{"max-length": 1}')
    ui.dialog.get_by_label("Priority").press("Enter")
    expect(preview).to_contain_text("2 messages in 1 queue would be dropped")
    expect(preview.locator("..")).to_be_focused()

    create = ui.dialog.get_by_role("button", name="Create")
    keys.down("Enter")
    create.focus()
    keys.down("Enter")
    keys.up("Enter")
    create.dispatch_event("click", {"detail": 2})
    # A form that has been submitted is busy or gone.
    assert create.get_attribute("aria-disabled") == "false"
    assert depth(api, vhost, "orders") == 3
    keys.press("Enter")
    eventually(lambda: depth(api, vhost, "orders") == 1)


def test_a_new_policy_is_not_previewed_as_the_replacement_of_its_namesake(ui, api, vhost):
    api.put(f"policies/{vhost}/new", pattern="", definition={"ha-mode": "all"})
    propose_policy(ui, vhost, {"Definition": '{"max-length": 1}'})
    expect(ui.dialog.get_by_role("alert")).to_contain_text("exists already")
    expect(ui.card("Preview")).to_have_count(0)


def test_a_policy_that_displaces_mirroring_says_so_and_so_does_deleting_that(ui, api, vhost):
    api.put(f"policies/{vhost}/{vhost}-ha", pattern="", definition={"ha-mode": "all"})
    api.put(f"queues/{vhost}/{MARKUP}")
    values = {"Applies to": "Queues", "Definition": '{"message-ttl": 9}', "Priority": "1"}
    propose_policy(ui, vhost, values)
    preview = ui.card("Preview")
    expect(preview).to_contain_text(f"Policy '{vhost}-ha' would give way to 'new' on 1 queue")
    expect(preview).to_contain_text("1 queue would no longer be mirrored")
    expect(preview).to_contain_text(MARKUP)
    ui.press("Cancel")

    ui.press("Delete", ui.row(f"{vhost}-ha"))
    expect(preview).to_contain_text("1 queue would no longer be mirrored")
    assert [policy["name"] for policy in api.get(f"policies/{vhost}")] == [f"{vhost}-ha"]


def test_a_file_of_several_vhosts_is_not_merged_into_one(ui, api, vhost, tmp_path):
    fill(api, vhost, "orders", 3)
    definitions = {
        "vhosts": [{"name": "a"}, {"name": "b"}],
        "queues": [{"vhost": "a", "name": "stranger"}],
        "policies": [{"vhost": "b", "name": "cap", "pattern": "", "definition": {"max-length": 1}}],
    }
    with ui.expecting_failure("400"):
        choose_file(ui, tmp_path, definitions, vhost)
        expect(ui.dialog.get_by_role("alert")).to_contain_text("2 vhosts ('a', 'b')")
    assert depth(api, vhost, "orders") == 3 and api.get(f"policies/{vhost}") == []


def test_an_import_says_what_it_would_do_and_then_what_it_left_out(ui, api, vhost, tmp_path):
    fill(api, vhost, "orders", 3)
    definitions = {
        "queues": [{"name": "fresh"}, {"name": "amq.mine"}, {"name": "orders", "durable": True}],
        "policies": [{"name": "cap", "pattern": "^orders", "definition": {"max-length": 1}}],
    }
    choose_file(ui, tmp_path, definitions, vhost)
    expect(ui.card("Preview")).to_contain_text("2 messages in 1 queue would be dropped")
    expect(ui.card("Preview")).to_contain_text("It would add 1 policy, 1 queue")
    expect(ui.dialog).not_to_contain_text("Nothing is deleted")
    ui.answer("Import")
    result = ui.card("Result of the import")
    expect(result).to_contain_text("Imported definitions.json in part")
    expect(result).to_contain_text("left out queue 'amq.mine'")
    expect(result).to_contain_text("inequivalent arg 'durable'")


def test_a_queues_arguments_are_changed_and_changed_back(ui, api, vhost):
    fill(api, vhost, "changing", 3, **{"x-max-length": 9})
    ui.open("Queues", "changing")
    ui.press("Change arguments")
    ui.answer("Preview", {"Arguments": '{"x-max-length": 2}'})
    expect(ui.card("Preview")).to_contain_text("1 message in 1 queue would be dropped")
    ui.answer("Change")
    expect(ui.card("Details")).to_contain_text("x-max-length: 2")
    eventually(lambda: depth(api, vhost, "changing") == 2)
    ui.do("Undo changes", "Undo")
    expect(ui.card("Details")).not_to_contain_text("x-max-length: 2")


def test_large_numbers_in_arguments_and_policies_are_shown_exactly(ui, api, vhost):
    large = 2**53 + 1
    fill(api, vhost, "exact", 0, **{"x-max-length": large})
    api.post(f"bindings/{vhost}/e/amq.headers/q/exact", arguments={"id": large})
    ui.open("Queues", "exact")
    expect(ui.card("Details")).to_contain_text(f"x-max-length: {large}")
    expect(ui.card("Bindings")).to_contain_text(f"id: {large}")
    propose_policy(ui, vhost, {"Definition": json.dumps({"max-length-bytes": large})})
    expect(ui.card("Preview")).to_contain_text(f"none → {large}")
    ui.answer("Create")
    expect(ui.row(vhost)).to_contain_text(f"max-length-bytes: {large}")


def test_the_path_of_a_message_is_drawn(ui, api, vhost):
    api.put(f"exchanges/{vhost}/drawn", type="topic")
    api.put(f"queues/{vhost}/{MARKUP}", arguments={"x-dead-letter-exchange": "gone"})
    api.post(f"bindings/{vhost}/e/drawn/q/{MARKUP}", routing_key="order.*")
    ui.open("Exchanges", "drawn")
    card = ui.card("Where would this go?")
    card.get_by_label("Routing key to try").fill("order.paid")
    ui.page.keyboard.press("Enter")
    expect(card).to_contain_text("It would reach 1 queue")
    expect(card.locator(".step strong")).to_have_text(["drawn", MARKUP, "gone"])
    expect(card.locator("li li li")).to_contain_text("There is no such exchange")
    assert depth(api, vhost, MARKUP) == 0
