"""Random clouds, and the rules of a rebalance stated plainly.

Of the product, only the hash that gives a tenant's shard is used.
"""

import collections
import dataclasses
import random

from msgspec.structs import replace

from clr_scheduler import placement
from clr_scheduler.cloud import state
from tests import states

KEY = 'hunter2'
SECRET = {'clr:level': 'secret'}
MOST_INSTANCES = 9
FILTER = f'host.instances < {MOST_INSTANCES}'


@dataclasses.dataclass
class World:
    """A cloud, and all that the operator has set."""

    cloud: state.Cloud
    shards: int = 16
    dedicated: frozenset = frozenset()
    #: Hosts and projects with that label.
    secret: frozenset = frozenset()
    cells: dict = dataclasses.field(default_factory=dict)
    filtered: bool = False
    spill: str = 'allow'

    def shard(self, project):
        new = self.cloud.first_launches[project] > states.NOW - 7 * 86400
        return placement.shard_of(
            placement.Tenant(project, new, project in self.dedicated),
            placement.Settings(
                secret=KEY.encode(), open_hosts=2 * self.shards
            ),
        )

    def held(self):
        """The projects on each host, once for each instance or migration."""
        found = {node.host: [] for node in self.cloud.nodes}
        for each in self.cloud.servers:
            found[each.host].append(each.project)
        for each in self.cloud.migrations:
            for host, _ in each.nodes:
                found[host].append(each.project)
        return found

    def mixed(self):
        return {
            host
            for host, projects in self.held().items()
            if len(set(map(self.shard, projects))) > 1
        }

    def pairs(self):
        """The pairs of projects of two shards that share a host."""
        return {
            (one, other)
            for projects in map(set, self.held().values())
            for one in projects
            for other in projects
            if self.shard(one) < self.shard(other)
        }

    def fewest_moves(self):
        """No plan that leaves no host mixed keeps two shards on a host."""
        return len(self.cloud.servers) - sum(
            max(collections.Counter(map(self.shard, each)).values(), default=0)
            for each in self.held().values()
        )

    def after(self, moves):
        return dataclasses.replace(self, cloud=states.moved(self.cloud, moves))

    def broken_rules(self, moves):
        """Make the moves one by one, and yield each rule that one breaks."""
        cloud, moved = self.cloud, set()
        nodes = {node.host: node for node in cloud.nodes}
        servers = {each.id: each for each in cloud.servers}
        where = {each.id: each.host for each in cloud.servers}
        groups = {m: group for group in cloud.groups for m in group.members}
        for move in moves:
            server, to = servers[move['server']], nodes[move['to']]
            source = nodes[where[server.id]]
            there = [
                servers[k] for k, host in where.items() if host == to.host
            ]
            group = groups.get(server.id, state.Group('', '', []))
            mates = [where[m] for m in group.members if m != server.id]
            rules = {
                'moves once': server.id not in moved and to is not source,
                'can be live-migrated': server.status in ('ACTIVE', 'PAUSED')
                and not (server.task or server.tied_by)
                and source.up,
                'host works': to.up and to.enabled,
                'zone': to.zone == source.zone,
                'cell': self.cells.get(to.host) == self.cells.get(source.host),
                'label': (to.host in self.secret)
                == (server.project in self.secret),
                'task filter': not self.filtered
                or len(there) < MOST_INSTANCES,
                'fits': all(
                    amount <= to.resources[name].max_unit
                    and amount + sum(each.resources[name] for each in there)
                    <= to.resources[name].capacity
                    for name, amount in server.resources.items()
                ),
                'anti-affinity': group.policy != 'anti-affinity'
                or mates.count(to.host) < group.per_host,
                'affinity': group.policy != 'affinity'
                or set(mates) <= {to.host},
                'dedicated': server.project not in self.dedicated
                or {each.project for each in there} <= {server.project},
            }
            yield from ((k, move) for k, holds in rules.items() if not holds)
            moved.add(server.id)
            where[server.id] = to.host


def world(seed, hard=True):
    """A random cloud. Unless it is ``hard``, no host need stay mixed."""
    rng = random.Random(seed)

    def sometimes(chance=0.35):
        return hard and rng.random() < chance

    count = rng.randint(6 if hard else 16, 24)
    sizes = [(8, 64), (16, 128)][: rng.randint(1, 2)]
    full = rng.choice([0.3, 0.6, 0.9] if hard else [0.2, 0.4, 0.5])
    cloud = states.spread(count, full, seed, sizes=sizes)
    servers, nodes = cloud.servers, cloud.nodes
    projects = sorted({each.project for each in servers})
    hosts = [node.host for node in nodes]
    made = World(
        cloud,
        rng.choice([2, 4, 16] if hard else [2, 4]),
        filtered=sometimes(),
        spill='refuse' if sometimes() else 'allow',
    )

    def change(items, part, **fields):
        for n in rng.sample(range(len(items)), 1 + int(part * len(items))):
            items[n] = replace(items[n], **fields)

    for items, part, fields in (
        (servers, 0.05, {'status': 'SHUTOFF'}),
        (servers, 0.02, {'task': 'image_snapshot'}),
        (servers, 0.02, {'tied_by': 'pci_passthrough:alias'}),
        (nodes, 0.4, {'zone': 'east'}),
        (nodes, 0.05, {'enabled': False}),
        (nodes, 0, {'up': False}),
    ):
        if sometimes():
            change(items, part, **fields)
    if sometimes():
        made.cells = {host: rng.choice('ab') for host in hosts}
    if sometimes():
        made.dedicated = frozenset(rng.sample(projects, 1))
    if sometimes():
        cloud.first_launches[rng.choice(projects)] = states.NOW
    if sometimes():
        made.secret = frozenset([*hosts[::3], *projects[::3]])
        cloud.aggregates.append(state.Aggregate(1, 's', hosts[::3], SECRET))
    if sometimes():
        one = servers[0] = replace(servers[0], status='VERIFY_RESIZE')
        ends = [(host, host) for host in (rng.choice(hosts), one.host)]
        cloud.migrations.append(state.Migration(one.project, ends))
    for project in projects:
        own = [each for each in servers if each.project == project]
        policy = rng.choice(list(placement.GroupPolicy))
        if policy in placement.TOGETHER:
            members = [each.id for each in own if each.host == own[0].host]
        else:
            members = list({each.host: each.id for each in own}.values())[:3]
        if sometimes(0.3):
            cloud.groups.append(state.Group(project, policy, members))
    return made
