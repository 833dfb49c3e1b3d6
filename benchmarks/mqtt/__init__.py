"""MQTT beside RabbitMQ and Mosquitto."""
