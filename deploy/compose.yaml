# Three nodes, with AMQP on this machine's ports 5672 to 5674 and the web UI on 15672 to 15674:
#
#   export WARRENMQ_COOKIE=$(openssl rand -hex 24) WARRENMQ_PASSWORD=...
#   docker compose -f deploy/compose.yaml up --build
#
# It needs Compose 2.23.1 or later.
name: warrenmq

x-node: &node
  build: ..
  configs:
    - {source: nodes, target: /etc/rabbitmq/rabbitmq.conf}
  environment:
    RABBITMQ_ERLANG_COOKIE: ${WARRENMQ_COOKIE:?set it to a long random secret}
    RABBITMQ_DEFAULT_USER: admin
    RABBITMQ_DEFAULT_PASS: ${WARRENMQ_PASSWORD:?set it to the password for the user admin}
  init: true
  restart: unless-stopped
  stop_grace_period: 30s

configs:
  # With the whole list, a node that has lost its volume rejoins, and never founds a second cluster.
  nodes:
    content: |
      cluster_formation.classic_config.nodes.1 = rabbit@mq1
      cluster_formation.classic_config.nodes.2 = rabbit@mq2
      cluster_formation.classic_config.nodes.3 = rabbit@mq3

services:
  mq1:
    <<: *node
    hostname: mq1
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["mq1:/var/lib/warrenmq"]
  mq2:
    <<: *node
    hostname: mq2
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: ["mq2:/var/lib/warrenmq"]
  mq3:
    <<: *node
    hostname: mq3
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    volumes: ["mq3:/var/lib/warrenmq"]

volumes:
  mq1:
  mq2:
  mq3:
