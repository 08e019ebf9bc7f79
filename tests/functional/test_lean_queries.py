"""A lean query, once completed, gives what Placement says to Nova's own."""

import collections
import json
import random

from nova import context
from nova import objects
from nova.scheduler import utils
from placement import db_api as placement_db
from placement.db.sqlalchemy import models as placement_models
import sqlalchemy

from clr_scheduler.nova_adapter import residents
from clr_scheduler.nova_adapter.fast import candidates
from tests import fleet
from tests.functional import fleet_base

TRAITS = 'COMPUTE_STATUS_DISABLED', 'COMPUTE_IMAGE_TYPE_RAW', 'HW_CPU_X86_AVX2'
NEEDS = [
    {},
    {},
    {'trait:HW_CPU_X86_AVX2': 'required'},
    {'trait:HW_CPU_X86_AVX2': 'forbidden'},
    {'resources:VGPU': '1'},
    {'resources:MEMORY_MB': '0'},
    {'resources:VCPU': '0'},
]
ZONES = [f'00000000-0000-4000-8000-00000000001{n}' for n in range(3)]
INVENTORY = placement_models.Inventory.__table__


class LeanQueryTest(fleet_base.FleetTestCase):
    FAST = True

    def setUp(self):
        super().setUp()
        self.start(0)
        self.manager = self.cloud.scheduler.manager
        self.admin = context.get_admin_context()

    def in_placement(self, statement):
        with placement_db.get_placement_engine().begin() as connection:
            connection.execute(statement)

    def change_inventory(self, provider, kind, /, **values):
        """Change one inventory. The providers are numbered from 1."""
        row = placement_models.ResourceClass
        number = sqlalchemy.select(row.id).filter_by(name=kind)
        self.in_placement(
            INVENTORY.update()
            .filter_by(resource_provider_id=provider)
            .filter_by(resource_class_id=number.scalar_subquery())
            .values(values)
        )

    def set_traits(self, name, *traits):
        path = f'/resource_providers/{self.providers()[name]}/traits'
        body = self.placement('get', path) | {'traits': traits}
        self.placement('put', path, body)

    def all_nodes(self):
        cells = self.manager.host_manager.enabled_cells
        (nodes,) = residents.nodes(self.admin, cells).values()
        return nodes

    def candidates(self, spec):
        """Nova's query, and its fallback if that differs, not yet asked."""
        queries = dict.fromkeys(
            utils.resources_from_request_spec(
                self.admin, spec, self.manager.host_manager, pinning
            ).to_querystring()
            for pinning in (True, False)
        )
        return candidates.Candidates(
            self.admin, queries, self.manager._aggregates
        )

    def check(self, spec):
        """Compare the two answers, and return how many nodes they offer."""
        ours, novas = self.candidates(spec), self.candidates(spec)
        ours.ask(nodes := self.all_nodes())
        self.assertFalse(ours.complete)
        novas.ask_all()
        self.assertEqual(novas.by_provider, ours.by_provider, ours._queries)
        self.assertEqual(offers(novas), offers(ours), ours._queries)
        return sum(each.uuid in ours.by_provider for each in nodes)

    def test_random_hosts_and_requests(self):
        rng, offered = random.Random(1), collections.Counter()
        hosts = [
            fleet.Host(
                f'host{n}',
                rng.randint(0, fleet.SLOTS),
                traits=tuple(t for t in TRAITS if rng.random() < 0.4),
                vgpus=rng.choice([0, 2]),
                aggregates=tuple(z for z in ZONES if rng.random() < 0.5),
            )
            for n in range(24)
        ]
        self.write(hosts)
        for number in range(1, len(hosts) + 1):
            for kind, total in zip(fleet.CLASSES, fleet.HOST, strict=True):
                self.change_inventory(
                    *(number, kind),
                    allocation_ratio=rng.choice([0.9, 1, 1.5, 4]),
                    reserved=rng.choice([0, total // 16]),
                )
        for _ in range(40):
            # Each amount is an exact fit for some hosts, or just too large.
            size = [
                each * rng.choice([1, 1, 2, 8, 16, 20]) + (rng.random() < 0.2)
                for each in fleet.INSTANCE
            ]
            spec = fleet.request(size=size, extra_specs=rng.choice(NEEDS))
            spec.is_bfv = rng.random() < 0.2
            spec.root_forbidden.update(TRAITS[: rng.randint(0, 1)])
            spec.root_required.update(TRAITS[1 : rng.randint(1, 2)])
            spec.requested_destination = objects.Destination(
                aggregates=ZONES[: rng.choice([0, 0, 1, 2])],
                forbidden_aggregates=set(ZONES[2 : rng.randint(2, 3)]),
            )
            offered[self.check(spec)] += 1
        self.assertGreater(len(offered), 6, offered)

    def test_placement_is_asked_about_one_class_once(self):
        self.write([fleet.Host('host0')])
        client = candidates.report.report_client_singleton()
        get, urls = client.get, []
        self.patch(client, 'get', lambda u, **k: urls.append(u) or get(u, **k))
        self.assertTrue(self.select(self.manager, fleet.request()))
        (url,) = (each for each in urls if 'candidates' in each)
        self.assertIn('?resources=VCPU%3A4&member_of=', url)

    def test_a_driver_that_gives_an_instance_less_than_the_total(self):
        self.write([fleet.Host('host0'), fleet.Host('cluster')])
        self.change(['cluster'], hypervisor_type='VMware vCenter Server')
        self.change_inventory(2, 'MEMORY_MB', max_unit=1024)
        self.assertEqual(1, self.check(fleet.request()))

    def test_a_class_on_a_nested_provider(self):
        for kind in 'VCPU', 'MEMORY_MB', 'DISK_GB':
            self.write([fleet.Host('host0', vgpus=1)])
            self.change_inventory(1, kind, resource_provider_id=2)
            self.assertEqual(1, self.check(fleet.request()), kind)
            # A required trait may be on any provider that gives something.
            spec = fleet.request(
                extra_specs={f'trait:{TRAITS[2]}': 'required'}
            )
            for name in 'host0', 'host0-gpu':
                self.set_traits(name, TRAITS[2])
                self.assertEqual(1, self.check(spec), (kind, name))
                self.set_traits(name)

    def test_pinned_cpus_and_the_fallback_query(self):
        self.write([fleet.Host(name) for name in ('shared', 'pinned', 'both')])
        pinned, both = map(self.providers().get, ['pinned', 'both'])
        self.set_inventory(pinned, PCPU={'total': 8}, VCPU=None)
        self.set_inventory(both, PCPU={'total': 8})
        spec = fleet.request(extra_specs={'hw:cpu_policy': 'dedicated'})
        self.assertEqual(3, self.check(spec))

        # The fallback's answer alone would have shared CPUs claimed.
        client = candidates.report.report_client_singleton()
        get, failures = client.get_allocation_candidates, [None]
        self.patch(
            client,
            'get_allocation_candidates',
            lambda *args: failures.pop() if failures else get(*args),
        )
        found = self.candidates(spec)
        found.ask(self.all_nodes())
        first = found.requests[both][0]
        self.assertIn('PCPU', first['allocations'][both]['resources'])
        failures.append(None)
        (found := self.candidates(spec)).ask_all()
        self.assertEqual({}, found.requests)

    def test_a_host_with_no_disk(self):
        self.write([fleet.Host('host0'), fleet.Host('host1', pooled=True)])
        self.assertEqual(2, self.check(fleet.request()))
        self.in_placement(
            placement_models.ResourceProviderTrait.__table__.delete().filter_by(
                resource_provider_id=3
            )
        )
        self.look_over_nodes()
        self.assertEqual(1, self.check(fleet.request()))


def offers(found):
    return {
        provider: sorted(json.dumps(in_order(r), sort_keys=True) for r in each)
        for provider, each in found.requests.items()
    }


def in_order(request):
    mappings = {k: sorted(v) for k, v in request['mappings'].items()}
    return request | {'mappings': mappings}
