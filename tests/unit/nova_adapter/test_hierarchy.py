"""Entries that projects inherit, while Keystone answers, fails and refuses.

tests/cloud tries the same on a real Keystone.
"""

from http import server
import json
import multiprocessing
import threading

from keystoneauth1 import loading
from nova import context

from clr_scheduler.nova_adapter import hierarchy
from tests.unit import nova_objects

PARENTS = {'top': 'corp', 'child': 'top', 'leaf': 'child', 'other': 'corp'}
POLICY = {'projects': {'top': {'label': {'level': 'secret'}}}}
PUBLIC, SECRET = [0], [1]


class Keystone(server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers['Content-Length']))
        self.reply(201, {'token': {'expires_at': '2999-01-01T00:00:00Z'}})

    def do_GET(self):
        if not self.path.startswith('/v3/projects/'):
            link = {'rel': 'self', 'href': f'{self.server.url}/v3'}
            version = {'id': 'v3.14', 'status': 'stable', 'links': [link]}
            return self.reply(200, {'version': version})
        self.server.asked.append(project := self.path.rpartition('/')[2])
        if self.server.status != 200 or project not in PARENTS:
            status = 404 if self.server.status == 200 else self.server.status
            return self.reply(status, {'error': {}})
        found = {'id': project, 'parent_id': PARENTS[project]}
        return self.reply(200, {'project': found | {'domain_id': 'corp'}})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header('X-Subject-Token', 'token')
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


class HierarchyTest(nova_objects.TestCase):
    def start(self, policy=POLICY, **options):
        self.keystone = server.HTTPServer(('127.0.0.1', 0), Keystone)
        self.keystone.url = f'http://127.0.0.1:{self.keystone.server_port}'
        self.keystone.asked, self.keystone.status = [], 200
        threading.Thread(target=self.keystone.serve_forever).start()
        self.addCleanup(self.keystone.server_close)
        self.addCleanup(self.keystone.shutdown)
        # They are required, and would stay so for later tests.
        self.addCleanup(self.unregister_credentials)
        self.running = self.labelled(
            policy,
            f'[placement]\nauth_type = v3password\nuser_id = nova\n'
            f'password = x\nauth_url = {self.keystone.url}/v3',
            **options,
        )

    def unregister_credentials(self):
        nova_objects.CONF.clear()
        required = loading.get_auth_plugin_conf_options('v3password')
        nova_objects.CONF.unregister_opts(
            [each for each in required if each.required], 'placement'
        )

    def hosts_of(self, project, **fields):
        secret = nova_objects.aggregate({'clr:level': 'secret'})
        hosts = [
            nova_objects.host(0),
            nova_objects.host(1, aggregates=[secret]),
        ]
        spec = nova_objects.spec(project=project, **fields)
        return self.running.rank(hosts, spec)

    def test_each_project_is_asked_about_once(self):
        self.start()
        for _ in range(3):
            self.assertEqual(SECRET, self.hosts_of('top'))
            self.assertEqual(SECRET, self.hosts_of('leaf'))
            self.assertEqual(SECRET, self.hosts_of('child'))
            self.assertEqual(PUBLIC, self.hosts_of('other'))
        self.assertEqual(
            ['leaf', 'child', 'top', 'other'], self.keystone.asked
        )

    def test_a_domain_labels_all_that_no_nearer_entry_does(self):
        self.start(
            {
                'domains': {'corp': POLICY['projects']['top']},
                'projects': {'child': {}},
            }
        )
        self.assertEqual(SECRET, self.hosts_of('other'))
        self.assertEqual(PUBLIC, self.hosts_of('leaf'))

    def test_a_policy_that_lists_no_one_asks_nothing(self):
        self.start({'projects': {}})
        self.assertEqual(PUBLIC, self.hosts_of('leaf'))
        self.assertEqual([], self.keystone.asked)

    def test_an_outage_stops_only_unknown_projects_and_only_for_its_time(self):
        self.start()
        self.hosts_of('child')
        self.keystone.status = 503
        for _ in range(3):
            self.assertEqual(SECRET, self.hosts_of('child'))
            self.assertEqual([], self.hosts_of('leaf'))
        self.assertEqual(1, self.keystone.asked.count('leaf'))
        self.assertEqual(3, len(self.lines('may inherit a label')))

        self.start()
        self.patch(hierarchy, 'OUTAGE_SECONDS', 0)
        for self.keystone.status, hosts in (503, []), (200, SECRET):
            self.assertEqual(hosts, self.hosts_of('leaf'))

    def test_an_outage_stops_no_one_if_no_entry_has_a_label(self):
        self.start({'projects': {'top': {'trusted': True}}})
        self.keystone.status = 503
        self.assertEqual(PUBLIC, self.hosts_of('leaf'))

    def test_what_a_dead_worker_learnt_outlasts_an_outage(self):
        self.start()
        worker = multiprocessing.get_context('fork').Process(
            target=self.hosts_of, args=['leaf']
        )
        worker.start()
        worker.join()
        self.keystone.status = 503
        self.assertEqual(SECRET, self.hosts_of('leaf'))

    def test_without_access_it_works_as_if_nothing_were_inherited(self):
        self.start()
        self.hosts_of('child')
        self.keystone.status = 403
        self.assertEqual(PUBLIC, self.hosts_of('other'))
        self.assertEqual(SECRET, self.hosts_of('child'))
        self.assertEqual(1, len(self.lines('identity:get_project')))

    def test_without_access_a_domain_comes_from_the_token(self):
        self.start({'domains': {'corp': POLICY['projects']['top']}})
        self.keystone.status = 403
        for caller, hosts in ('leaf', SECRET), ('admin', []):
            token = context.RequestContext(
                'user', caller, project_domain_id='corp', is_admin=False
            )
            self.assertEqual(hosts, self.hosts_of('leaf', context=token))

    def test_without_access_an_outage_stops_no_one(self):
        self.start()
        self.patch(hierarchy, 'LONG_PAUSE_SECONDS', 0)
        for self.keystone.status in 403, 503:
            self.assertEqual(PUBLIC, self.hosts_of('other'))

    def test_an_outage_is_not_tried_again_soon_for_a_hosts_other_tenants(self):
        self.start({'projects': {'top': {'trusted': True}}})
        self.patch(hierarchy, 'OUTAGE_SECONDS', 0)
        self.keystone.status = 503
        for _ in range(3):
            self.assertEqual([0], self.beside('other', 'top'))
        self.assertEqual(['other'], self.keystone.asked)

    def test_a_project_that_keystone_lacks_is_refused_and_asked_again(self):
        self.start()
        self.assertEqual([], self.hosts_of('late'))
        self.assertEqual(1, len(self.lines('no such project. List its ID')))
        self.addCleanup(PARENTS.pop, 'late')
        PARENTS['late'] = 'top'
        self.assertEqual(SECRET, self.hosts_of('late'))

    def test_a_domain_can_be_the_tenant(self):
        self.start(
            {'projects': {}}, tenant='domain', spill='refuse', open_hosts=10**6
        )
        for resident, hosts in ('other', [0]), ('gone', []):
            self.assertEqual(hosts, self.beside(resident, 'leaf'))
        self.keystone.status = 503
        self.assertEqual([0], self.beside('child', 'other'))
        self.assertEqual([], self.beside('child', 'unknown'))

    def test_a_sub_project_of_a_dedicated_one_is_dedicated_by_itself(self):
        self.start({'projects': {'top': {'dedicated': True}}})
        self.assertEqual([], self.beside('child', 'other'))
        self.assertEqual([], self.beside('child', 'top'))
        self.assertEqual([0], self.beside('child', 'child'))
        self.keystone.status = 503
        self.assertEqual([], self.beside('leaf', 'other'))

    def beside(self, resident, project):
        host = nova_objects.running(0, stats={f'num_proj_{resident}': 1})
        return self.running.rank([host], nova_objects.spec(project=project))
