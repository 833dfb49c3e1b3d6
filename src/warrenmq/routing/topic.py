"""Topic exchanges: `*` stands for one word of a key, and `#` for any number of words.

The patterns form a trie. A key is matched by following every live branch at once, word by word,
so the cost is at most words times branches, however many `#` a pattern has.
"""

from typing import final

from mypy_extensions import i64

from warrenmq.catalog.records import Binding
from warrenmq.routing.matcher import Matcher


@final
class _Branch:
    def __init__(self, takes_any_words: bool) -> None:
        self.takes_any_words = takes_any_words
        self.children: dict[bytes, _Branch] = {}
        # The children under `*` and `#` once more, to spare two look-ups for each word.
        self.one_word: _Branch | None = None
        self.any_words: _Branch | None = None
        self.bindings: dict[Binding, None] = {}
        self.last_step: i64 = 0

    def refresh_wildcards(self) -> None:
        self.one_word = self.children.get(b"*")
        self.any_words = self.children.get(b"#")


def _words_of(key: bytes) -> list[bytes]:
    # As in RabbitMQ, the empty key has no words, while "." has two empty ones.
    return key.split(b".") if key else []


@final
class TopicMatcher(Matcher):
    def __init__(self) -> None:
        self._root = _Branch(False)
        self._step: i64 = 0

    def add(self, binding: Binding) -> None:
        branch = self._root
        for word in _words_of(binding.routing_key):
            if word not in branch.children:
                branch.children[word] = _Branch(word == b"#")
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
        found: list[Binding] = []
        for key in keys:
            for branch in self._ends_of(key):
                found.extend(branch.bindings)
        return found

    def _ends_of(self, key: bytes) -> list[_Branch]:
        live: list[_Branch] = []
        self._step += 1
        self._enter(self._root, live)
        for word in _words_of(key):
            following: list[_Branch] = []
            self._step += 1
            for branch in live:
                if branch.takes_any_words:
                    self._enter(branch, following)
                self._enter(branch.children.get(word), following)
                self._enter(branch.one_word, following)
            live = following
        return live

    def _enter(self, branch: _Branch | None, live: list[_Branch]) -> None:
        """A `#` may stand for no word at all, so any that follow are entered too."""
        while branch is not None and branch.last_step != self._step:
            branch.last_step = self._step
            live.append(branch)
            branch = branch.any_words
