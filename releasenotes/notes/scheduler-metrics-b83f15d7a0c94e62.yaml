features:
  - |
    With ``metrics_file``, the scheduler writes Prometheus metrics: draws,
    spills, refusals, decision times, its mode, and hashes of the settings, key
    and policy in force. ``etc/`` has alert rules and a Grafana dashboard.
