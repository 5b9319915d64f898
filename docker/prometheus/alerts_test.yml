# promtool test rules alerts_test.yml
# Each case asks which alerts fire, so it also shows that the others stay silent.
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a healthy daemon, an idle one and a spare replica raise nothing
    interval: 30s
    input_series:
      - &flowing {series: 'stream_wkm_events_total{instance="a"}', values: 0+1000x60}
      - &ready {series: 'stream_wkm_ready{instance="a"}', values: 1x60}
      - &up {series: 'up{instance="a"}', values: 1x60}
      - {series: 'up{job="database", instance="another program"}', values: 0x60}
      - {series: 'stream_wkm_rejects_total{instance="a", reason="missing"}', values: 0+5x60}
      - {series: 'stream_wkm_kafka_lag{instance="a", partition="0"}', values: 500x60}
      - {series: 'stream_wkm_imbalance{instance="a"}', values: 1.2x60}
      - {series: 'stream_wkm_target_unreachable{instance="a"}', values: 0x60}
      - {series: 'stream_wkm_last_checkpoint_timestamp_seconds{instance="a"}', values: 0+30x60}
      - {series: 'stream_wkm_events_total{instance="idle"}', values: 7x60}
      - {series: 'stream_wkm_kafka_lag{instance="idle", partition="1"}', values: 0x60}
      - {series: 'stream_wkm_last_checkpoint_timestamp_seconds{instance="idle"}', values: 0x60}
      - {series: 'stream_wkm_events_total{instance="spare"}', values: 0x60}
      - {series: 'stream_wkm_kafka_owned_partitions{instance="spare"}', values: 0x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}

  - name: down, because none has ever answered
    interval: 30s
    input_series:
      - {series: 'up{job="stream-wkm", instance="a"}', values: 0x60}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="StreamWkmDown"}', value: 1}]

  - name: down under any job name, by failed scrapes or because a job's targets are gone
    interval: 30s
    input_series:
      - {series: 'up{job="pods", instance="a"}', values: 1x4 0x60}
      - {series: 'stream_wkm_ready{job="pods", instance="a", run="router"}', values: 1x4 stale}
      - {series: 'up{job="gone", instance="b"}', values: 1x4 stale}
      - {series: 'stream_wkm_ready{job="gone", instance="b"}', values: 1x4 stale}
      - {series: 'up{job="moved", instance="old"}', values: 1x4 stale}
      - {series: 'stream_wkm_ready{job="moved", instance="old"}', values: 1x4 stale}
      - {series: 'up{job="moved", instance="new"}', values: _x4 1x60}
      - {series: 'stream_wkm_ready{job="moved", instance="new"}', values: _x4 1x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - expr: count by (job) (ALERTS{alertname="StreamWkmDown", alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{job="pods"}', value: 1}, {labels: '{job="gone"}', value: 1}]

  - name: an uneven window, unless it was nearly empty
    interval: 30s
    input_series:
      - *ready
      - *up
      - {series: 'stream_wkm_window_imbalance{instance="a"}', values: 1.7x60}
      - {series: 'stream_wkm_window_events{instance="a"}', values: 20x60}
      - {series: 'stream_wkm_cluster_paused{instance="a", cluster="ada"}', values: 0x60}
      - {series: 'stream_wkm_cluster_paused{instance="a", cluster="ben"}', values: 0x60}
      - {series: 'stream_wkm_cluster_paused{instance="a", cluster="cy"}', values: 1x60}
      - {series: 'stream_wkm_window_imbalance{instance="night"}', values: 2x60}
      - {series: 'stream_wkm_window_events{instance="night"}', values: 3x60}
      - {series: 'stream_wkm_cluster_paused{instance="night", cluster="ada"}', values: 0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="StreamWkmWindowImbalanced"}', value: 1}]

  - name: many outliers, but not a few
    interval: 30s
    input_series:
      - *ready
      - *up
      - {series: 'stream_wkm_model_events{instance="a"}', values: 0+1000x60}
      - {series: 'stream_wkm_outliers_total{instance="a"}', values: 0+20x60}
      - {series: 'stream_wkm_model_events{instance="b"}', values: 0+1000x60}
      - {series: 'stream_wkm_outliers_total{instance="b"}', values: 0+5x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="StreamWkmOutliers"}', value: 1}]}

  - name: a refused reload
    interval: 30s
    input_series:
      - *ready
      - *up
      - {series: 'stream_wkm_reloads_total{instance="a", result="refused"}', values: 0x4 1x60}
      - {series: 'stream_wkm_reloads_total{instance="a", result="applied"}', values: 0+1x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: [{labels: '{alertname="StreamWkmReloadRefused"}', value: 1}]}
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: stalled with messages waiting, on a silent pipe, and cut off from the broker
    interval: 30s
    input_series:
      - *ready
      - *up
      - {series: 'stream_wkm_events_total{instance="a"}', values: 7x60}
      - {series: 'stream_wkm_kafka_lag{instance="a", partition="0"}', values: 10x60}
      - {series: 'stream_wkm_events_total{instance="pipe"}', values: 7x60}
      - {series: 'stream_wkm_ready{instance="cut-off"}', values: 0x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 8m, exp_samples: [{labels: '{alertname="StreamWkmStalled"}', value: 3}]}

  - name: lagging, summed over partitions
    interval: 30s
    input_series:
      - *ready
      - *up
      - *flowing
      - {series: 'stream_wkm_kafka_lag{instance="a", partition="0"}', values: 60000x60}
      - {series: 'stream_wkm_kafka_lag{instance="a", partition="1"}', values: 60000x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="StreamWkmLagging"}', value: 1}]}

  - name: imbalanced, or unable to meet a target
    interval: 30s
    input_series:
      - *ready
      - *up
      - {series: 'stream_wkm_imbalance{instance="a"}', values: 1.8x60}
      - {series: 'stream_wkm_imbalance{instance="b"}', values: 1.3x60}
      - {series: 'stream_wkm_target_unreachable{instance="b"}', values: 1x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 16m, exp_samples: [{labels: '{alertname="StreamWkmImbalanced"}', value: 2}]}

  - name: rejecting, summed over reasons
    interval: 30s
    input_series:
      - *ready
      - *up
      - *flowing
      - {series: 'stream_wkm_rejects_total{instance="a", reason="missing"}', values: 0+7x60}
      - {series: 'stream_wkm_rejects_total{instance="a", reason="malformed"}', values: 0+7x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="StreamWkmRejecting"}', value: 1}]}

  - name: checkpoint stale
    interval: 30s
    input_series:
      - *ready
      - *up
      - *flowing
      - {series: 'stream_wkm_last_checkpoint_timestamp_seconds{instance="a"}', values: 0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="StreamWkmCheckpointStale"}', value: 1}]
