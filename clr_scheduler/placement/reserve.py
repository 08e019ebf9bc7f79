"""Tell which hosts a request may yet need, so that the rest can be dropped.

Nova asks Placement once for a whole batch, and never gets back a host that a
filter dropped. Dropping is only for speed: it spares every later filter and
weigher the bulk of a large cloud.
"""

import numpy as np

from clr_scheduler.placement import capacity
from clr_scheduler.placement import model
from clr_scheduler.placement import ranking

#: Other requests may fill hosts between Placement's answer and our claim.
#: Against that, at least this many hosts stay besides the batch's own...
RACE_HOSTS = 64
#: ...with room for this many claims: eight workers of 64 threads each.
RACE_CLAIMS = 512


def needed(
    hosts: model.Hosts,
    request: model.Request,
    ranked: ranking.Ranking,
    done: int = 0,
) -> model.Mask:
    """Mark the hosts for the batch, its claim retries and its alternates.

    ``done`` of its instances already have hosts.
    """
    count = max(request.count - done, 1)
    # An instance closes at most one host, so the open set moves at most one
    # place down the order for each. Placement vouches for one instance on
    # each host, so these hold the batch even if the vectors are wrong.
    head = max(ranked.order.open_count, RACE_HOSTS) + count
    order = ranked.order.rows
    end, claims = 0, 0.0
    while end < len(order) and claims < RACE_CLAIMS + count:
        start, end = end, max(head, end + RACE_HOSTS)
        claims += capacity.room(hosts, request.demand, order[start:end]).sum()
    kept = np.zeros(len(hosts), dtype=bool)
    kept[order[:end]] = True

    # An alternate is in the chosen host's cell and took none of the batch.
    cell = np.zeros(len(hosts)) if hosts.cell is None else hosts.cell
    used = kept if hosts.placed is None else kept | (hosts.placed > 0)
    rest = ranked.rows[~used[ranked.rows]]
    # The batch may have a host in any cell that an earlier pass kept.
    for value in np.unique(cell if done else cell[kept]):
        kept[rest[cell[rest] == value][: request.alternates]] = True
    return kept
