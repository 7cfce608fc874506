# These tests have their own file, since simulating a day at the others' interval is slow.

rule_files: [../rules.yml]
evaluation_interval: 5m

tests:
  - name: silence fires only where yesterday had traffic
    interval: 5m
    input_series:
      - series: weir_capture_accepted_events_total{job="weir", instance="a", source="segment"}
        values: 0+100x294 29400x10
      # After a restart, a source has no series until its first event.
      - series: weir_capture_accepted_events_total{job="weir-restarted", instance="b", source="segment"}
        values: 0+100x294 stale
      # Traffic has moved to another node.
      - series: weir_capture_accepted_events_total{job="weir-moved", instance="c", source="segment"}
        values: 0+100x294 29400x10
      - series: weir_capture_accepted_events_total{job="weir-moved", instance="d", source="segment"}
        values: _x290 0+100x14
      - series: weir_capture_accepted_events_total{job="weir-sparse", instance="e", source="segment"}
        values: 0+5x294 1470x10
      - series: weir_capture_accepted_events_total{job="weir", instance="a", source="import"}
        values: 0+1000x20 20000x284
    alert_rule_test:
      - { eval_time: 24h40m, alertname: WeirNothingArrives, exp_alerts: [] }
      - eval_time: 25h
        alertname: WeirNothingArrives
        exp_alerts:
          - exp_labels: { job: weir, severity: critical, source: segment }
            exp_annotations:
              summary: No segment event has arrived for 15 min, unlike at this time yesterday.
              runbook: docs/runbook.md#weirnothingarrives
          - exp_labels: { job: weir-restarted, severity: critical, source: segment }
            exp_annotations:
              summary: No segment event has arrived for 15 min, unlike at this time yesterday.
              runbook: docs/runbook.md#weirnothingarrives
