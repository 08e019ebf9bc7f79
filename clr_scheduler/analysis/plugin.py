"""Run the plugin's own placement code on a simulated fleet."""

import dataclasses
import functools
import random

import numpy as np

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import scheduler
from clr_scheduler.analysis import tenancy
from clr_scheduler.placement import failures
from clr_scheduler.placement import hashing
from clr_scheduler.placement import hoarding
from clr_scheduler.placement import load
from clr_scheduler.placement import model
from clr_scheduler.placement import tenants
from clr_scheduler.placement.model import Step


class Plugin(scheduler.Policy):
    """Chooses with the plugin's own code, given what its adapter would see."""

    def __init__(
        self,
        hosts: fleet.Fleet,
        settings: placement.Settings,
        draw: placement.Draw,
    ) -> None:
        super().__init__(hosts, dataclasses.replace(settings, draw=draw))
        self._shards = tenancy.Tenancy(hosts, self.settings)
        self._hashes = hashing.of_nodes(settings.secret, hosts.node)
        self._capacity = np.zeros((len(hosts.node), len(placement.RESOURCES)))
        self._capacity[:, :2] = hosts.capacity.T
        self._offered = np.ones(len(hosts.node), dtype=bool)
        self._failures = failures.Failures()
        self._opening_orders: dict[int, model.Indexes] = {}

    def advance(self, now: float) -> None:
        self._shards.advance(now)

    def meet(self, request: fleet.LaunchRequest) -> None:
        self._shards.meet(request)

    def choose(
        self,
        rows: model.Indexes,
        request: fleet.LaunchRequest,
        taken: list[int],
        rng: random.Random,
    ) -> int | None:
        rows, ranking = self._rank(rows, request, taken, rng)
        return int(rows[ranking.rows[0]]) if len(ranking.rows) else None

    def launch_with_alternates(
        self, request: fleet.LaunchRequest, rng: random.Random
    ) -> list[int]:
        self.meet(request)
        if not len(rows := self._candidates(request, [])):
            return []
        rows, ranking = self._rank(rows, request, [], rng)
        if not len(ranking.rows):
            return []
        first, rest = ranking.rows[0], ranking.rows[1:]
        if (steps := ranking.order.steps) is not None:
            hoards = self._is_hoarding(request, rows)
            spills = bool(steps[first] >= Step.MIXED)
            allowed = [
                step
                for step in Step
                if placement.suits_alternate(
                    step, self.settings, spills, lambda: hoards
                )
            ]
            rest = rest[np.isin(steps[rest], allowed)]
        hosts: list[int] = rows[
            [first, *rest[: scheduler.MAX_ATTEMPTS - 1]]
        ].tolist()
        self.fleet.add(hosts[0], request)
        shard = self._shards.of(request.project)
        self.promised |= dict.fromkeys(hosts[1:], shard)
        return hosts

    def _rank(
        self,
        rows: model.Indexes,
        request: fleet.LaunchRequest,
        taken: list[int],
        rng: random.Random,
    ) -> tuple[model.Indexes, placement.Ranking]:
        """Return the hosts that were ranked, and the ranking."""
        shard, whose = self._shards.of(request.project), self._shards.hosts()
        empty = whose[rows] == tenants.EMPTY
        empty_share = np.count_nonzero(empty) / len(rows)
        if not taken:
            self._observe_failures(rows)
        health = self._health(request.project)
        failed = self.fleet.failed_builds()
        together = request.group in placement.TOGETHER
        if rivals := {h: s for h, s in self.promised.items() if s != shard}:
            whose = self._with_firm_promises(whose, rivals, shard)
        elif not together:
            failing = np.zeros(len(rows), dtype=bool)
            if failed is not None:
                failing = failed[rows] > 0
            rows = self._drawable(rows, empty, shard, failing)

        held = self.fleet.held.get(request.project, {})
        hosts = rows.tolist()
        own = np.array([held.get(host, 0) for host in hosts])
        batch = np.bincount(taken, minlength=len(whose))[rows]

        def vectors(
            some: model.Indexes,
        ) -> tuple[model.Amounts, model.Amounts]:
            capacity, used = self._vectors(rows[some])
            if request.hasty:
                used -= np.outer((own - batch)[some], demand(request.size))
            return capacity, used

        members = [*request.members, *taken]
        ranking = placement.rank(
            placement.Hosts(
                node=self.fleet.node[rows],
                node_hash=self._hashes[rows],
                vectors=vectors,
                shard=whose[rows],
                running=self.fleet.instances[rows] > 0,
                empty_share=empty_share,
                offered=self._offered[: len(rows)],
                own=own,
                promised=np.isin(rows, list(rivals)) if rivals else None,
                members=np.isin(rows, members) * 1 if together else None,
                builds=own if request.hasty else batch,
                cores=self.fleet.cores[rows],
                growth=self._growth(rows),
                health=None if health is None else health[rows],
                failed_builds=None if failed is None else failed[rows],
            ),
            placement.Request(
                project=request.project,
                shard=shard,
                demand=demand(request.size),
                count=request.count,
                group=request.group,
                group_id=rng.randbytes(8).hex() if together else '',
                is_hoarding=lambda: self._is_hoarding(request, rows),
            ),
            self.settings,
            rng.randbytes,
        )
        steps = ranking.order.steps
        if steps is not None and len(ranking.rows):
            self.spills += int(steps[ranking.rows[0]]) >= Step.MIXED
            host = hosts[ranking.rows[0]]
            self._failures.draw(
                failures.Build(
                    str(host),
                    request.project,
                    not tenants.on_probation(np.array(shard), self.settings),
                    beside=int(self.fleet.instances[host]) - taken.count(host),
                )
            )
        return rows, ranking

    def _observe_failures(self, rows: model.Indexes) -> None:
        """Count a request, and read its candidates' failed builds."""
        self._failures.count_request()
        if reported := self.fleet.builds.reported:
            seen = reported.keys() & rows.tolist()
            counts = {str(host): reported[host] for host in seen}
            held = {
                str(host): int(self.fleet.instances[host]) for host in seen
            }
            self._failures.observe(counts, self._failures.guess(counts, held))

    def _health(self, project: str) -> model.Column | None:
        if not (known := self._failures.health(project)):
            return None
        health = np.zeros(len(self.fleet.node), dtype=int)
        health[list(map(int, known))] = list(known.values())
        return health

    def _with_firm_promises(
        self, whose: model.Column, rivals: dict[int, int], shard: int
    ) -> model.Column:
        """Count alternates as taken, where no spill onto them is allowed."""
        whose = whose.copy()
        for host, rival in rivals.items():
            if not tenants.may_share(shard, rival, self.settings):
                whose[host] = placement.shard_of_host(
                    [whose[host], rival], self.settings
                )
        return whose

    def _vectors(
        self, rows: model.Indexes
    ) -> tuple[model.Amounts, model.Amounts]:
        capacity = self._capacity.take(rows, axis=0)
        used = capacity.copy()
        used[:, :2] -= self.fleet.free.take(rows, axis=1).T
        return capacity, used

    def _growth(self, rows: model.Indexes) -> model.Amounts | None:
        if not self.fleet.affinity_groups:
            return None
        growth = np.zeros((len(rows), len(placement.RESOURCES)))
        growth[:, :2] = self.fleet.growth.take(rows, axis=1).T
        return growth

    def _is_hoarding(
        self, request: fleet.LaunchRequest, rows: model.Indexes
    ) -> bool:
        apart = request.group is placement.GroupPolicy.ANTI_AFFINITY
        limit = hoarding.limit(
            len(request.members) + request.count if apart else 0, self.settings
        )
        alone = [
            host
            for host in self.fleet.held.get(request.project, ())
            if len(self.fleet.projects[host]) == 1
            and (host < self.fleet.zone_hosts or not request.zoned)
        ]
        if len(alone) < limit:
            return False
        capacity, used = self._vectors(np.array(alone))
        used[:, :2] -= self.fleet.surplus[:, alone].T
        return hoarding.applies(
            load.comfortable(capacity, self.fleet.cores[alone], self.settings),
            used,
            demand(request.size),
            limit,
            self._shards.of(request.project) in self._shards.hosts()[rows],
        )

    def _drawable(
        self,
        rows: model.Indexes,
        empty: model.Mask,
        shard: int,
        failing: model.Mask,
    ) -> model.Indexes:
        """Leave out hosts that can't be drawn, so that size costs no time.

        Hosts with failed builds all stay, since they can come anywhere.
        """
        whose, spare = self._shards.hosts()[rows], rows[empty & ~failing]
        if self.settings.draw is placement.Draw.UNIFORM:
            if (
                self.settings.largest_flavor is not None
                or failing.any()
                or tenants.is_dedicated(np.append(whose, shard)).any()
            ):
                return rows
            wanted = self.settings.open_hosts + scheduler.MAX_ATTEMPTS
            return np.concatenate([rows[~empty][:wanted], spare[:wanted]])
        wanted = self.settings.hosts_per_project + scheduler.MAX_ATTEMPTS
        if len(spare) > wanted:
            places = self._opening_order(shard)[spare]
            spare = spare[places.argpartition(wanted)[:wanted]]
        ours = rows[(whose == shard) & ~failing]
        if not len(ours) + len(spare):
            return rows
        return np.concatenate([ours, spare, rows[failing]])

    def _opening_order(self, shard: int) -> model.Indexes:
        """Return each host's place in the shard's order of empty hosts."""
        if shard not in self._opening_orders:
            order = placement.order(
                placement.Hosts(
                    node=self.fleet.node,
                    node_hash=self._hashes,
                    vectors=self._vectors,
                    shard=np.full(len(self._hashes), tenants.EMPTY),
                    running=~self._offered,
                    offered=self._offered,
                ),
                placement.Request(
                    project='', shard=shard, demand=demand(fleet.Size(1, 1))
                ),
                self.settings,
            )
            self._opening_orders[shard] = order.rows.argsort()
        return self._opening_orders[shard]


@functools.cache
def demand(size: fleet.Size) -> model.Amounts:
    """Return a flavor's size as the plugin's vector of resources."""
    return placement.vector({'VCPU': size.vcpus, 'MEMORY_MB': size.memory_mb})
