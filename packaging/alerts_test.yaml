# Run by `promtool test rules`. Each alert is checked when it must be quiet, and when it must fire.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one missed scrape is not an outage
    interval: 1m
    input_series:
      - {series: 'up{job="rouse", instance="a"}', values: '1 0 1 1 0x5'}
    alert_rule_test:
      - {alertname: RouseDown, eval_time: 1m}
      - alertname: RouseDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: critical}
            exp_annotations: {summary: "a does not answer, or refuses the scraper's token."}
  - name: one restart is not a loop
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="rouse", instance="a"}', values: '1 2 2 3 4'}
    alert_rule_test:
      - {alertname: RouseRestarting, eval_time: 2m}
      - alertname: RouseRestarting
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: warning}
            exp_annotations: {summary: "a keeps restarting. Its log has the cause."}
  - name: Redis may be away for a moment
    interval: 1m
    input_series:
      - {series: 'rouse_redis_up{job="rouse", instance="a"}', values: '1 0x10'}
    alert_rule_test:
      - {alertname: RouseRedisDown, eval_time: 4m}
      - alertname: RouseRedisDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: warning}
            exp_annotations: {summary: "a has no Redis, so nothing parks for idleness."}
  - name: the egress daemon may restart
    interval: 1m
    input_series:
      - {series: 'rouse_egress_up{job="rouse", instance="a"}', values: '1 0x10'}
    alert_rule_test:
      - {alertname: RouseEgressDown, eval_time: 2m}
      - alertname: RouseEgressDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: critical}
            exp_annotations: {summary: "Guests on a have no network."}
  - name: a disk nears its reserve
    interval: 1m
    input_series:
      - {series: 'rouse_disk_free_bytes{job="rouse", instance="a"}', values: '30x10 15x10'}
      - {series: 'rouse_disk_reserve_bytes{job="rouse", instance="a"}', values: '10x20'}
    alert_rule_test:
      - {alertname: RouseDiskLow, eval_time: 10m}
      - alertname: RouseDiskLow
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: warning}
            exp_annotations: {summary: "a is close to its disk reserve. Remove sandboxes, snapshots or images."}
  - name: a disk enters its reserve
    interval: 1m
    input_series:
      - {series: 'rouse_disk_free_bytes{job="rouse", instance="a"}', values: '15x10 9x10'}
      - {series: 'rouse_disk_reserve_bytes{job="rouse", instance="a"}', values: '10x20'}
    alert_rule_test:
      - {alertname: RouseDiskFull, eval_time: 10m}
      - alertname: RouseDiskFull
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: critical}
            exp_annotations: {summary: "a is into its disk reserve, and refuses new sandboxes and snapshots."}
  - name: either resource can run out
    interval: 1m
    input_series:
      - {series: 'rouse_reserved_memory_bytes{job="rouse", instance="a"}', values: '1x40'}
      - {series: 'rouse_capacity_memory_bytes{job="rouse", instance="a"}', values: '10x40'}
      - {series: 'rouse_reserved_cpus{job="rouse", instance="a"}', values: '8x20 16x20'}
      - {series: 'rouse_capacity_cpus{job="rouse", instance="a"}', values: '16x40'}
    alert_rule_test:
      - {alertname: RouseCapacityLow, eval_time: 20m}
      - alertname: RouseCapacityLow
        eval_time: 38m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: warning}
            exp_annotations: {summary: "Over 90% of a is reserved, so wakes may be refused."}
  - name: callers' mistakes are not failures
    interval: 1m
    input_series:
      - {series: 'rouse_router_requests_total{job="rouse", instance="a", outcome="answered"}', values: '0+100x30'}
      - {series: 'rouse_router_requests_total{job="rouse", instance="a", outcome="unauthorized"}', values: '0+100x30'}
      - {series: 'rouse_router_requests_total{job="rouse", instance="a", outcome="workspaceFull"}', values: '0x15 10+10x15'}
    alert_rule_test:
      - {alertname: RouseRequestsFailing, eval_time: 15m}
      - alertname: RouseRequestsFailing
        eval_time: 28m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: critical}
            exp_annotations: {summary: "a fails over 1% of the requests to sandboxes."}
  - name: one failed operation is not a trend
    interval: 1m
    input_series:
      - {series: 'rouse_operations_total{job="rouse", instance="a", kind="park", status="SUCCEEDED"}', values: '0+50x20'}
      - {series: 'rouse_operations_total{job="rouse", instance="a", kind="park", status="FAILED"}', values: '0 1x9 2+1x9'}
    alert_rule_test:
      - {alertname: RouseOperationsFailing, eval_time: 10m}
      - alertname: RouseOperationsFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: warning, kind: park}
            exp_annotations: {summary: "Operations of the kind park keep failing on a. Its log has the cause."}
  - name: cold wakes may be slow
    interval: 1m
    input_series:
      - {series: 'rouse_wake_seconds_bucket{job="rouse", instance="a", depth="cold", le="1.024"}', values: '0x45'}
      - {series: 'rouse_wake_seconds_bucket{job="rouse", instance="a", depth="cold", le="4.096"}', values: '0+10x45'}
      - {series: 'rouse_wake_seconds_bucket{job="rouse", instance="a", depth="cold", le="+Inf"}', values: '0+10x45'}
      - {series: 'rouse_wake_seconds_bucket{job="rouse", instance="a", depth="memory", le="1.024"}', values: '0+10x15 150x29'}
      - {series: 'rouse_wake_seconds_bucket{job="rouse", instance="a", depth="memory", le="4.096"}', values: '0+10x45'}
      - {series: 'rouse_wake_seconds_bucket{job="rouse", instance="a", depth="memory", le="+Inf"}', values: '0+10x45'}
    alert_rule_test:
      - {alertname: RouseWakesSlow, eval_time: 15m}
      - alertname: RouseWakesSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: warning, depth: memory}
            exp_annotations: {summary: "One in ten memory wakes on a takes over 2 s."}
  - name: a sandbox stays failed
    interval: 1m
    input_series:
      - {series: 'rouse_sandboxes{job="rouse", instance="a", status="FAILED"}', values: '1x40'}
      - {series: 'rouse_sandboxes{job="rouse", instance="a", status="PARKED"}', values: '9x40'}
    alert_rule_test:
      - {alertname: RouseSandboxesFailed, eval_time: 20m}
      - alertname: RouseSandboxesFailed
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: info, status: FAILED}
            exp_annotations: {summary: "a has failed sandboxes: rouse list --status failed."}
  - name: a node stays away
    interval: 1m
    input_series:
      - {series: 'rouse_cluster_nodes{job="rouse", instance="a", status="down"}', values: '0 1 0 1x5'}
      - {series: 'rouse_cluster_nodes{job="rouse", instance="a", status="up"}', values: '2x8'}
    alert_rule_test:
      - {alertname: RouseNodeDown, eval_time: 3m}
      - alertname: RouseNodeDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: rouse, instance: a, severity: critical, status: down}
            exp_annotations: {summary: "a cannot reach a node, whose sandboxes get 503: rouse nodes."}
