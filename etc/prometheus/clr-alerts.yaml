# Add this file to rule_files in prometheus.yml.
groups:
  - name: clr-scheduler
    interval: 15s
    rules:
      - alert: ClrPolicyFileBroken
        expr: clr_scheduler_policy_file_broken == 1
        labels:
          severity: critical
        annotations:
          summary: The policy file on {{ $labels.instance }} is not in force.
          description: >-
            The scheduler goes on with the last good policy. Its log has the
            cause, after "Keeping the last good policy". Check the file's owner
            and mode first.

      - alert: ClrSchedulerSilent
        expr: time() - clr_scheduler_timestamp_seconds > 60
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The scheduler on {{ $labels.instance }} writes no metrics.
          description: >-
            It is down, or runs without the plugin. If it is gone for good,
            delete its metrics_file.

      - alert: ClrMetricsAbsent
        expr: absent(clr_scheduler_timestamp_seconds)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No scheduler is known to run the plugin.
          description: >-
            Set [clr_scheduler] metrics_file, in a folder that the scheduler
            may write to and the node exporter reads.

      - alert: ClrNotEnforcing
        expr: >-
          clr_scheduler_mode{mode="shadow"} == 1
          or clr_scheduler_mode{part="placement", mode="off"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            On {{ $labels.instance }}, {{ $labels.part }} protects no one: its
            mode is {{ $labels.mode }}.
          description: Enforce it, or silence this alert while that is meant.

      - alert: ClrSchedulersDisagree
        expr: count(count by (settings, key, policy) (clr_scheduler_info)) > 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The schedulers differ in their settings, key or policy.
          description: >-
            Different keys mix the shards. clr_scheduler_info shows which
            scheduler differs, and in what.

      - alert: ClrShardsSpill
        expr: >-
          increase(clr_scheduler_spills_total[1h]) > 0
          and on (instance)
          clr_scheduler_mode{part="placement", mode="enforce"} == 1
        labels:
          severity: warning
        annotations:
          summary: Shards have shared hosts in the last hour.
          description: >-
            A pool had no empty host. "clr doctor" tells which, and
            "clr rebalance" takes the mixed hosts apart.

      - alert: ClrLookupsFail
        expr: >-
          increase(clr_scheduler_refusals_total{reason="outage"}[10m]) > 0
          and on (instance) clr_scheduler_mode{mode="enforce"} == 1
        labels:
          severity: critical
        annotations:
          summary: >-
            The scheduler on {{ $labels.instance }} can't look up what it needs.
          description: >-
            Launches are refused because a database, Placement or Keystone
            fails. The lines with "Refused instance=" in its log say which.
