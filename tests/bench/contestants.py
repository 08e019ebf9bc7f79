"""The three schedulers, and how one request to each is timed."""

from concurrent import futures
import dataclasses
import gc
import time
import tracemalloc

from nova import context
from nova import objects
from nova.scheduler import manager

from clr_scheduler.nova_adapter.fast import manager as fast_manager
from tests import fleet
from tests.unit import nova_objects

CLIENTS = 4
#: vCPUs, MiB and GiB of an affinity group's members, fifty to a host.
MEMBER = 1, 2048, 20


@dataclasses.dataclass
class Sample:
    latency_ms: float
    scheduler_cpu_ms: float
    placement_cpu_ms: float


class Contestant:
    def __init__(self, backend, nova_conf, instances, fast=False, limit=1000):
        self._backend, self._limit = backend, None if fast else limit
        backend.configure(nova_conf)
        kind = (
            fast_manager.FastSchedulerManager
            if fast
            else manager.SchedulerManager
        )
        self._manager = kind()
        # It knows every host's instances, as in a cloud that has settled.
        self._manager.host_manager._instance_info = instances
        self._admin = context.get_admin_context()

    def sample(self, project, count, grouped=False):
        self._take_turn()
        spec, instances = self._request(project, count, grouped)
        clocks = (
            time.perf_counter,
            time.process_time,
            self._backend.placement_cpu_seconds,
        )
        before = [clock() for clock in clocks[::-1]][::-1]
        self._select(spec, instances)
        spent = [
            1000 * (clock() - then)
            for clock, then in zip(clocks, before, strict=True)
        ]
        self._backend.release(instances)
        return Sample(*spent)

    def launches_a_second(self, projects, rounds):
        self._take_turn()
        requests = [
            self._request(projects.draw(), 1) for _ in range(CLIENTS * rounds)
        ]
        start = time.perf_counter()
        with futures.ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(lambda each: self._select(*each), requests))
        rate = len(requests) / (time.perf_counter() - start)
        self._backend.release([i for _, made in requests for i in made])
        return rate

    def peak_mib(self, project):
        """What one request allocates on top of the idle scheduler."""
        self._take_turn()
        tracemalloc.start()
        self.sample(project, 1)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak / 2**20

    def _take_turn(self):
        # The schedulers share one configuration, and this option differs.
        nova_objects.CONF.set_override(
            'max_placement_results', self._limit, 'scheduler'
        )
        # The service would run those that are due between requests.
        self._manager.periodic_tasks(self._admin, raise_on_error=True)
        gc.collect()

    def _request(self, project, count, grouped=False):
        instances = [nova_objects.new_uuid() for _ in range(count)]
        self._backend.announce(project, instances)
        group = nova_objects.group('affinity', instances) if grouped else None
        spec = fleet.request(
            count,
            MEMBER if grouped else fleet.INSTANCE,
            project=project,
            instance_group=group,
        )
        return spec, instances

    def _select(self, spec, instances):
        self._manager.select_destinations(
            self._admin,
            spec_obj=spec,
            instance_uuids=instances,
            return_objects=True,
            return_alternates=True,
        )


def instance_info(by_host):
    """Lay out the UUIDs of hosts' instances as Nova's HostManager has them."""
    return {
        name: {
            'instances': {each: objects.Instance(uuid=each) for each in uuids},
            'updated': True,
        }
        for name, uuids in by_host.items()
    }
