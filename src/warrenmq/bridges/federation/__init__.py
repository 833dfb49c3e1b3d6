"""Federated exchanges and queues: the links that policies and upstreams ask for."""
