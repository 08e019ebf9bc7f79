"""The cloud on which ``clr``'s verbs are timed."""

import random

from msgspec.structs import replace

from clr_scheduler.cli import output
from clr_scheduler.cloud import history
from clr_scheduler.cloud import state
from tests import states

#: The chance that an instance is on a host that its label forbids.
MISPLACED = 0.005
OLDEST_DAYS = 200


def make(hosts, instances, now):
    """Return a cloud that stock Nova has spread, and its policy's projects.

    Every tenth host is secret, and so are projects with a tenth of the
    instances. One project in five has none. Instances are of all ages.
    """
    rng = random.Random(0)
    cloud = states.spread(hosts, 0.4, instances=instances)
    owners = sorted(cloud.projects)
    secret = set(owners[::10])
    pools = {
        True: cloud.nodes[::10],
        False: [n for row, n in enumerate(cloud.nodes) if row % 10],
    }
    cloud = state.moved(
        cloud,
        {
            each.id: rng.choice(pools[each.project in secret])
            for each in cloud.servers
            if (each.project in secret) != each.host.endswith('0')
            and rng.random() > 5 * MISPLACED
        },
    )
    shapes = {
        size: state.Shape(
            f'c{size[0][1]}-m{size[1][1]}', size[0][1], size, image_seen=True
        )
        for size in sorted({tuple(s.resources.items()) for s in cloud.servers})
    }
    servers, first_launches = [], {}
    for each in cloud.servers:
        created = now - rng.randrange(60, OLDEST_DAYS * history.DAY_SECONDS)
        first = first_launches.get(each.project, created)
        first_launches[each.project] = min(created, first)
        shape = shapes[tuple(each.resources.items())]
        servers.append(replace(each, created=output.utc(created), shape=shape))
    idle = range(len(owners) + 1, len(owners) * 5 // 4)
    return replace(
        cloud,
        taken=now,
        servers=servers,
        first_launches=first_launches,
        projects=cloud.projects | {states.project(n): f'p{n}' for n in idle},
        aggregates=[
            state.Aggregate(
                1,
                'secret',
                [node.host for node in pools[True]],
                {'clr:level': 'secret'},
            )
        ],
        flavors=[
            state.Flavor(s.flavor, s.flavor, dict(size), {}, shape=s)
            for size, s in shapes.items()
        ],
    ), {each: {'label': {'level': 'secret'}} for each in sorted(secret)}
