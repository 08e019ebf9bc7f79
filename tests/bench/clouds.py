"""The clouds that are timed: many projects, and hosts as they left them."""

import collections
import itertools
import random
import uuid

import numpy as np

from clr_scheduler import placement
from clr_scheduler.placement import hashing
from clr_scheduler.placement import tenants
from tests import fleet

#: The part of all slots that is in use.
FILLS = {'half': 0.5, 'nearly full': 0.9, 'just adopted': 0.5}
#: How many instances a launch has, and how often.
SIZES = {1: 10, 2: 4, 4: 3, 10: 1}
#: After the cloud has filled, this part of its launches ends and is replaced.
CHURN = 0.3


class Projects:
    """Two projects for each host. A few are large, and one in ten is new."""

    def __init__(self, hosts, rng):
        self._rng = rng
        self._names = [
            f'{rng.getrandbits(128):032x}' for _ in range(2 * hosts)
        ]
        self._weights = list(
            itertools.accumulate(1 / (n + 3) for n in range(len(self._names)))
        )
        #: How many days ago each first launched.
        self.ages = {
            name: 1 if rng.random() < 0.1 else 100 for name in self._names
        }

    def draw(self):
        return self._rng.choices(self._names, cum_weights=self._weights)[0]


def make(count, fill, settings):
    """Return the hosts of a cloud, and its projects."""
    rng = random.Random(count)
    hosts = [
        fleet.Host(f'host{n}', uuid=str(uuid.UUID(int=rng.getrandbits(128))))
        for n in range(count)
    ]
    projects = Projects(count, rng)
    cloud = _Cloud(hosts, projects, settings, rng)
    place = cloud.spread if fill == 'just adopted' else cloud.draw
    launches, wanted = [], FILLS[fill] * count * fleet.SLOTS

    def fill_up():
        while cloud.total < wanted:
            project = projects.draw()
            (size,) = rng.choices(list(SIZES), SIZES.values())
            launches.append((project, place(project, size)))

    fill_up()
    for _ in range(int(CHURN * len(launches))):
        cloud.delete(*launches.pop(rng.randrange(len(launches))))
        fill_up()
    return hosts, projects


class _Cloud:
    def __init__(self, hosts, projects, settings, rng):
        self._hosts, self._settings, self._rng = hosts, settings, rng
        self._shard_of = {
            name: placement.shard_of(placement.Tenant(name, age < 7), settings)
            for name, age in projects.ages.items()
        }
        self._node = np.array([h.uuid for h in hosts], dtype=np.bytes_)
        self._hashes = hashing.of_nodes(settings.secret, self._node)
        self._shard = np.full(len(hosts), tenants.EMPTY)
        self._used = np.zeros(len(hosts), dtype=int)
        self._rows = collections.defaultdict(collections.Counter)
        self._homes = {}
        self.total = 0

    def spread(self, project, count):
        """Place as Nova's default weighers do: on the emptiest host."""
        return [self._add(project, self._used.argmin()) for _ in range(count)]

    def draw(self, project, count):
        """Place by the plugin's own ranking, once for each open set."""
        rows = []
        while len(rows) < count:
            room = self._candidates(project)
            ranking = self._rank(project, room)
            first = ranking.rows[: len(ranking.open_rows)]
            for row in np.tile(room[first], count)[: count - len(rows)]:
                if self._used[row] == fleet.SLOTS:
                    break
                rows.append(self._add(project, row))
        return rows

    def _candidates(self, project):
        """Return the rows with room. The shard's own will do, if enough."""
        shard, empty = self._shard_of[project], self._shard == tenants.EMPTY
        if shard not in self._homes:
            everywhere = np.arange(len(self._hosts))
            steps = self._rank(project, everywhere).order.steps
            self._homes[shard] = steps <= placement.Step.EMPTY_HOME
        room = self._used < fleet.SLOTS
        near = room & ((self._shard == shard) | (empty & self._homes[shard]))
        return np.flatnonzero(near if near.sum() > 1 else room)

    def delete(self, project, rows):
        for row in rows:
            self._hosts[row].others.remove(project)
            self._change(project, row, -1)

    def _add(self, project, row):
        self._hosts[row].others.append(project)
        self._change(project, row, 1)
        return row

    def _change(self, project, row, by):
        self._used[row] += by
        self._rows[project][row] += by
        self.total += by
        self._shard[row] = placement.shard_of_host(
            map(self._shard_of.get, self._hosts[row].others), self._settings
        )

    def _rank(self, project, rows):
        slot = placement.vector({'VCPU': 1})
        own, held = np.zeros(len(self._hosts)), self._rows[project]
        own[list(held)] = list(held.values())
        used = self._used[rows]
        hosts = placement.Hosts(
            node=self._node[rows],
            node_hash=self._hashes[rows],
            vectors=lambda some: (
                np.tile(fleet.SLOTS * slot, (len(some), 1)),
                np.outer(used[some], slot),
            ),
            shard=self._shard[rows],
            running=used > 0,
            offered=np.ones(len(rows), dtype=bool),
            own=own[rows],
        )
        request = placement.Request(
            project=project, shard=self._shard_of[project], demand=slot
        )
        return placement.rank(
            hosts, request, self._settings, self._rng.randbytes
        )
