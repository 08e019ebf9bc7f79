features:
  - |
    ``clr explain --server`` answers for an instance that is on no host: one
    that got "No valid host", failed to build, is waiting or is shelved.
    ``clr explain`` also takes ``--image``.
upgrade:
  - |
    Snapshots are now of version 3, which holds traits, nested and shared
    providers, images and instances on no host. Earlier ones still open, but
    ``clr explain`` gives no chances from them.
  - |
    The ``operator`` extra now needs ``os-traits``.
  - |
    Projects that share a name are shown as ``name@domain`` by every verb.
  - |
    ``clr label set --force`` and ``clr label clear --force`` exit with 0 once
    they have made the change, even if it strands instances.
fixes:
  - |
    ``clr explain``, ``enforce`` and ``rebalance`` heed traits, request groups,
    nested providers, shared storage and Nova's filters on aggregates. Where no
    API shows what decides, ``explain`` gives no chances and says why.
  - |
    ``clr label`` and ``clr enforce --host`` take the names that
    ``openstack hypervisor list`` shows.
  - |
    ``clr enforce`` advises a cold migration only where Nova allows one.
  - |
    An administrator with system scope is told to use a project's scope.
