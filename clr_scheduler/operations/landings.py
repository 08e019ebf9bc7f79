"""Compare where recent launches landed with where the draw would put them.

No API shows traits, weights, failed builds or promises. So a launch is held to
have passed over a host only if other launches show that the host was usable.
"""

import collections
from collections.abc import Iterator
from collections.abc import Sequence
import functools
from typing import NamedTuple

import numpy as np

from clr_scheduler import placement
from clr_scheduler.cloud import state
from clr_scheduler.nova_adapter import tenant_rules
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.operations import timeline
from clr_scheduler.placement import load
from clr_scheduler.placement import model
from clr_scheduler.placement import tenants
from clr_scheduler.placement.model import Step

#: No more of one tenant's launches count, so that neither a tenant nor an
#: administrator who names hosts can decide the verdict alone.
PER_TENANT = 3
#: So many launches are looked at, at most.
MOST = 300
#: Each is compared with the draws of so many shards, its own included.
DRAWS = 16


class Landing(NamedTuple):
    """A launch, and whether it is where the draw would have put it."""

    stay: state.Stay
    expected: bool
    #: How likely that was, for a scheduler that ignores the configuration.
    chance: float


class _Draw(NamedTuple):
    shard: int
    #: Each row's UUID.
    nodes: model.Column


def recent(
    tenancy: cloud_tenancy.Tenancy,
    stays: Sequence[state.Stay],
    since: int,
    weighs_hosts: bool,
) -> Iterator[Landing]:
    """Yield the launches that tell something of the scheduler, newest first.

    :param weighs_hosts: A weigher may prefer any empty host to any other.
    """
    view, settings = tenancy.view, tenancy.settings
    past = timeline.Timeline(tenancy, stays)
    judge = _Judge(tenancy, past, stays, since, weighs_hosts)
    earlier = tenant_rules.Rules(
        view.policy, settings, view.first_launches, since
    )
    has_probation = tenancy.is_sharded and settings.probation_days
    told: collections.Counter[str] = collections.Counter()
    seen: set[tuple[object, int]] = set()
    for stay, row in past.launches(since):
        tenant, shard = (
            tenancy.tenant(stay.project),
            tenancy.shard(stay.project),
        )
        judge.note(stay, row)
        # A shard's further launches on a mixed host tell nothing new.
        pair = shard if past.shard(row) <= tenants.MIXED else tenant, row
        if (
            told[tenant.id] == PER_TENANT
            or pair in seen
            or stay.project in past.projects[row]
            or stay.special
            or tenant.dedicated
            or not placement.vector(stay.resources).any()
            # If its probation has ended since, it was in another shard.
            or (has_probation and earlier.tenant(stay.project) != tenant)
        ):
            continue
        seen.add(pair)
        if (landing := judge(stay, row)).chance < 1:
            told[tenant.id] += 1
            yield landing
        if len(seen) == MOST:
            return


class _Judge:
    """Judges the launch that a timeline has just undone."""

    def __init__(
        self,
        tenancy: cloud_tenancy.Tenancy,
        past: timeline.Timeline,
        stays: Sequence[state.Stay],
        since: int,
        weighs_hosts: bool,
    ) -> None:
        self._tenancy, self._past = tenancy, past
        self._settings, view = tenancy.settings, tenancy.view
        self._weighs_hosts = weighs_hosts
        self._pools = _pools(tenancy)
        self._home = functools.cache(self._find_home)
        #: The time of the last spill before a host was last opened.
        self._last_spill: int | None = None

        together = {
            group.id
            for group in view.cloud.groups
            if group.policy in placement.TOGETHER
        }
        self._first_used = np.full(len(view.nodes), np.inf)
        self._usable = np.zeros(len(view.nodes), dtype=bool)
        self._keeps_room = np.zeros(len(view.nodes), dtype=bool)
        self._rows_of: dict[str, list[int]] = collections.defaultdict(list)
        for stay in stays:
            if (row := past.row(stay)) is not None:
                self._rows_of[stay.project].append(row)
                if stay.start < self._first_used[row]:
                    self._first_used[row] = stay.start
                if stay.start >= since and not (stay.special or stay.moved_in):
                    self._usable[row] = view.nodes[row].works
                if stay.group in together:
                    self._keeps_room[row] = True
        self._last_opened = self._first_used[self._usable].max(initial=0)

    def note(self, stay: state.Stay, row: int) -> None:
        """Take note of a launch, whether it is judged or not."""
        is_due = self._last_spill is None and stay.start < self._last_opened
        if is_due and not self._is_clean(
            row, self._tenancy.shard(stay.project)
        ):
            self._last_spill = stay.start

    def __call__(self, stay: state.Stay, row: int) -> Landing:
        rows = np.append(row, self._rivals(stay, row))
        expected = [
            self._is_expected(stay, rows, each) for each in self._draws(stay)
        ]
        return Landing(stay, expected[0], sum(expected) / len(expected))

    def _draws(self, stay: state.Stay) -> list[_Draw]:
        """Return the launch's own draw, and those that chance could give."""
        uuids, count = self._tenancy.view.uuids, self._settings.shards
        if not self._tenancy.is_sharded:
            # This draw has no key. It goes by the nodes' random UUIDs.
            rng = np.random.default_rng(0)
            return [
                _Draw(0, rng.permutation(uuids) if n else uuids)
                for n in range(DRAWS)
            ]
        kind, own = divmod(self._tenancy.shard(stay.project), count)
        offsets = sorted({n * count // DRAWS for n in range(DRAWS)})
        return [
            _Draw(kind * count + (own + n) % count, uuids) for n in offsets
        ]

    def _rivals(self, stay: state.Stay, row: int) -> model.Indexes:
        """Return the other hosts that could surely have taken a launch."""
        shards = self._past.shards()
        open_to_it = (
            self._usable
            & (self._pools == self._pools[row])
            & ~self._keeps_room
            & ~tenants.is_dedicated(shards)
        )
        # A group may have ruled out its project's hosts, and the order of the
        # launches of one batch is not known.
        open_to_it[self._rows_of[stay.project]] = False
        if shards[row] != tenants.EMPTY and self._last_spill is not None:
            # A host that ended the spills may have been added to do so.
            open_to_it &= self._first_used <= self._last_spill
        hosts = self._hosts(np.flatnonzero(open_to_it))
        demand = placement.vector(stay.resources)
        crowding = load.crowding(hosts, demand, self._settings, hosts.rows)
        return np.flatnonzero(open_to_it)[crowding <= 1]

    def _is_expected(
        self, stay: state.Stay, rows: model.Indexes, draw: _Draw
    ) -> bool:
        """Return whether a draw could have chosen the first of these rows."""
        row, settings = int(rows[0]), self._settings
        is_empty = self._past.shard(row) == tenants.EMPTY
        if self._tenancy.is_sharded:
            if self._is_clean(row, draw.shard):
                if not is_empty or self._weighs_hosts:
                    return True
            elif settings.spill is placement.Spill.REFUSE:
                return False
        order = placement.order(
            self._hosts(rows, draw.nodes),
            placement.Request(
                project=stay.project,
                shard=draw.shard,
                demand=placement.vector(stay.resources),
            ),
            settings,
        )
        ahead = order.rows[: np.argmax(order.rows == 0)]
        if order.steps is None:
            return len(ahead) <= settings.open_hosts
        steps = order.steps[ahead]
        if is_empty:
            # Load and groups let a shard open a host while its own have room.
            passed = np.isin(steps, [Step.EMPTY_HOME, Step.EMPTY]).sum()
        elif (steps < Step.MIXED).any():
            return False
        else:
            passed = len(ahead)
        # Weights and load can put any host of its home first.
        return bool(
            passed <= settings.hosts_per_project or self._home(draw.shard)[row]
        )

    def _is_clean(self, row: int, shard: int) -> bool:
        """Return whether a shard could take a host without a spill."""
        # The probation of the host's tenants may have ended since.
        held = tenants.EMPTY, shard, shard % self._settings.shards
        return self._past.shard(row) in held

    def _find_home(self, shard: int) -> model.Mask:
        rows = np.arange(len(self._pools))
        hosts = self._hosts(rows, shards=np.full(len(rows), tenants.EMPTY))
        demand = placement.vector({'VCPU': 1})
        request = placement.Request(project='', shard=shard, demand=demand)
        steps = placement.order(hosts, request, self._settings).steps
        return np.asarray(steps == Step.EMPTY_HOME)

    def _hosts(
        self,
        rows: model.Indexes,
        nodes: model.Column | None = None,
        shards: model.Column | None = None,
    ) -> placement.Hosts:
        view = self._tenancy.view
        capacity, now = view.vectors
        used = self._past.used[rows]
        if not view.cloud.recent:
            # Deleted instances are unknown, so the room must be there now too.
            used = np.maximum(used, now[rows])
        shards = self._past.shards()[rows] if shards is None else shards
        return placement.Hosts(
            node=(view.uuids if nodes is None else nodes)[rows],
            node_hash=self._tenancy.node_hashes[rows],
            vectors=lambda some: (capacity[rows[some]], used[some]),
            shard=shards,
            running=shards != tenants.EMPTY,
            offered=np.ones(len(rows), dtype=bool),
            cores=view.cores[rows],
        )


def _pools(tenancy: cloud_tenancy.Tenancy) -> model.Column:
    """Number the nodes, alike where no filter is known to tell them apart."""
    view, numbers = tenancy.view, dict[object, int]()
    filtered = bool(view.policy.filters)
    kinds = (
        (
            node.zone,
            frozenset(node.resources),
            frozenset(
                each.id
                for each in view.aggregates[node.host]
                if each.metadata or filtered
            ),
        )
        for node in view.nodes
    )
    return np.array([numbers.setdefault(k, len(numbers)) for k in kinds])
