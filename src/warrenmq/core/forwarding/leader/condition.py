"""What only a queue's leader knows of why the queue might not move."""

# Interpreted: only `why` asks.

from warrenmq.core.forwarding.leader.dispatcher import Dispatcher
from warrenmq.core.forwarding.leader.sessions import NodeSessions
from warrenmq.core.log.messages.index import NO_ID
from warrenmq.core.queues.ages import MessageAges
from warrenmq.core.queues.control import QueueCondition, QueueStatus
from warrenmq.core.queues.rules import QueueRules
from warrenmq.core.replication.leader import LogLeader


def condition_of(
    name: str,
    status: QueueStatus,
    leader: LogLeader,
    rules: QueueRules,
    sessions: NodeSessions,
    dispatcher: Dispatcher,
    ages: MessageAges,
) -> QueueCondition:
    """This reads at most one message, however many the queue holds."""
    requeues, requeued_id = rules.requeues.highest()
    deaths = 0
    oldest_id = leader.writer.oldest_id()
    if oldest_id != NO_ID and rules.settings.dead_letter_exchange is not None:
        deaths = rules.requeues.deaths_of(oldest_id, name)
    return QueueCondition(
        status=status,
        is_taking_over=sessions.awaits_reclaims,
        is_cut_off=not leader.may_deliver,
        is_handing_over=rules.consumers.is_handing_over(),
        laggards=leader.laggards(),
        stuck_dead_letters=dispatcher.dead_letter_sender.stuck(),
        requeues=requeues,
        requeued_age_ms=ages.of(requeued_id) if requeues else 0,
        deaths=deaths,
    )
