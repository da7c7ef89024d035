# Alert rules for icepilot. They take the job `icepilot` to be the replicas of one store.
# alerts_test.yml has their tests, and docs/observability.md says what each means.
groups:
  - name: icepilot-replicas
    rules:
      - alert: IcepilotDown
        expr: up{job="icepilot"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} doesn't answer. Read its log."

      - alert: IcepilotStoreDown
        expr: icepilot_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} can't reach the store, and refuses writes. Don't restart it."

      - alert: IcepilotConfigRefused
        expr: increase(icepilot_config_reloads_total{outcome="refused"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} kept its old config. Its log has the cause."

      - alert: IcepilotConfigDiffers
        expr: max by (job) (icepilot_config_version) != min by (job) (icepilot_config_version)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The replicas run different versions of the config. Run `icepilot replicas`.

  - name: icepilot-queries
    rules:
      - alert: IcepilotEngineDown
        expr: icepilot_engine_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} can't use {{ $labels.engine }}. Run `icepilot engines`."

      # Mistakes in SQL have the engine `none`. The floor keeps a few failures on an idle server quiet.
      - alert: IcepilotQueriesFailing
        expr: |
          sum by (job, engine) (rate(icepilot_queries_total{status="failed", engine!="none"}[5m])) > 0.05
          > 0.1 * sum by (job, engine) (rate(icepilot_queries_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of the queries on {{ $labels.engine }} fail. Run `icepilot queries list --status failed`."

      - alert: IcepilotQueueRefusing
        expr: sum by (job, group) (rate(icepilot_queue_refused_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The queue of {{ $labels.group }} turns queries away. Raise max_concurrent, or add a replica."

      - alert: IcepilotQueueSlow
        expr: histogram_quantile(0.95, sum by (job, group, le) (rate(icepilot_queue_wait_seconds_bucket[5m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Queries of {{ $labels.group }} wait over 10 s. Raise max_concurrent, or add a replica."

  - name: icepilot-lake
    rules:
      - alert: IcepilotCommitUnknown
        expr: increase(icepilot_commits_total{outcome="unknown"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} lost the answer to a commit. Look at the table before the write is repeated."

      # A series appears with its first failure, which `increase` doesn't count.
      - alert: IcepilotMaintenanceFailing
        expr: |
          increase(icepilot_operations_total{status="failed"}[1h]) > 0
          or icepilot_operations_total{status="failed"} > 0 unless icepilot_operations_total offset 1h
        labels: { severity: warning }
        annotations:
          summary: "An operation of the kind {{ $labels.kind }} failed. icepilot.operations has the error."

      - alert: IcepilotTablesCritical
        expr: max by (job) (icepilot_tables{status="critical"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Tables in critical health: {{ $value }}. Run `icepilot health`."

      - alert: IcepilotIncidentsOpen
        expr: max by (job) (icepilot_incidents_open) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Open incidents: {{ $value }}. Run `icepilot incidents`."

  - name: icepilot-access
    rules:
      - alert: IcepilotApprovalsWaiting
        expr: max by (job) (icepilot_approvals_pending) > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: "Approvals that wait for a person: {{ $value }}. Run `icepilot approvals`."

      - alert: IcepilotLoginsFailing
        expr: sum by (job) (rate(icepilot_logins_failed_total[5m])) > 0.2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Logins keep failing. The audit log has their names and addresses.

      - alert: IcepilotAuditDropped
        expr: increase(icepilot_audit_dropped_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} dropped audit records. Check the store and the disk of data_dir."

      - alert: IcepilotQueryLogDropped
        expr: rate(icepilot_telemetry_dropped_total[5m]) > 0 and icepilot_store_up == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The store takes the query log of {{ $labels.instance }} too slowly, so records are lost."

      - alert: IcepilotTracesDropped
        expr: rate(icepilot_traces_dropped_total[5m]) > 0
        for: 10m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.instance }} drops traces. Check the collector, or lower sample_ratio."

      - alert: IcepilotQuarantineGrowing
        expr: sum by (contract) (rate(icepilot_ingest_records_total{outcome="quarantined"}[5m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Records keep failing contract {{ $labels.contract }}. Its quarantine has the reasons."

      - alert: IcepilotKafkaBehind
        expr: max by (contract, topic) (icepilot_kafka_lag_records) > 100000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Contract {{ $labels.contract }} is far behind topic {{ $labels.topic }}."
