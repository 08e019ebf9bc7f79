features:
  - |
    A project that the policy does not list takes the entry of its nearest
    listed ancestor in Keystone, or else of its domain under ``domains``.
  - |
    A policy between the lines ``# BEGIN clr policy`` and ``# END clr policy``
    is never loaded in part. Add them to yours.
upgrade:
  - |
    Sub-projects of a listed project now get its label, clearance and
    ``trusted``. To keep one as it was, list it with ``{}``. Run ``clr audit``
    to find their instances that must move, and ``clr doctor`` to see whether
    the scheduler may read Keystone.
  - |
    A policy that has lost entries and was renamed into place now takes effect
    after 5 seconds, and not at all if it also lacks its last line break. With
    the two marker lines it takes effect at once.
  - |
    ``host.load`` no longer counts what is reserved for the host, and
    ``host.untrusted_share`` is a part of what instances may have. On hosts that
    reserve much, the first is lower and the second higher than before. Review
    limits on them, and on ``host.free_*``, which now follow Placement.
  - |
    Task filters' expressions ignore case, so review any that tell hosts apart
    by it. A ``matches`` pattern is refused if it has the flag ``-i``, or if it
    is put together from parts of which one has an escape such as ``\S``.
    ``clr doctor`` finds those before you upgrade.
  - |
    Snapshots have version 2. Version 1 still opens.
  - |
    Install this release on MapReduce workers too, and finish running jobs
    first. Workers refuse another release, and its ledgers are not resumed.
security:
  - |
    A worker that was forked after SIGHUP or a crash used the aggregates and the
    policy of the scheduler's start-up. It could put instances on hosts that
    their labels forbid. Run ``clr audit`` to find them.
  - |
    A policy that was cut off loaded at once if it was a new file.
  - |
    A capital in a task filter's string could void the filter. Expressions now
    ignore case, also in ``host.name``.
  - |
    Launches at the same time could pass a task filter's limit.
fixes:
  - |
    An instance that is above its project's clearance can be migrated and
    evacuated to a host that matches its label.
