"""Subscriptions, and an index that finds the filters which match a routing key."""

from typing import Final, Generic, TypeVar, final

from mypy_extensions import i64

_Value = TypeVar("_Value")
DOLLAR: Final = 0x24


@final
class MqttSubscription:
    """One session's subscription to one filter."""

    def __init__(
        self, key: bytes, qos: i64, no_local: bool, keeps_retain: bool, identifier: i64
    ) -> None:
        # The filter, as a binding's key.
        self.key = key
        self.qos = qos
        self.no_local = no_local
        self.keeps_retain = keeps_retain
        # 0 for none.
        self.identifier = identifier
        # If it has no queue: the version of its node's filters with which it began.
        self.since: i64 = 0

    def has_options(self) -> bool:
        return self.no_local or self.keeps_retain or self.identifier != 0


@final
class _FilterBranch(Generic[_Value]):
    def __init__(self) -> None:
        # None for a leaf, which most are.
        self.children: dict[bytes, _FilterBranch[_Value]] | None = None
        # Of the filter that ends here, and of the one that goes on with `#`.
        self.value: _Value | None = None
        self.rest: _Value | None = None


@final
class FilterIndex(Generic[_Value]):
    """A value for each filter. Unlike a topic exchange's patterns, these have `#` only last."""

    def __init__(self) -> None:
        self.values: dict[bytes, _Value] = {}
        # Only the filters that have a wildcard.
        self._root: _FilterBranch[_Value] = _FilterBranch()

    def put(self, key: bytes, value: _Value) -> None:
        self.values[key] = value
        if is_exact(key):
            return
        branch = self._root
        for word in key.split(b"."):
            if word == b"#":
                branch.rest = value
                return
            children = branch.children
            if children is None:
                children = branch.children = {}
            if word not in children:
                children[word] = _FilterBranch()
            branch = children[word]
        branch.value = value

    def remove(self, key: bytes) -> None:
        del self.values[key]
        if not is_exact(key):
            _prune(self._root, key.split(b"."), 0)

    def match(self, key: bytes) -> list[_Value]:
        found: list[_Value] = []
        exact = self.values.get(key)
        if exact is not None and is_exact(key):
            found.append(exact)
        children = self._root.children
        if not children and self._root.rest is None:
            return found
        words = key.split(b".") if key else []
        if not key or key[0] != DOLLAR:
            _collect(self._root, words, 0, found)
        elif children is not None and words[0] in children:
            # A filter that begins with a wildcard does not match a topic that begins with "$".
            _collect(children[words[0]], words, 1, found)
        return found


def is_exact(key: bytes) -> bool:
    if b"*" not in key and b"#" not in key:
        return True
    words = key.split(b".")
    return b"*" not in words and b"#" not in words


def _collect(
    branch: _FilterBranch[_Value], words: list[bytes], at: i64, found: list[_Value]
) -> None:
    if at == len(words) and branch.value is not None:
        found.append(branch.value)
    if branch.rest is not None:
        found.append(branch.rest)
    children = branch.children
    if children is not None and at < len(words):
        one, named = children.get(b"*"), children.get(words[at])
        if one is not None:
            _collect(one, words, at + 1, found)
        if named is not None and named is not one:
            _collect(named, words, at + 1, found)


def _prune(branch: _FilterBranch[_Value], words: list[bytes], at: i64) -> bool:
    """Returns whether nothing is left of the branch."""
    children = branch.children
    if at == len(words):
        branch.value = None
    elif words[at] == b"#":
        branch.rest = None
    elif children is not None and _prune(children[words[at]], words, at + 1):
        del children[words[at]]
    return branch.value is None and branch.rest is None and not children
