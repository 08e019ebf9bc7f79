"""Histories of clouds, with the plugin at work and without it."""

import functools
import math

import numpy as np

from clr_scheduler import placement
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import plugin
from clr_scheduler.analysis.events import Phase
from tests import replays

DAY_S = 86400
SMALL, LARGE = fleet.Size(4, 16384), fleet.Size(16, 65536)


def launch(
    replay,
    requests,
    life=math.inf,
    projects=200,
    size=SMALL,
    most=3,
    groups=(None,),
    gap=60,
    age_s=math.inf,
):
    """Launch from random projects. ``life`` is the mean, in requests."""
    rng = replay.rng
    for _ in range(requests):
        count = rng.randint(1, most)
        request = fleet.LaunchRequest(
            f'project {rng.randrange(projects)}',
            size,
            count,
            rng.choice(groups),
            age_s=age_s,
            group_id=str(rng.random()),
        )
        lives = [gap * life * rng.expovariate(1) for _ in range(count)]
        replay.launch(replay.clock.now + gap, request, lives)
    return replay


def under(policy, hosts, seed, **changes):
    replay = replays.Replay(hosts, seed)
    replay.use(policy, **changes)
    return replay


class Choosy(plugin.Plugin):
    """The plugin, with what only a scheduler sees: weights and bad hosts."""

    def __init__(self, hosts, settings, weigh=None, broken=0, absent=0):
        super().__init__(hosts, settings, placement.Draw.SHARDED)
        self._weigh, self._broken, self._absent = weigh, broken, absent

    def choose(self, rows, request, taken, rng):
        if not len(rows := rows[rows >= self._absent]):
            return None
        whose, held = self._shards.hosts(), self.fleet.held
        ranking = placement.rank(
            placement.Hosts(
                node=self.fleet.node[rows],
                node_hash=self._hashes[rows],
                vectors=lambda some: self._vectors(rows[some]),
                shard=whose[rows],
                running=whose[rows] != -1,
                own=np.isin(rows, list(held.get(request.project, ()))) * 1,
                health=(rows < self._broken) * placement.model.Health.BROKEN,
                weigh=self._weigh and (lambda some: self._weigh(rows[some])),
            ),
            placement.Request(
                project=request.project,
                shard=self._shards.of(request.project),
                demand=plugin.demand(request.size),
            ),
            self.settings,
            rng.randbytes,
        )
        return int(rows[ranking.rows[0]])


def _choosy(hosts, seed, requests, **options):
    policy = functools.partial(Choosy, **options)
    return launch(under(policy, hosts, seed), requests)


def _switched(first, second, seed, before, after, hosts=60):
    replay = launch(under(first, hosts, seed), before)
    replay.use(second)
    return launch(replay, after)


def _room_freed(seed):
    """The cloud is full for a while, and then most of it is deleted."""
    replay = launch(under('sharded', 16, seed), 180, life=180)
    replay.clock.run_until(replay.clock.now + 60 * 200, Phase.END)
    return replay


def _hosts_added(seed):
    replay = launch(under(functools.partial(Choosy, absent=9), 21, seed), 80)
    replay.use('sharded')
    return launch(replay, 1 + seed % 8)


def _named_hosts(seed):
    """An administrator launches on every host, and for a few tenants too."""
    replay = under('sharded', 60, seed)
    for turn in range(6):
        launch(replay, 8)
        request = fleet.LaunchRequest(f'named {turn}', SMALL)
        replay.fleet.add(replay.rng.randrange(60), request)
    for host in range(60):
        replay.fleet.add(host, fleet.LaunchRequest('admin', fleet.Size(1, 64)))
    return replay


def _probations_end(seed):
    replay = under('sharded', 100, seed)
    return launch(replay, 75, projects=40, gap=12000, age_s=0)


def _one_of_two(seed):
    replay = under('sharded', 100, seed)
    for turn in range(150):
        replay.use('spread' if turn % 2 else 'sharded')
        launch(replay, 2)
    return replay


def _other(seed, **changes):
    return launch(under('sharded', 100, seed, **changes), 60)


#: The scheduler follows the configuration, and the audit must say so.
PLAIN = {
    'young': lambda seed: launch(under('sharded', 100, seed), 40),
    'busy': lambda seed: launch(under('sharded', 60, seed), 120, life=50),
    'groups': lambda seed: launch(
        under('sharded', 150, seed),
        40,
        most=6,
        groups=[None, *placement.GroupPolicy],
    ),
    'large batches': lambda seed: launch(
        under('sharded', 150, seed), 20, most=24
    ),
    'adopted': lambda seed: _switched('spread', 'sharded', seed, 150, 40),
    'a third of the hosts fail': lambda seed: _choosy(90, seed, 40, broken=30),
    'a few newer hypervisors': lambda seed: _choosy(
        100, seed, 40, weigh=lambda rows: (rows % 10 == 0) * 1.0
    ),
    'probations end': _probations_end,
}
#: It does here too, but that may not show.
HARD = {
    'spills': lambda seed: launch(under('sharded', 12, seed), 70),
    'full': lambda seed: launch(under('sharded', 16, seed), 220, life=150),
    'room freed': _room_freed,
    'hosts added': _hosts_added,
    'named hosts': _named_hosts,
    'just adopted': lambda seed: _switched('spread', 'sharded', seed, 150, 8),
}
#: It does, with a weigher that gives each host a weight of its own.
WEIGHED = {
    'metrics': lambda seed: _choosy(
        100, seed, 60, weigh=lambda rows: np.sin(rows * 1.0)
    ),
}
#: It does not.
WRONG = {
    'stock': lambda seed: launch(under('spread', 60, seed), 120, life=50),
    'stock, young': lambda seed: launch(under('spread', 100, seed), 30),
    'stock, 12 hosts': lambda seed: launch(under('spread', 12, seed), 50),
    'stock, packing': lambda seed: launch(under('pack', 60, seed), 150),
    'wrong key': lambda seed: _other(seed, secret=b'another'),
    'wrong draw': lambda seed: launch(under('uniform', 100, seed), 80),
    'turned off': lambda seed: _switched('sharded', 'spread', seed, 50, 40),
    'one scheduler of two': _one_of_two,
}
