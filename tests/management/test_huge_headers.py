"""Messages with more values in their headers than can be shown without holding up the node."""

from tests.support.http_api import quoted
from tests.support.messaging import numbered, publish

# 1,805 values, so that the 17th such message fills a page.
WIDE = {"wide": [[None] * 450] * 4}


def test_they_are_searched_whole_and_shown_in_part(api, vhost, channel):
    channel.confirm_delivery()
    channel.queue_declare("q")
    publish(channel, "q", b"huge", headers={"long": [*[None] * 20_000, 4711], "after": "shown"})
    (found,) = api.get(f"queues/{vhost}/q/messages?search=4711")["messages"]
    long, after = found["headers"]
    assert (found["payload"], found["headers_truncated"], after["value"]) == ("huge", True, "shown")
    assert [each["type"] for each in long["value"]] == ["void"] * 500 + ["left_out"]


def test_they_end_a_page_early(api, vhost, channel):
    channel.confirm_delivery()
    channel.queue_declare("q")
    path = f"queues/{vhost}/q"
    cursor = api.post(f"{path}/tail")["cursor"]
    publish(channel, "q", *numbered(20), headers=WIDE)
    first = api.get(f"{path}/messages?limit=100")
    second = api.get(f"{path}/messages?limit=100&after={first['next']}")
    assert (len(first["messages"]), second["next"]) == (17, None)
    assert [
        (each["payload"].encode(), each["headers_truncated"])
        for each in first["messages"] + second["messages"]
    ] == [(body, False) for body in numbered(20)]
    tailed = api.get(f"{path}/tail?cursor={quoted(cursor)}")
    assert (len(tailed["messages"]), tailed["skipped"]) == (17, 3)
    api.call("DELETE", f"{path}/tail?cursor={quoted(tailed['cursor'])}")
