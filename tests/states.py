"""Made-up cloud states, for the verbs that work from a snapshot."""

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
