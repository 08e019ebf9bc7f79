"""Made-up cloud states, for the verbs that work from a snapshot."""

import heapq
import random
import uuid

from clr_scheduler.cloud import state

NOW = 1798761600
SMALL = {'VCPU': 1, 'MEMORY_MB': 512, 'DISK_GB': 1}
HOST = {'VCPU': 64, 'MEMORY_MB': 65536, 'DISK_GB': 1000}


def project(number):
    return f'{number:032x}'


def server(name, host, owner=1, **fields):
    defaults = {
        'id': str(uuid.uuid5(uuid.NAMESPACE_OID, name)),
        'name': name,
        'project': project(owner),
        'host': f'h{host}',
        'node': f'h{host}',
        'created': name,
        'status': 'ACTIVE',
        'task': None,
        'resources': SMALL,
        'extra_specs': {},
        'hints': [],
    }
    return state.Server(**defaults | fields)


def cloud(hosts, servers=(), labels=(), size=HOST, down=(), **fields):
    """``labels`` pairs each aggregate's metadata with its hosts' numbers."""
    used = {f'h{n}': dict.fromkeys(size, 0) for n in range(hosts)}
    for each in servers:
        for name, amount in each.resources.items():
            used.get(each.host, dict(size))[name] += amount
    owners = {project(1), project(2), *(each.project for each in servers)}
    defaults = {
        'taken': NOW,
        'nodes': [
            state.Node(
                str(uuid.UUID(int=n + 1)),
                f'h{n}',
                f'h{n}',
                'nova',
                True,
                n not in down,
                {
                    name: state.Inventory(
                        total, 0, 1, total, used[f'h{n}'][name]
                    )
                    for name, total in size.items()
                },
            )
            for n in range(hosts)
        ],
        'aggregates': [
            state.Aggregate(n, f'agg{n}', [f'h{h}' for h in members], metadata)
            for n, (metadata, members) in enumerate(labels)
        ],
        'flavors': [state.Flavor('1', 'small', SMALL, {})],
        'servers': list(servers),
        'groups': [],
        'projects': {each: f'p{int(each, 16)}' for each in owners},
        'group_members': 10,
        # Everyone is established.
        'first_launches': dict.fromkeys(owners, 0),
        'history_days': 7,
        'providers': [],
        'unplaced': [],
    }
    return state.Cloud(**defaults | fields)


def large(hosts, instances, projects, seed=0):
    """Every tenth host is secret, and so is every tenth project."""
    rng, servers = random.Random(seed), []
    for number in range(instances):
        owner = rng.randrange(projects)
        host = rng.randrange(hosts // 10) * 10
        if (owner % 10 > 0) != (rng.random() < 0.002):
            host += rng.randint(1, 9)
        size = SMALL | {'MEMORY_MB': rng.choice([256, 512, 1024, 2048])}
        servers.append(server(f'vm{number}', host, owner, resources=size))
    labels = [({'clr:level': 'secret'}, range(0, hosts, 10))]
    policy = {
        project(n): {'label': {'level': 'secret'}, 'trusted': True}
        for n in range(0, projects, 10)
    }
    return cloud(hosts, servers, labels, HOST | {'VCPU': 128}), policy


#: vCPUs and GiB of the flavors of ``spread``, with their weights.
FLAVORS = {(1, 2): 3, (2, 4): 4, (2, 8): 4, (4, 16): 3, (8, 32): 1}


def spread(hosts, full, seed=0, instances=None, sizes=((64, 256),), ratio=4):
    """A cloud as stock Nova leaves it: each launch took the emptiest host.

    ``full`` is the part of the RAM that is in use. With ``instances``, the
    hosts are scaled to hold so many. Projects have from 1 to 100 instances,
    the small ones being the most common.
    """
    rng = random.Random(seed)
    flavors, weights = list(FLAVORS), list(FLAVORS.values())
    shapes = [sizes[n % len(sizes)] for n in range(hosts)]
    room, asked, owner = full * sum(gib for _, gib in shapes), [], 0
    while len(asked) < instances if instances else room > 0:
        owner += 1
        for size in rng.choices(
            flavors, weights, k=int(101 ** rng.random() ** 2)
        ):
            if len(asked) < instances if instances else room > 0:
                asked.append((owner, size))
                room -= size[1]
    if instances:
        scale = sum(size[1] for _, size in asked) / full / hosts
        shapes = [(round(scale / 4), round(scale))] * hosts
    rng.shuffle(asked)

    servers, used = [], [(0.0, rng.random(), n) for n in range(hosts)]
    heapq.heapify(used)
    for number, (owner, (vcpus, gib)) in enumerate(asked):
        part, _, host = used[0]
        if (part := part + gib / shapes[host][1]) <= 1:
            heapq.heapreplace(used, (part, rng.random(), host))
            size = {'VCPU': vcpus, 'MEMORY_MB': gib * 1024, 'DISK_GB': 10}
            servers.append(server(f'vm{number}', host, owner, resources=size))
    made = cloud(hosts, servers)
    for node, (cores, gib) in zip(made.nodes, shapes, strict=True):
        for name, total, factor in (
            ('VCPU', cores, ratio),
            ('MEMORY_MB', gib * 1024, 1),
            ('DISK_GB', 4000, 1),
        ):
            node.resources[name] = state.Inventory(
                total, 0, factor, total, node.resources[name].used
            )
    return made


def moved(before, moves):
    """The cloud after some of ``clr rebalance``'s moves."""
    nodes = {node.host: node for node in before.nodes}
    return state.moved(before, {m['server']: nodes[m['to']] for m in moves})
