"""RabbitMQ's stream protocol. `connection.py` joins the parts of one connection."""
