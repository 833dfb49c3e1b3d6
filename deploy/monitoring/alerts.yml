# Alerts for Prometheus, on each node's /metrics. Only the first rule relies on the job's name.
groups:
  - name: warrenmq-cluster
    rules:
      - alert: WarrenMQNodeDown
        expr: up{job="warrenmq"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down, or is still waiting for its cluster"
          description: Its unmirrored queues are unavailable. Its log says whom it waits for.
      - alert: WarrenMQPeersUnreachable
        expr: rabbitmq_unreachable_cluster_peers_count > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $value }} of its peers"
          description: warrenctl cluster_status names them. Forget a node that is gone for good.
      - alert: WarrenMQNoMajority
        expr: warrenmq_metadata_can_commit == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not reach a majority of the voters"
          description: Nothing can be declared through it, and its queues cannot fail over.
      - alert: WarrenMQMirrorsOutOfSync
        expr: sum without (core, vhost, queue, partition) (warrenmq_queue_unsynchronised_mirrors) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} mirrors of the queues on {{ $labels.instance }} are out of sync"
          description: Those queues survive fewer failures than their policy intends.

  - name: warrenmq-resources
    rules:
      - alert: WarrenMQMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is at its memory limit"
          description: Publishers are blocked on every node until it clears.
      - alert: WarrenMQDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is low on disk space"
          description: Publishers are blocked on every node. Consume, purge, or grow the disk.
      - alert: WarrenMQFileDescriptorAlarm
        expr: rabbitmq_alarms_file_descriptor_limit == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is out of file descriptors"
          description: It refuses new clients. Raise its limit, or find who leaks connections.
      - alert: WarrenMQMemoryHigh
        expr: rabbitmq_process_resident_memory_bytes / rabbitmq_resident_memory_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of its memory limit"
          description: At the limit, publishers are blocked on every node.
      - alert: WarrenMQDiskFilling
        expr: >-
          predict_linear(rabbitmq_disk_space_available_bytes[1h], 4 * 3600)
          < rabbitmq_disk_space_available_limit_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will be low on disk space within four hours"
          description: That is at the last hour's rate. Look for a queue that grows.
      - alert: WarrenMQFileDescriptorsHigh
        expr: rabbitmq_process_open_fds / rabbitmq_process_max_fds > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors"
          description: When nearly all are in use, it refuses new clients.
      - alert: WarrenMQEventLoopStalls
        expr: >-
          increase(warrenmq_event_loop_lag_seconds_count[5m])
          - ignoring (le) increase(warrenmq_event_loop_lag_seconds_bucket{le="0.25"}[5m]) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps pausing for over 250 ms"
          description: All its clients wait each time. Its log names the causes.
      - alert: WarrenMQSlowDisk
        expr: rate(warrenmq_fsync_seconds_total[5m]) / rate(warrenmq_fsyncs_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "An fsync takes {{ $value | humanizeDuration }} on {{ $labels.instance }}"
          description: Confirms of persistent messages wait for it, in every queue that has a copy there.
      - alert: WarrenMQInternalError
        expr: increase(warrenmq_contained_faults_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has survived an internal error"
          description: Its log has the traceback, which is a bug in WarrenMQ.

  - name: warrenmq-messages
    rules:
      - alert: WarrenMQUnroutableMessages
        expr: rate(rabbitmq_global_messages_unroutable_dropped_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops messages that match no queue"
          description: A binding may be missing. An alternate exchange would keep them.
      - alert: WarrenMQDeadLettersStuck
        expr: sum without (core, vhost, queue, partition) (warrenmq_queue_messages_dlx) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} dead letters on {{ $labels.instance }} await their target"
          description: The target queue is full, down or missing. warrenctl list_queues name messages_dlx says whose they are.
      # This one needs /metrics/detailed?family=queue_coarse_metrics&family=queue_consumer_count.
      # It goes by queue, so that it lasts through a failover and counts all partitions.
      - alert: WarrenMQQueueHasNoConsumer
        expr: >-
          sum without (instance, pod, core, partition) (rabbitmq_detailed_queue_messages_ready) > 0
          and sum without (instance, pod, core, partition) (rabbitmq_detailed_queue_consumers) == 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} messages wait in {{ $labels.queue }} of {{ $labels.vhost }}, which has no consumer"
          description: Silence this for queues that are meant to hold messages.
