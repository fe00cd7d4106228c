# promtool test rules rules.test.yml
# Each alert is quiet, then fires once however many gateways report it, and then resolves.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - { series: 'cotenant_pool_up{instance="a", pool="main"}', values: 1x2 0x4 1x4 }
      - { series: 'cotenant_pool_up{instance="b", pool="main"}', values: 1x2 0x4 1x4 }
    alert_rule_test:
      - { alertname: CotenantPoolDown, eval_time: 3m }
      - alertname: CotenantPoolDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, pool: main }
            exp_annotations:
              summary: Pool main cannot be used
              runbook: docs/alerts.md#pool-down
      - { alertname: CotenantPoolDown, eval_time: 9m }

  - interval: 1m
    input_series:
      - { series: 'cotenant_pool_failovers_total{instance="a", pool="main"}', values: 0x2 1x20 }
      - { series: 'cotenant_pool_failovers_total{instance="b", pool="main"}', values: 4 0x20 }
    alert_rule_test:
      - { alertname: CotenantFailover, eval_time: 2m }
      - alertname: CotenantFailover
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, pool: main }
            exp_annotations:
              summary: Pool main has failed over
              runbook: docs/alerts.md#failover
      - { alertname: CotenantFailover, eval_time: 10m }

  - interval: 1m
    input_series:
      - { series: 'cotenant_tenant_memory_bytes{tenant="acme"}', values: 89x2 95x9 50x5 }
      - { series: 'cotenant_tenant_max_memory_bytes{tenant="acme"}', values: 100x20 }
      - { series: 'cotenant_tenant_memory_bytes{tenant="cache"}', values: 100x20 }
      - { series: 'cotenant_tenant_max_memory_bytes{tenant="cache"}', values: 100x20 }
      - { series: 'cotenant_tenant_evicted_keys_total{tenant="cache"}', values: 0+10x20 }
    alert_rule_test:
      - { alertname: CotenantQuotaNear, eval_time: 7m }
      - alertname: CotenantQuotaNear
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: warning, tenant: acme }
            exp_annotations:
              summary: Tenant acme is at 95% of its max_memory
              runbook: docs/alerts.md#quota-near
      - { alertname: CotenantQuotaNear, eval_time: 14m }

  - interval: 1m
    input_series:
      - { series: 'cotenant_tenant_hottest_key_requests_per_second{instance="a", tenant="acme"}', values: 3000x20 }
      - { series: 'cotenant_tenant_hottest_key_requests_per_second{instance="b", tenant="acme"}', values: 0x2 3000x5 0x5 }
    alert_rule_test:
      - { alertname: CotenantHotKey, eval_time: 4m }
      - alertname: CotenantHotKey
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, tenant: acme }
            exp_annotations:
              summary: A key of tenant acme takes 6k requests a second
              runbook: docs/alerts.md#hot-key
      - { alertname: CotenantHotKey, eval_time: 10m }

  - interval: 1m
    input_series:
      - { series: 'cotenant_pool_skew_ratio{pool="big", of="memory"}', values: 1 4x12 2x5 }
      - { series: 'cotenant_pool_skew_ratio{pool="big", of="load"}', values: 2x20 }
    alert_rule_test:
      - { alertname: CotenantSkew, eval_time: 10m }
      - alertname: CotenantSkew
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, pool: big, of: memory }
            exp_annotations:
              summary: A node of pool big has 4 times the memory of the others
              runbook: docs/alerts.md#skew
      - { alertname: CotenantSkew, eval_time: 15m }

  - interval: 1m
    input_series:
      - { series: 'cotenant_tenant_big_key_growth_ratio{tenant="acme"}', values: 0.2x2 0.8x2 stale }
    alert_rule_test:
      - { alertname: CotenantBigKeyGrowth, eval_time: 2m }
      - alertname: CotenantBigKeyGrowth
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, tenant: acme }
            exp_annotations:
              summary: A big key of tenant acme has grown by 80%
              runbook: docs/alerts.md#big-key-growth
      - { alertname: CotenantBigKeyGrowth, eval_time: 7m }

  - interval: 1m
    input_series:
      - { series: 'cotenant_tenant_growth_ratio{tenant="acme"}', values: 0.2x2 1x2 stale }
    alert_rule_test:
      - { alertname: CotenantTenantGrowth, eval_time: 2m }
      - alertname: CotenantTenantGrowth
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: info, tenant: acme }
            exp_annotations:
              summary: Tenant acme has grown by 100%
              runbook: docs/alerts.md#tenant-growth
      - { alertname: CotenantTenantGrowth, eval_time: 7m }

  - interval: 1m
    input_series:
      - { series: 'cotenant_kafka_parked{group="mail", tenant="acme"}', values: 0 1x8 0x5 }
      - { series: 'cotenant_kafka_parked{group="mail", tenant="globex"}', values: 0x20 }
    alert_rule_test:
      - { alertname: CotenantKafkaParked, eval_time: 5m }
      - alertname: CotenantKafkaParked
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, group: mail, tenant: acme }
            exp_annotations:
              summary: Tenant acme is parked in group mail
              runbook: docs/alerts.md#kafka-parked
      - { alertname: CotenantKafkaParked, eval_time: 11m }

  - interval: 1m
    input_series:
      - { series: 'cotenant_webhook_unsent', values: 0 2x12 0x5 }
    alert_rule_test:
      - { alertname: CotenantWebhookFailing, eval_time: 10m }
      - alertname: CotenantWebhookFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The webhook takes no alerts
              runbook: docs/alerts.md#the-webhook
      - { alertname: CotenantWebhookFailing, eval_time: 15m }
