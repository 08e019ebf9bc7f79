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


@dataclasses.dataclass
class Sample:
    latency_ms: float
    scheduler_cpu_ms: float
    placement_cpu_ms: float


class Contestant:
    def __init__(self, backend, nova_conf, fast=False, limit=1000):
        self._backend, self._limit = backend, None if fast else limit
        backend.configure(nova_conf)
        kind = (
            fast_manager.FastSchedulerManager
            if fast
            else manager.SchedulerManager
        )
        self._manager = kind()
        self._admin = context.get_admin_context()

    def meet(self, instances_by_host):
        """Learn every host's instances, as in a cloud that has settled."""
        hosts = self._manager.host_manager
        hosts._instance_info = {
            name: {'instances': instances, 'updated': True}
            for name, instances in instances_by_host.items()
        }

    def sample(self, count, grouped=False):
        self._take_turn()
        spec, instances = self._request(count, grouped)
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
        self._manager._cleanup_allocations(self._admin, instances)
        return Sample(*spent)

    def launches_a_second(self, rounds):
        self._take_turn()
        requests = [self._request(1) for _ in range(CLIENTS * rounds)]
        start = time.perf_counter()
        with futures.ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(lambda each: self._select(*each), requests))
        rate = len(requests) / (time.perf_counter() - start)
        for _, instances in requests:
            self._manager._cleanup_allocations(self._admin, instances)
        return rate

    def peak_mib(self):
        """What one request allocates on top of the idle scheduler."""
        tracemalloc.start()
        self.sample(1)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak / 2**20

    def _take_turn(self):
        # The schedulers share one configuration, and this option differs.
        nova_objects.CONF.set_override(
            'max_placement_results', self._limit, 'scheduler'
        )
        gc.collect()

    def _request(self, count, grouped=False):
        instances = [nova_objects.new_uuid() for _ in range(count)]
        group = nova_objects.group('affinity', instances) if grouped else None
        spec = fleet.request(
            count, project=nova_objects.new_uuid(), instance_group=group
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


def instances_by_host(hosts):
    return {
        host.name: {
            each: objects.Instance(uuid=each)
            for each in (
                nova_objects.new_uuid() for _ in range(host.instances)
            )
        }
        for host in hosts
    }
