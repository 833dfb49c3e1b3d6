"""Settings, from options, the environment and rabbitmq.conf."""
