"""The operator's verbs against the embedded cloud's APIs."""

import collections
import json
import threading
import uuid

import fixtures
from keystoneauth1 import session
from keystoneauth1 import token_endpoint
import msgspec
from nova import context
from nova import exception as nova_exception
from nova import objects
from nova.compute import api as compute_api
from nova.tests import fixtures as nova_fixtures
import openstack
from scipy import stats

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import instances
from clr_scheduler.cloud import survey
from clr_scheduler.conf import options
from clr_scheduler.nova_adapter import promises
from clr_scheduler.operations import mover
from clr_scheduler.operations import relabel
import tests.base
from tests.functional import base

SECRET = {'clr:level': 'secret'}
POLICY = {'projects': {'tenant': {'clearance': {'level': 'secret'}}}}


class Api(cloud_api.Api):
    """The embedded cloud has no Keystone. The local cloud's tests use one."""

    def identity(self, path):
        return {'projects': [{'id': 'tenant', 'name': 'Tenant'}]}


class TestCase(base.TestCase):
    def start(self, hosts, extra='', cells=1, slots=16, **settings):
        settings = {'open_hosts': 2, 'hosts_per_project': 1} | settings
        super().start(hosts, extra, cells, slots, policy=POLICY, **settings)
        self.conf = self.policy.path.with_name('nova.conf')
        self.conf.write_text(self.nova_conf(extra, **settings))
        self.roles, self.calls = 'admin,member,reader', []
        #: The instances that Nova has listed, each as often as it has.
        self.listed = []
        self.patch(cloud_api, 'connect', lambda _: self.connect())
        self.patch(mover, 'POLL_SECONDS', 0.1)
        # The embedded cloud's transport is not safe across threads.
        self.patch(cloud_api, '_THREADS', 1)

    def record(self, reply, **_):
        self.calls.append(reply.request.path_url)
        if '/servers/detail' in reply.request.path_url and reply.ok:
            self.listed += (each['id'] for each in reply.json()['servers'])

    def connect(self):
        http = session.Session(
            token_endpoint.Token(self.cloud.url, 'admin'),
            additional_headers={
                'X-Auth-User': self.roles.split(',')[0],
                'X-Auth-Project-Id': 'admin',
                'X-Roles': self.roles,
            },
        )
        http.session.hooks['response'].append(self.record)
        return Api(
            openstack.connection.Connection(
                session=http,
                compute_endpoint_override=self.cloud.url,
                placement_endpoint_override=self.cloud.placement.fixture.endpoint,
            )
        )

    def survey(self):
        return survey.survey(self.connect(), lambda *_: None)

    def clr(self, line):
        return tests.base.clr(f'{line} --os-cloud x --config-file {self.conf}')

    def report(self, line, status):
        found, out, err = self.clr(f'{line} --json')
        self.assertEqual(status, found, out + err)
        return json.loads(out)

    def assertCouldNotRun(self, words):
        status, out, err = self.clr('audit')
        self.assertEqual((2, ''), (status, out))
        self.assertIn(words, err)

    def hide_from_listings(self):
        """Act as when a cell times out on the long query alone."""
        self.patch(
            compute_api.API,
            'get_all',
            lambda *_, **__: objects.InstanceList(objects=[]),
        )

    def misplace(self, count):
        """Launch on host0, and then make it secret."""
        self.launch_on('host0', count=count)
        self.admin.create_aggregate('secret', ['host0'], SECRET)


class SurveyTest(TestCase):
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
        whole = self.survey()
        self.assertEqual((9, 2), (len(whole.servers), len(whole.unplaced)))

        parse, parsed = instances.parse, []
        self.patch(
            instances, 'parse', lambda *a: parsed.append(a) or parse(*a)
        )
        self.patch(instances, '_MOST_LATECOMERS', 0)
        self.patch(instances, '_SMALLEST_PAGE', 1)
        for size in 1, 3:
            self.patch(instances, '_SMALLEST_SLICE', size)
            del parsed[:], self.calls[:]
            sliced = self.survey()
            self.assertEqual(
                whole, msgspec.structs.replace(sliced, taken=whole.taken)
            )
            self.assertEqual(11, len(parsed))
            self.assertTrue(
                [c for c in self.calls if 'marker' in c and 'limit' in c]
            )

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
        self.admin.create_aggregate('secret', ['host1'], SECRET)
        self.launch(hints=SECRET)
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


class ShardsTest(TestCase):
    EXPLAIN = 'explain --project tenant --flavor small'

    def key(self):
        (key,) = (
            each['uuid']
            for each in self.admin.call('GET', 'os-aggregates')['aggregates']
            if each['name'] == options.KEY_AGGREGATE
        )
        return key

    def chances(self, line=EXPLAIN):
        hosts = self.report(line, 0)['hosts']
        return {h['host']: h['chance'] for h in hosts if h['chance']}

    def draws(self, count):
        """Yield the node of a launch, and of its request sent again and again.

        Each is undone, which brings back the same state.
        """
        (server,) = self.tenant.launch('small')
        yield self.node_of(server)
        spec = objects.RequestSpec.get_by_instance_uuid(
            context.get_admin_context(), server['id']
        )
        self.tenant.delete(server)
        spec.requested_resources = []
        # Or else these instances would count as builds in flight for a while.
        self.patch(promises, 'CLAIM_SECONDS', 0)
        for _ in range(count - 1):
            spec.instance_uuid = str(uuid.uuid4())
            ((selection,),) = self.cloud.scheduler.manager.select_destinations(
                context.get_admin_context(),
                spec_obj=spec.obj_clone(),
                instance_uuids=[spec.instance_uuid],
                return_objects=True,
            )
            yield selection.nodename
            self.cloud.placement.delete(f'/allocations/{spec.instance_uuid}')

    def test_launches_land_where_explain_says(self):
        # Alternates hold empty hosts for a while, which no API shows.
        no_alternates = '[scheduler]\nmax_attempts = 1'
        self.start(
            8, no_alternates, open_hosts=6, hosts_per_project=2, slots=6
        )
        self.cloud.establish('tenant')
        self.cloud.establish('old')
        for name in 'old', 'new':
            self.launch(tenant=self.cloud.tenant(name))
        # It holds two hosts, and one of them reports no instance.
        (resized,) = self.cloud.tenant('new').launch('small')
        self.admin.act(resized, 'migrate')

        chances, landed = self.chances(), collections.Counter(self.draws(36))
        self.assertEqual(chances.keys(), landed.keys())
        for host, chance in chances.items():
            test = stats.binomtest(landed[host], 36, chance)
            self.assertGreater(test.pvalue, tests.base.FALSE_ALARM)

        # And as its hosts fill, and others open.
        for _ in range(14):
            chances = self.chances()
            self.assertIn(self.node_of(*self.tenant.launch('small')), chances)

    def test_a_waiting_resize_mixes_its_source_for_explain_and_audit(self):
        self.start(2, open_hosts=64, secret='key')
        self.cloud.establish('tenant')
        (server,) = self.cloud.tenant('new').launch('small')
        source = self.node_of(server)
        self.admin.act(server, 'migrate')
        self.assertTrue(self.report(self.EXPLAIN, 0)['spills'])
        self.cloud.establish('admin')
        self.launch_on(source)
        mixed = self.report('audit', 1)['mixed_hosts']
        self.assertEqual([source], [each['host'] for each in mixed])
        self.assertIn('new', mixed[0]['projects'])

    def test_deleted_instances_are_read_only_for_those_that_seem_new(self):
        self.start(1)
        self.assertTrue(self.report(self.EXPLAIN, 0)['on_probation'])
        self.cloud.establish('tenant')
        self.assertFalse(self.report(self.EXPLAIN, 0)['on_probation'])

        self.launch()
        self.conf.write_text(self.nova_conf(probation_days=1e-9))
        self.wait_for(lambda: not self.asks_for_deleted())
        self.conf.write_text(self.nova_conf())
        self.assertTrue(self.asks_for_deleted())

    def asks_for_deleted(self):
        self.calls.clear()
        self.report('audit', 0)
        return any('project_id=tenant' in each for each in self.calls)

    def test_the_key_is_in_no_output_and_no_snapshot(self):
        self.start(2)
        self.cloud.establish('tenant')
        self.launch()
        saved, page, gauges = (self.conf.with_name(n) for n in 'abc')
        shown = [tests.base.clr(f'snapshot {saved} --os-cloud x')]
        for line in self.EXPLAIN, 'doctor', 'label', 'enforce':
            shown += self.clr(line), self.clr(f'{line} --json')
        shown += self.clr(f'audit --json --html {page} --prometheus {gauges}')
        shown += (each.read_text() for each in (saved, page, gauges))
        self.assertNotIn(self.key(), str(shown))

        line = f'{self.EXPLAIN} --snapshot {saved} --config-file {self.conf}'
        self.assertIn('there are no chances', tests.base.clr(line)[1])
        live = self.report(self.EXPLAIN, 0)
        self.conf.write_text(
            self.nova_conf(
                open_hosts=2, hosts_per_project=1, secret=self.key()
            )
        )
        self.assertEqual(live, json.loads(tests.base.clr(f'{line} --json')[1]))

    def test_enforce_gives_a_dedicated_project_a_host_of_its_own(self):
        self.start(2)
        (host,) = self.launch()
        self.launch_on(host)
        self.policy.replace({'projects': {'tenant': {'dedicated': True}}})
        self.cloud.restart_scheduler(self.conf.read_text())
        (step,) = self.report('enforce --apply', 0)['steps']
        self.assertEqual(
            ('dedicated', 'moved'), (step['kind'], step['action'])
        )
        self.report('audit', 0)


class EnforceTest(TestCase):
    def hold_migrations(self):
        """Gives the instances that began to move, and what lets them end."""
        begun, gate = [], threading.Event()
        self.addCleanup(gate.set)
        driver = self.cloud.computes['host0'].manager.driver
        migrate = driver.live_migration

        def held(context, instance, *args, **kwargs):
            begun.append(instance.uuid)
            gate.wait(300)
            return migrate(context, instance, *args, **kwargs)

        self.patch(driver, 'live_migration', held)
        return begun, gate

    def actions(self, line, status):
        return [each['action'] for each in self.report(line, status)['steps']]

    def test_it_limits_moves_and_a_second_run_takes_them_over(self):
        self.start(3)
        self.misplace(4)
        self.assertEqual(['move'] * 4, self.actions('enforce', 1))
        begun, gate = self.hold_migrations()
        report = self.report('enforce --apply --timeout 2', 1)
        self.assertIn('still moving', report['notes'][-1])
        self.assertEqual(
            ['move', 'move', 'wait', 'wait'],
            sorted(self.actions('enforce', 1)),
        )
        last = self.report('enforce', 1)['steps']
        (other, *_) = (s['server'] for s in last if s['action'] == 'move')
        self.report(f'enforce --apply --timeout 1 --server {other}', 1)
        self.assertEqual(2, self.actions('enforce', 1).count('wait'))
        threading.Timer(2, gate.set).start()
        self.assertEqual(['moved'] * 4, self.actions('enforce --apply', 0))
        self.assertEqual(4, len(begun))
        self.report('audit', 0)

    def test_a_refused_move_is_told_and_tried_once(self):
        self.start(2)
        self.misplace(1)
        refusal = nova_exception.MigrationPreCheckError(reason='other CPU')
        check = self.useFixture(
            fixtures.MockPatchObject(
                self.cloud.computes['host1'].manager.driver,
                'check_can_live_migrate_destination',
                side_effect=refusal,
            )
        ).mock
        (step,) = self.report('enforce --apply', 1)['steps']
        self.assertEqual(('failed', 1), (step['action'], check.call_count))
        self.assertIn('other CPU', step['detail'])
        self.assertEqual(1, len(self.admin.active_servers()))

    def test_a_policy_that_is_not_the_schedulers_halts_it(self):
        self.start(3)
        self.launch_on('host0', count=3)
        self.admin.create_aggregate('secret', ['host2'], SECRET)
        other = self.useFixture(
            tests.base.PolicyFile(
                {'projects': {'admin': {'label': {'level': 'secret'}}}}
            )
        )
        line = f'enforce --apply --max-in-flight 1 --policy-file {other.path}'
        self.assertEqual(
            ['failed', 'move', 'move'], sorted(self.actions(line, 1))
        )


class LabelTest(TestCase):
    def labels(self):
        _, out, _ = self.clr('label --json')
        return [each['label'] for each in json.loads(out)['hosts']]

    def aggregates(self):
        listed = self.admin.call('GET', 'os-aggregates')['aggregates']
        return {each['name']: each['hosts'] for each in listed}

    def test_set_and_clear(self):
        self.start(2)
        self.admin.create_aggregate('mine', ['host1'], {'clr:tiers': 'gold'})
        self.launch_on('host0')
        line = 'label set host0 host1 --level secret'
        self.assertFalse(self.report(line, 1)['applied'])
        self.assertEqual(['public', 'public for gold'], self.labels())
        self.assertTrue(self.report(f'{line} --force', 0)['applied'])
        self.assertEqual(
            ['host1'],
            self.launch(
                hints=SECRET, host='host1', tenant=self.cleared_admin()
            ),
        )

        many = [f'compartment-{n}' for n in range(50)]
        self.report(f'label set host0 --compartments {",".join(many)}', 0)
        self.assertEqual(
            sorted(many), self.report('label', 0)['hosts'][0]['compartments']
        )
        self.report('label clear host0 host1 --force', 0)
        self.assertEqual(
            {'mine': [], options.KEY_AGGREGATE: []}, self.aggregates()
        )

    def test_only_the_hosts_that_change_are_read(self):
        self.start(4)
        self.add_host('rack', nodes=2)
        (ours,) = self.admin.launch('small', host='host0')
        self.launch_on('host1')
        saved, nodes = self.conf.with_name('cloud.json'), self.providers()
        tests.base.clr(f'snapshot {saved} --os-cloud x')

        def stranded(hosts):
            line = f'label set {hosts} --level secret --dry-run --json'
            del self.calls[:], self.listed[:]
            live = self.clr(line)
            line += f' --snapshot {saved} --config-file {self.conf}'
            self.assertEqual(tests.base.clr(line), live)
            return [each['server'] for each in json.loads(live[1])['stranded']]

        self.assertEqual([ours['id']], stranded('host0'))
        self.assertEqual([ours['id']], self.listed)
        calls = ' '.join(self.calls)
        self.assertEqual(['host0'], [n for n in nodes if nodes[n] in calls])
        self.assertEqual(1, calls.count('os-hypervisors'))
        for typed in 'HOST0', nodes['host0'], 'host0 rack':
            self.assertEqual([ours['id']], stranded(typed))
        self.patch(survey, '_FEW_HOSTS', 0)
        self.assertEqual([ours['id']], stranded('host0 host2 rack'))

        self.patch(survey, '_FEW_HOSTS', 1)
        self.hide_from_listings()
        self.assertEqual([ours['id']], stranded('host0'))

    def cleared_admin(self):
        self.policy.replace(
            {'projects': {'admin': POLICY['projects']['tenant']}}
        )
        self.cloud.restart_scheduler(self.nova_conf(open_hosts=2))
        return self.admin

    def test_killed_at_any_step_a_host_is_old_new_or_closed(self):
        self.start(1)
        call, seen = Api.compute, set()
        for steps in range(1, 20):
            self.report('label set host0 --level secret --compartments a', 0)
            left = iter(range(steps))

            def dying(api, path, body=None, *args, left=left, **query):
                if body and next(left, None) is None:
                    raise KeyboardInterrupt
                return call(api, path, body, *args, **query)

            with fixtures.MockPatchObject(Api, 'compute', dying):
                status, _, _ = self.clr('label set host0 --compartments b')
            seen.update(self.labels())
            if status == 0:
                break
        self.assertEqual({'secret[a]', 'unreadable', 'public[b]'}, seen)
        self.assertNotIn(relabel.GUARD.name, self.aggregates())


class DoctorTest(TestCase):
    def test_a_host_that_keeps_failing_and_a_large_quota(self):
        self.start(2, draw='uniform')
        spawn = self.useFixture(
            fixtures.MockPatchObject(
                self.cloud.computes['host0'].manager.driver,
                'spawn',
                side_effect=OSError,
            )
        )
        (server,) = self.admin.launch('small', host='host0')
        self.admin.delete(server)
        self.admin.launch('small', host='host0')
        # The last of these is built on host1 at the second try.
        while spawn.mock.call_count < 3:
            self.launch()
        quota = {'quota_set': {'server_group_members': 99}}
        self.admin.call('PUT', 'os-quota-sets/tenant', quota)
        self.policy.replace({'projects': {}})
        found = self.report('doctor', 1)['findings']
        self.assertEqual(
            ['group-quota', 'failed-builds'], [each['check'] for each in found]
        )
        quota, builds = found
        self.assertIn('Tenant lets one', quota['problem'])
        self.assertIn('last 3 builds on host0', builds['problem'])
        spawn.mock.side_effect = None
        self.launch_on('host0')
        self.assertEqual(1, len(self.report('doctor', 1)['findings']))
