apiVersion: v2
name: warrenmq
description: A clustered message broker that RabbitMQ's clients and tools use unchanged
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
