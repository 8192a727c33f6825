# Alert rules for `drover serve --metrics-listen`. Scrape every coordinator of a cluster in one job.
groups:
  - name: drover
    rules:
      - alert: DroverHasNoLeader
        # The second line finds one cluster of several whose coordinators are all down.
        expr: >-
          max by (job) (drover_leader) == 0 or absent(drover_leader)
          or (max by (job) (max_over_time(drover_leader[1d])) unless max by (job) (drover_leader))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads. Nodes keep running, and nothing can be changed.
          action: Run `drover doctor`.

      - alert: DroverRolloutStuck
        expr: >-
          max by (job) (time() - drover_rollout_blocked_timestamp_seconds > 20 * 60
          or drover_rollout_state{state="paused"} == 1 and on (job) drover_rollout_fault == 1
          or drover_kubernetes_failing == 1 or drover_store_up == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A rollout cannot go on by itself.
          action: Run `drover status`, which says what it waits for.

      - alert: DroverChangeReverted
        expr: max by (job, node) (time() - drover_node_failed_timestamp_seconds) < 3600
        labels: {severity: warning}
        annotations:
          summary: A change failed on {{ $labels.node }} within the last hour.
          action: Run `drover explain {{ $labels.node }}`.

      # A failed gate or label turns a rollout back with no revert on any node.
      - alert: DroverRolloutRolledBack
        expr: >-
          max by (job) (drover_rollout_state{state=~"rolling-back|rolled-back"}) == 1
          and on (job) drover_rollout_fault == 1
        labels: {severity: info}
        annotations:
          summary: The newest revision failed, so the nodes do not have it.
          action: Run `drover history`, and apply a spec that works.

      - alert: DroverNodeOffline
        expr: max by (job, node) (drover_node_offline_timestamp_seconds)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent of {{ $labels.node }} is offline.
          action: Run `drover-agent status` there.

      - alert: DroverNodeDrifted
        expr: max by (job, node) (drover_node_drifted)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has lacked some of its settings for an hour."
          action: Run `drover explain {{ $labels.node }}`.

      # Drover renews a control plane's with 60 days to go.
      - alert: DroverCertificateExpiring
        expr: >-
          max by (job) (drover_certificate_expiry_timestamp_seconds{kind="control-plane"} - time() < 30 * 86400
          or drover_nodes_certificate_overdue > 0)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A certificate ends soon, and has not been renewed.
          action: Run `drover doctor`.

      - alert: DroverSnapshotMissed
        expr: max by (job) (time() - drover_snapshot_timestamp_seconds > drover_snapshot_interval_seconds)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A scheduled snapshot of etcd is an hour late.
          action: Run `drover status`, which says why.
