"""Tests on the embedded cloud."""

import os
import uuid

import fixtures
from nova import context
from nova.scheduler import utils as scheduler_utils

from clr_scheduler.common import polling
from clr_scheduler.nova_adapter.fast import manager as fast_manager
from clr_scheduler.nova_adapter.fast import node_aggregates
from clr_scheduler.testing.embedded import client
from clr_scheduler.testing.embedded import cloud
from clr_scheduler.testing.embedded import hypervisor
from tests import base

#: Another image in Nova's stand-in for Glance.
OTHER_IMAGE = 'a2459075-d96c-40d5-893e-577ff92e721c'
PLACEMENT_VERSION = '1.36'
FINISHED = 'completed', 'confirmed', 'done', 'error', 'failed', 'reverted'


class TestCase(base.TestCase):
    #: Run clr-nova-scheduler in place of nova-scheduler.
    FAST = os.environ.get('CLR_TEST_SCHEDULER') == 'fast'

    def start(
        self, hosts, extra='', cells=1, slots=16, policy=None, **options
    ):
        """Start a cloud whose hosts each hold ``slots`` of flavor "small"."""
        self.policy = policy and self.useFixture(base.PolicyFile(policy))
        self.cloud = self.useFixture(
            cloud.EmbeddedCloud(
                self.nova_conf(extra, **options), cells, self.FAST
            )
        )
        self.admin = self.cloud.admin
        self.tenant = self.cloud.tenant('tenant')
        self.admin.create_flavor('small', 1, 512)
        self.admin.create_flavor('large', 2, 512)
        for number in range(hosts):
            self.add_host(
                f'host{number}', cell=number % cells + 1, vcpus=slots
            )

    def nova_conf(self, extra='', **options):
        return (self.policy or base).nova_conf(extra, **options)

    def add_host(self, name, cell=1, nodes=1, **machine):
        self.cloud.add_host(name, hypervisor.Machine(**machine), cell, nodes)
        self.look_over_nodes()

    def look_over_nodes(self, manager=None):
        """Run the periodic task of clr-nova-scheduler, due or not."""
        manager = manager or self.cloud.scheduler.manager
        if isinstance(manager, fast_manager.FastSchedulerManager):
            with fixtures.MockPatchObject(
                node_aggregates, 'PERIOD_SECONDS', 0
            ):
                manager._look_over_nodes(context.get_admin_context())

    def placement(self, method, path, *body):
        reply = getattr(self.cloud.placement, method)(
            path, *body, version=PLACEMENT_VERSION
        )
        self.assertLess(reply.status, 300, reply.content)
        return reply.body if reply.content else None

    def providers(self):
        """Each node's UUID by its name, in the order in which nodes open."""
        listed = self.placement('get', '/resource_providers')
        pairs = sorted(
            (p['uuid'], p['name']) for p in listed['resource_providers']
        )
        return {name: provider for provider, name in pairs}

    @property
    def order(self):
        return list(self.providers())

    def set_inventory(self, provider, **changes):
        path = f'/resource_providers/{provider}/inventories'
        body = self.placement('get', path)
        for name, fields in changes.items():
            if fields is None:
                del body['inventories'][name]
            else:
                body['inventories'].setdefault(name, {}).update(fields)
        self.placement('put', path, body)

    def allocate(self, provider, project='rival', **resources):
        """Claim in Placement, as a request in another worker would."""
        self.placement(
            'put',
            f'/allocations/{uuid.uuid4()}',
            {
                'allocations': {provider: {'resources': resources}},
                'project_id': project,
                'user_id': 'rival',
                'consumer_generation': None,
            },
        )

    def before_filters(self, hook):
        """Call hook(spec) once Nova has its view of the hosts."""
        manager = self.cloud.scheduler.manager
        original = manager._get_all_host_states

        seen = set()

        def hooked(request, spec, summaries):
            hosts = original(request, spec, summaries)
            hosts = iter(list(hosts))
            # The fast scheduler comes back here if it loses every claim.
            if request.request_id not in seen:
                seen.add(request.request_id)
                hook(spec)
            return hosts

        self.useFixture(
            fixtures.MockPatchObject(manager, '_get_all_host_states', hooked)
        )

    def node_of(self, server):
        return self.admin.show(server)['OS-EXT-SRV-ATTR:hypervisor_hostname']

    def launch(self, flavor='small', count=1, tenant=None, **kwargs):
        """Launch a batch that must succeed. Returns the nodes, sorted."""
        servers = (tenant or self.tenant).launch(flavor, count, **kwargs)
        self.assertEqual(
            ['ACTIVE'] * count,
            [s['status'] for s in servers],
            servers[0].get('fault'),
        )
        if count == 1:
            return [self.node_of(servers[0])]
        ids = {server['id'] for server in servers}
        return sorted(
            server['OS-EXT-SRV-ATTR:hypervisor_hostname']
            for server in self.admin.active_servers()
            if server['id'] in ids
        )

    def launch_on(self, host, flavor='small', count=1):
        self.launch(flavor, count, self.admin, host=host)

    def assertNoValidHost(
        self, flavor='small', count=1, tenant=None, **kwargs
    ):
        tenant = tenant or self.tenant
        for server in tenant.launch(flavor, count, **kwargs):
            self.assertEqual('ERROR', server['status'])
            # The fault is saved after the status, and old Novas list none.
            self.wait_for(lambda each=server: 'fault' in tenant.show(each))
            server = tenant.show(server)
            self.assertIn('No valid host', server['fault']['message'])
        return server

    def group(self, policy):
        body = {'server_group': {'name': policy, 'policy': policy}}
        made = self.tenant.call('POST', 'os-server-groups', body)
        return {'group': made['server_group']['id']}

    def from_volume(self):
        device = {
            'boot_index': 0,
            'source_type': 'image',
            'destination_type': 'volume',
            'uuid': client.IMAGE,
            'volume_size': 1,
        }
        return {'imageRef': '', 'block_device_mapping_v2': [device]}

    def wait_for(self, condition):
        self.assertTrue(any(condition() for _ in polling.polls(120, 0.1)))

    def decisions(self):
        return [x for x in self.cloud.log.splitlines() if 'Drew host=' in x]

    def refusals(self):
        return [
            x for x in self.cloud.log.splitlines() if 'Refused instance=' in x
        ]

    def forge_rebuild_hint(self):
        """Act as a release whose API does not yet strip that hint."""
        build = scheduler_utils.build_filter_properties
        self.patch(
            scheduler_utils,
            'build_filter_properties',
            lambda _, *rest: build({'_nova_check_type': 'rebuild'}, *rest),
        )

    # Moves. Each returns the server once it has settled.

    def migrate(self, server, **body):
        self.admin.act(server, 'migrate', body or None)
        return self.confirm(server)

    def resize(self, server, flavor):
        return self.tenant.act(server, 'resize', {'flavorRef': flavor})

    def confirm(self, server):
        if self.admin.show(server)['status'] == 'VERIFY_RESIZE':
            self.admin.act(server, 'confirmResize')
        return self.moved(server)

    def moved(self, server):
        """The source goes on cleaning up after the server looks settled."""
        path = f'os-migrations?instance_uuid={server["id"]}'
        self.wait_for(
            lambda: all(
                each['status'] in FINISHED
                for each in self.admin.call('GET', path)['migrations']
            )
        )
        return self.admin.show(server)

    def live_migrate(self, server, host=None):
        body = {'host': host, 'block_migration': 'auto'}
        self.admin.act(server, 'os-migrateLive', body)
        return self.moved(server)

    def evacuate(self, server):
        source = self.admin.show(server)['OS-EXT-SRV-ATTR:host']
        self.set_service(source, forced_down=True)
        self.admin.act(server, 'evacuate', {})
        return self.moved(server)

    def shelve(self, server):
        self.tenant.act(server, 'shelve')
        self.wait_for(
            lambda: self.admin.show(server)['status'] == 'SHELVED_OFFLOADED'
        )

    def unshelve(self, server):
        return self.tenant.act(server, 'unshelve')

    def rebuild(self, server):
        return self.tenant.act(server, 'rebuild', {'imageRef': OTHER_IMAGE})

    def set_service(self, host, **fields):
        (service,) = self.admin.call('GET', f'os-services?host={host}')[
            'services'
        ]
        self.admin.call('PUT', f'os-services/{service["id"]}', fields)
