# Sample alerting rules for Prometheus. Every worker reports the same figures, so they take the maximum.
groups:
  - name: surecall-ledger
    rules:
      - alert: SurecallManyWritesInDoubt
        expr: max by (agent) (surecall_writes_in_doubt) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} writes of {{ $labels.agent }} are in doubt. A service may be failing."
      - alert: SurecallWriteLongInDoubt
        expr: max by (agent) (surecall_oldest_write_in_doubt_seconds) > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A write of {{ $labels.agent }} is still in doubt. See: surecall writes --state in_doubt"
      - alert: SurecallStoreBehind
        expr: max(surecall_store_behind) > 0
        labels: {severity: critical}
        annotations:
          summary: "The store is behind Temporal, so all writes are paused. See: surecall doctor"
