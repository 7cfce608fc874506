# promtool test rules deploy/prometheus/tests/*

rule_files: [../rules.yml]
evaluation_interval: 30s

tests:
  - name: a healthy idle Weir raises nothing, with canaries or without
    interval: 1m
    input_series:
      - series: up{job="weir", instance="a"}
        values: 1x90
      - series: weir_health{job="weir", instance="a", state="ok"}
        values: 1x90
      - series: weir_problems{job="weir", instance="a", alert="stalled"}
        values: 0x90
      - series: weir_problems{job="weir", instance="a", alert="lagging"}
        values: 0x90
      - series: weir_checks_total{job="weir", instance="a", checker="health"}
        values: 0+60x90
      - series: weir_accounting_events{job="weir", instance="a", term="unexplained"}
        values: 0x90
      - series: weir_accounting_events{job="weir", instance="a", term="stored"}
        values: 500x90
      - series: weir_audit_checked_records_total{job="weir", instance="a"}
        values: 0x90
      - series: weir_capture_refused_requests_total{job="weir", instance="a", reason="log_full"}
        values: 0x90
      - series: weir_capture_refused_requests_total{job="weir", instance="a", reason="unknown_key"}
        values: 3x90
      - series: weir_capture_accepted_events_total{job="weir", instance="a", source="segment"}
        values: 500x90
      - series: weir_partition_lag_seconds{job="weir", instance="a", topic="events", partition="0"}
        values: 0x90
      - series: weir_partition_committed{job="weir", instance="a", topic="events", partition="0"}
        values: 0+12x90
      - series: weir_partition_freshness_seconds{job="weir", instance="a", topic="events", partition="0"}
        values: 4x90
      - series: weir_pipeline_written_records_total{job="weir", instance="a"}
        values: 0+12x90
      - series: weir_pipeline_order_checks_total{job="weir", instance="a"}
        values: 0+12x90
      - series: weir_kafka_commits_total{job="weir", instance="a"}
        values: 0+12x90
      - series: weir_kafka_commit_checks_total{job="weir", instance="a"}
        values: 0+12x90
      - series: weir_kafka_queue_checks_total{job="weir", instance="a"}
        values: 0+12x90
      # Without.
      - series: weir_partition_committed{job="weir-2", instance="b", topic="events", partition="0"}
        values: 500x90
      - series: weir_partition_lag_seconds{job="weir-2", instance="b", topic="events", partition="0"}
        values: 0x90
      - series: weir_pipeline_written_records_total{job="weir-2", instance="b"}
        values: 500x90
      - series: weir_pipeline_order_checks_total{job="weir-2", instance="b"}
        values: 500x90
      - series: weir_kafka_commits_total{job="weir-2", instance="b"}
        values: 500x90
      - series: weir_kafka_commit_checks_total{job="weir-2", instance="b"}
        values: 500x90
      - series: weir_kafka_queue_checks_total{job="weir-2", instance="b"}
        values: 500x90
    promql_expr_test:
      - { eval_time: 90m, expr: "count_over_time(ALERTS{alertstate='firing'}[90m])", exp_samples: [] }

  - name: a problem fires once for all nodes, with its severity
    interval: 1m
    input_series:
      - series: weir_problems{job="weir", instance="a", alert="stalled"}
        values: 0 1x9 0x9
      - series: weir_problems{job="weir", instance="b", alert="stalled"}
        values: 0 1x9 0x9
      - series: weir_problems{job="weir", instance="a", alert="lagging"}
        values: 0 2x9 0x9
      - series: weir_problems{job="weir", instance="a", alert="of_a_later_release"}
        values: 0 1x9 0x9
    alert_rule_test:
      - { eval_time: 1m, alertname: WeirProblem, exp_alerts: [] }
      - eval_time: 2m
        alertname: WeirProblem
        exp_alerts:
          - exp_labels: { job: weir, severity: critical, alert: stalled }
            exp_annotations:
              summary: Weir reports stalled. Run `weir doctor`.
              runbook: docs/runbook.md#stalled
          - exp_labels: { job: weir, severity: warning, alert: lagging }
            exp_annotations:
              summary: Weir reports lagging. Run `weir doctor`.
              runbook: docs/runbook.md#lagging
          - exp_labels: { job: weir, severity: warning, alert: of_a_later_release }
            exp_annotations:
              summary: Weir reports of_a_later_release. Run `weir doctor`.
              runbook: docs/runbook.md#of_a_later_release
      - { eval_time: 14m, alertname: WeirProblem, exp_alerts: [] }

  - name: a problem of a minute outlasts it, and one of a single scrape does not fire
    interval: 15s
    input_series:
      - series: weir_problems{job="weir", instance="a", alert="rewound"}
        values: 0 1x3 0x20
      - series: weir_problems{job="weir", instance="a", alert="refusing"}
        values: 0 1x3 0x20
      - series: weir_problems{job="weir", instance="a", alert="cannot_check"}
        values: 0 0 1 0x20
      - series: weir_problems{job="weir", instance="a", alert="dependency_down"}
        values: 0 0 1 0x20
    alert_rule_test:
      - eval_time: 150s
        alertname: WeirProblem
        exp_alerts:
          - exp_labels: { job: weir, severity: warning, alert: rewound }
            exp_annotations:
              summary: Weir reports rewound. Run `weir doctor`.
              runbook: docs/runbook.md#rewound
          - exp_labels: { job: weir, severity: critical, alert: refusing }
            exp_annotations:
              summary: Weir reports refusing. Run `weir doctor`.
              runbook: docs/runbook.md#refusing

  - name: a second loss fires, and an old one does not
    interval: 1m
    input_series:
      - series: weir_accounting_events{job="weir", instance="a", term="unexplained"}
        values: 0x4 7x24 9x30
      - series: weir_accounting_events{job="weir", instance="b", term="unexplained"}
        values: 0x4 7x24 9x30
    alert_rule_test:
      - { eval_time: 18m, alertname: WeirLossGrowing, exp_alerts: [] }
      - { eval_time: 29m, alertname: WeirLossGrowing, exp_alerts: [] }
      - eval_time: 32m
        alertname: WeirLossGrowing
        exp_alerts:
          - exp_labels: { job: weir, severity: critical }
            exp_annotations:
              summary: More accepted events have gone missing, 9 in all.
              runbook: docs/runbook.md#weirlossgrowing
      - { eval_time: 50m, alertname: WeirLossGrowing, exp_alerts: [] }

  - name: a node that stays down fires, unlike a restart or another job
    interval: 30s
    input_series:
      - series: up{job="weir", instance="a"}
        values: 1 0x20
      - series: up{job="weir", instance="b"}
        values: 1x7 0 1x12
      - series: up{job="other", instance="c"}
        values: 0x20
    alert_rule_test:
      - { eval_time: 1m, alertname: WeirDown, exp_alerts: [] }
      - eval_time: 4m
        alertname: WeirDown
        exp_alerts:
          - exp_labels: { job: weir, severity: critical, instance: a }
            exp_annotations:
              summary: a cannot be scraped.
              runbook: docs/runbook.md#weirdown
      - { eval_time: 4m15s, alertname: WeirAbsent, exp_alerts: [] }

  - name: a target that is gone is missed
    interval: 1m
    input_series:
      - series: up{job="weir", instance="a"}
        values: 1x4 stale
      - series: weir_health{job="weir", instance="a", state="ok"}
        values: 1x4 stale
    alert_rule_test:
      - { eval_time: 6m, alertname: WeirAbsent, exp_alerts: [] }
      - eval_time: 8m
        alertname: WeirAbsent
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Prometheus has no metrics of Weir, so no other rule can fire.
              runbook: docs/runbook.md#weirabsent

  - name: so is one that answers and is not Weir
    interval: 1m
    input_series:
      - series: up{job="weir", instance="a"}
        values: 1x5
    alert_rule_test:
      - eval_time: 3m
        alertname: WeirAbsent
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Prometheus has no metrics of Weir, so no other rule can fire.
              runbook: docs/runbook.md#weirabsent

  - name: a checker that stops on one node fires, and a restart does not
    interval: 1m
    input_series:
      - series: weir_checks_total{job="weir", instance="a", checker="audit"}
        values: 0+6x5 30x15
      - series: weir_checks_total{job="weir", instance="a", checker="health"}
        values: 0+60x20
      - series: weir_checks_total{job="weir", instance="b", checker="audit"}
        values: 900+6x9 0+6x10
    alert_rule_test:
      - { eval_time: 9m, alertname: WeirChecksStopped, exp_alerts: [] }
      - eval_time: 12m
        alertname: WeirChecksStopped
        exp_alerts:
          - exp_labels: { job: weir, severity: critical, instance: a, checker: audit }
            exp_annotations:
              summary: The checker audit on a has finished no round in 5 min.
              runbook: docs/runbook.md#weirchecksstopped

  - name: each guard fires on the node where work goes unchecked
    interval: 1m
    input_series:
      - series: weir_pipeline_written_records_total{job="weir", instance="a"}
        values: 0+9x20
      - series: weir_pipeline_written_records_total{job="weir", instance="b"}
        values: 0+9x20
      - series: weir_pipeline_order_checks_total{job="weir", instance="a"}
        values: 5x20
      - series: weir_pipeline_order_checks_total{job="weir", instance="b"}
        values: 0+9x20
      - series: weir_kafka_commits_total{job="weir", instance="a"}
        values: 0+9x20
      - series: weir_kafka_commits_total{job="weir", instance="b"}
        values: 0+9x20
      - series: weir_kafka_commit_checks_total{job="weir", instance="a"}
        values: 0+9x20
      - series: weir_kafka_commit_checks_total{job="weir", instance="b"}
        values: 5x20
      - series: weir_kafka_queue_checks_total{job="weir", instance="a"}
        values: 5x20
      - series: weir_kafka_queue_checks_total{job="weir", instance="b"}
        values: 0+9x20
      - series: weir_accounting_events{job="weir", instance="a", term="stored"}
        values: 0+9x20
      - series: weir_audit_checked_records_total{job="weir", instance="a"}
        values: 5x20
    alert_rule_test:
      - { eval_time: 9m, alertname: WeirGuardIdle, exp_alerts: [] }
      - eval_time: 12m
        alertname: WeirGuardIdle
        exp_alerts:
          - exp_labels: { job: weir, severity: warning, guard: order, instance: a }
            exp_annotations:
              summary: Events move, and this guard checks none.
              runbook: docs/runbook.md#weirguardidle
          - exp_labels: { job: weir, severity: warning, guard: commits, instance: b }
            exp_annotations:
              summary: Events move, and this guard checks none.
              runbook: docs/runbook.md#weirguardidle
          - exp_labels: { job: weir, severity: warning, guard: queue, instance: a }
            exp_annotations:
              summary: Events move, and this guard checks none.
              runbook: docs/runbook.md#weirguardidle
          - exp_labels: { job: weir, severity: warning, guard: audit }
            exp_annotations:
              summary: Events move, and this guard checks none.
              runbook: docs/runbook.md#weirguardidle

  - name: one node that audits is enough
    interval: 1m
    input_series:
      - series: weir_accounting_events{job="weir", instance="a", term="stored"}
        values: 0+9x20
      - series: weir_accounting_events{job="weir", instance="b", term="stored"}
        values: 0+9x20
      - series: weir_audit_checked_records_total{job="weir", instance="a"}
        values: 0x20
      - series: weir_audit_checked_records_total{job="weir", instance="b"}
        values: 0+9x20
    alert_rule_test:
      - { eval_time: 20m, alertname: WeirGuardIdle, exp_alerts: [] }

  - name: commits that stop fire, whatever the verdict
    interval: 1m
    input_series:
      # Every figure is frozen at a healthy value, on both nodes.
      - series: weir_partition_committed{job="weir", instance="a", topic="events", partition="0"}
        values: 0+9x3 27x10
      - series: weir_partition_freshness_seconds{job="weir", instance="a", topic="events", partition="0"}
        values: 2x14
      - series: weir_partition_committed{job="weir", instance="b", topic="events", partition="0"}
        values: 0+9x3 27x10
      - series: weir_partition_freshness_seconds{job="weir", instance="b", topic="events", partition="0"}
        values: 2x14
      - series: weir_partition_committed{job="weir", instance="a", topic="events", partition="1"}
        values: 0+9x14
      - series: weir_partition_freshness_seconds{job="weir", instance="a", topic="events", partition="1"}
        values: 2x14
      # No canaries, and events wait.
      - series: weir_partition_committed{job="weir", instance="a", topic="historical", partition="0"}
        values: 0+9x3 27x10
      - series: weir_partition_lag_seconds{job="weir", instance="a", topic="historical", partition="0"}
        values: 0x3 60+60x10
      # One node has lost sight of commits that do move.
      - series: weir_partition_committed{job="weir", instance="a", topic="overflow", partition="0"}
        values: 5x14
      - series: weir_partition_freshness_seconds{job="weir", instance="a", topic="overflow", partition="0"}
        values: 2x14
      - series: weir_partition_committed{job="weir", instance="b", topic="overflow", partition="0"}
        values: 5+9x14
      - series: weir_partition_freshness_seconds{job="weir", instance="b", topic="overflow", partition="0"}
        values: 2x14
      # A planned wait.
      - series: weir_partition_committed{job="weir", instance="a", topic="retry-5.shop", partition="0"}
        values: 5x14
      - series: weir_partition_lag_seconds{job="weir", instance="a", topic="retry-5.shop", partition="0"}
        values: 0+60x14
    alert_rule_test:
      - { eval_time: 8m, alertname: WeirCommitsStopped, exp_alerts: [] }
      - eval_time: 11m
        alertname: WeirCommitsStopped
        exp_alerts:
          - exp_labels: { job: weir, severity: critical, topic: events }
            exp_annotations:
              summary: Commits of events have not moved for 5 min, on 1 of its partitions.
              runbook: docs/runbook.md#weircommitsstopped
          - exp_labels: { job: weir, severity: critical, topic: historical }
            exp_annotations:
              summary: Commits of historical have not moved for 5 min, on 1 of its partitions.
              runbook: docs/runbook.md#weircommitsstopped

  - name: one stale partition of live events fires, and a backlog of imports does not
    interval: 1m
    input_series:
      - series: weir_partition_freshness_seconds{job="weir", instance="a", topic="events.shop", partition="0"}
        values: 0+60x10
      - series: weir_partition_freshness_seconds{job="weir", instance="a", topic="events.shop", partition="1"}
        values: 3x10
      - series: weir_partition_freshness_seconds{job="weir", instance="a", topic="events", partition="0"}
        values: 290x10
      - series: weir_partition_freshness_seconds{job="weir", instance="a", topic="historical", partition="0"}
        values: 0+60x10
    alert_rule_test:
      - { eval_time: 7m, alertname: WeirStale, exp_alerts: [] }
      - eval_time: 10m
        alertname: WeirStale
        exp_alerts:
          - exp_labels: { job: weir, severity: critical, topic: events.shop }
            exp_annotations:
              summary: What can be read of events.shop is 10m 0s old.
              runbook: docs/runbook.md#weirstale

  - name: one 503 fires at once, and bad requests only if they keep coming
    interval: 1m
    input_series:
      - series: weir_capture_refused_requests_total{job="weir", instance="a", reason="log_unavailable"}
        values: 0 0 1x30
      - series: weir_capture_refused_requests_total{job="weir", instance="b", reason="log_unavailable"}
        values: 0x30
      - series: weir_capture_refused_requests_total{job="weir", instance="a", reason="revoked_key"}
        values: 0+1x30
      - series: weir_capture_refused_requests_total{job="weir", instance="a", reason="unserved_route"}
        values: 0x9 40x20
      - series: weir_capture_refused_requests_total{job="weir", instance="a", reason="log_full"}
        values: 0x9 1+1x20
    alert_rule_test:
      - { eval_time: 1m, alertname: WeirUnavailable, exp_alerts: [] }
      - eval_time: 2m
        alertname: WeirUnavailable
        exp_alerts:
          - exp_labels: { job: weir, severity: warning, reason: log_unavailable }
            exp_annotations:
              summary: Capture has answered 503 (log_unavailable).
              runbook: docs/runbook.md#weirunavailable
      - { eval_time: 8m, alertname: WeirUnavailable, exp_alerts: [] }
      - { eval_time: 14m, alertname: WeirBadRequests, exp_alerts: [] }
      - eval_time: 28m
        alertname: WeirBadRequests
        exp_alerts:
          - exp_labels: { job: weir, severity: warning, reason: revoked_key }
            exp_annotations:
              summary: A sender keeps being refused (revoked_key).
              runbook: docs/runbook.md#weirbadrequests
