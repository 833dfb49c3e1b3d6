FROM python:3.11-bookworm AS build
COPY . /source
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libldap-dev libsasl2-dev \
    && python -m venv /opt/warrenmq \
    && /opt/warrenmq/bin/pip install --no-cache-dir '/source[ldap]' \
    && /opt/warrenmq/bin/warrenmq --version | grep compiled \
    && for name in rabbitmqctl rabbitmq-diagnostics rabbitmq-plugins rabbitmq-queues rabbitmq-streams rabbitmq-upgrade; do \
        ln -s warrenctl "/opt/warrenmq/bin/$name"; \
    done

FROM python:3.11-slim-bookworm
RUN groupadd --system --gid 999 warrenmq \
    && useradd --system --uid 999 --gid 999 --create-home --home-dir /var/lib/warrenmq warrenmq \
    && apt-get update \
    && apt-get install --yes --no-install-recommends etcd-server libldap-2.5-0 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/warrenmq /opt/warrenmq
ENV PATH=/opt/warrenmq/bin:$PATH RABBITMQ_MNESIA_BASE=/var/lib/warrenmq
# By number, or Kubernetes cannot tell that it is not root.
USER 999:999
VOLUME /var/lib/warrenmq
# AMQP, management, the cluster, and etcd between voters.
EXPOSE 5672 15672 25672 25772
# With their plugins: MQTT and STOMP, each also over WebSocket, and the stream protocol.
EXPOSE 1883 15675 61613 15674 5552
HEALTHCHECK --interval=15s --start-period=30s CMD ["rabbitmq-diagnostics", "-q", "check_running"]
CMD ["warrenmq", "server"]
