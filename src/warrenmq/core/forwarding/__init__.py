"""Forwarding between a client's node (`proxy`) and a queue's leader (`leader`), local or not."""
