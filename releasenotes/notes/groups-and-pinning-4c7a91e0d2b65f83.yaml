---
fixes:
  - |
    A member of an affinity group that was launched at the same time as the
    first could be sent to another host, by the room kept for its own group.
  - |
    ``clr-nova-scheduler`` could refuse a batch with pinned CPUs in an affinity
    group, on hosts without ``cpu_dedicated_set``.
  - |
    With Nova 32, the demo and the functional tests could hang.
  - |
    Commands that list a cloud's instances could hang, if a conductor had
    stopped in mid-launch and left an instance in ``BUILD``.
