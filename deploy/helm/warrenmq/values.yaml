# docs/operating/kubernetes.md explains these.

image:
  # Required. Build the Dockerfile, and push it to a registry of yours.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Failover needs three. The pods that a lower number removes leave the cluster; 0 only stops them all.
replicaCount: 3
# Or OrderedReady, under which a pod counts as ready as soon as it is alive. It cannot be changed later.
podManagementPolicy: Parallel
# Or dns, or k8s. It matters only to a pod whose volume is empty.
peerDiscovery: classic_config
clusterDomain: cluster.local
fullnameOverride: ""

auth:
  # The administrator that a new cluster is given.
  username: admin
  # Each is made at random if empty, and kept from then on.
  password: ""
  cookie: ""
  # A Secret with the keys "password" and "cookie", in place of those two.
  # Needed wherever the chart is rendered away from the cluster, as Argo CD does.
  existingSecret: ""

tls:
  # A Secret with tls.crt and tls.key. It opens AMQP on 5671 and HTTPS on 15671.
  secretName: ""
  # Close 5672 and 15672.
  only: false
  # AMQP clients must show a certificate that is signed by the Secret's ca.crt.
  verifyClients: false

zone:
  # Where a pod learns its zone: nodeLabel (needs a ClusterRole that reads Nodes),
  # podLabel (where Kubernetes copies the label to pods), or none.
  source: nodeLabel
  label: topology.kubernetes.io/zone

# Pods are spread evenly over zones and machines. DoNotSchedule insists on it.
spread:
  zones: ScheduleAnyway
  machines: ScheduleAnyway

persistence:
  size: 10Gi
  # By default, the cluster's default class.
  storageClass: ""
  # Publishers are blocked below this much free space.
  diskFreeLimit: 1GB

# How many cores each pod uses, or auto to go by its CPU limit. Request as many below.
cores: 1

# Publishers are blocked at 0.4 of the memory limit.
resources:
  requests:
    cpu: "1"
    memory: 2Gi
  limits:
    memory: 2Gi

# The time that a pod has to hand its work over, or to move its queues away in a scale-down.
terminationGracePeriodSeconds: 300
podDisruptionBudget:
  enabled: true

service:
  type: ClusterIP
  annotations: {}

management:
  # Such as /mq. The probes follow it.
  pathPrefix: ""

metrics:
  # These need the Prometheus operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    # Also scrape each queue's length and consumers.
    perQueue: true
  # The text of a rule file: --set-file metrics.rules=deploy/monitoring/alerts.yml
  rules: ""
  # Labels by which your Prometheus selects both.
  labels: {}

# More lines of rabbitmq.conf, which override the chart's. A change restarts the pods, one at a time.
extraConfig: ""
# Such as rabbitmq_mqtt or rabbitmq_event_exchange.
extraPlugins: []
# The ports that those open, for the pods and their Service. Such as {mqtt: 1883}.
extraPorts: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 999
  runAsGroup: 999
  fsGroup: 999
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
containerSecurityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
