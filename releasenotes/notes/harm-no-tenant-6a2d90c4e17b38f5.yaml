features:
  - |
    ``mode = shadow`` lets Nova place as before, while the plugin logs and
    counts what it would have drawn or refused. ``label_mode = shadow`` does the
    same for labels and task filters.
  - |
    The sharded draw avoids hosts whose builds fail, spreads builds that run at
    once, keeps room for affinity groups to grow, and opens hosts with PCI
    devices or special resource classes last.
upgrade:
  - |
    Weighers now choose which of a shard's hosts are open, except those for RAM,
    CPU, disk, I/O and the number of instances. So newer hypervisors are
    preferred, as in stock Nova. To ignore a weigher as before, take it out of
    ``weight_classes``.
  - |
    A host is filled to 2 vCPUs a core while empty hosts are plenty, so a cloud
    with a higher CPU allocation ratio runs more hosts. ``vcpus_per_core = 0``
    packs fully, as before.
fixes:
  - |
    Members of an anti-affinity group that are launched at the same time, in
    separate requests, get different hosts.
  - |
    A batch is no longer refused because the plugin dropped hosts that a
    third-party filter needed for a later instance.
