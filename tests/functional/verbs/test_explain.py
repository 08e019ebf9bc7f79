"""``clr explain`` against Placement's answers and real launches."""

import json
import random
import uuid

import fixtures
from nova import context
from nova import objects
from nova.image import glance
from nova.scheduler import utils as scheduler_utils

from clr_scheduler.cloud import candidates
from clr_scheduler.cloud import nova_options
from clr_scheduler.cloud import placement_request
from clr_scheduler.cloud import shapes
from clr_scheduler.testing.embedded import client
import tests.base
from tests.functional import base
from tests.functional.verbs import operator_base

#: Alternates hold empty hosts for a while, which no API shows.
NO_ALTERNATES = '[scheduler]\nmax_attempts = 1'
GPU = {'resources:VGPU': '1', 'trait:CUSTOM_A': 'required'}


def list_images(api, path, os_hidden, **query):
    """Answer as Glance's API would, from Nova's stand-in for it."""
    admin = context.get_admin_context()
    listed = glance.API().get_all(admin) if os_hidden == 'false' else []
    return {'images': [each | each['properties'] for each in listed]}


class TestCase(operator_base.TestCase):
    def start(self, *args, **kwargs):
        super().start(*args, **kwargs)
        self.patch(operator_base.Api, 'image', list_images)
        for name in 'CUSTOM_A', 'CUSTOM_B':
            self.placement('put', f'/traits/{name}', None)

    def put(self, provider, what, value):
        path = f'/resource_providers/{provider}/{what}'
        body = self.placement('get', path)
        body[what] = [*body[what], *value]
        self.placement('put', path, body)

    def add_provider(self, parent=None, traits=(), **totals):
        made = str(uuid.uuid4())
        body = {'name': made, 'uuid': made, 'parent_provider_uuid': parent}
        self.placement('post', '/resource_providers', body)
        self.set_inventory(
            made, **{k: {'total': n} for k, n in totals.items()}
        )
        self.put(made, 'traits', traits)
        return made


class PlacementTest(TestCase):
    def test_the_same_nodes_are_offered(self):
        self.start(5)
        rng, roots = random.Random(2), self.providers()
        h0, h1, h2, h3, h4 = (roots[f'host{n}'] for n in range(5))
        self.put(h0, 'traits', ['CUSTOM_A'])
        self.set_inventory(h0, VGPU={'total': 4, 'step_size': 2})
        self.add_provider(h1, ['CUSTOM_A'], VGPU=1)
        self.add_provider(h1, ['CUSTOM_B'], VGPU=2)
        self.allocate(self.add_provider(h2, ['CUSTOM_A'], VGPU=3), VGPU=1)
        self.put(h2, 'traits', ['CUSTOM_B'])
        # No summary tells of a host with no RAM free.
        self.add_provider(h3, [], VGPU=2)
        self.allocate(h3, MEMORY_MB=32768)
        self.put(h4, 'traits', ['COMPUTE_STATUS_DISABLED'])
        shared = ['MISC_SHARES_VIA_AGGREGATE', 'CUSTOM_B']
        pool = self.add_provider(None, shared, DISK_GB=900)
        aggregate = str(uuid.uuid4())
        for each in pool, h1, h3:
            self.put(each, 'aggregates', [aggregate])
        self.set_inventory(h1, DISK_GB=None)

        cloud = self.survey()
        ours = candidates.Candidates(cloud.nodes, cloud.providers)
        choices = {
            'resources:VGPU': '12',
            'resources1:VGPU': '12',
            'resources2:VGPU': '1',
            'resources:MEMORY_MB': '0',
            'resources:DISK_GB': ['0', '600', '1000'],
            'trait:CUSTOM_A': ['required', 'forbidden'],
            'trait:CUSTOM_B': ['required', 'forbidden'],
            'trait1:CUSTOM_A': ['required', 'forbidden'],
            'group_policy': ['none', 'isolate'],
        }
        answers = set()
        for _ in range(120):
            specs = {
                key: rng.choice(values)
                for key, values in choices.items()
                if rng.random() < (0.8 if key == 'group_policy' else 0.35)
            }
            # Under any other policy, Placement miscounts a class that is both
            # in a numbered group and outside one, by the order of its rows.
            if specs.get('group_policy') != 'none' and (
                specs.keys() & {'resources1:VGPU', 'resources2:VGPU'}
            ):
                specs.pop('resources:VGPU', None)
            flavor = {'vcpus': 1, 'ram': 512, 'disk': 1, 'swap': 0}
            shape = shapes.of_flavor(flavor | {'extra_specs': specs})
            out = ours.refusals(
                placement_request.of(shape, nova_options.DEFAULTS)
            )
            offered = {
                n.uuid for r, n in enumerate(cloud.nodes) if r not in out
            }
            self.assertEqual(self.offered(specs) - {pool}, offered, specs)
            answers.add(frozenset(offered))
        self.assertGreater(len(answers), 7)

    def offered(self, specs):
        flavor = objects.Flavor(
            vcpus=1,
            memory_mb=512,
            root_gb=1,
            ephemeral_gb=0,
            swap=0,
            extra_specs=specs,
        )
        spec = objects.RequestSpec(flavor=flavor, is_bfv=False)
        spec.root_forbidden.add('COMPUTE_STATUS_DISABLED')
        query = scheduler_utils.ResourceRequest.from_request_spec(spec)
        body = self.cloud.placement.get(
            f'/allocation_candidates?{query.to_querystring()}',
            version=base.PLACEMENT_VERSION,
        ).body
        return {
            body['provider_summaries'][provider]['root_provider_uuid']
            for each in body.get('allocation_requests', ())
            for provider in each['allocations']
        }


class LaunchTest(TestCase):
    def assertLands(self, hosts, flavor, image=client.IMAGE):
        line = f'explain --project tenant --flavor {flavor} --image {image}'
        report = self.report(line, 0)
        self.assertEqual(
            hosts, sorted(h['host'] for h in report['hosts'] if h['chance'])
        )
        (server,) = self.tenant.launch(flavor, imageRef=image)
        self.assertIn(self.node_of(server), hosts)
        return server, {h['host']: h['reason'] for h in report['hosts']}

    def test_launches_land_on_a_host_with_a_chance_or_are_explained(self):
        self.start(
            3, NO_ALTERNATES, hosts_per_project=2, probation_days=0, secret='k'
        )
        roots = self.providers()
        self.put(roots['host1'], 'traits', ['CUSTOM_B'])
        self.add_provider(roots['host2'], ['CUSTOM_A'], VGPU=1)
        self.admin.create_flavor('gpu', 1, 512, 1, GPU)
        glance.API().update(
            context.get_admin_context(),
            base.OTHER_IMAGE,
            {'properties': {'trait:CUSTOM_B': 'required'}},
        )

        _, why = self.assertLands(['host2'], 'gpu')
        self.assertEqual('it lacks the trait CUSTOM_A', why['host0'])
        shelved, _ = self.assertLands(['host1'], 'small', base.OTHER_IMAGE)
        self.tenant.act(shelved, 'shelve')
        self.wait_for(
            lambda: self.tenant.show(shelved)['status'] == 'SHELVED_OFFLOADED'
        )
        _, why = self.assertLands(['host0', 'host1'], 'small')
        self.assertIn('it has devices', why['host2'])

        self.assertNoValidHost('gpu', name='refused')
        saved = self.conf.with_name('cloud.json')
        tests.base.clr(f'snapshot {saved} --os-cloud x')
        live = self.report('explain --server refused', 1)
        self.assertIn('No valid host', live['unplaced']['fault'])
        self.assertEqual('it has too little VGPU', live['hosts'][2]['reason'])
        offline = f'--snapshot {saved} --config-file {self.conf} --json'
        _, out, _ = tests.base.clr(f'explain --server refused {offline}')
        self.assertEqual(live, json.loads(out))
        _, out, _ = tests.base.clr(
            f'explain --server {shelved["id"]} {offline}'
        )
        self.assertEqual(
            ['host1'],
            [h['host'] for h in json.loads(out)['hosts'] if h['chance']],
        )

    def test_a_failed_build_and_a_newer_hypervisor(self):
        self.start(2, NO_ALTERNATES, probation_days=0, secret='k')
        (first,) = (
            h['host']
            for h in self.report(operator_base.EXPLAIN, 0)['hosts']
            if not h['chance']
        )
        (other,) = self.cloud.computes.keys() - {first}
        driver = self.cloud.computes[first].manager.driver
        read = driver.get_available_resource
        self.useFixture(
            fixtures.MockPatchObject(
                driver,
                'get_available_resource',
                lambda node: read(node) | {'hypervisor_version': 9000},
            )
        )
        self.cloud.report_usage()
        server, _ = self.assertLands([first], 'small')
        self.tenant.delete(server)

        driver.aborts = True
        (failed,) = self.tenant.launch('small', name='failed')
        self.cloud.report_usage()
        unplaced = self.report('explain --server failed', 0)['unplaced']
        self.assertEqual([first], unplaced['failed_on'])
        _, why = self.assertLands([other], 'small')
        self.assertIn('build failed', why[first])
        self.tenant.delete(failed)
        _, why = self.assertLands([other], 'small')
        self.assertIn('build failed', why[first])
