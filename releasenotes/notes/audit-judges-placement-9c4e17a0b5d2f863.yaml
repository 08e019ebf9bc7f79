features:
  - |
    ``clr audit`` tells from where recent instances landed whether the
    schedulers follow ``nova.conf``. Its page shows the shards. ``--since``
    lists projects that look like probes, and ``--project X --for-tenant``
    gives a report that names no other project, host or shard.
  - |
    A snapshot holds the latest launches, moves and deletions, or those of
    ``clr snapshot --since``.
upgrade:
  - |
    ``clr audit`` now exits with 1 if a host is mixed, or if the schedulers do
    not follow ``nova.conf``, which includes ``mode = shadow``. Mixed hosts also
    count in ``clr_audit_findings``, with ``kind="mixed-host"``. Run
    ``clr rebalance`` to unmix them. To act on misplaced instances alone, as
    before, test whether ``findings`` in the JSON is empty, and add
    ``kind!="mixed-host"`` to your alerts. Every JSON key stays.
  - |
    With ``--project``, the page, the gauges and the JSON's ``hosts`` and
    ``instances`` cover only that project. Leave the option out where you
    collect gauges for the whole cloud.
security:
  - |
    ``clr audit --project X`` wrote every project into its page and its gauges.
    Check who was given such files.
