"""A lean query, once completed, gives what Placement says to Nova's own."""

import collections
import json
import random

from nova import context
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

    def set_inventory(self, provider, kind, /, **values):
        """Change one inventory. The providers are numbered from 1."""
        row = placement_models.ResourceClass
        number = sqlalchemy.select(row.id).filter_by(name=kind)
        self.in_placement(
            INVENTORY.update()
            .filter_by(resource_provider_id=provider)
            .filter_by(resource_class_id=number.scalar_subquery())
            .values(values)
        )

    def check(self, spec):
        """Compare the two answers, and return how many nodes they offer."""
        query = utils.resources_from_request_spec(
            self.admin, spec, self.manager.host_manager
        ).to_querystring()
        cells = self.manager.host_manager.enabled_cells
        (nodes,) = residents.nodes(self.admin, cells).values()
        ours, novas = (
            candidates.Candidates(
                self.admin, [query], self.manager._aggregates
            )
            for _ in range(2)
        )
        ours.ask(nodes)
        self.assertFalse(ours.complete)
        novas.ask_all()
        self.assertEqual(novas.by_provider, ours.by_provider, query)
        self.assertEqual(offers(novas), offers(ours), query)
        return sum(each.uuid in ours.by_provider for each in nodes)

    def test_random_hosts_and_requests(self):
        rng, offered = random.Random(1), collections.Counter()
        hosts = [
            fleet.Host(
                f'host{n}',
                rng.randint(0, fleet.SLOTS),
                traits=tuple(t for t in TRAITS if rng.random() < 0.4),
                vgpus=rng.choice([0, 2]),
            )
            for n in range(24)
        ]
        self.write(hosts)
        for number in range(1, len(hosts) + 1):
            for kind, total in zip(fleet.CLASSES, fleet.HOST, strict=True):
                self.set_inventory(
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
        self.set_inventory(2, 'MEMORY_MB', max_unit=1024)
        self.assertEqual(1, self.check(fleet.request()))

    def test_a_class_on_a_nested_provider(self):
        for kind in 'VCPU', 'MEMORY_MB', 'DISK_GB':
            self.write([fleet.Host('host0', vgpus=1)])
            self.set_inventory(1, kind, resource_provider_id=2)
            self.assertEqual(1, self.check(fleet.request()), kind)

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
