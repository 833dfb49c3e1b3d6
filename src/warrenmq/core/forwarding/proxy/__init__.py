"""The client's side of a queue: `QueueHandle`, and the proxy that talks to the leader."""
