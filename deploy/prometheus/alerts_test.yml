# promtool test rules alerts_test.yml. Each alert has a time when it is quiet, and one when it fires.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  # Not for one missed scrape, nor for another job.
  - interval: 1m
    input_series:
      - { series: 'up{job="icepilot", instance="a"}', values: 1 0x10 }
      - { series: 'up{job="icepilot", instance="b"}', values: 1 0 1x9 }
      - { series: 'up{job="other", instance="c"}', values: 0x10 }
    alert_rule_test:
      - { alertname: IcepilotDown, eval_time: 2m }
      - alertname: IcepilotDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: icepilot, instance: a }
            exp_annotations:
              summary: "a doesn't answer. Read its log."

  - interval: 1m
    input_series:
      - { series: 'icepilot_store_up{job="icepilot", instance="a"}', values: 1 0x10 }
      - { series: 'icepilot_store_up{job="icepilot", instance="b"}', values: 1x10 }
    alert_rule_test:
      - { alertname: IcepilotStoreDown, eval_time: 1m }
      - alertname: IcepilotStoreDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: icepilot, instance: a }
            exp_annotations:
              summary: "a can't reach the store, and refuses writes. Don't restart it."

  # It ends by itself.
  - interval: 1m
    input_series:
      - { series: 'icepilot_config_reloads_total{job="icepilot", instance="a", outcome="refused"}', values: 0 0 1x30 }
      - { series: 'icepilot_config_reloads_total{job="icepilot", instance="b", outcome="applied"}', values: 0+1x30 }
    alert_rule_test:
      - { alertname: IcepilotConfigRefused, eval_time: 25m }
      - alertname: IcepilotConfigRefused
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, job: icepilot, instance: a, outcome: refused }
            exp_annotations:
              summary: "a kept its old config. Its log has the cause."

  # Not while a change spreads.
  - interval: 1m
    input_series:
      - { series: 'icepilot_config_version{job="icepilot", instance="a"}', values: 1 2x9 3x20 }
      - { series: 'icepilot_config_version{job="icepilot", instance="b"}', values: 1 1 2x30 }
    alert_rule_test:
      - { alertname: IcepilotConfigDiffers, eval_time: 7m }
      - alertname: IcepilotConfigDiffers
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, job: icepilot }
            exp_annotations:
              summary: "The replicas run different versions of the config. Run `icepilot replicas`."

  - interval: 1m
    input_series:
      - { series: 'icepilot_engine_up{job="icepilot", instance="a", engine="trino"}', values: 1 0x10 }
      - { series: 'icepilot_engine_up{job="icepilot", instance="a", engine="duckdb"}', values: 1x10 }
    alert_rule_test:
      - { alertname: IcepilotEngineDown, eval_time: 4m }
      - alertname: IcepilotEngineDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, job: icepilot, instance: a, engine: trino }
            exp_annotations:
              summary: "a can't use trino. Run `icepilot engines`."

  # Not for mistakes in SQL, a small share, or a trickle.
  - interval: 1m
    input_series:
      - series: 'icepilot_queries_total{job="icepilot", instance="a", engine="trino", status="failed"}'
        values: 0+30x20
      - series: 'icepilot_queries_total{job="icepilot", instance="a", engine="trino", status="ok"}'
        values: 0+100x20
      - series: 'icepilot_queries_total{job="icepilot", instance="a", engine="none", status="failed"}'
        values: 0+100x20
      - series: 'icepilot_queries_total{job="icepilot", instance="a", engine="duckdb", status="failed"}'
        values: 0+30x20
      - series: 'icepilot_queries_total{job="icepilot", instance="a", engine="duckdb", status="ok"}'
        values: 0+1000x20
      - series: 'icepilot_queries_total{job="icepilot", instance="a", engine="spark", status="failed"}'
        values: 0+1x20
    alert_rule_test:
      - { alertname: IcepilotQueriesFailing, eval_time: 5m }
      - alertname: IcepilotQueriesFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: icepilot, engine: trino }
            exp_annotations:
              summary: "Over a tenth of the queries on trino fail. Run `icepilot queries list --status failed`."

  # Not for one burst.
  - interval: 1m
    input_series:
      - series: 'icepilot_queue_refused_total{job="icepilot", instance="a", group="bi", reason="full"}'
        values: 0+5x20
      - series: 'icepilot_queue_refused_total{job="icepilot", instance="a", group="etl", reason="full"}'
        values: 0 50x20
    alert_rule_test:
      - { alertname: IcepilotQueueRefusing, eval_time: 5m }
      - alertname: IcepilotQueueRefusing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: icepilot, group: bi }
            exp_annotations:
              summary: "The queue of bi turns queries away. Raise max_concurrent, or add a replica."

  - interval: 1m
    input_series:
      - series: 'icepilot_queue_wait_seconds_bucket{job="icepilot", instance="a", group="bi", le="10"}'
        values: 0+5x20
      - series: 'icepilot_queue_wait_seconds_bucket{job="icepilot", instance="a", group="bi", le="60"}'
        values: 0+10x20
      - series: 'icepilot_queue_wait_seconds_bucket{job="icepilot", instance="a", group="bi", le="+Inf"}'
        values: 0+10x20
      - series: 'icepilot_queue_wait_seconds_bucket{job="icepilot", instance="a", group="etl", le="10"}'
        values: 0+10x20
      - series: 'icepilot_queue_wait_seconds_bucket{job="icepilot", instance="a", group="etl", le="+Inf"}'
        values: 0+10x20
    alert_rule_test:
      - { alertname: IcepilotQueueSlow, eval_time: 5m }
      - alertname: IcepilotQueueSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: icepilot, group: bi }
            exp_annotations:
              summary: "Queries of bi wait over 10 s. Raise max_concurrent, or add a replica."

  - interval: 1m
    input_series:
      - { series: 'icepilot_commits_total{job="icepilot", instance="a", outcome="unknown"}', values: 0 0 1x30 }
      - { series: 'icepilot_commits_total{job="icepilot", instance="a", outcome="rejected"}', values: 0+1x30 }
    alert_rule_test:
      - { alertname: IcepilotCommitUnknown, eval_time: 25m }
      - alertname: IcepilotCommitUnknown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: icepilot, instance: a, outcome: unknown }
            exp_annotations:
              summary: "a lost the answer to a commit. Look at the table before the write is repeated."

  # For a first failure as for a later one, and not for one of long ago.
  - interval: 1m
    input_series:
      - series: 'icepilot_operations_total{job="icepilot", instance="a", kind="sort", status="failed"}'
        values: _x70 1x80
      - series: 'icepilot_operations_total{job="icepilot", instance="a", kind="expire", status="failed"}'
        values: 1x70 2x80
      - series: 'icepilot_operations_total{job="icepilot", instance="a", kind="compact", status="failed"}'
        values: 3x150
    alert_rule_test:
      - { alertname: IcepilotMaintenanceFailing, eval_time: 140m }
      - alertname: IcepilotMaintenanceFailing
        eval_time: 75m
        exp_alerts:
          - exp_labels: { severity: warning, job: icepilot, instance: a, kind: sort, status: failed }
            exp_annotations:
              summary: "An operation of the kind sort failed. icepilot.operations has the error."
          - exp_labels: { severity: warning, job: icepilot, instance: a, kind: expire, status: failed }
            exp_annotations:
              summary: "An operation of the kind expire failed. icepilot.operations has the error."

  # Only the leading replica counts them.
  - interval: 1m
    input_series:
      - { series: 'icepilot_tables{job="icepilot", instance="a", status="critical"}', values: 2x70 }
      - { series: 'icepilot_tables{job="icepilot", instance="b", status="critical"}', values: 0x70 }
      - { series: 'icepilot_tables{job="icepilot", instance="a", status="healthy"}', values: 9x70 }
    alert_rule_test:
      - { alertname: IcepilotTablesCritical, eval_time: 30m }
      - alertname: IcepilotTablesCritical
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, job: icepilot }
            exp_annotations:
              summary: "Tables in critical health: 2. Run `icepilot health`."

  - interval: 1m
    input_series:
      - { series: 'icepilot_incidents_open{job="icepilot", instance="a"}', values: 1x70 }
    alert_rule_test:
      - { alertname: IcepilotIncidentsOpen, eval_time: 30m }
      - alertname: IcepilotIncidentsOpen
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, job: icepilot }
            exp_annotations:
              summary: "Open incidents: 1. Run `icepilot incidents`."

  # Each replica reports the same ones.
  - interval: 1m
    input_series:
      - { series: 'icepilot_approvals_pending{job="icepilot", instance="a"}', values: 3x70 }
      - { series: 'icepilot_approvals_pending{job="icepilot", instance="b"}', values: 3x70 }
    alert_rule_test:
      - { alertname: IcepilotApprovalsWaiting, eval_time: 30m }
      - alertname: IcepilotApprovalsWaiting
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: info, job: icepilot }
            exp_annotations:
              summary: "Approvals that wait for a person: 3. Run `icepilot approvals`."

  # Not for a few.
  - interval: 1m
    input_series:
      - series: 'icepilot_logins_failed_total{job="icepilot", instance="a", protocol="postgres"}'
        values: 0+2x20 100+60x20
    alert_rule_test:
      - { alertname: IcepilotLoginsFailing, eval_time: 20m }
      - alertname: IcepilotLoginsFailing
        eval_time: 38m
        exp_alerts:
          - exp_labels: { severity: warning, job: icepilot }
            exp_annotations:
              summary: "Logins keep failing. The audit log has their names and addresses."

  - interval: 1m
    input_series:
      - { series: 'icepilot_audit_dropped_total{job="icepilot", instance="a"}', values: 0 0 4x30 }
    alert_rule_test:
      - { alertname: IcepilotAuditDropped, eval_time: 25m }
      - alertname: IcepilotAuditDropped
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: icepilot, instance: a }
            exp_annotations:
              summary: "a dropped audit records. Check the store and the disk of data_dir."

  # Not while the store is down, which has an alert of its own.
  - interval: 1m
    input_series:
      - { series: 'icepilot_telemetry_dropped_total{job="icepilot", instance="a"}', values: 0+9x20 }
      - { series: 'icepilot_store_up{job="icepilot", instance="a"}', values: 1x20 }
      - { series: 'icepilot_telemetry_dropped_total{job="icepilot", instance="b"}', values: 0+9x20 }
      - { series: 'icepilot_store_up{job="icepilot", instance="b"}', values: 0x20 }
    alert_rule_test:
      - { alertname: IcepilotQueryLogDropped, eval_time: 5m }
      - alertname: IcepilotQueryLogDropped
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: icepilot, instance: a }
            exp_annotations:
              summary: "The store takes the query log of a too slowly, so records are lost."

  - interval: 1m
    input_series:
      - { series: 'icepilot_traces_dropped_total{job="icepilot", instance="a"}', values: 0+9x20 }
      - { series: 'icepilot_traces_dropped_total{job="icepilot", instance="b"}', values: 9x20 }
    alert_rule_test:
      - { alertname: IcepilotTracesDropped, eval_time: 5m }
      - alertname: IcepilotTracesDropped
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: info, job: icepilot, instance: a }
            exp_annotations:
              summary: "a drops traces. Check the collector, or lower sample_ratio."

  - interval: 1m
    input_series:
      - { series: 'icepilot_ingest_records_total{contract="a", outcome="quarantined"}', values: 0+9x40 }
      - { series: 'icepilot_ingest_records_total{contract="b", outcome="quarantined"}', values: 9x40 }
      - { series: 'icepilot_ingest_records_total{contract="b", outcome="accepted"}', values: 0+9x40 }
    alert_rule_test:
      - { alertname: IcepilotQuarantineGrowing, eval_time: 20m }
      - alertname: IcepilotQuarantineGrowing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, contract: a }
            exp_annotations:
              summary: "Records keep failing contract a. Its quarantine has the reasons."

  - interval: 1m
    input_series:
      - { series: 'icepilot_kafka_lag_records{contract="a", topic="t"}', values: 200000x20 }
      - { series: 'icepilot_kafka_lag_records{contract="b", topic="t"}', values: 9x20 }
    alert_rule_test:
      - { alertname: IcepilotKafkaBehind, eval_time: 5m }
      - alertname: IcepilotKafkaBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, contract: a, topic: t }
            exp_annotations:
              summary: "Contract a is far behind topic t."
