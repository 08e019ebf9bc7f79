---
features:
  - |
    ``clr rebalance`` plans the live migrations that take mixed hosts apart into
    shards, and makes them with ``--apply``. Use it after turning the plugin on,
    and after a new ``secret`` or ``open_hosts``.
upgrade:
  - |
    ``clr snapshot`` writes version 3, which an older ``clr`` refuses. Versions 1
    and 2 still open.
  - |
    ``clr enforce`` now names the host of some moves, so its user needs Nova's
    policy rule for live migration to a named host. The admin role has it.
fixes:
  - |
    ``clr enforce`` moves a misplaced instance off a host before it moves another
    one there, and its planning time grows about as the cloud does.
