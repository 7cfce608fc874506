# `critical` is for a pager: events are being lost, have stopped, or cannot be seen.
# `warning` can wait for working hours.
#
# A job is one installation. All of its nodes report the same accounts, problems and partitions,
# so those are never summed. Group by `job` in Alertmanager, since one fault can raise several.

groups:
  - name: weir-problems
    rules:
      # Some problems last only a minute, which a notification could miss.
      - alert: WeirProblem
        expr: |
          max by (job, alert) (weir_problems{alert=~"stalled|wedged|consumer_failed|cannot_check|checker_stopped|unexplained|refusing|aging_out"}) > 0
        for: 30s
        keep_firing_for: 2m
        labels: { severity: critical }
        annotations: &problem
          summary: Weir reports {{ $labels.alert }}. Run `weir doctor`.
          runbook: docs/runbook.md#{{ $labels.alert }}

      # All others, so that a kind that a later release adds is passed on too.
      - alert: WeirProblem
        expr: |
          max by (job, alert) (weir_problems{alert!~"stalled|wedged|consumer_failed|cannot_check|checker_stopped|unexplained|refusing|aging_out"}) > 0
        for: 30s
        keep_firing_for: 2m
        labels: { severity: warning }
        annotations: *problem

      # A loss beyond repair keeps `unexplained` firing, and silencing it would hide the next loss.
      - alert: WeirLossGrowing
        expr: |
          max by (job) (weir_accounting_events{term="unexplained"})
          > (max by (job) (weir_accounting_events{term="unexplained"} offset 15m) > 0)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: More accepted events have gone missing, {{ $value }} in all.
          runbook: docs/runbook.md#weirlossgrowing

  # Alerts for what a dead or confused process cannot report itself.
  - name: weir-from-outside
    rules:
      - alert: WeirDown
        expr: up{job=~"weir.*"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          runbook: docs/runbook.md#weirdown

      # With several installations, repeat it with the name of each job.
      - alert: WeirAbsent
        expr: absent(weir_health{job=~"weir.*"}) unless on () up{job=~"weir.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus has no metrics of Weir, so no other rule can fire.
          runbook: docs/runbook.md#weirabsent

      - alert: WeirChecksStopped
        expr: increase(weir_checks_total[5m]) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The checker {{ $labels.checker }} on {{ $labels.instance }} has finished no round in 5 min.
          runbook: docs/runbook.md#weirchecksstopped

      # A count of violations that stays 0 means something only while its checks keep up with the work.
      - alert: WeirGuardIdle
        expr: |
          sum by (job, instance) (increase(weir_pipeline_written_records_total[5m])) > 0
          unless sum by (job, instance) (increase(weir_pipeline_order_checks_total[5m])) > 0
        for: 10m
        labels: { severity: warning, guard: order }
        annotations: &guard
          summary: Events move, and this guard checks none.
          runbook: docs/runbook.md#weirguardidle

      - alert: WeirGuardIdle
        expr: |
          sum by (job, instance) (increase(weir_kafka_commits_total[5m])) > 0
          unless sum by (job, instance) (increase(weir_kafka_commit_checks_total[5m])) > 0
        for: 10m
        labels: { severity: warning, guard: commits }
        annotations: *guard

      - alert: WeirGuardIdle
        expr: |
          sum by (job, instance) (increase(weir_kafka_commits_total[5m])) > 0
          unless sum by (job, instance) (increase(weir_kafka_queue_checks_total[5m])) > 0
        for: 10m
        labels: { severity: warning, guard: queue }
        annotations: *guard

      # One node audits for all, a partition at a time.
      - alert: WeirGuardIdle
        expr: |
          max by (job) (delta(weir_accounting_events{term="stored"}[1h])) > 0
          unless sum by (job) (increase(weir_audit_checked_records_total[1h])) > 0
        for: 10m
        labels: { severity: warning, guard: audit }
        annotations: *guard

      # Canaries move the commits of an idle partition. Without them, only waiting events must.
      # Events wait in the retry topics on purpose.
      - alert: WeirCommitsStopped
        expr: |
          count by (job, topic) (
            max by (job, topic, partition) (changes(weir_partition_committed{topic!~"retry-.*"}[5m])) == 0
            and on (job, topic, partition) (weir_partition_lag_seconds > 0 or weir_partition_freshness_seconds)
          )
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Commits of {{ $labels.topic }} have not moved for 5 min, on {{ $value }} of its partitions.
          runbook: docs/runbook.md#weircommitsstopped

      # Live events only. The other topics are there to take backlogs.
      - alert: WeirStale
        expr: max by (job, topic) (weir_partition_freshness_seconds{topic=~"events.*"}) > 300
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: What can be read of {{ $labels.topic }} is {{ $value | humanizeDuration }} old.
          runbook: docs/runbook.md#weirstale

  - name: weir-senders
    rules:
      # Also the bursts that are over before `refusing` fires.
      - alert: WeirUnavailable
        expr: |
          sum by (job, reason) (increase(weir_capture_refused_requests_total{reason=~"lane_full|log_full|log_unavailable|overloaded|too_many_connections"}[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Capture has answered 503 ({{ $labels.reason }}).
          runbook: docs/runbook.md#weirunavailable

      # A public address gets stray requests, so they must keep coming.
      - alert: WeirBadRequests
        expr: |
          sum by (job, reason) (increase(weir_capture_refused_requests_total{reason!~"blocked|stopping|upstream_unavailable|lane_full|log_full|log_unavailable|overloaded|too_many_connections"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A sender keeps being refused ({{ $labels.reason }}).
          runbook: docs/runbook.md#weirbadrequests

      # Against yesterday, so that a quiet night or an unused installation raises nothing.
      - alert: WeirNothingArrives
        expr: |
          sum by (job, source) (increase(weir_capture_accepted_events_total{source!="import"}[15m] offset 1d)) >= 100
          unless sum by (job, source) (increase(weir_capture_accepted_events_total[15m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No {{ $labels.source }} event has arrived for 15 min, unlike at this time yesterday.
          runbook: docs/runbook.md#weirnothingarrives
