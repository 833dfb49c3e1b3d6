"""The names that reach the disk, other nodes or an older `warrenctl`.

A class or a field may be renamed in the code, but then keeps its old name there, with `tag=`,
`kind` or `field(name=...)`. In `pinned_names.json` only the keys, which say where a class is, may
change. Add to it whatever a release starts to store or send.
"""

import json
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest

from warrenmq.admin.service import attach
from warrenmq.core.errors import error_named
from warrenmq.core.members.peers import Topic

PINNED = json.loads(Path(__file__).with_name("pinned_names.json").read_text())


@pytest.mark.parametrize("path", PINNED["maps"])
def test_a_map_keeps_its_tag_and_its_keys(path):
    struct = resolve_name(path)
    tag, _, keys = PINNED["maps"][path].partition(":")
    assert not struct.__struct_config__.array_like
    assert (struct.__struct_config__.tag or "") == tag
    assert set(keys.split()) <= set(struct.__struct_encode_fields__)


@pytest.mark.parametrize("path", PINNED["arrays"])
def test_an_array_keeps_its_tag_and_grows_only_at_its_end(path):
    """Its fields' names are not encoded. They stand in the file to pin the order."""
    struct = resolve_name(path)
    tag, _, fields = PINNED["arrays"][path].partition(":")
    assert struct.__struct_config__.array_like
    assert (struct.__struct_config__.tag or "") == tag
    assert list(struct.__struct_fields__[: len(fields.split())]) == fields.split()


@pytest.mark.parametrize("path", PINNED["errors"])
def test_an_error_keeps_its_kind(path):
    error = resolve_name(path)
    assert error.kind == PINNED["errors"][path]
    assert type(error_named(error.kind, "text")) is error


def test_the_topics_of_a_link_keep_their_numbers():
    assert PINNED["topics"].items() <= {topic.name: topic.value for topic in Topic}.items()


def test_admin_calls_keep_their_verbs_and_arguments():
    handlers = {}
    attach(SimpleNamespace(links=SimpleNamespace(register=handlers.__setitem__)))
    for verb, arguments in PINNED["calls"].items():
        action = handlers[verb].args[-1]
        assert set(arguments.split()) <= set(signature(action).parameters), verb
