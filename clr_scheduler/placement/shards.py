"""The sharded draw: each project keeps to a few hosts of its own.

A keyed hash gives each pair of a project and a node a fixed *lot* between 0
and 1. A project goes to the hosts with its lowest lots, so launching again
leads it back to the same ones.
"""

import functools
import hmac

import numpy as np
import numpy.typing as npt

from clr_scheduler.placement import capacity
from clr_scheduler.placement import model

#: A host with this part free holds few instances worth reaching, and takes
#: many launches to fill.
ROOMY = 0.75

_OWN, _IN_SHARD, _ROOMY, _SPARE, _OTHER = range(5)


def lots(
    nodes: npt.NDArray[np.bytes_], key: str, secret: bytes
) -> model.Amounts:
    """Rendezvous hashing: a node's lot does not depend on the other nodes."""
    known = _lots_of(key, secret)
    return np.array([known[node] for node in nodes.tolist()])


def offer(
    hosts: model.Hosts,
    rows: model.Indexes,
    open_count: int,
    request: model.Request,
    settings: model.Settings,
) -> model.Offer:
    """Order the open rows, and the spare one behind them if there is one."""
    k = settings.hosts_per_project
    lot = lots(hosts.node[rows], request.project, settings.secret)
    free = capacity.free_part(hosts, request.demand, rows)
    # A project needs few roomy hosts, and makes them less likely for others.
    weight = np.minimum(free, ROOMY) ** 3
    wait = exponential(lot)

    # The shard is a fixed part of all hosts. A project leaves it only for
    # hosts that few others use, so filling its own gains it little.
    in_shard = lot < (k + 1) / settings.open_hosts
    kind = np.where(in_shard, _IN_SHARD, _OTHER)
    kind[~in_shard & (free >= ROOMY)] = _ROOMY
    own = np.zeros(len(rows), bool) if hosts.own is None else hosts.own[rows]
    kind[own] = _OWN
    kind[open_count:] = _SPARE
    # Further hosts lean to the fuller ones, where first launches seldom go.
    ranked = np.lexsort(
        (np.where(kind == _IN_SHARD, wait * np.sqrt(free), wait), kind)
    )

    if (owned := np.count_nonzero(own[:open_count])) >= k:
        return model.Offer(rows[ranked], weight[ranked[:k]])
    if not (owned or request.follows):
        fair = _capped(weight[:open_count], settings.open_hosts)
        pool = np.argsort(wait[:open_count] / fair)[:k]
        # A project that has filled its hosts looks like a new one from here.
        if _OTHER not in kind[pool] or not request.has_instances():
            rest = np.ones(len(rows), dtype=bool)
            rest[pool] = False
            ranked = np.concatenate([pool, ranked[rest[ranked]]])
            return model.Offer(rows[ranked], np.ones(len(pool)))
    # One more host, and only then those that the project has.
    ranked[: owned + 1] = np.roll(ranked[: owned + 1], 1)
    return model.Offer(rows[ranked], np.ones(1))


def exponential(uniform: model.Amounts) -> model.Amounts:
    """Divided by weights, the least of these falls on each in proportion."""
    return -np.log1p(-uniform)


def _capped(weights: model.Amounts, open_hosts: int) -> model.Amounts:
    """Cut the largest weights until none is above 1/λ of their sum."""
    shares = min(open_hosts, len(weights))
    sums = np.cumsum(np.sort(weights))[-shares:]
    cap = float((sums / np.arange(1, shares + 1)).min())
    return np.minimum(weights, cap)


class _Lots(dict[bytes, float]):
    def __init__(self, key: str, secret: bytes) -> None:
        self._key = hmac.digest(secret, key.encode(), 'sha256')

    def __missing__(self, node: bytes) -> float:
        digest = hmac.digest(self._key, node, 'sha256')
        lot = self[node] = int.from_bytes(digest[:6]) / 2**48
        return lot


#: A batch asks for the same lots once for each instance.
_lots_of = functools.lru_cache(maxsize=256)(_Lots)
