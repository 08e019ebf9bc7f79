"""The ways to choose among the open hosts."""

from collections.abc import Callable

import numpy as np

from clr_scheduler.placement import model
from clr_scheduler.placement import open_set
from clr_scheduler.placement import shards

#: Returns that many random bytes.
Entropy = Callable[[int], bytes]


def offer(
    hosts: model.Hosts,
    order: open_set.Order,
    request: model.Request,
    settings: model.Settings,
) -> model.Offer:
    """All of a draw that is not left to chance."""
    opened = order.rows[: order.open_count]
    if request.group in model.TOGETHER and request.group_id:
        alike = _draw_alike(hosts, opened, request, settings)
        return model.Offer(alike, np.ones(1))
    if settings.draw is model.Draw.UNIFORM:
        return model.Offer(opened, np.ones(len(opened)))
    reach = order.rows[: order.open_count + order.has_spare]
    return shards.offer(hosts, reach, order.open_count, request, settings)


def shuffled(offered: model.Offer, entropy: Entropy) -> model.Indexes:
    """The drawn row, and then its fallbacks."""
    rows, count = offered.rows.copy(), len(offered.weights)
    # A double holds 53 bits, so these stay below 1.
    uniform = (np.frombuffer(entropy(8 * count), dtype='<u8') >> 11) / 2**53
    rows[:count] = rows[
        np.argsort(shards.exponential(uniform) / offered.weights)
    ]
    return rows


def _draw_alike(
    hosts: model.Hosts,
    opened: model.Indexes,
    request: model.Request,
    settings: model.Settings,
) -> model.Indexes:
    """Members of an affinity group that launch at once must get one host.

    So nothing counts here that the first of them changes. Nova made the
    group's UUID at random, so over groups the draw is still uniform.
    """

    def by_lot(rows: model.Indexes, key: str) -> model.Indexes:
        lots = shards.lots(hosts.node[rows], key, settings.secret)
        return rows[np.argsort(lots)]

    key = f'{request.project} {request.group_id}'
    if settings.draw is model.Draw.UNIFORM:
        return by_lot(opened, key)
    ranked = by_lot(opened, request.project)
    pool = ranked[: settings.hosts_per_project]
    pool[:] = by_lot(pool, key)
    return ranked
