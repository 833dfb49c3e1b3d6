"""The page that lists, adds, restarts and deletes shovels."""

from playwright.sync_api import expect

from tests.support.http_api import Api


def test_a_shovel_is_added_watched_restarted_and_deleted(ui, shared_node):
    api = Api(shared_node)
    api.put("queues/%2F/outbox", durable=True)
    api.publish("%2F", "outbox", "one")
    form = {"Name": "<b>ship", "Source name": "outbox", "Destination name": "inbox"}
    ui.open("Shovels")
    ui.press("New shovel")
    with ui.expecting_failure("400"):
        ui.answer("Create", form | {"Destination URI": "http://localhost"})
        expect(ui.dialog.get_by_role("alert")).to_contain_text("dest-uri: not a valid URI")
        ui.answer("Create", {"Destination URI": shared_node.url})
        row = ui.row("<b>ship")
        expect(row).to_contain_text("running")
    expect(row.locator("[data-label=Moved]")).to_have_text("1")
    expect(row).to_contain_text(f"amqp://127.0.0.1:{shared_node.port}")
    assert api.payloads("%2F", "inbox") == ["one"]

    ui.do("Restart", "Restart", within=row)
    expect(row.locator("[data-label=Moved]")).to_have_text("0")
    ui.do("Delete", "Delete", within=row)
    expect(ui.page.get_by_text("No shovels")).to_be_visible()
