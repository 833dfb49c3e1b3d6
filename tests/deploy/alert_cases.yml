# For `promtool test rules`. Each alert is quiet at first, and then fires for one series alone.
rule_files: [../../deploy/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="warrenmq",instance="bad"}', values: 0x60}
      - {series: 'up{job="warrenmq",instance="restarted"}', values: 1 0 0 1x60}
      - {series: 'up{job="other",instance="other"}', values: 0x60}
    alert_rule_test:
      - {alertname: WarrenMQNodeDown, eval_time: 4m}
      - alertname: WarrenMQNodeDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, job: warrenmq, severity: warning}
            exp_annotations:
              summary: bad is down, or is still waiting for its cluster
              description: Its unmirrored queues are unavailable. Its log says whom it waits for.

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_unreachable_cluster_peers_count{instance="bad"}', values: 2x60}
      - {series: 'rabbitmq_unreachable_cluster_peers_count{instance="good"}', values: 1 1 0x60}
    alert_rule_test:
      - {alertname: WarrenMQPeersUnreachable, eval_time: 4m}
      - alertname: WarrenMQPeersUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: bad cannot reach 2 of its peers
              description: warrenctl cluster_status names them. Forget a node that is gone for good.

  - interval: 1m
    input_series:
      - {series: 'warrenmq_metadata_can_commit{instance="bad"}', values: 0x60}
      - {series: 'warrenmq_metadata_can_commit{instance="good"}', values: 0 1x60}
    alert_rule_test:
      - {alertname: WarrenMQNoMajority, eval_time: 0m}
      - alertname: WarrenMQNoMajority
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad does not reach a majority of the voters
              description: Nothing can be declared through it, and its queues cannot fail over.

  - interval: 1m
    input_series:
      - {series: 'warrenmq_queue_unsynchronised_mirrors{instance="bad",vhost="/",queue="a"}', values: 1x60}
      - {series: 'warrenmq_queue_unsynchronised_mirrors{instance="bad",vhost="/",queue="b"}', values: 2x60}
      - {series: 'warrenmq_queue_unsynchronised_mirrors{instance="refilled"}', values: 4x10 0x50}
    alert_rule_test:
      - {alertname: WarrenMQMirrorsOutOfSync, eval_time: 14m}
      - alertname: WarrenMQMirrorsOutOfSync
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: 3 mirrors of the queues on bad are out of sync
              description: Those queues survive fewer failures than their policy intends.

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_alarms_memory_used_watermark{instance="bad"}', values: 1x60}
      - {series: 'rabbitmq_alarms_memory_used_watermark{instance="good"}', values: 1 0x60}
    alert_rule_test:
      - {alertname: WarrenMQMemoryAlarm, eval_time: 0m}
      - alertname: WarrenMQMemoryAlarm
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad is at its memory limit
              description: Publishers are blocked on every node until it clears.

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{instance="bad"}', values: 1x60}
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{instance="good"}', values: 1 0x60}
    alert_rule_test:
      - {alertname: WarrenMQDiskAlarm, eval_time: 0m}
      - alertname: WarrenMQDiskAlarm
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad is low on disk space
              description: Publishers are blocked on every node. Consume, purge, or grow the disk.

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_alarms_file_descriptor_limit{instance="bad"}', values: 1x60}
      - {series: 'rabbitmq_alarms_file_descriptor_limit{instance="good"}', values: 1 0x60}
    alert_rule_test:
      - {alertname: WarrenMQFileDescriptorAlarm, eval_time: 0m}
      - alertname: WarrenMQFileDescriptorAlarm
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad is out of file descriptors
              description: It refuses new clients. Raise its limit, or find who leaks connections.

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_process_resident_memory_bytes{instance="bad"}', values: 95x60}
      - {series: 'rabbitmq_process_resident_memory_bytes{instance="good"}', values: 85x60}
      - {series: 'rabbitmq_resident_memory_limit_bytes{instance="bad"}', values: 100x60}
      - {series: 'rabbitmq_resident_memory_limit_bytes{instance="good"}', values: 100x60}
    alert_rule_test:
      - {alertname: WarrenMQMemoryHigh, eval_time: 9m}
      - alertname: WarrenMQMemoryHigh
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: bad is at 95% of its memory limit
              description: At the limit, publishers are blocked on every node.

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_disk_space_available_bytes{instance="bad"}', values: 2000-10x60}
      - {series: 'rabbitmq_disk_space_available_bytes{instance="good"}', values: 2000-1x60}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{instance="bad"}', values: 100x60}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{instance="good"}', values: 100x60}
    alert_rule_test:
      - {alertname: WarrenMQDiskFilling, eval_time: 29m}
      - alertname: WarrenMQDiskFilling
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: bad will be low on disk space within four hours
              description: That is at the last hour's rate. Look for a queue that grows.

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_process_open_fds{instance="bad"}', values: 850x60}
      - {series: 'rabbitmq_process_open_fds{instance="good"}', values: 750x60}
      - {series: 'rabbitmq_process_max_fds{instance="bad"}', values: 1000x60}
      - {series: 'rabbitmq_process_max_fds{instance="good"}', values: 1000x60}
    alert_rule_test:
      - {alertname: WarrenMQFileDescriptorsHigh, eval_time: 9m}
      - alertname: WarrenMQFileDescriptorsHigh
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: bad uses 85% of its file descriptors
              description: When nearly all are in use, it refuses new clients.

  - interval: 1m
    input_series:
      - {series: 'warrenmq_event_loop_lag_seconds_count{instance="bad"}', values: 0+1200x60}
      - {series: 'warrenmq_event_loop_lag_seconds_bucket{instance="bad",le="0.25"}', values: 0+1190x60}
      - {series: 'warrenmq_event_loop_lag_seconds_count{instance="good"}', values: 0+1200x60}
      - {series: 'warrenmq_event_loop_lag_seconds_bucket{instance="good",le="0.25"}', values: 0+1200x60}
      - {series: 'warrenmq_event_loop_lag_seconds_bucket{instance="good",le="0.1"}', values: 0+1100x60}
    alert_rule_test:
      - {alertname: WarrenMQEventLoopStalls, eval_time: 9m}
      - alertname: WarrenMQEventLoopStalls
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: bad keeps pausing for over 250 ms
              description: All its clients wait each time. Its log names the causes.

  - interval: 1m
    input_series:
      - {series: 'warrenmq_fsync_seconds_total{instance="bad"}', values: 0+25x60}
      - {series: 'warrenmq_fsyncs_total{instance="bad"}', values: 0+100x60}
      - {series: 'warrenmq_fsync_seconds_total{instance="busy"}', values: 0+50x60}
      - {series: 'warrenmq_fsyncs_total{instance="busy"}', values: 0+9000x60}
      - {series: 'warrenmq_fsync_seconds_total{instance="idle"}', values: 7x60}
      - {series: 'warrenmq_fsyncs_total{instance="idle"}', values: 7x60}
    alert_rule_test:
      - {alertname: WarrenMQSlowDisk, eval_time: 9m}
      - alertname: WarrenMQSlowDisk
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: An fsync takes 250ms on bad
              description: Confirms of persistent messages wait for it, in every queue that has a copy there.

  - interval: 1m
    input_series:
      - {series: 'warrenmq_contained_faults_total{instance="bad"}', values: 0x5 1x60}
      - {series: 'warrenmq_contained_faults_total{instance="good"}', values: 3x3 0x60}
    alert_rule_test:
      - {alertname: WarrenMQInternalError, eval_time: 4m}
      - alertname: WarrenMQInternalError
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: bad has survived an internal error
              description: Its log has the traceback, which is a bug in WarrenMQ.

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_global_messages_unroutable_dropped_total{instance="bad"}', values: 0+5x60}
      - {series: 'rabbitmq_global_messages_unroutable_dropped_total{instance="good"}', values: 0 9x60}
    alert_rule_test:
      - {alertname: WarrenMQUnroutableMessages, eval_time: 14m}
      - alertname: WarrenMQUnroutableMessages
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: bad drops messages that match no queue
              description: A binding may be missing. An alternate exchange would keep them.

  - interval: 1m
    input_series:
      - {series: 'warrenmq_queue_messages_dlx{instance="bad"}', values: 3x60}
      - {series: 'warrenmq_queue_messages_dlx{instance="good"}', values: 3x10 0x50}
    alert_rule_test:
      - {alertname: WarrenMQDeadLettersStuck, eval_time: 29m}
      - alertname: WarrenMQDeadLettersStuck
        eval_time: 31m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: 3 dead letters on bad await their target
              description: The target queue is full, down or missing. warrenctl list_queues name messages_dlx says whose they are.

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_detailed_queue_messages_ready{instance="a",vhost="/",queue="left"}', values: 7x15 stale}
      - {series: 'rabbitmq_detailed_queue_consumers{instance="a",vhost="/",queue="left"}', values: 0x15 stale}
      - {series: 'rabbitmq_detailed_queue_messages_ready{instance="b",vhost="/",queue="left"}', values: _x16 7x40}
      - {series: 'rabbitmq_detailed_queue_consumers{instance="b",vhost="/",queue="left"}', values: _x16 0x40}
      - {series: 'rabbitmq_detailed_queue_consumers{instance="a",vhost="/",queue="split",partition="0"}', values: 2x60}
      - {series: 'rabbitmq_detailed_queue_messages_ready{instance="b",vhost="/",queue="split",partition="1"}', values: 9x60}
      - {series: 'rabbitmq_detailed_queue_consumers{instance="b",vhost="/",queue="split",partition="1"}', values: 0x60}
    alert_rule_test:
      - {alertname: WarrenMQQueueHasNoConsumer, eval_time: 29m}
      - alertname: WarrenMQQueueHasNoConsumer
        eval_time: 31m
        exp_alerts:
          - exp_labels: {vhost: /, queue: left, severity: info}
            exp_annotations:
              summary: 7 messages wait in left of /, which has no consumer
              description: Silence this for queues that are meant to hold messages.
