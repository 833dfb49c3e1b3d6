"""Looking for text in headers, a bounded part at a time."""

import pytest

from warrenmq.core.forwarding.browsing.matching import CriteriaMatcher
from warrenmq.core.forwarding.browsing.records import Criteria
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.properties import HEADERS, with_property
from warrenmq.core.message.tables import encode_table


def search(text, headers):
    """Whether it is found, and in how many steps."""
    properties = with_property(b"\0\0", HEADERS, encode_table(headers))
    message = Message(b"\0\1q", properties, b"", False, 0, NO_TTL)
    matcher, steps = CriteriaMatcher(Criteria(search=text)), 1
    while matcher.fits(message) and not matcher.look_through_headers():
        steps += 1
    return not matcher.needs_body(), steps


def nested(depth):
    return {"in": nested(depth - 1)} if depth else "needle"


@pytest.mark.parametrize(
    ("text", "headers", "expected"),
    [
        ("7", {"a": [*[None] * 120_000, 7]}, (True, 61)),
        ("8", {"a": [*[None] * 120_000, 7]}, (False, 61)),
        ("name", {"a": [[], {}, [{"b": []}]], "a Name": None}, (True, 1)),
        ("needle", nested(8), (True, 1)),
        ("needle", nested(9), (False, 1)),
        ("7", {}, (False, 1)),
    ],
)
def test_text_is_looked_for_in_steps(text, headers, expected):
    assert search(text, headers) == expected
