---
features:
  - |
    ``SecurityLabelFilter`` matches the levels, compartments and tiers of
    instances and hosts, and runs task filters. It reads
    ``[clr_scheduler] policy_file``, and follows edits without a restart.
