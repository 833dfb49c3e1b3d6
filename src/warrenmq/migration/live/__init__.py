"""A live migration: one vhost runs on two brokers as if on one, while its clients move over.

Both sides have every queue, with the same bindings (`twins`). So a message is routed once, where
it is published, and all that is left is to carry it to where its queue is consumed (`direction`).
All state is in the brokers, so the command may end at any moment and be run again.
"""
