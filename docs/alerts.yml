# Prometheus alert rules for hookloft. monitoring.md says what to do about each.
groups:
  - name: hookloft
    rules:
      - alert: HookloftDown
        expr: up{job="hookloft"} == 0 or absent(up{job="hookloft"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus cannot scrape hookloft.

      - alert: HookloftStorageUnavailable
        expr: hookloft_storage_ready == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The store of {{ $labels.instance }} takes no writes, so publishing fails."

      - alert: HookloftDamage
        expr: hookloft_damage_total > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has met damaged records, so deliveries may be lost."

      - alert: HookloftCircuitOpen
        expr: max by (job) (hookloft_open_circuits) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} subscriptions are waiting for an unwell endpoint."

      - alert: HookloftBacklogOld
        expr: max by (job) (hookloft_oldest_pending_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A delivery has been due for {{ $value | humanizeDuration }}."

      - alert: HookloftDeadLetters
        expr: max by (job) (hookloft_dlq_inflow) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} deliveries became dead letters in the last hour."

      - alert: HookloftAttemptsFailing
        expr: >
          sum by (job) (rate(hookloft_attempts_total{outcome!="delivered"}[5m]))
          / sum by (job) (rate(hookloft_attempts_total[5m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of attempts are failing."

      - alert: HookloftCommitsSlow
        expr: histogram_quantile(0.99, rate(hookloft_commit_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The slowest 1% of commits on {{ $labels.instance }} take over half a second."
