"""What the verbs and clr snapshot read of a live cloud."""

import json
import types
from unittest import mock
import uuid

import msgspec
from nova import context
from nova import objects
from nova.compute import api as compute_api
from nova.conductor import api as conductor_api
from nova.tests import fixtures as nova_fixtures

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import instances
from clr_scheduler.testing.embedded import client
import tests.base
from tests.functional.verbs import operator_base


class SurveyTest(operator_base.TestCase):
    def assertCouldNotRun(self, words):
        status, out, err = self.clr('audit')
        self.assertEqual((2, ''), (status, out))
        self.assertIn(words, err)

    def hold_a_build(self):
        """Launch one that sorts last. Gives what lets it get its host."""
        held, api = [], conductor_api.ComputeTaskAPI
        uuids = types.SimpleNamespace(**vars(compute_api.uuidutils))
        uuids.generate_uuid = lambda: f'ffffffff{str(uuid.uuid4())[8:]}'
        with (
            mock.patch.object(compute_api, 'uuidutils', uuids),
            mock.patch.object(
                api,
                'schedule_and_build_instances',
                lambda *args, **kwargs: held.append((args, kwargs)),
            ),
        ):
            body = {'name': 'x', 'flavorRef': 'small', 'networks': 'none'}
            server = self.tenant.call(
                'POST',
                'servers',
                {'server': body | {'imageRef': client.IMAGE}},
            )['server']

        def release():
            if held and server['id'] in self.listed:
                args, kwargs = held.pop()
                api.schedule_and_build_instances(*args, **kwargs)
                # A build has no task for a moment, so show may return early.
                self.wait_for(
                    lambda: self.admin.show(server)['status'] == 'ACTIVE'
                )

        return release

    def test_every_page_is_read_with_no_call_for_each_instance(self):
        self.start(
            3,
            '[api]\nmax_limit = 2\n[DEFAULT]\nreclaim_instance_interval = 999',
        )
        self.admin.create_flavor('third', 1, 512)
        groups = [self.group('anti-affinity') for _ in range(3)]
        for hints in groups:
            self.launch(hints=hints)
        self.misplace(2)
        self.tenant.call(
            'DELETE', f'servers/{self.tenant.launch("small")[0]["id"]}'
        )
        self.wait_for(
            lambda: self.admin.call(
                'GET', 'servers?all_tenants=1&deleted=1&status=SOFT_DELETED'
            )['servers']
        )
        path = self.policy.path.with_name('cloud.json')
        tests.base.clr(f'snapshot {path} --os-cloud x')
        cloud = json.loads(path.read_text())['cloud']
        self.assertEqual(
            [3, 6, 3], [len(cloud[k]) for k in ('nodes', 'servers', 'groups')]
        )
        self.assertIn('third', [each['name'] for each in cloud['flavors']])
        self.assertEqual(6, len(cloud['recent']['stays']))
        running = [
            s['id'] for s in cloud['servers'] if s['status'] == 'ACTIVE'
        ]
        self.assertEqual([1] * 5, list(map(self.listed.count, running)))
        for each in cloud['servers']:
            self.assertNotIn(
                each['id'], ' '.join(c.split('?')[0] for c in self.calls)
            )

    def test_slices_list_each_instance_once(self):
        self.start(2, cells=2, secret='key')
        self.launch_on('host0', count=5)
        self.launch_on('host1', count=4)
        # These have no allocation, and those have no instance.
        self.assertNoValidHost(count=2, hints={'clr:level': 'unknown'})
        for _ in range(2):
            self.allocate(self.providers()['host0'], VCPU=1)
        release = self.hold_a_build()
        whole = self.survey()
        self.assertEqual((9, 3), (len(whole.servers), len(whole.unplaced)))

        parse, parsed = instances.parse, []
        self.patch(
            instances, 'parse', lambda *a: parsed.append(a) or parse(*a)
        )
        self.patch(instances, '_MOST_LATECOMERS', 0)
        self.patch(instances, '_SMALLEST_PAGE', 1)
        for size in 3, 1:
            self.patch(instances, '_SMALLEST_SLICE', size)
            if size == 1:
                # The build gets a host as soon as it has been listed.
                self.after_call = release
            del parsed[:], self.calls[:], self.listed[:]
            sliced = self.survey()
            self.assertEqual(
                whole, msgspec.structs.replace(sliced, taken=whole.taken)
            )
            self.assertEqual(12, len(parsed))
            self.assertTrue(
                [c for c in self.calls if 'marker' in c and 'limit' in c]
            )

    def test_a_build_that_a_conductor_left_half_made_is_listed(self):
        self.start(1, '[api]\nmax_limit = 2')
        for _ in range(3):
            self.launch_on('host0')
        self.hold_a_build()
        admin = context.get_admin_context()
        (request,) = objects.BuildRequestList.get_all(admin)
        # A conductor does this first, and only later deletes the request.
        cell = objects.HostMapping.get_by_host(admin, 'host0').cell_mapping
        with context.target_cell(admin, cell) as in_cell:
            request.get_new_instance(in_cell).create()

        self.after_call = lambda: self.assertLess(len(self.listed), 40)
        self.patch(instances, '_SMALLEST_PAGE', 1)
        for size in 1, 250:
            self.patch(instances, '_SMALLEST_SLICE', size)
            del self.listed[:]
            found = self.survey()
            self.assertEqual((3, 1), (len(found.servers), len(found.unplaced)))

    def test_a_short_page_of_hosts_is_not_the_last(self):
        self.start(4, '[api]\nmax_limit = 2')
        admin = context.get_admin_context()
        objects.HostMapping.get_by_host(admin, 'host0').destroy()
        self.assertEqual(3, self.report('audit', 0)['hosts'])

    def test_a_hint_that_is_not_text_can_be_saved(self):
        self.start(1)
        self.cloud.restart_scheduler(tests.base.nova_conf())
        self.launch(hints={'clr:x': '\ud800'})
        path = self.policy.path.with_name('cloud.json')
        self.assertEqual(0, tests.base.clr(f'snapshot {path} --os-cloud x')[0])

    def test_hints_are_read_or_said_to_be_hidden(self):
        self.start(2)
        self.admin.create_aggregate('secret', ['host1'], operator_base.SECRET)
        self.launch(hints=operator_base.SECRET)
        self.assertTrue(self.report('audit', 0)['hints_visible'])
        self.patch(cloud_api, 'NEWEST_COMPUTE', 99)
        (found,) = self.report('audit', 1)['findings']
        self.assertEqual('undetermined', found['kind'])

    def test_no_clean_audit_of_a_part(self):
        self.start(2, cells=2)
        self.misplace(1)
        self.roles = 'member,reader'
        self.assertCouldNotRun('admin role')
        self.roles = 'admin,member,reader'
        cells = objects.CellMappingList.get_all(context.get_admin_context())
        with nova_fixtures.DownCellFixture([cells[1]]):
            self.assertCouldNotRun('does not answer')

        self.hide_from_listings()
        self.assertEqual(1, len(self.report('audit', 1)['findings']))
        self.patch(instances, '_MOST_LATECOMERS', 0)
        self.assertCouldNotRun('left out')
