"""The page of federation's links and upstreams."""

from playwright.sync_api import expect

from tests.support.http_api import Api


def test_an_upstream_is_added_edited_and_deleted_and_its_link_restarted(ui, shared_node):
    api = Api(shared_node)
    api.put("exchanges/%2F/news", type="topic")
    api.put("policies/%2F/f", pattern="^news$", definition={"federation-upstream-set": "all"})
    ui.open("Federation")
    ui.press("New upstream")
    with ui.expecting_failure("400"):
        ui.answer("Create", {"Name": "<b>far", "URIs": "http://localhost"})
        expect(ui.dialog.get_by_role("alert")).to_contain_text("not a valid URI")
        ui.answer("Create", {"URIs": shared_node.url, "Options": '{"exchange": "wire"}'})
        link, upstream = ui.row("running"), ui.row("amqp://")
        expect(link).to_contain_text("<b>far")
    expect(upstream).not_to_contain_text("guest")

    ui.do("Restart", "Restart", within=link)
    ui.do("Edit", "Save", {"Options": '{"exchange": "feed"}'}, within=upstream)
    expect(link).to_contain_text("feed")
    (stored,) = api.get("parameters/federation-upstream")
    assert stored["value"] == {"exchange": "feed", "uri": shared_node.url}
    ui.do("Delete", "Delete", within=upstream)
    expect(ui.page.get_by_text("No links")).to_be_visible()
