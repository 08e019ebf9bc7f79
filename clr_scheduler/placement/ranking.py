"""One placement decision: order, open set, draw, alternates."""

import dataclasses
import os

import numpy as np

from clr_scheduler.placement import draws
from clr_scheduler.placement import model
from clr_scheduler.placement import open_set


@dataclasses.dataclass(frozen=True)
class Ranking:
    #: Every host's row: the drawn host, then claim retries and alternates.
    rows: model.Indexes
    #: The order before the draw, which depends on host state alone.
    order: open_set.Order
    offer: model.Offer

    @property
    def open_rows(self) -> model.Indexes:
        return self.order.rows[: self.order.open_count]

    @property
    def chances(self) -> dict[int, float]:
        """How likely each row was to be drawn, if it had a chance."""
        shares = self.offer.weights / self.offer.weights.sum()
        return dict(
            zip(self.offer.rows.tolist(), shares.tolist(), strict=False)
        )


def rank(
    hosts: model.Hosts,
    request: model.Request,
    settings: model.Settings,
    entropy: draws.Entropy = os.urandom,
) -> Ranking:
    """Rank one or more hosts for the next instance of a request.

    Only a simulation passes ``entropy``. The default has no state that
    forked workers could inherit or a tenant could learn.
    """
    order = open_set.order(hosts, request, settings)

    rows = order.rows.copy()
    offer = draws.offer(hosts, order, request, settings)
    drawn = draws.shuffled(offer, entropy)
    rows[: len(drawn)] = drawn
    if hosts.failed_builds is not None:
        # A tenant can fail builds at will. If that moved the first choice, he
        # could herd the whole cloud onto the hosts that he spared.
        rest = rows[1:]
        rest[:] = rest[
            np.lexsort((hosts.failed_builds[rest], order.classes[1:]))
        ]
    return Ranking(rows, order, offer)
