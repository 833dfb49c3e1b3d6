"""One single active consumer: tells its client when its turn begins and ends."""

from collections.abc import Callable
from typing import Final

from warrenmq.core.errors import BrokerError, PreconditionFailedError, UnavailableError
from warrenmq.core.runtime import Runtime, Timer
from warrenmq.core.streams.starts import StreamStart
from warrenmq.protocols.stream.delivering import ChunkSubscription
from warrenmq.protocols.stream.groups.coordinator import GIVE_UP_MS
from warrenmq.protocols.stream.groups.rosters import LocalRosters

# Long enough for the stream's leader to give up on a silent node.
ADMISSION_MS: Final = GIVE_UP_MS + 5_000

# Is told whether the consumer is active, and what to call with the start that the client answers.
AskClient = Callable[[bool, Callable[[StreamStart], None]], None]


class GroupMember:
    def __init__(
        self,
        runtime: Runtime,
        rosters: LocalRosters,
        subscription: ChunkSubscription,
        partition: int,
        ask_client: AskClient,
        on_admission: Callable[[BrokerError | None], None],
    ) -> None:
        self._runtime = runtime
        self._rosters = rosters
        self._subscription = subscription
        self._ask_client = ask_client
        self._on_admission = on_admission
        self._is_wanted = False
        # What the client was last told.
        self.is_active = False
        # Whether the client has yet to answer that, or its offsets have yet to reach the stream.
        self._is_changing = False
        self._has_left = False
        stream_id = subscription.stream.queue.id
        self.seat = rosters.join(stream_id, subscription.properties["name"], partition, self)
        self._admission_timer: Timer = runtime.call_later(ADMISSION_MS, self._give_up)

    def admitted(self, is_admitted: bool) -> None:
        self._admission_timer.cancel()
        conflict = PreconditionFailedError("the group's consumers name another super stream")
        self._on_admission(None if is_admitted else conflict)

    def set_active(self, is_active: bool) -> None:
        self._is_wanted = is_active
        if not is_active:
            self._subscription.stop()
        self._runtime.run(self._catch_up)

    def leave(self) -> None:
        self._has_left = True
        self._admission_timer.cancel()
        if self.seat.entry.holds:
            self._after_stored_offsets(lambda: self._rosters.leave(self.seat))
        else:
            self._rosters.leave(self.seat)

    def _give_up(self) -> None:
        text = "the stream's leader does not answer about groups: is rabbitmq_stream enabled there?"
        self._on_admission(UnavailableError(text))

    def _catch_up(self) -> None:
        if self._is_changing or self._has_left:
            return
        is_reading = self._subscription.reader is not None
        if self.is_active and not (self._is_wanted and is_reading):
            self._is_changing, self.is_active = True, False
            self._ask_client(False, lambda _: self._after_stored_offsets(self._stepped_down))
        elif self._is_wanted and not self.is_active:
            self._is_changing = self.is_active = True
            self._rosters.set_holding(self.seat, True)
            self._ask_client(True, self._begin)

    def _begin(self, start: StreamStart) -> None:
        self._is_changing = False
        if self._is_wanted and not self._has_left:
            self._subscription.start(start, self._began)
        self._catch_up()

    def _began(self, error: BrokerError | None) -> None:
        if error is not None:
            self._subscription.ended()

    def _stepped_down(self) -> None:
        self._is_changing = False
        if not self._has_left:
            self._rosters.set_holding(self.seat, False)
            self._runtime.run(self._catch_up)

    def _after_stored_offsets(self, action: Callable[[], None]) -> None:
        """The next consumer asks where this one stopped, so the stream must know by then."""
        self._subscription.stream.query_offset(self.seat.entry.group, lambda _: action())
