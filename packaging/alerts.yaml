# Prometheus rules for roused, scraped as the job "rouse".
groups:
  - name: rouse
    rules:
      - alert: RouseDown
        expr: up{job="rouse"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses the scraper's token."
      - alert: RouseRestarting
        expr: changes(process_start_time_seconds{job="rouse"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Its log has the cause."
      - alert: RouseRedisDown
        expr: rouse_redis_up == 0 or rouse_cluster_redis_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no Redis, so nothing parks for idleness."
      - alert: RouseNodeDown
        expr: rouse_cluster_nodes{status="down"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach a node, whose sandboxes get 503: rouse nodes."
      - alert: RouseEgressDown
        expr: rouse_egress_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Guests on {{ $labels.instance }} have no network."
      - alert: RouseDiskLow
        expr: rouse_disk_free_bytes < 2 * rouse_disk_reserve_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is close to its disk reserve. Remove sandboxes, snapshots or images."
      - alert: RouseDiskFull
        expr: rouse_disk_free_bytes < rouse_disk_reserve_bytes
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is into its disk reserve, and refuses new sandboxes and snapshots."
      - alert: RouseCapacityLow
        expr: rouse_reserved_memory_bytes / rouse_capacity_memory_bytes > 0.9 or rouse_reserved_cpus / rouse_capacity_cpus > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 90% of {{ $labels.instance }} is reserved, so wakes may be refused."
      - alert: RouseRequestsFailing
        # These outcomes are the server's fault, and not a caller's or an app's.
        expr: |
          sum without (outcome) (rate(rouse_router_requests_total{outcome=~"internal|unavailable|bootFailed|workspaceFull|diskFull|tooManyHeld"}[5m]))
            / sum without (outcome) (rate(rouse_router_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails over 1% of the requests to sandboxes."
      - alert: RouseOperationsFailing
        expr: sum without (status) (increase(rouse_operations_total{status="FAILED"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "Operations of the kind {{ $labels.kind }} keep failing on {{ $labels.instance }}. Its log has the cause."
      - alert: RouseWakesSlow
        expr: histogram_quantile(0.9, rate(rouse_wake_seconds_bucket{depth!="cold"}[10m])) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in ten {{ $labels.depth }} wakes on {{ $labels.instance }} takes over 2 s."
      - alert: RouseSandboxesFailed
        expr: rouse_sandboxes{status="FAILED"} > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has failed sandboxes: rouse list --status failed."
