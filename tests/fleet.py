"""Write a fleet straight into Nova's and Placement's databases.

Through the APIs, a thousand hosts would take minutes.
"""

import collections
import dataclasses
import datetime
import json
import uuid

from nova import context
from nova import objects
from nova.db.api import api as api_db
from nova.db.api import models as api_models
from nova.db.main import models
from oslo_utils import timeutils
from placement.db.sqlalchemy import models as placement_models
import sqlalchemy

from tests.unit import nova_objects

#: vCPUs, MiB and GiB of a host, and of each instance that is already there.
HOST = 64, 262144, 2000
INSTANCE = 4, 16384, 100
SLOTS = 16
CLASSES = 'VCPU', 'MEMORY_MB', 'DISK_GB'
#: The aggregate through which hosts reach the shared pool.
POOL = '00000000-0000-4000-8000-000000000001'


@dataclasses.dataclass
class Host:
    name: str
    instances: int = 0
    down: bool = False
    #: Whose the instances are.
    project: str = 'resident'
    uuid: str = dataclasses.field(default_factory=nova_objects.new_uuid)
    #: The project of each further instance.
    others: list[str] = dataclasses.field(default_factory=list)
    #: Its cell's place among the engines.
    cell: int = 0
    traits: tuple[str, ...] = ()
    #: How many VGPUs it has, on a nested provider.
    vgpus: int = 0
    #: Its disks are in a pool that it shares with other hosts.
    pooled: bool = False
    #: The UUIDs of its aggregates in Placement.
    aggregates: tuple[str, ...] = ()

    @property
    def projects(self):
        return [self.project] * self.instances + self.others


def write(hosts, numa, main, api, placement, ages=None):
    """Replace all hosts, and return the UUIDs of the instances on each.

    :param main: A SQLAlchemy engine, or a list with one for each cell.
    :param ages: For how many days each project has had instances. With it,
        the hosts have not reported lately either.
    """
    guests = [
        (number, host, project, str(uuid.uuid4()))
        for number, host in enumerate(hosts, 1)
        for project in host.projects
    ]
    now = timeutils.utcnow()
    reported = now - datetime.timedelta(hours=bool(ages))
    for cell, engine in enumerate(main if isinstance(main, list) else [main]):
        _write_cell(
            engine,
            [host for host in hosts if host.cell == cell],
            [guest for guest in guests if guest[1].cell == cell],
            numa,
            reported,
        )
    m = api_models
    with api.connect() as connection:
        cells = dict(
            connection.execute(
                sqlalchemy.select(m.CellMapping.name, m.CellMapping.id)
            ).all()
        )
    tables = {
        m.HostMapping: [
            {'host': h.name, 'cell_id': cells[f'cell{h.cell + 1}']}
            for h in hosts
        ]
    }
    if ages:
        tables[m.InstanceMapping] = [
            {
                'instance_uuid': guest,
                'cell_id': cells[f'cell{host.cell + 1}'],
                'project_id': project,
                'queued_for_delete': False,
                'created_at': now - datetime.timedelta(ages[project]),
            }
            for _, host, project, guest in guests
        ]
    _replace(api, tables)
    _write_placement(placement, hosts, guests)
    by_host = {host.name: [] for host in hosts}
    for _, host, _, guest in guests:
        by_host[host.name].append(guest)
    return by_host


def label(aggregates):
    """Replace the aggregates that have hosts: pairs of metadata and names."""
    m = api_models
    with api_db.get_engine().begin() as connection:
        for model in m.AggregateHost, m.AggregateMetadata:
            connection.execute(model.__table__.delete())
    for metadata, names in aggregates:
        made = objects.Aggregate(
            context.get_admin_context(),
            name=nova_objects.new_uuid(),
            metadata=metadata,
        )
        made.create()
        with api_db.get_engine().begin() as connection:
            for name in names:
                connection.execute(
                    m.AggregateHost.__table__.insert(),
                    {'host': name, 'aggregate_id': made.id},
                )


def _replace(engine, tables):
    with engine.begin() as connection:
        for model in reversed(tables):
            connection.execute(model.__table__.delete())
        for model, rows in tables.items():
            if rows:
                connection.execute(model.__table__.insert(), rows)


def _write_cell(engine, hosts, guests, numa, reported):
    topology = nova_objects.numa(HOST[0] // 2, memory_mb=HOST[1] // 2, cells=2)
    topology = topology._to_json() if numa else None
    services = [
        {
            'id': 1000 + number,
            'uuid': nova_objects.new_uuid(),
            'host': host.name,
            'binary': 'nova-compute',
            'topic': 'compute',
            'report_count': 1,
            'disabled': False,
            'forced_down': host.down,
            'last_seen_up': timeutils.utcnow(),
            'version': objects.service.SERVICE_VERSION,
        }
        for number, host in enumerate(hosts)
    ]
    nodes = [
        {
            'uuid': host.uuid,
            'host': host.name,
            'service_id': 1000 + number,
            'hypervisor_hostname': host.name,
            'hypervisor_type': 'QEMU',
            'hypervisor_version': 8000000,
            'host_ip': '127.0.0.1',
            'cpu_info': '{}',
            'supported_instances': '[["x86_64", "kvm", "hvm"]]',
            'numa_topology': topology,
            'stats': _stats(host.projects),
            'created_at': reported,
            'metrics': '[]',
            'vcpus': HOST[0],
            'memory_mb': HOST[1],
            'local_gb': HOST[2],
            'vcpus_used': INSTANCE[0] * len(host.projects),
            'memory_mb_used': INSTANCE[1] * len(host.projects),
            'local_gb_used': INSTANCE[2] * len(host.projects),
            'free_ram_mb': HOST[1] - INSTANCE[1] * len(host.projects),
            'free_disk_gb': HOST[2] - INSTANCE[2] * len(host.projects),
            'cpu_allocation_ratio': 1.0,
            'ram_allocation_ratio': 1.0,
            'disk_allocation_ratio': 1.0,
            'mapped': 1,
        }
        for number, host in enumerate(hosts)
    ]
    instances = [
        {
            'uuid': guest,
            'host': host.name,
            'node': host.name,
            'project_id': project,
            'vcpus': INSTANCE[0],
            'memory_mb': INSTANCE[1],
        }
        for _, host, project, guest in guests
    ]
    _replace(
        engine,
        {
            models.Service: services,
            models.ComputeNode: nodes,
            models.Instance: instances,
        },
    )


def _stats(projects):
    counts = collections.Counter(f'num_proj_{each}' for each in projects)
    counts['num_instances'] = len(projects)
    return json.dumps({key: str(count) for key, count in counts.items()})


def _write_placement(engine, hosts, guests):
    m = placement_models
    with engine.connect() as connection:
        traits, classes = (
            dict(connection.execute(sqlalchemy.select(t.name, t.id)).all())
            for t in (m.Trait, m.ResourceClass)
        )
    providers, inventories, having, joined = [], [], [], []

    def provider(name, uuid, totals, names, aggregates=(), parent=None):
        number = len(providers) + 1
        providers.append(
            {
                'id': number,
                'root_provider_id': parent or number,
                'parent_provider_id': parent,
                'uuid': uuid,
                'name': name,
                'generation': 0,
            }
        )
        inventories.extend(
            {
                'resource_provider_id': number,
                'resource_class_id': classes[kind],
                'total': total,
                'reserved': 0,
                'min_unit': 1,
                'max_unit': total,
                'step_size': 1,
                'allocation_ratio': 1.0,
            }
            for kind, total in totals.items()
        )
        having.extend(
            {'resource_provider_id': number, 'trait_id': traits[each]}
            for each in names
            if each in traits
        )
        joined.extend((number, each) for each in aggregates)
        return number

    for host in hosts:
        provider(
            *(host.name, host.uuid),
            dict(zip(CLASSES[: 3 - host.pooled], HOST, strict=False)),
            ['OWNER_NOVA', *host.traits],
            [*host.aggregates, *[POOL] * host.pooled],
        )
    for number, host in enumerate(hosts, 1):
        if host.vgpus:
            name, totals = f'{host.name}-gpu', {'VGPU': host.vgpus}
            child = nova_objects.new_uuid()
            provider(name, child, totals, ['OWNER_NOVA'], parent=number)
    pool = any(host.pooled for host in hosts) and provider(
        *('pool', nova_objects.new_uuid(), {'DISK_GB': HOST[2] * len(hosts)}),
        ['MISC_SHARES_VIA_AGGREGATE'],
        {POOL, *(each for host in hosts for each in host.aggregates)},
    )
    aggregates = _numbered(each for _, each in joined)
    projects = _numbered(['resident', *(guest[2] for guest in guests)])
    with engine.begin() as connection:
        # MariaDB deletes no row that another refers to.
        connection.execute(
            m.ResourceProvider.__table__.update().values(
                root_provider_id=None, parent_provider_id=None
            )
        )
    _replace(
        engine,
        {
            m.Project: [
                {'id': n, 'external_id': p} for p, n in projects.items()
            ],
            m.User: [{'id': 1, 'external_id': 'resident'}],
            m.Consumer: [
                {'uuid': guest, 'project_id': projects[project], 'user_id': 1}
                for *_, project, guest in guests
            ],
            m.ResourceProvider: providers,
            m.ResourceProviderTrait: having,
            m.PlacementAggregate: [
                {'id': number, 'uuid': each}
                for each, number in aggregates.items()
            ],
            m.ResourceProviderAggregate: [
                {'resource_provider_id': n, 'aggregate_id': aggregates[each]}
                for n, each in joined
            ],
            m.Inventory: inventories,
            m.Allocation: [
                {
                    'resource_provider_id': pool
                    if host.pooled and kind == 'DISK_GB'
                    else number,
                    'consumer_id': guest,
                    'resource_class_id': classes[kind],
                    'used': used,
                }
                for number, host, _, guest in guests
                for kind, used in zip(CLASSES, INSTANCE, strict=True)
            ],
        },
    )


def _numbered(names):
    return {name: n for n, name in enumerate(dict.fromkeys(names), 1)}


def request(count=1, size=INSTANCE, **fields):
    """A RequestSpec that is whole enough for select_destinations."""
    spec = nova_objects.spec(
        size, num_instances=count, user_id='user', **fields
    )
    flavor = {
        'id': 1,
        'flavorid': '1',
        'name': 'flavor',
        'rxtx_factor': 1.0,
        'vcpu_weight': 0,
        'disabled': False,
        'is_public': True,
        'description': None,
        'projects': [],
    }
    for name, value in flavor.items():
        setattr(spec.flavor, name, value)
    spec.image.id = nova_objects.new_uuid()
    spec.retry = spec.limits = None
    return spec
