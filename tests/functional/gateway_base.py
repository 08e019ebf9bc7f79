"""One served cloud for each test process, with new projects for each test."""

import atexit
import functools
import itertools
import json

import fixtures

from clr_scheduler.cloud import api
from clr_scheduler.federation import client
from clr_scheduler.federation import config_file
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import dispatcher
from clr_scheduler.federation.gateway import memory
from clr_scheduler.federation.gateway import preview
from clr_scheduler.federation.gateway import reconciler
from clr_scheduler.federation.gateway import task_api
from clr_scheduler.federation.gateway import virtual_system
from clr_scheduler.testing import gateways
from tests import base

SECRET = {'level': 'secret'}
HOSTS = {f'rack{n}-host': {'vcpus': 16} for n in range(7)}
VAULT = ['rack5-host', 'rack6-host']
#: The one project whose ports Nova's stand-in for Neutron lists.
NETWORKED = '6f70656e737461636b20342065766572'
PROJECTS = [f'project{n}' for n in range(100)]

_projects = iter(PROJECTS)
_keys = map(str, itertools.count())


@functools.cache
def _shared():
    testbed = gateways.Testbed()
    atexit.register(testbed.close)
    testbed.start_cloud(
        'cloud',
        HOSTS,
        {'vault': (VAULT, {'clr:level': 'secret'})},
        {each: {'clearance': SECRET} for each in PROJECTS},
        'tests.functional.gateway_cloud',
    )
    testbed.wait_for_cloud('cloud', [*PROJECTS, NETWORKED])
    return testbed


def task(vcpus=1, **fields):
    usual = {
        'key': next(_keys),
        'size': messages.Size(vcpus, 512),
        'image': 'cirros',
    }
    return messages.Submission(**usual | fields)


class TestCase(base.TestCase):
    def setUp(self):
        super().setUp()
        self.testbed = self.enterContext(gateways.Testbed())
        self.use_clouds(_shared().clouds_yaml)
        self.admin = api.connect('cloud-admin')
        self.projects = []
        self.addCleanup(self._delete_servers)

    def use_clouds(self, path):
        own = {'OS_CLIENT_CONFIG_FILE': str(path), 'no_proxy': '127.0.0.1'}
        self.testbed.environment |= own
        for pair in own.items():
            self.useFixture(fixtures.EnvironmentVariable(*pair))

    def cloud(self, **more):
        return {
            'cloud': 'cloud-admin',
            'flavors': list(gateways.FLAVORS),
            'images': {'cirros': gateways.IMAGE},
        } | more

    def peer(self, name, clouds=(), projects=1, **more):
        def pool():
            made = list(itertools.islice(_projects, projects))
            self.projects += made
            return [f'cloud-{each}' for each in made]

        return {
            'certificate': self.testbed.certificate(name),
            'clouds': {each: {'projects': pool()} for each in clouds},
            'limits': {'share': 1},
        } | more

    def servers(self):
        listed = self.admin.listing('servers/detail', 'servers', all_tenants=1)
        return [each for each in listed if each['tenant_id'] in self.projects]

    def power_off(self, uptime='3 days, 4:05'):
        """Have Nova find the guest off, on a host that has been up so long."""
        gateways.wait_for(
            lambda: self.servers()[0]['status'] == 'ACTIVE', 'the build'
        )
        (server,) = self.servers()
        host = server['OS-EXT-SRV-ATTR:host']
        self.admin.compute(
            'power-off',
            {'server': server['id'], 'host': host, 'uptime': uptime},
        )
        gateways.wait_for(
            lambda: all(e['status'] == 'SHUTOFF' for e in self.servers()), 'it'
        )

    def _delete_servers(self):
        # While it schedules a server, Nova may answer a deletion with 404.
        gateways.wait_for(
            lambda: all(each['status'] != 'BUILD' for each in self.servers()),
            'the builds to end',
        )
        for each in self.servers():
            self.admin.compute(f'servers/{each["id"]}', method='DELETE')


class Gateway:
    """What ``serve`` runs, without the threads and the listener."""

    def __init__(self, path):
        settings = config_file.load(path)
        self.peer = settings.peers['alice']
        self.system = virtual_system.VirtualSystem.from_settings(
            settings, memory.for_serving(database.Store(settings.database))
        )
        preview.refresh(self.system)
        self.restart()

    def restart(self):
        settings = self.system.settings
        self.store = database.Store(settings.database)
        self.task_api = task_api.TaskApi(self.system, self.store, lambda: None)
        self.workers = [dispatcher.Dispatcher(self.system, self.store)] + [
            reconciler.Reconciler(each, settings, self.store)
            for each in self.system.children.values()
        ]

    def run_once(self):
        for each in self.workers:
            each.run_once()

    def settle(self, status):
        def look():
            self.run_once()
            now = self.store.task(status.handle)
            return (now.state == 'running' or now.released) and now

        return gateways.wait_for(look, 'the task', 60)

    def attempts(self, status):
        return self.store.attempts(list(records.Step), task=status.handle)

    def run(self, asked):
        return self.settle(self.task_api.submit(self.peer, asked))


class InProcessTestCase(TestCase):
    def gateway(self, children=None, **more):
        children = children or {'lab': self.cloud()}
        peers = {'alice': self.peer('alice', children, clearance=SECRET)}
        return Gateway(
            self.testbed.write(
                'gate', **{'children': children, 'peers': peers} | more
            )
        )


class ServedTestCase(TestCase):
    def serve(self, name, prelude='', **document):
        self.testbed.write(
            name, refresh_seconds=1, stale_seconds=60, **document
        )
        self.testbed.start_gateway(name, prelude)

    def until(self, caller, status, *states):
        def look():
            now = caller.show(status.handle)
            ended = now.state not in records.LIVE
            return now.state in states and now.released == ended and now

        return gateways.wait_for(look, f'one of {states}', 90)

    def run_task(self, caller, *args, **fields):
        status = caller.submit(task(*args, **fields))
        return self.until(caller, status, 'running', 'refused')

    def rejection(self, call, *args):
        error = self.assertRaises(client.GatewayError, call, *args)
        return error.status, str(error)

    def clr(self, line, name):
        path = self.testbed.folder / f'{name}.yaml'
        status, out, err = base.clr(f'{line} --file {path} --json')
        return status, json.loads(out) if out else err

    def reason(self, name, status):
        rows = self.clr('gateway tasks --all', name)[1]['tasks']
        return {each['handle']: each['reason'] for each in rows}[status.handle]
