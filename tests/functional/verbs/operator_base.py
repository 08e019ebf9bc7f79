"""Run the operator's verbs against the embedded cloud's APIs."""

import json
import threading

from keystoneauth1 import session
from keystoneauth1 import token_endpoint
from nova import objects
from nova.compute import api as compute_api
import openstack

from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import survey
from clr_scheduler.operations import mover
import tests.base
from tests.functional import base

SECRET = {'clr:level': 'secret'}
POLICY = {'projects': {'tenant': {'clearance': {'level': 'secret'}}}}
EXPLAIN = 'explain --project tenant --flavor small'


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
        self._connections = {}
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
        self.after_call()

    def after_call(self):
        """A test may replace this, to change the cloud as it is read."""

    def connect(self):
        if self.roles not in self._connections:
            self._connections[self.roles] = self._connection()
        return Api(self._connections[self.roles])

    def _connection(self):
        http = session.Session(
            token_endpoint.Token(self.cloud.url, 'admin'),
            additional_headers={
                'X-Auth-User': self.roles.split(',')[0],
                'X-Auth-Project-Id': 'admin',
                'X-Roles': self.roles,
            },
        )
        http.session.hooks['response'].append(self.record)
        return openstack.connection.Connection(
            session=http,
            compute_endpoint_override=self.cloud.url,
            placement_endpoint_override=self.cloud.placement.fixture.endpoint,
        )

    def survey(self):
        return survey.survey(self.connect(), lambda *_: None)

    def clr(self, line):
        return tests.base.clr(f'{line} --os-cloud x --config-file {self.conf}')

    def report(self, line, status):
        found, out, err = self.clr(f'{line} --json')
        self.assertEqual(status, found, out + err)
        return json.loads(out)

    def hide_from_listings(self):
        """Act as when a cell times out on the long query alone."""
        self.patch(
            compute_api.API,
            'get_all',
            lambda *_, **__: objects.InstanceList(objects=[]),
        )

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

    def misplace(self, count):
        """Launch on host0, and then make it secret."""
        self.launch_on('host0', count=count)
        self.admin.create_aggregate('secret', ['host0'], SECRET)
