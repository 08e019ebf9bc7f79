"""Real HostStates and RequestSpecs, and Nova's scheduler with no database."""

import pathlib
import tempfile
import uuid

import fixtures
from nova import objects
import nova.conf
from nova.scheduler import host_manager
from nova.scheduler import manager
from nova.virt import hardware
from oslo_utils import timeutils

from clr_scheduler.labels import watcher
from tests import base

objects.register_all()

CONF = nova.conf.CONF
CELLS = [str(uuid.UUID(int=n + 1)) for n in range(2)]


def new_uuid():
    return str(uuid.uuid4())


def numa(shared, dedicated=0, pinned=0, memory_mb=65536, cells=1):
    def cell(number):
        first = number * (shared + dedicated)
        cpus = range(first, first + shared + dedicated)
        return objects.NUMACell(
            id=number,
            cpuset=set(cpus[:shared]),
            pcpuset=set(cpus[shared:]),
            pinned_cpus=set(cpus[shared:][:pinned]),
            memory=memory_mb,
            cpu_usage=0,
            memory_usage=0,
            siblings=[{cpu} for cpu in cpus],
            mempages=[],
        )

    return objects.NUMATopology(cells=[cell(n) for n in range(cells)])


def host(
    number,
    size=(64, 65536, 1000),
    used=(0, 0, 0),
    ratios=(1.0, 1.0, 1.0),
    cell=0,
    topology=None,
    stats=(),
    instances=(),
    aggregates=(),
    offered=False,
):
    """A host whose node UUID sorts by its number, and whose name is that."""
    node = objects.ComputeNode(
        uuid=str(uuid.UUID(int=number + 1)),
        vcpus=size[0],
        memory_mb=size[1],
        local_gb=size[2],
        vcpus_used=used[0],
        free_ram_mb=size[1] - used[1],
        local_gb_used=used[2],
        free_disk_gb=size[2] - used[2],
        disk_available_least=0,
        cpu_allocation_ratio=ratios[0],
        ram_allocation_ratio=ratios[1],
        disk_allocation_ratio=ratios[2],
        numa_topology=topology and topology._to_json(),
        stats={'num_instances': int(any(used)), **dict(stats)},
        updated_at=None,
        pci_device_pools=None,
        host_ip='127.0.0.1',
        hypervisor_type='QEMU',
        hypervisor_version=1,
        hypervisor_hostname=str(number),
        cpu_info='',
        supported_hv_specs=[],
        metrics=None,
    )
    service = {
        'disabled': False,
        'forced_down': False,
        'last_seen_up': timeutils.utcnow(),
    }
    state = host_manager.HostState(str(number), str(number), CELLS[cell])
    state.update(
        node,
        service,
        list(aggregates),
        {each: objects.Instance(uuid=each) for each in instances},
    )
    if offered:
        state.allocation_candidates = [
            {'allocations': {node.uuid: {'resources': {'VCPU': 1}}}}
        ]
    return state


def running(number, **kwargs):
    return host(number, **{'used': (1, 512, 1), **kwargs})


def aggregate(metadata, name='aggregate'):
    return objects.Aggregate(uuid=new_uuid(), name=name, metadata=metadata)


def spec(
    size=(1, 512, 1), project='project', extra_specs=(), swap=0, **fields
):
    flavor = objects.Flavor(
        vcpus=size[0],
        memory_mb=size[1],
        root_gb=size[2],
        ephemeral_gb=0,
        swap=swap,
        extra_specs=dict(extra_specs),
    )
    image = objects.ImageMeta(properties=objects.ImageMetaProps())
    defaults = {
        'flavor': flavor,
        'image': image,
        'project_id': project,
        'instance_uuid': new_uuid(),
        'num_instances': 1,
        'numa_topology': hardware.numa_get_constraints(flavor, image),
        'pci_requests': None,
        'instance_group': None,
        'scheduler_hints': {},
        'availability_zone': None,
        'ignore_hosts': None,
        'force_hosts': None,
        'force_nodes': None,
        'requested_destination': None,
        'requested_resources': [],
        'is_bfv': False,
    }
    return objects.RequestSpec(**{**defaults, **fields})


def group(policy, members=(), hosts=()):
    return objects.InstanceGroup(
        uuid=new_uuid(),
        policy=policy,
        policies=[policy],
        members=list(members),
        hosts=list(hosts),
    )


def move(cell=0, cross_cell=False):
    return objects.Destination(
        cell=objects.CellMapping(uuid=CELLS[cell]),
        allow_cross_cell_move=cross_cell,
    )


def numbers(hosts):
    return [int(each.host) for each in hosts]


class _HostManager(host_manager.HostManager):
    """Leaves out only what HostManager loads from the database."""

    def refresh_cells_caches(self):
        pass

    def _init_aggregates(self):
        pass

    def _init_instance_info(self):
        pass


class Scheduler(manager.SchedulerManager):
    """Nova's filtering, weighing and batch loop, on a given nova.conf."""

    def __init__(self, nova_conf):
        self._folder = tempfile.TemporaryDirectory()
        path = pathlib.Path(self._folder.name, 'nova.conf')
        path.write_text('[DEFAULT]\nservice_down_time = 9999\n' + nova_conf)
        CONF([], default_config_files=[str(path)])
        self.host_manager = _HostManager()

    def rank(self, hosts, request):
        return numbers(self._get_sorted_hosts(request, hosts, 0))

    def choose(self, hosts, request):
        return self.rank(hosts, request)[0]

    def place(self, hosts, request, instances=None):
        """For each instance: its host, then its alternates."""
        instances = instances or [
            new_uuid() for _ in range(request.num_instances)
        ]
        selections = self._legacy_find_hosts(
            None, len(instances), request, hosts, 2, instances
        )
        return [[int(s.service_host) for s in each] for each in selections]


class TestCase(base.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger('clr_scheduler'))
        self.addCleanup(CONF.clear)

    def scheduler(self, extra='', **options):
        return Scheduler(base.nova_conf(extra, **options))

    def firsts(self, scheduler, hosts, count=400, **kwargs):
        """Where that many projects would put their first instance."""
        return [
            scheduler.choose(hosts, spec(project=new_uuid(), **kwargs))
            for _ in range(count)
        ]

    def labelled(self, policy, extra='', **options):
        """A scheduler with the label filter too, on this policy."""
        self.useFixture(fixtures.MockPatchObject(watcher, 'SETTLE_SECONDS', 0))
        self.policy = self.useFixture(base.PolicyFile(policy))
        return Scheduler(self.policy.nova_conf(extra, **options))

    def lines(self, word):
        return [line for line in self.log.output.splitlines() if word in line]
