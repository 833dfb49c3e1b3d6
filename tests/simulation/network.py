"""Links with the promises that `Peers` states, and no more."""

from collections import Counter, defaultdict, deque
from itertools import combinations

# As the real links: this much silence ends one.
SILENCE_MS = 2_000


class Link:
    def __init__(self, one, other, now_ms):
        self.ends = (one, other)
        self.made_ms = now_ms
        # The ends that have not yet seen it close.
        self.listening = [one, other]
        self.closed = False
        self.silent_since = None
        # By receiver and topic: topics overtake each other.
        self.in_flight = defaultdict(deque)


class Network:
    def __init__(self, world):
        self._world = world
        self._time = world.time
        self._links = {}
        # (sender, receiver): packets that way are dropped.
        self.blocked = set()
        # Pairs of nodes, as frozensets, that refuse each other's connections although they run.
        self.refusing = set()
        self.slowness_ms = 2
        self.bytes_to = defaultdict(int)
        self._apart_since = {}
        # For each pair of boots, the longest that they went without a link.
        self.longest_apart = defaultdict(int)

    def passes(self, one, other):
        return (one, other) not in self.blocked and (other, one) not in self.blocked

    def apart_ms(self, one, other):
        pair = frozenset((one.peers.boot, other.peers.boot))
        link = self._links.get(frozenset((one.name, other.name)))
        if link is not None and not link.closed and {one, other} == set(link.ends):
            return self.longest_apart[pair]
        return max(self.longest_apart[pair], self._time.now - self._since(one, other))

    def is_linked_since(self, one, other, since_ms):
        """Whether one link has joined these two boots from before that time until now."""
        if not (one.alive and other.alive) or one is other:
            return one.alive and other.alive
        link = self._links.get(frozenset((one.name, other.name)))
        is_open = link is not None and not link.closed and {one, other} == set(link.ends)
        return is_open and link.made_ms < since_ms

    def unsent_bytes(self, sender):
        """What each of the node's links holds for its other end."""
        unsent = Counter()
        for link in self._links.values():
            if sender in link.listening:
                for (receiver, _), payloads in link.in_flight.items():
                    if payloads and receiver is not sender:
                        unsent[receiver.name] += sum(map(len, payloads))
        return unsent

    def carry(self, sender, name, topic, payload):
        link = self._links.get(frozenset((sender.name, name)))
        if link is not None and sender in link.ends and not link.closed:
            receiver = link.ends[link.ends[0] is sender]
            self.bytes_to[name] += len(payload)
            link.in_flight[receiver, topic].append(payload)
            self._time.after(self._latency(), lambda: self._arrive(link, sender, receiver, topic))

    def reset(self, one, other):
        link = self._links.get(frozenset((one, other)))
        if link is not None:
            self._close(link)

    def review(self):
        """Call after any change to the nodes or to what is blocked."""
        for one, other in combinations(self._world.nodes.values(), 2):
            link = self._links.get(frozenset((one.name, other.name)))
            if link is None:
                self._dial(one, other)
            elif not link.closed:
                self._watch(link)

    def _since(self, one, other):
        pair = frozenset((one.peers.boot, other.peers.boot))
        return self._apart_since.get(pair, max(one.started_ms, other.started_ms))

    def _latency(self):
        return int(self._world.random.random() * (self.slowness_ms + 1))

    def _arrive(self, link, sender, receiver, topic):
        payloads = link.in_flight[receiver, topic]
        if payloads and receiver in link.listening and receiver.alive:
            if receiver.frozen or (sender.name, receiver.name) in self.blocked:
                self._time.after(250, lambda: self._arrive(link, sender, receiver, topic))
            else:
                receiver.peers.received(sender.name, topic, payloads.popleft())

    def _is_silent(self, link):
        one, other = link.ends
        return not self.passes(one.name, other.name) or any(end.is_silent for end in link.ends)

    def _watch(self, link):
        if self._is_silent(link):
            if link.silent_since is None:
                link.silent_since = self._time.now
                self._time.after(SILENCE_MS, self.review)
            elif self._time.now - link.silent_since >= SILENCE_MS:
                self._close(link)
        elif all(end.alive for end in link.ends):
            link.silent_since = None
        else:
            self._close(link)

    def _close(self, link):
        if link.closed:
            return
        link.closed = True
        self._apart_since[frozenset(end.peers.boot for end in link.ends)] = self._time.now
        for end in link.ends:
            self._time.after(self._latency(), lambda end=end: self._notice_close(link, end))

    def _notice_close(self, link, end):
        if end.alive and end.frozen:
            self._time.after(250, lambda: self._notice_close(link, end))
            return
        link.listening.remove(end)
        other = link.ends[link.ends[0] is end]
        if end.alive:
            end.peers.link_down(other.name, dead=False)
        if not link.listening:
            del self._links[frozenset((end.name, other.name))]
        self._time.after(1 + self._latency(), self.review)

    def _dial(self, one, other):
        pair = frozenset((one.peers.boot, other.peers.boot))
        passes = self.passes(one.name, other.name)
        if frozenset((one.name, other.name)) in self.refusing:
            for caller, called in ((one, other), (other, one)):
                if caller.is_running:
                    caller.peers.link_down(called.name, dead=True)
            return
        if passes and one.is_running and other.is_running:
            self.longest_apart[pair] = max(
                self.longest_apart[pair], self._time.now - self._since(one, other)
            )
            self._links[frozenset((one.name, other.name))] = Link(one, other, self._time.now)
            one.peers.link_up(other.name, other.peers.boot)
            other.peers.link_up(one.name, one.peers.boot)
            return
        for caller, called in ((one, other), (other, one)):
            if caller.is_running:
                refused = passes and not called.alive and not called.is_silent
                caller.peers.link_down(called.name, dead=refused)
