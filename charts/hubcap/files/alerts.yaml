# Prometheus rules for hubcap. docs/reference/metrics.md describes the metrics. A hub's replicas share `namespace` and `job`.
groups:
  - name: hubcap
    rules:
      - alert: HubcapAbsent
        expr: absent(hubcap_build_info)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No hubcap replica is ready and scraped.
          description: Nothing is deployed or repaired. A replica that is not ready says why in its log.
      - alert: HubcapNoLeader
        expr: max by (namespace, job) (hubcap_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} leads.
          description: The replicas cannot reach the hub's API server, or wait for another hub. Their logs say which.
      - alert: HubcapShardsUnserved
        expr: max by (namespace, job) (hubcap_shards) - sum by (namespace, job) (hubcap_shards_held) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} shards of {{ $labels.job }} have no replica."
          description: Nothing is deployed or repaired on their clusters. Look at the hub's Leases, and at the replicas' logs.
      - alert: HubcapLosingLeases
        expr: sum by (namespace, job) (increase(hubcap_lease_losses_total[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: Replicas of {{ $labels.job }} keep losing their Leases.
          description: The hub's API server is slow, or the replicas lack CPU. Each loss interrupts all their work.
      - alert: HubcapClustersUnreachable
        expr: sum by (namespace, job) (hubcap_connections{state="BackingOff"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} connections to clusters are down."
          description: Run `kubectl get clusterconnections -A -o wide` to see which, and why.
      - alert: HubcapAppsFailing
        expr: >-
          sum by (namespace, job, reason)
          (hubcap_apps{reason!~"Succeeded|Progressing|Paused|Deleting|WindowClosed|DependencyNotReady|DuplicateTarget|ClusterUnreachable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Apps fail with {{ $labels.reason }}."
          description: Run `kubectl get apps.hubcap.dev -A` to see which, and why.
      - alert: HubcapAppSetsFailing
        expr: >-
          sum by (namespace, job, reason)
          (hubcap_appsets{reason!~"Succeeded|Progressing|Paused|Deleting|WindowClosed|AwaitingApproval|TargetsFailed|RolloutPaused|RollingBack|RolledBack"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} AppSets are held up by {{ $labels.reason }}."
          description: Run `kubectl get appsets.hubcap.dev -A` to see which, and why.
      - alert: HubcapSecretSetsFailing
        expr: sum by (namespace, job, reason) (hubcap_secretsets{reason!~"Succeeded|Progressing|Deleting"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} SecretSets fail with {{ $labels.reason }}."
          description: Pods may soon fail to pull images. Run `kubectl get secretsets -A` to see which, and why.
      - alert: HubcapSuperseded
        expr: >-
          sum by (namespace, job) (hubcap_apps{reason="Superseded"}) > 0
          or sum by (namespace, job) (hubcap_secretsets{reason="Superseded"}) > 0
        labels: {severity: critical}
        annotations:
          summary: Another hub has taken over {{ $value }} resources of {{ $labels.job }}.
          description: This hub leaves them alone. Shut it down, or reclaim them with `hubcap sync --take-over`.
      - alert: HubcapRolloutStopped
        expr: sum by (namespace, job, phase) (hubcap_rollouts{phase=~"Paused|RollingBack|RolledBack"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} rollouts are {{ $labels.phase }} after failures."
          description: The AppSet's status lists the targets that have failed.
      - alert: HubcapPersistentDrift
        expr: sum by (namespace, job) (hubcap_apps_drifting{condition="PersistentDrift"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something keeps changing the objects of {{ $value }} Apps.
          description: The App's condition PersistentDrift names the object, the field and its manager.
      - alert: HubcapQueueBacklog
        expr: max by (namespace, job, queue) (min_over_time(hubcap_queue_depth[15m])) > 50
        labels: {severity: warning}
        annotations:
          summary: The queue of {{ $labels.queue }} has not emptied for 15 minutes.
          description: Tools wait for CPU or for a slow source. Requests and Events wait for a slow API server.
