groups:
  - name: stream-wkm
    rules:
      # Targets are known by the metrics that they gave in the last day, whatever their job is called.
      # In turn: one fails its scrapes; a job has lost all its targets; none has been heard from at all.
      - alert: StreamWkmDown
        expr: >
          up == 0 and on (job, instance) last_over_time(stream_wkm_ready[1d])
          or group by (job) (last_over_time(stream_wkm_ready[1d])) unless on (job) up
          or absent_over_time(stream_wkm_ready[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: stream-wkm does not answer. Read its log and exit code.

      # On Kafka, a process with no lag or no partitions is idle, not stalled.
      - alert: StreamWkmStalled
        expr: >
          stream_wkm_ready == 0
          or (
            rate(stream_wkm_events_total[2m]) == 0
            unless sum without (partition) (stream_wkm_kafka_lag) == 0
            unless stream_wkm_kafka_owned_partitions == 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No event is being labelled. Check the input, the broker and the reader of the output.

      - alert: StreamWkmLagging
        expr: sum without (partition) (stream_wkm_kafka_lag) > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 100,000 messages wait. Use the fast Kafka client, or add replicas.

      - alert: StreamWkmImbalanced
        expr: stream_wkm_imbalance > 1.5 or stream_wkm_imbalance and stream_wkm_target_unreachable == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A cluster stays far over its target. Use exact balance or max_load, or check the weights.

      # A window with under 10 events a cluster cannot be even.
      - alert: StreamWkmWindowImbalanced
        expr: >
          stream_wkm_window_imbalance > 1.5
          and stream_wkm_window_events >= 10 * count without (cluster) (stream_wkm_cluster_paused == 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: In the last window a cluster got far over its share. Use exact balance or max_load.

      - alert: StreamWkmOutliers
        expr: increase(stream_wkm_outliers_total[15m]) / (delta(stream_wkm_model_events[15m]) >= 100) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of events are outliers. Look for stand-ins such as -9999, or a change of units.

      - alert: StreamWkmReloadRefused
        expr: increase(stream_wkm_reloads_total{result="refused"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A reload was refused, so the daemon runs on its old settings. Its log says why.

      - alert: StreamWkmRejecting
        expr: >
          sum without (reason) (rate(stream_wkm_rejects_total[5m]))
          / (sum without (reason) (rate(stream_wkm_rejects_total[5m])) + rate(stream_wkm_events_total[5m]))
          > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of events are rejected. The rejects log or dead-letter topic says why.

      # An idle process has nothing new to save.
      - alert: StreamWkmCheckpointStale
        expr: >
          time() - stream_wkm_last_checkpoint_timestamp_seconds > 300
          and rate(stream_wkm_events_total[2m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Events flow, but the last checkpoint is over 5 minutes old. Check the disk and the interval.
