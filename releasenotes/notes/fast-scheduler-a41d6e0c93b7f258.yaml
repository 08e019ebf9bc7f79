---
features:
  - |
    ``clr-nova-scheduler`` is a faster drop-in for ``nova-scheduler``. It also
    sees past ``[scheduler] max_placement_results``, and enforces labels on
    forced hosts.
