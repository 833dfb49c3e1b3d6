"""Topic exchanges: `*` stands for one word of a key, and `#` for any number of words.

The patterns form a trie. A key is matched by visiting each branch that it can reach once, with the
set of positions in the key at which it can be there, as the bits of a number. So the cost is at
most the size of the trie, however many `#` the patterns have and however many words the key.
"""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.catalog.records import Binding
from warrenmq.core.routing.matcher import Matcher

# The keys of CC and BCC share a pass over the trie, until they have this many positions.
_POSITIONS_PER_PASS: Final = 8_192


@final
class _Branch:
    def __init__(self) -> None:
        self.children: dict[bytes, _Branch] = {}
        # The children under `*` and `#` once more, to spare two look-ups for each word.
        self.one_word: _Branch | None = None
        self.any_words: _Branch | None = None
        self.bindings: dict[Binding, None] = {}

    def refresh_wildcards(self) -> None:
        self.one_word = self.children.get(b"*")
        self.any_words = self.children.get(b"#")


def _words_of(key: bytes) -> list[bytes]:
    # As in RabbitMQ, the empty key has no words, while "." has two empty ones.
    return key.split(b".") if key else []


@final
class _Keys:
    """Keys laid side by side in the bits of numbers.

    Each has a position before every word and one at its end. One spare bit follows.
    """

    def __init__(self) -> None:
        self.width: i64 = 0
        self.starts = 0
        self.ends = 0
        self.before_any_word = 0
        self.before: dict[bytes, int] = {}

    def add(self, key: bytes) -> None:
        words = _words_of(key)
        start = position = 1 << int(self.width)
        for word in words:
            self.before[word] = self.before.get(word, 0) | position
            position <<= 1
        self.starts |= start
        self.ends |= position
        self.before_any_word |= position - start
        self.width += len(words) + 2

    def onward_from(self, positions: int) -> int:
        """In each key, all from the first of `positions` to its end."""
        spares = self.ends << 1
        # The spare bit keeps a subtraction from borrowing from the next key.
        marked = positions | spares
        firsts = marked ^ (marked & (marked - self.starts))
        return spares - firsts


@final
class TopicMatcher(Matcher):
    def __init__(self) -> None:
        self._root = _Branch()

    def add(self, binding: Binding) -> None:
        branch = self._root
        for word in _words_of(binding.routing_key):
            if word not in branch.children:
                branch.children[word] = _Branch()
                branch.refresh_wildcards()
            branch = branch.children[word]
        branch.bindings[binding] = None

    def remove(self, binding: Binding) -> None:
        words = _words_of(binding.routing_key)
        path = [self._root]
        for word in words:
            path.append(path[-1].children[word])
        del path[-1].bindings[binding]
        while words and not path[-1].bindings and not path[-1].children:
            path.pop()
            del path[-1].children[words.pop()]
            path[-1].refresh_wildcards()

    def match(self, keys: list[bytes], properties: bytes) -> list[Binding]:
        ends: list[_Branch] = []
        group = _Keys()
        for key in keys:
            if group.width >= _POSITIONS_PER_PASS:
                _visit(self._root, group.starts, group, ends)
                group, ends = _Keys(), list(dict.fromkeys(ends))
            group.add(key)
        _visit(self._root, group.starts, group, ends)
        found: list[Binding] = []
        for branch in ends:
            found.extend(branch.bindings)
        return found

    def is_exact(self, binding_key: bytes) -> bool:
        words = _words_of(binding_key)
        return b"*" not in words and b"#" not in words


def _visit(branch: _Branch, positions: int, keys: _Keys, ends: list[_Branch]) -> None:
    """Add to `ends` the branches from here on at which a key can end."""
    if positions & keys.ends and branch.bindings:
        ends.append(branch)
    if branch.any_words is not None:
        _visit(branch.any_words, keys.onward_from(positions), keys, ends)
    before_word = positions & keys.before_any_word
    if not before_word or not branch.children:
        return
    if branch.one_word is not None:
        _visit(branch.one_word, before_word << 1, keys, ends)
    if len(branch.children) < len(keys.before):
        for word, child in branch.children.items():
            _follow(branch, child, before_word & keys.before.get(word, 0), keys, ends)
    else:
        for word, before in keys.before.items():
            if before_word & before:
                _follow(branch, branch.children.get(word), before_word & before, keys, ends)


def _follow(
    branch: _Branch, child: _Branch | None, before: int, keys: _Keys, ends: list[_Branch]
) -> None:
    # A key may have `*` or `#` for a word, and those branches have been visited already.
    if (
        before
        and child is not None
        and child is not branch.one_word
        and child is not branch.any_words
    ):
        _visit(child, before << 1, keys, ends)
