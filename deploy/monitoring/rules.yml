# Alerts on the metrics of cotenant's gateways and Kafka pipelines. docs/alerts.md has a runbook for each.
# Every gateway reports the same pools and quotas, so those are taken with `max` and `min`.
groups:
  - name: cotenant
    rules:
      - alert: CotenantPoolDown
        expr: min by (job, pool) (cotenant_pool_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Pool {{ $labels.pool }} cannot be used"
          runbook: docs/alerts.md#pool-down

      - alert: CotenantFailover
        expr: max by (job, pool) (increase(cotenant_pool_failovers_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Pool {{ $labels.pool }} has failed over"
          runbook: docs/alerts.md#failover

      # A tenant that evicts is meant to be full.
      - alert: CotenantQuotaNear
        expr: |
          max by (job, tenant) (cotenant_tenant_memory_bytes / cotenant_tenant_max_memory_bytes) >= 0.9
          unless max by (job, tenant) (increase(cotenant_tenant_evicted_keys_total[1h])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Tenant {{ $labels.tenant }} is at {{ $value | humanizePercentage }} of its max_memory"
          runbook: docs/alerts.md#quota-near

      # Each gateway sees its own part of a key's requests.
      - alert: CotenantHotKey
        expr: sum by (job, tenant) (cotenant_tenant_hottest_key_requests_per_second) >= 5000
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A key of tenant {{ $labels.tenant }} takes {{ $value | humanize }} requests a second"
          runbook: docs/alerts.md#hot-key

      - alert: CotenantSkew
        expr: max by (job, pool, of) (cotenant_pool_skew_ratio) >= 3
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A node of pool {{ $labels.pool }} has {{ $value | humanize }} times the {{ $labels.of }} of the others"
          runbook: docs/alerts.md#skew

      - alert: CotenantBigKeyGrowth
        expr: max by (job, tenant) (cotenant_tenant_big_key_growth_ratio) >= 0.5
        labels: { severity: warning }
        annotations:
          summary: "A big key of tenant {{ $labels.tenant }} has grown by {{ $value | humanizePercentage }}"
          runbook: docs/alerts.md#big-key-growth

      - alert: CotenantTenantGrowth
        expr: max by (job, tenant) (cotenant_tenant_growth_ratio) >= 0.5
        labels: { severity: info }
        annotations:
          summary: "Tenant {{ $labels.tenant }} has grown by {{ $value | humanizePercentage }}"
          runbook: docs/alerts.md#tenant-growth

      # From the pipelines' own listeners: `cotenant kafka ... --metrics`.
      - alert: CotenantKafkaParked
        expr: max by (job, group, tenant) (cotenant_kafka_parked) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Tenant {{ $labels.tenant }} is parked in group {{ $labels.group }}"
          runbook: docs/alerts.md#kafka-parked

      - alert: CotenantWebhookFailing
        expr: max by (job) (cotenant_webhook_unsent) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The webhook takes no alerts
          runbook: docs/alerts.md#the-webhook
