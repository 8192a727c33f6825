# For `promtool test rules`. In the job `well` nothing may fire.
rule_files: [../../../packaging/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'drover_leader{job="well",instance="a"}', values: 1x180}
      - {series: 'drover_leader{job="well",instance="b"}', values: 0x180}
      - {series: 'drover_store_up{job="well"}', values: 1x180}
      - {series: 'drover_rollout_state{job="well",state="paused"}', values: 1x180}
      - {series: 'drover_rollout_fault{job="well"}', values: 0x180}
      - {series: 'drover_rollout_blocked_timestamp_seconds{job="well"}', values: 0+60x180}
      - {series: 'drover_kubernetes_failing{job="well"}', values: 0x115 1x65}
      - {series: 'drover_nodes_certificate_overdue{job="well"}', values: 0x180}
      - {series: 'drover_node_failed_timestamp_seconds{job="well",node="a"}', values: 0x180}
      - {series: 'drover_node_offline_timestamp_seconds{job="well",node="a"}', values: _x115 6900x65}
      - {series: 'drover_node_drifted{job="well",node="a"}', values: _x90 1x90}
      - {series: 'drover_certificate_expiry_timestamp_seconds{job="well",kind="agent"}', values: 10000x180}
      - {series: 'drover_snapshot_interval_seconds{job="well"}', values: 5400x180}
      - {series: 'drover_snapshot_timestamp_seconds{job="well"}', values: 0x180}

      - {series: 'drover_leader{job="headless"}', values: 0x180}
      - {series: 'drover_leader{job="gone"}', values: 1x60}
      - {series: 'drover_kubernetes_failing{job="failing"}', values: 1x180}
      - {series: 'drover_nodes_certificate_overdue{job="overdue"}', values: 1x180}
      - {series: 'drover_rollout_blocked_timestamp_seconds{job="blocked"}', values: 60x180}
      - {series: 'drover_rollout_state{job="paused",state="paused"}', values: 1x180}
      - {series: 'drover_rollout_fault{job="paused"}', values: 1x180}
      - {series: 'drover_store_up{job="full"}', values: 0x180}
      - {series: 'drover_rollout_state{job="ill",state="rolled-back"}', values: 1x180}
      - {series: 'drover_rollout_fault{job="ill"}', values: 1x180}
      - {series: 'drover_node_failed_timestamp_seconds{job="ill",node="a"}', values: 7000x180}
      - {series: 'drover_node_offline_timestamp_seconds{job="ill",node="a"}', values: 60x180}
      - {series: 'drover_node_drifted{job="ill",node="a"}', values: 1x180}
      - {series: 'drover_certificate_expiry_timestamp_seconds{job="ill",kind="control-plane"}', values: 800000x180}
      - {series: 'drover_snapshot_interval_seconds{job="ill"}', values: 1800x180}
      - {series: 'drover_snapshot_timestamp_seconds{job="ill"}', values: 0x180}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="DroverHasNoLeader",job="headless"}', value: 1}
          - {labels: '{alertname="DroverHasNoLeader",job="gone"}', value: 1}
          - {labels: '{alertname="DroverRolloutStuck",job="failing"}', value: 1}
          - {labels: '{alertname="DroverCertificateExpiring",job="overdue"}', value: 1}
          - {labels: '{alertname="DroverRolloutStuck",job="blocked"}', value: 1}
          - {labels: '{alertname="DroverRolloutStuck",job="paused"}', value: 1}
          - {labels: '{alertname="DroverRolloutStuck",job="full"}', value: 1}
          - {labels: '{alertname="DroverChangeReverted",job="ill"}', value: 1}
          - {labels: '{alertname="DroverRolloutRolledBack",job="ill"}', value: 1}
          - {labels: '{alertname="DroverNodeOffline",job="ill"}', value: 1}
          - {labels: '{alertname="DroverNodeDrifted",job="ill"}', value: 1}
          - {labels: '{alertname="DroverCertificateExpiring",job="ill"}', value: 1}
          - {labels: '{alertname="DroverSnapshotMissed",job="ill"}', value: 1}
