"""Write a fleet straight into Nova's and Placement's databases.

Through the APIs, a thousand hosts would take minutes.
"""

import dataclasses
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


@dataclasses.dataclass
class Host:
    name: str
    instances: int = 0
    down: bool = False
    #: Whose the instances are.
    project: str = 'resident'
    uuid: str = dataclasses.field(default_factory=nova_objects.new_uuid)


def write(hosts, numa, main, api, placement):
    """Replace all hosts. The last three arguments are SQLAlchemy engines."""
    guests = [
        (number, host, str(uuid.uuid4()))
        for number, host in enumerate(hosts, 1)
        for _ in range(host.instances)
    ]
    _write_cell(main, hosts, guests, numa)
    with api.connect() as connection:
        cell = connection.scalar(
            sqlalchemy.select(api_models.CellMapping.id).where(
                api_models.CellMapping.name == 'cell1'
            )
        )
    _replace(
        api,
        {
            api_models.HostMapping: [
                {'host': h.name, 'cell_id': cell} for h in hosts
            ]
        },
    )
    _write_placement(placement, hosts, guests)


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


def _write_cell(engine, hosts, guests, numa):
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
            'stats': json.dumps(
                dict.fromkeys(
                    ['num_instances', f'num_proj_{host.project}'],
                    str(host.instances),
                )
            ),
            'metrics': '[]',
            'vcpus': HOST[0],
            'memory_mb': HOST[1],
            'local_gb': HOST[2],
            'vcpus_used': INSTANCE[0] * host.instances,
            'memory_mb_used': INSTANCE[1] * host.instances,
            'local_gb_used': INSTANCE[2] * host.instances,
            'free_ram_mb': HOST[1] - INSTANCE[1] * host.instances,
            'free_disk_gb': HOST[2] - INSTANCE[2] * host.instances,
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
            'project_id': host.project,
            'vcpus': INSTANCE[0],
            'memory_mb': INSTANCE[1],
        }
        for _, host, guest in guests
    ]
    _replace(
        engine,
        {
            models.Service: services,
            models.ComputeNode: nodes,
            models.Instance: instances,
        },
    )


def _write_placement(engine, hosts, guests):
    m = placement_models
    with engine.connect() as connection:
        owner = connection.scalar(
            sqlalchemy.select(m.Trait.id).where(m.Trait.name == 'OWNER_NOVA')
        )
    numbered = list(enumerate(hosts, 1))
    _replace(
        engine,
        {
            m.Project: [{'id': 1, 'external_id': 'resident'}],
            m.User: [{'id': 1, 'external_id': 'resident'}],
            m.Consumer: [
                {'uuid': guest, 'project_id': 1, 'user_id': 1}
                for *_, guest in guests
            ],
            m.ResourceProvider: [
                {
                    'id': n,
                    'root_provider_id': n,
                    'uuid': h.uuid,
                    'name': h.name,
                    'generation': 0,
                }
                for n, h in numbered
            ],
            m.ResourceProviderTrait: [
                {'resource_provider_id': n, 'trait_id': owner}
                for n, _ in numbered
                if owner
            ],
            # The classes 0, 1 and 2 are VCPU, MEMORY_MB and DISK_GB.
            m.Inventory: [
                {
                    'resource_provider_id': n,
                    'resource_class_id': kind,
                    'total': total,
                    'reserved': 0,
                    'min_unit': 1,
                    'max_unit': total,
                    'step_size': 1,
                    'allocation_ratio': 1.0,
                }
                for n, _ in numbered
                for kind, total in enumerate(HOST)
            ],
            m.Allocation: [
                {
                    'resource_provider_id': n,
                    'consumer_id': guest,
                    'resource_class_id': kind,
                    'used': used,
                }
                for n, _, guest in guests
                for kind, used in enumerate(INSTANCE)
            ],
        },
    )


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
