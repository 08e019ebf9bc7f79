"""One placement decision: order, open set, draw, alternates."""

from collections.abc import Callable
import dataclasses
import os

import numpy as np

from clr_scheduler.common import exception
from clr_scheduler.placement import hashing
from clr_scheduler.placement import model
from clr_scheduler.placement import open_set
from clr_scheduler.placement import shards
from clr_scheduler.placement import tenants
from clr_scheduler.placement.model import Step

#: Returns that many random bytes.
Entropy = Callable[[int], bytes]

#: How each draw orders the hosts, and how many it opens.
ORDERS = {
    model.Draw.SHARDED: shards.order,
    model.Draw.UNIFORM: open_set.uniform,
}

_DEDICATED = 'its project is dedicated, and the host holds others'
_OF_DEDICATED = 'the host holds a dedicated project'
_NO_SPILL = 'the host holds another shard, and spill = refuse'


@dataclasses.dataclass(frozen=True)
class Ranking:
    """The hosts to try for one instance, and how they came to be."""

    #: The drawn row, then those for claim retries and alternates. Forbidden
    #: rows are left out, so there may be none.
    rows: model.Indexes
    #: The order before the draw, which depends on host state alone.
    order: open_set.Order
    #: The open rows that had a chance. They all had the same.
    drawn_from: model.Indexes
    #: For each reason to forbid hosts, the rows that it holds for.
    forbidden: dict[str, model.Mask]

    @property
    def open_rows(self) -> model.Indexes:
        """The rows of the open set."""
        return self.order.open_rows

    @property
    def chances(self) -> dict[int, float]:
        """How likely each row was to be drawn, if it had a chance."""
        rows = self.drawn_from.tolist()
        return {row: 1 / len(rows) for row in rows}

    @property
    def refusal(self) -> exception.Reason:
        """The kind of reason for which no row is left, if none is."""
        if model.HOARDING in self.forbidden:
            return exception.Reason.HOARDING
        if _NO_SPILL in self.forbidden and _DEDICATED not in self.forbidden:
            return exception.Reason.SPILL
        return exception.Reason.DEDICATED

    def step(self, row: int) -> Step | None:
        """Return the step that leads to a row. None without shards."""
        steps = self.order.steps
        return None if steps is None else Step(steps[row])


def order(
    hosts: model.Hosts, request: model.Request, settings: model.Settings
) -> open_set.Order:
    """Order one or more hosts, whether they are forbidden or not."""
    if settings.draw is model.Draw.SHARDED and not request.demand.any():
        return open_set.bare_metal(hosts, request, settings)
    return ORDERS[settings.draw](hosts, request, settings)


def allowed(
    hosts: model.Hosts, request: model.Request, settings: model.Settings
) -> tuple[open_set.Order, dict[str, model.Mask]]:
    """Order the hosts that are not forbidden, and say why the rest are."""
    found = order(hosts, request, settings)
    if forbidden := _forbidden(hosts, request, settings, found):
        found = _without(found, np.any(list(forbidden.values()), axis=0))
    return found, forbidden


def rank(
    hosts: model.Hosts,
    request: model.Request,
    settings: model.Settings,
    entropy: Entropy = os.urandom,
) -> Ranking:
    """Rank one or more hosts for the next instance of a request.

    Only a simulation passes ``entropy``. The default has no state that
    forked workers could inherit or a tenant could learn.
    """
    found, forbidden = allowed(hosts, request, settings)
    rows, opened = found.rows.copy(), found.open_rows
    if not len(rows):
        return Ranking(rows, found, rows, forbidden)

    keys = _draw_keys(hosts, request, settings, found)
    luck = np.frombuffer(entropy(8 * len(opened)), dtype='<u8')
    rows[: len(opened)] = opened[np.lexsort((luck, keys))]
    if hosts.failed_builds is not None:
        # A tenant can fail builds at will. If that moved the uniform draw, he
        # could herd the whole cloud onto the hosts that he spared.
        rest = rows[1:]
        sort_keys = [hosts.failed_builds[rest], found.classes[1:]]
        if hosts.promised is not None:
            empty = hosts.shard[rest] == tenants.EMPTY
            sort_keys.insert(1, empty & hosts.promised[rest])
        rest[:] = rest[np.lexsort(sort_keys)]
    return Ranking(rows, found, opened[keys == keys.min()], forbidden)


def suits_alternate(
    step: Step,
    settings: model.Settings,
    only_spills: bool,
    is_hoarding: Callable[[], bool],
) -> bool:
    """Return whether a tenant may reach a host by failing his build.

    ``only_spills`` says that every first choice of the request was a spill.
    """
    if step in (Step.HOME, Step.BORROWED):
        return True
    if step >= Step.MIXED:
        return step is Step.MIXED and only_spills
    # With refusals, holding another home's host could refuse its shard.
    if step is Step.EMPTY and settings.spill is model.Spill.REFUSE:
        return False
    return not is_hoarding()


def _draw_keys(
    hosts: model.Hosts,
    request: model.Request,
    settings: model.Settings,
    found: open_set.Order,
) -> model.Column:
    """Return a key for each open host. Chance decides among the lowest."""
    opened = found.open_rows
    if request.group in model.TOGETHER and request.group_id:
        # Members that launch at once must get one host. Nova made the group's
        # UUID at random, so over groups the draw is still uniform.
        hashes = hashing.of_nodes(settings.secret, hosts.node[opened])
        name = f'{request.project} {request.group_id}'
        return hashing.shuffled(hashes, settings.secret, name)
    if found.steps is None:
        return np.zeros(len(opened))
    if request.group in model.APART:
        # Members that launch at once count on each other to take the first.
        return np.arange(len(opened))
    # Keep the project level over its hosts, then the builds, and then weigh.
    weights = None if found.weights is None else -found.weights
    columns = [c for c in (hosts.own, hosts.builds, weights) if c is not None]
    keys = [tuple(c[row] for c in columns) for row in opened.tolist()]
    least = min(keys)
    return np.array([key != least for key in keys], dtype=int)


def _forbidden(
    hosts: model.Hosts,
    request: model.Request,
    settings: model.Settings,
    found: open_set.Order,
) -> dict[str, model.Mask]:
    if request.directed or not request.demand.any():
        return {}
    empty = hosts.shard == tenants.EMPTY
    others = ~empty & (hosts.shard != request.shard)
    rules = {}
    if request.shard >= tenants.FIRST_DEDICATED:
        rules[_DEDICATED] = others
    else:
        rules[_OF_DEDICATED] = tenants.is_dedicated(hosts.shard)
    if found.steps is not None:
        if settings.spill is model.Spill.REFUSE:
            rules[_NO_SPILL] = others
        # Finding out may be slow, so ask only if it matters.
        if (empty | others)[found.open_rows].any() and request.is_hoarding():
            rules[model.HOARDING] = empty | others
    return {reason: rows for reason, rows in rules.items() if rows.any()}


def _without(found: open_set.Order, out: model.Mask) -> open_set.Order:
    kept = ~out[found.rows]
    classes = found.classes[kept]
    if len(classes):
        classes = classes - classes[0]
    left = dataclasses.replace(found, rows=found.rows[kept], classes=classes)
    count = min(found.open_count, left.best)
    return dataclasses.replace(left, open_count=count)
