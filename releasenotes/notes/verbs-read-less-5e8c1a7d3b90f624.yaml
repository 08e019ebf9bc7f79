features:
  - |
    ``clr label set`` and ``clr label clear`` read only the hosts that change,
    and their instances.
  - |
    The other verbs list a live cloud's instances with four calls at a time,
    and ``clr audit`` and ``clr snapshot`` list a running instance only once.
    ``clr rebalance --spare-moved`` reads only the migrations of that time.
  - |
    The verbs start sooner on a snapshot, since they no longer import
    openstacksdk there.
fixes:
  - |
    ``clr label set`` and ``clr label clear`` also refuse to strand an instance
    that is being built on the host, or moved to it.
