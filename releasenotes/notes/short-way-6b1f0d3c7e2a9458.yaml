---
features:
  - |
    ``clr-nova-scheduler`` asks Placement only about the hosts that a request
    may use, and claims a batch in one call. A batch's claims are then made
    all together or not at all.
upgrade:
  - |
    ``clr-nova-scheduler`` gives each hypervisor, and each provider of shared
    storage, an aggregate of its own in Placement. It needs no new rights for
    that. ``clr-nova-scheduler remove-aggregates`` takes them away again.
