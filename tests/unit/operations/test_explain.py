"""Traits, doubts, instances on no host, names and advice, on snapshots."""

import json

from keystoneauth1 import access
from keystoneauth1 import fixture as auth_fixture
from keystoneauth1 import session
from keystoneauth1.identity import access as access_plugin
import msgspec
from nova import objects
from nova.scheduler import filters as nova_filters
import openstack
from requests_mock.contrib import fixture as http_fixture

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import projects
from clr_scheduler.cloud import shapes
from clr_scheduler.cloud import snapshot
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.labels import policy
from clr_scheduler.operations import moves
from tests import base
from tests import states
from tests.states import project
from tests.states import server
from tests.unit import nova_objects
from tests.unit.operations import operator_base

EXPLAIN = 'explain --project p1 --flavor small'
NEEDS_A = {'trait:CUSTOM_A': 'required'}
STORED = base.ROOT / 'tests/unit/operations'
replace = msgspec.structs.replace


def shape(specs=(), **fields):
    sizes = tuple(states.SMALL.items())
    return state.Shape('small', 1, sizes, tuple(dict(specs).items()), **fields)


def cloud(hosts, specs=(), with_a=(), **fields):
    flavor = state.Flavor('1', 'small', states.SMALL, {}, None, shape(specs))
    made = states.cloud(hosts, flavors=[flavor], **fields)
    for number in with_a:
        made.nodes[number] = replace(made.nodes[number], traits=['CUSTOM_A'])
    return made


class TestCase(operator_base.TestCase):
    def enable(self, name):
        enabled = 'enabled_filters = '
        self.conf.write_text(
            self.conf.read_text().replace(enabled, f'{enabled}{name},')
        )

    def left(self, line=EXPLAIN):
        hosts = self.report(line)['hosts']
        return sorted(h['host'] for h in hosts if h['chance'] != 0)


class DoubtTest(TestCase):
    def test_no_chances_where_no_api_shows_what_decides(self):
        weigher = '[metrics]\nweight_setting = cpu.percent=-1'
        for specs, name, extra, words in (
            ({'pci_passthrough:alias': 'gpu:1'}, '', '', 'PCI devices'),
            ({'capabilities:cpu_info:arch': 'x'}, '', '', 'cpu_info:arch'),
            ({'hw:numa_nodes': '2'}, 'NUMATopologyFilter', '', 'numa_nodes'),
            ({}, 'IoOpsFilter', '', 'IoOpsFilter'),
            (
                {'ssd': '<or> a'},
                'AggregateInstanceExtraSpecsFilter',
                '',
                'operator',
            ),
            ({}, '', weigher, 'weigher'),
            ({}, '', '[scheduler]\nmax_placement_results = 1', 'only 1 of 2'),
        ):
            labels = [({'ssd': 'a'}, [0, 1])]
            made = cloud(3, specs | NEEDS_A, [0, 1], labels=labels)
            self.given(made, extra=extra, secret='k')
            if name:
                self.enable(name)
            report = self.report(EXPLAIN, 0)
            self.assertEqual(
                [None, None, 0], [h['chance'] for h in report['hosts']], words
            )
            self.assertIn(words, *report['doubts'])
        self.assertIn('there are no chances', self.clr(EXPLAIN)[1])

    def test_a_filter_that_the_request_does_not_wake_is_no_doubt(self):
        self.given(cloud(1), secret='k')
        self.enable('NUMATopologyFilter,SameHostFilter,PciPassthroughFilter')
        self.assertEqual(1, self.report(EXPLAIN, 0)['hosts'][0]['chance'])

    def test_snapshots_without_traits_give_no_chances(self):
        self.given(cloud(1), {project(1): operator_base.CLEARED}, secret='k')
        for version in 1, 2:
            stored = STORED / f'snapshot-{version}.json'
            self.snapshot.write_text(stored.read_text())
            report = self.report(EXPLAIN, 0)
            self.assertIsNone(report['hosts'][0]['chance'])
            self.assertIn('too old', *report['doubts'])
        self.assertRefused('No images', self.clr(f'{EXPLAIN} --image x'))

    def test_version_3_opens_whole(self):
        stored = STORED / 'snapshot-3.json'
        self.assertEqual(
            json.loads(stored.read_text())['cloud'],
            json.loads(msgspec.json.encode(snapshot.load(stored))),
        )


class AggregateTest(TestCase):
    LABELS = (
        ({'ssd': 'yes, maybe', 'filter_tenant_id2': project(1)}, [0]),
        ({'ssd': 'no', 'instance_type': 'big,small'}, [1]),
        ({'filter_tenant_id': project(2), 'instance_type': 'big'}, [2]),
        (NEEDS_A, [3]),
    )

    def test_filters_pass_the_hosts_that_novas_do(self):
        specs = {'aggregate_instance_extra_specs:ssd': 'maybe', 'hw:x': '1'}
        spec = nova_objects.spec(project=project(1), extra_specs=specs)
        spec.flavor.name = 'small'
        hosts = [
            nova_objects.host(n, aggregates=[objects.Aggregate(metadata=each)])
            for n, (each, _) in enumerate(self.LABELS)
        ]
        theirs = {each.__name__: each for each in nova_filters.all_filters()}
        for name in (
            'AggregateInstanceExtraSpecsFilter',
            'AggregateMultiTenancyIsolation',
            'AggregateTypeAffinityFilter',
        ):
            self.given(cloud(4, specs, labels=self.LABELS))
            self.enable(name)
            passing = [
                f'h{n}'
                for n, host in enumerate(hosts)
                if theirs[name]().host_passes(host, spec)
            ]
            self.assertLess(len(passing), 4)
            self.assertEqual(passing, self.left())

    def test_request_filters(self):
        for switch, specs, left in (
            ('limit_tenants_to_placement_aggregate', {}, ['h0']),
            ('enable_isolated_aggregate_filtering', {}, ['h0', 'h1', 'h2']),
            ('enable_isolated_aggregate_filtering', NEEDS_A, ['h3']),
        ):
            made = cloud(4, specs, [3], labels=self.LABELS)
            self.given(made, extra=f'[scheduler]\n{switch} = true')
            self.assertEqual(left, self.left())


class UnplacedTest(TestCase):
    def test_each_state(self):
        no_host = 'No valid host was found. '
        cases = {
            'would get none now': {'fault': no_host, 'shape': shape(NEEDS_A)},
            'not every host is ruled out now': {'fault': no_host},
            'failed on h0': {'fault': 'Build aborted', 'failed_on': ['h0']},
            'still waiting': {'status': 'BUILD'},
            'unshelving': {'status': 'SHELVED_OFFLOADED'},
        }
        nowhere = {'host': '', 'node': '', 'status': 'ERROR', 'shape': shape()}
        unplaced = [
            replace(server(f'vm{n}', 0), **nowhere | fields)
            for n, fields in enumerate(cases.values())
        ]
        self.given(cloud(2, unplaced=unplaced), secret='k')
        for n, words in enumerate(cases):
            status, out, err = self.clr(f'explain --server vm{n}')
            self.assertEqual(int(n == 0), status, err)
            self.assertIn(words, ' '.join(out.split()))
        self.assertRefused("ID 'x'. ", self.clr('explain --server x'))

    def test_its_group_and_its_clearance_count(self):
        member = server('member', 0)
        failed, above = (
            replace(
                server(name, 0, **fields), host='', node='', status='ERROR'
            )
            for name, fields in (
                ('failed', {}),
                ('above', {'extra_specs': operator_base.SECRET}),
            )
        )
        groups = [state.Group('g', 'anti-affinity', [member.id, failed.id])]
        self.given(
            cloud(1, servers=[member], unplaced=[failed, above], groups=groups)
        )
        (host,) = self.report('explain --server failed', 1)['hosts']
        self.assertIn('anti-affinity', host['reason'])
        report = self.report('explain --server above', 1)
        self.assertIn('clearance', report['refusal'])


class MoveTest(TestCase):
    def test_enforce_counts_on_no_host_without_the_trait(self):
        servers = [server('vm', 0, shape=shape(NEEDS_A))]
        labels = [(operator_base.SECRET, [0])]
        for with_a, action in ([0], 'nowhere'), ([0, 1], 'move'):
            self.given(cloud(2, (), with_a, servers=servers, labels=labels))
            (step,) = self.report('enforce', 1)['steps']
            self.assertEqual(action, step['action'])

    def test_rebalance_moves_to_no_host_without_the_trait(self):
        servers = [
            server(f'vm{n}', 0, n, shape=shape(NEEDS_A)) for n in (1, 2)
        ]
        for other in 1, 2:
            self.given(
                cloud(3, (), [0, other], servers=servers),
                {project(1): {'dedicated': True}},
                secret='k',
            )
            report = self.report('rebalance')
            self.assertEqual([f'h{other}'], [m['to'] for m in report['moves']])

    def test_a_cold_move_is_advised_only_where_nova_makes_one(self):
        view = cloud_view.View(cloud(1), policy.Policy())
        for status, specs, commands in (
            ('SHUTOFF', {}, ['migrate']),
            ('ACTIVE', {'hw:tpm_version': '2.0'}, ['migrate']),
            ('PAUSED', {'hw:mem_encryption': '1'}, ['unpause', 'migrate']),
            ('SHUTOFF', {'accel:device_profile': 'x'}, ['shelve']),
            ('SUSPENDED', {'hw:mem_encryption': '1'}, ['resume']),
            ('RESCUE', {}, ['unrescue']),
            ('SHELVED', {}, ['shelve']),
            ('ERROR', {}, ['reboot']),
            ('BUILD', {}, []),
        ):
            vm = server('vm', 0, status=status, tied_by=state.tied_by(specs))
            _, *advice = moves.obstacle(view, vm).detail.split(
                'openstack server'
            )
            self.assertEqual(commands, [each.split()[0] for each in advice])


class NameTest(TestCase):
    def test_a_host_goes_by_its_hypervisors_name_too(self):
        made = cloud(3)
        made.nodes[0] = replace(made.nodes[0], name='h0.example.org')
        made.nodes[2] = replace(made.nodes[2], host='h1')
        self.given(made)
        line = 'label set {} --level secret --dry-run'
        for name in 'h0', 'H0.example.org', made.nodes[0].uuid:
            (change,) = self.report(line.format(name), 0)['changes']
            self.assertEqual('h0', change['host'])
        self.report('enforce --host h0.example.org', 0)
        self.assertRefused('2 nodes of h1', self.clr(line.format('h2')))
        self.assertRefused('No hypervisor', self.clr(line.format('h9')))

    def test_an_old_snapshots_namesakes_get_their_domains(self):
        names = {project(1): 'web', project(2): 'web', project(3): 'db'}
        parents = {project(1): 'd1', project(2): project(3), project(3): 'd2'}
        self.given(cloud(1, projects=names, parents=parents))
        self.assertRefused(
            "'web@d1', 'web@d2'", self.clr('explain --project web --flavor 1')
        )
        self.report('explain --project web@d2 --flavor 1', 0)


class ApiTest(base.TestCase):
    """Through openstacksdk, with no socket behind it."""

    def connect(self, scope=None, roles=()):
        self.http = self.useFixture(http_fixture.Fixture())
        token = auth_fixture.V3Token()
        getattr(token, f'set_{scope or "project"}_scope')()
        for name in roles:
            token.add_role(name=name)
        for kind, version in ('identity', 'v3'), ('image', 'v2'):
            url = f'http://127.0.0.1/{kind}/{version}'
            token.add_service(kind).add_endpoint('public', url)
            links = [{'rel': 'self', 'href': url}]
            found = {'id': f'{version}.0', 'status': 'stable', 'links': links}
            self.http.get(url, json={'version': found})
            self.http.get(url[:-3], json={'versions': [found]})
        auth = access_plugin.AccessInfoPlugin(
            access.create(body=token, auth_token='t')
        )
        return cloud_api.Api(
            openstack.connection.Connection(session=session.Session(auth))
        )

    def test_a_refusal_names_what_the_credentials_lack(self):
        for scope, roles, words in (
            ('system', ['admin'], 'scoped to the system'),
            ('domain', ['admin'], 'scoped to no project'),
            ('project', ['member'], 'Use credentials that have the admin'),
            ('project', ['admin'], 'policy file'),
        ):
            api = self.connect(scope, roles)
            self.http.get('/identity/v3/projects', status_code=403)
            error = self.assertRaises(cloud_api.ApiError, projects.read, api)
            self.assertIn(words, str(error))

    def test_namesakes_get_their_domains_names(self):
        api = self.connect()
        listed = [
            {'id': key, 'name': name, 'domain_id': domain}
            for key, name, domain in ('1wa', '2wb', '3xb')
        ]
        self.http.get('/identity/v3/projects', json={'projects': listed})
        self.http.get(
            '/identity/v3/domains',
            json={'domains': [{'id': 'a', 'name': 'A'}]},
        )
        self.assertEqual(
            {'1': 'w@A', '2': 'w@b', '3': 'x'}, projects.read(api)[0]
        )

    def test_every_page_of_images_is_read_and_only_what_counts_is_kept(self):
        api, path = self.connect(), '/image/v2/images'
        first = {'id': '1', 'name': None, 'password': 'x', 'vm_mode': 'hvm'}
        for query, page in (
            (
                'os_hidden=false',
                {'images': [first], 'next': '/v2/images?marker=1'},
            ),
            ('marker=1', {'images': [{'id': '2', 'name': 'b'} | NEEDS_A]}),
            ('os_hidden=true', {'images': [{'id': '3', 'name': 'c'}]}),
        ):
            self.http.get(f'{path}?{query}', json=page)
        self.assertEqual(
            [{'hw_vm_mode': 'hvm'}, NEEDS_A, {}],
            [dict(each.properties) for each in shapes.images(api)],
        )
        self.http.get(path, status_code=500)
        self.assertIs(msgspec.UNSET, shapes.images(api))
