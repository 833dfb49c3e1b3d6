"""Awaits the requests of a `VhostSession`, as a bridge's local end does too."""

from warrenmq.client.local import authorized as authorized
from warrenmq.client.local import perform as perform
