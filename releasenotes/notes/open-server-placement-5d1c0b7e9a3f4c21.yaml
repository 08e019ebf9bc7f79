---
features:
  - |
    ``OpenServerFilter`` and ``OpenServerWeigher`` place instances at random
    among ``[clr_scheduler] open_hosts`` open hosts, with a ``sharded`` or a
    ``uniform`` draw.
