"""Guess which nodes a request will want, before any database is read.

Placement can then work on its answer while they are read. A wrong guess costs
another query, and changes no decision.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable
from collections.abc import Sequence

import numpy as np

from clr_scheduler import placement
from clr_scheduler.nova_adapter import promises
from clr_scheduler.nova_adapter import residents
from clr_scheduler.nova_adapter.fast import node_index
from clr_scheduler.placement import tenants

#: So many hosts with room are asked about, and one more for each instance.
HEAD = 24
#: And so many at each step but a spill, in case the first are all busy.
_AT_EACH_STEP = 4


def nodes(
    cells: Sequence[node_index.Cell],
    request: placement.Request,
    settings: placement.Settings,
    promised: Iterable[promises.Promise],
) -> list[residents.Node]:
    """Return the likely nodes, the likeliest first."""
    known = [node for each in cells for node in each.nodes.values()]
    if not known:
        return []
    capacity, used = node_index.vectors(cells)
    shards = {k: v for each in cells for k, v in each.shards.items()}
    hosts = placement.Hosts(
        node=np.concatenate([each.node for each in cells]),
        node_hash=np.concatenate([each.node_hash for each in cells]),
        vectors=lambda rows: (capacity[rows], used[rows]),
        shard=np.array([shards.get(n.uuid, tenants.EMPTY) for n in known]),
        running=np.array([bool(node.projects) for node in known]),
        offered=np.ones(len(known), dtype=bool),
        own=np.array([n.projects.get(request.project, 0) for n in known]),
        cores=np.array([node.cores for node in known]),
    )
    order = placement.order(hosts, request, settings)
    rows = order.rows
    fits = np.all((used + request.demand <= capacity)[rows], axis=1)
    opened = max(order.open_count - settings.hosts_per_project, 0)
    wanted = np.cumsum(fits) <= HEAD + opened + request.count
    found = [rows[wanted & fits], rows[wanted & ~fits]]
    if order.steps is not None:
        # A busy host that is no spill holds back the empty ones.
        if busy := _busy(promised, settings):
            marked = np.array([node.uuid in busy for node in known])
            no_spill = order.steps < placement.Step.MIXED
            found.insert(0, np.flatnonzero(marked & no_spill))
        few = _AT_EACH_STEP + request.count // 8
        found.insert(0, rows[fits][:few])
        for step in range(placement.Step.HOME, placement.Step.MIXED):
            found.insert(1, rows[fits & (order.steps[rows] == step)][:few])
    likely = dict.fromkeys(np.concatenate(found).tolist())
    if 2 * len(likely) > len(known):
        # The rest of so small a cloud costs less than a second query may.
        likely |= dict.fromkeys(rows.tolist())
    return [known[row] for row in likely]


def _busy(
    promised: Iterable[promises.Promise], settings: placement.Settings
) -> set[str]:
    builds = collections.Counter(
        node for each in promised for node in each.builds.values()
    )
    return {
        n for n, count in builds.items() if count >= settings.concurrent_builds
    }
