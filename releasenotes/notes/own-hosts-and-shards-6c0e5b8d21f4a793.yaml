---
features:
  - |
    The ``sharded`` draw keeps a project on the hosts that it already has, and
    takes further ones from a fixed part of the fleet. One account now gains far
    less from anti-affinity groups, or from filling its hosts.
upgrade:
  - |
    ``[clr_scheduler] hosts_per_project`` and DevStack's
    ``CLR_HOSTS_PER_PROJECT`` now default to 2. To keep projects on three hosts,
    set it to 3. If you copied the sample ``nova.conf``, it says 3: change that
    to 2 for the full gain. No instance moves, and the hash is the same.
