"""The ways to choose among the open hosts."""

from collections.abc import Callable

import numpy as np

from clr_scheduler.placement import model
from clr_scheduler.placement import open_set
from clr_scheduler.placement import shards

#: Returns that many random bytes.
Entropy = Callable[[int], bytes]


def draw(
    hosts: model.Hosts,
    order: open_set.Order,
    request: model.Request,
    settings: model.Settings,
    entropy: Entropy,
) -> model.Indexes:
    """Reorder the head of the order: the drawn row, then its fallbacks."""
    opened = order.rows[: order.open_count]
    if request.group in model.TOGETHER and request.group_id:
        return _draw_alike(hosts, opened, request, settings)
    if settings.draw is model.Draw.UNIFORM:
        return opened[np.argsort(_uniform(len(opened), entropy))]
    return shards.order(
        hosts,
        order.rows[: order.open_count + order.has_spare],
        order.open_count,
        request,
        settings,
        _uniform(min(settings.hosts_per_project, len(opened)), entropy),
    )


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


def _uniform(count: int, entropy: Entropy) -> model.Amounts:
    # A double holds 53 bits, so this stays below 1.
    bits = np.frombuffer(entropy(8 * count), dtype='<u8') >> 11
    return np.asarray(bits / 2**53)
