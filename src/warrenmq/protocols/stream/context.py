"""What the parts of an open connection share."""

# Interpreted: it is on no message's path.

from collections import Counter
from dataclasses import dataclass

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.runtime import Runtime


@dataclass(eq=False)
class StreamContext:
    session: VhostSession
    # The connection's own scope: a fault in what runs under it closes only the connection.
    runtime: Runtime
    output: ClientOutput
    intake: Intake
    events: ClientEvents
    traffic: Traffic
    # The node's, by response code.
    error_counts: Counter[int]
