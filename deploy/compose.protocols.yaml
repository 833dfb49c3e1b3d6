# Adds MQTT, STOMP and the stream protocol to the three nodes:
#
#   docker compose -f deploy/compose.yaml -f deploy/compose.protocols.yaml up --build
#
# MQTT is on this machine's ports 1883 to 1885, STOMP on 61613 to 61615, and streams on 5552 to 5554.
x-plugins: &plugins
  RABBITMQ_ENABLED_PLUGINS: rabbitmq_management,rabbitmq_mqtt,rabbitmq_stomp,rabbitmq_stream

x-node: &node
  configs:
    - {source: streams, target: /etc/rabbitmq/conf.d/streams.conf}

configs:
  # A stream client is sent on to the node that has its stream, at the address that this one gives.
  streams:
    content: |
      stream.advertised_host = localhost
      stream.advertised_port = $$(STREAM_PORT)

services:
  mq1:
    <<: *node
    environment: {<<: *plugins, STREAM_PORT: "5552"}
    ports: ["127.0.0.1:1883:1883", "127.0.0.1:61613:61613", "127.0.0.1:5552:5552"]
  mq2:
    <<: *node
    environment: {<<: *plugins, STREAM_PORT: "5553"}
    ports: ["127.0.0.1:1884:1883", "127.0.0.1:61614:61613", "127.0.0.1:5553:5552"]
  mq3:
    <<: *node
    environment: {<<: *plugins, STREAM_PORT: "5554"}
    ports: ["127.0.0.1:1885:1883", "127.0.0.1:61615:61613", "127.0.0.1:5554:5552"]
