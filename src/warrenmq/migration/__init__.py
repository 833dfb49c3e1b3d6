"""`warrenmq migrate`: moves a running RabbitMQ's definitions and messages into a cluster."""
