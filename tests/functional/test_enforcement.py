"""Whether real Nova keeps a peer's tasks where gateway.yaml says."""

import contextlib
import json

import fixtures

from clr_scheduler.cloud import api
from clr_scheduler.cloud import instances
from clr_scheduler.federation import config_file
from clr_scheduler.federation import messages
from clr_scheduler.federation.gateway import preview
from clr_scheduler.testing import gateways
from clr_scheduler.testing import nova_conf
from tests import base
from tests.functional import gateway_base
from tests.functional.gateway_base import task

HOST = 'OS-EXT-SRV-ATTR:host'


class EnforcementTest(gateway_base.InProcessTestCase):
    def omitting(self, alice, **omitted):
        alice['clouds']['lab'] |= omitted
        return self.gateway(peers={'alice': alice})

    def hosts(self):
        return [each[HOST] for each in self.servers()]

    def findings(self):
        settings = config_file.load(self.testbed.folder / 'gate.yaml')
        return ' '.join(preview.check(settings).findings)

    def assert_advertised_as_closed(self, cause):
        path = self.testbed.folder / 'gate.yaml'
        _, out, err = base.clr(f'advertise --peer alice --file {path} --json')
        self.assertEqual(0, json.loads(out)['hosts'])
        self.assertIn(cause, err)

    def made(self):
        """The names of all gateways' flavors and traits."""
        flavors = self.admin.compute('flavors', is_public='false')['flavors']
        traits = self.admin.placement('traits?name=startswith:CUSTOM', '1.6')
        return {each['id'] for each in flavors}, set(traits['traits'])

    def test_old_flavors_and_traits_go_once_nothing_needs_them(self):
        alice = self.peer('alice', ['lab'])
        alice['clouds']['lab']['omit_hosts'] = ['rack0-host']
        another = self.testbed.write(
            'another', children={'lab': self.cloud()}, peers={'alice': alice}
        )
        gateway_base.Gateway(another)
        others = self.made()

        def own():
            flavors, traits = self.made()
            self.assertTrue(others[0] <= flavors and others[1] <= traits)
            return flavors - others[0], traits - others[1]

        running = self.omitting(alice).run(task())
        old = own()
        gateway = self.omitting(alice, omit_hosts=['rack1-host'])
        flavors, traits = own()
        lab = gateway.system.children['lab']
        lab.tidy()
        self.assertEqual((flavors - old[0], traits), own())
        with fixtures.MockPatchObject(instances, 'listing') as whole_cloud:
            lab.tidy()
        whole_cloud.mock.assert_not_called()

        # The instance can still be moved, but not to a host that was omitted.
        (before,) = self.servers()
        self.admin.compute(f'servers/{before["id"]}/action', {'migrate': None})
        gateways.wait_for(
            lambda: self.servers()[0]['status'] == 'VERIFY_RESIZE', 'it', 30
        )
        self.assertNotIn(self.hosts()[0], ['rack0-host', before[HOST]])

        gateway.settle(gateway.task_api.cancel(gateway.peer, running.handle))
        lab.tidy()
        self.assertEqual((flavors - old[0], traits - old[1]), own())
        self.assertEqual([2, 1], [len(each) for each in own()])

        del alice['clouds']['lab']['omit_hosts']
        self.testbed.write(
            'gate', children={'lab': self.cloud()}, peers={'alice': alice}
        )
        self.testbed.start_gateway('gate')
        gateways.wait_for(lambda: own() == (set(), set()), 'the tidying', 30)

    def test_an_omitted_host_takes_no_task(self):
        alice = self.peer('alice', ['lab'])
        gateway = self.gateway(peers={'alice': alice})
        # The scheduler keeps a project to two hosts, if it can.
        for _ in range(2):
            gateway.run(task())
        usual = self.hosts()
        public = set(gateway_base.HOSTS) - set(gateway_base.VAULT)
        left = max(public - set(usual))
        gateway = self.omitting(alice, omit_hosts=sorted(public - {left}))
        for _ in range(2):
            self.assertEqual('running', gateway.run(task()).state)
        self.assertEqual(sorted([*usual, left, left]), sorted(self.hosts()))
        self.assertIn(f'is on {usual[0]}, which that peer', self.findings())

        # No other tenant can use the means to choose a host.
        (flavor,) = {
            each['flavor']['original_name']
            for each in self.servers()
            if each[HOST] == left
        }
        other = api.connect('cloud-project99')
        error = self.assertRaises(
            api.ApiError, other.compute, f'flavors/{flavor}'
        )
        self.assertEqual(404, error.status)

    def test_omission_follows_an_aggregate(self):
        def act(action, host):
            self.admin.compute(f'{path}/action', {action: {'host': host}})

        made = self.admin.compute(
            'os-aggregates', {'aggregate': {'name': 'own'}}
        )
        path = f'os-aggregates/{made["aggregate"]["id"]}'
        alice = self.peer('alice', ['lab'])
        others = [f'rack{n}-host' for n in range(3)]
        for omitted, left in [
            ('rack3-host', 'rack4-host'),
            ('rack4-host', 'rack3-host'),
        ]:
            act('add_host', omitted)
            gateway = self.omitting(
                alice, omit_hosts=others, omit_aggregates=['OWN']
            )
            running = gateway.run(task())
            self.assertEqual([left], self.hosts())
            gateway.settle(
                gateway.task_api.cancel(gateway.peer, running.handle)
            )
            act('remove_host', omitted)

    def test_nothing_is_lent_if_hosts_cannot_be_omitted(self):
        def refuse(cloud, service, method, *args, real=api.Api._call, **more):
            if method == 'PUT':
                raise api.ApiError('Placement says no.', 403)
            return real(cloud, service, method, *args, **more)

        self.patch(api.Api, '_call', refuse)
        alice = self.peer('alice', ['lab'])
        refused = self.omitting(alice, omit_hosts=['rack0-host']).run(task())
        self.assertIn('Cannot keep its tasks off the omitted', refused.reason)
        self.assert_advertised_as_closed('Cannot keep its tasks off')
        self.assertEqual([], self.servers())

    def test_a_task_on_a_host_above_the_peer_is_removed_and_is_the_last(self):
        # As if the policy gave the lent project the label "secret".
        def raised(
            cloud, path, body=None, *args, real=api.Api.compute, **more
        ):
            if path == 'servers' and body and cloud.project_id != 'admin':
                body['os:scheduler_hints'] = {'clr:level': 'secret'}
            return real(cloud, path, body, *args, **more)

        cleared = self.gateway()
        self.patch(api.Api, 'compute', raised)
        self.assertIn('passed on', cleared.run(task(via=['mark'])).reason)
        gateway = self.gateway(peers={'alice': self.peer('alice', ['lab'])})
        self.assertIn('not labelled for it', gateway.run(task()).reason)
        self.assertEqual([], self.servers())
        preview.refresh(gateway.system)
        second = gateway.run(task())
        self.assertIn('restart the gateway', second.reason)
        self.assertEqual([], gateway.attempts(second))
        self.assert_advertised_as_closed('restart the gateway')
        gateway_base.Gateway(self.testbed.folder / 'gate.yaml')
        self.assertNotIn('restart the gateway', self.findings())

    def test_nothing_is_lent_without_the_label_filter(self):
        with fixtures.MockPatchObject(
            nova_conf, 'WITH_LABELS', nova_conf.WITH_PLACEMENT
        ):
            vault = {'vault': (['only'], {'clr:max_level': 'secret'})}
            self.testbed.start_cloud('cloud', {'only': {'vcpus': 16}}, vault)
        alice = self.peer('alice', ['lab'])
        self.testbed.wait_for_cloud('cloud', self.projects)
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, 'admin', self.admin)
            self.use_clouds(self.testbed.clouds_yaml)
            self.admin = api.connect('cloud-admin')
            gateway = self.gateway(peers={'alice': alice}, min_hosts=1)
            self.assertIn('does not enforce', gateway.run(task()).reason)
            self.assertIn('SecurityLabelFilter', self.findings())
            self.assert_advertised_as_closed('does not enforce')
            advert = gateway.system.advert(gateway.peer, messages.Question())
            self.assertEqual((0, []), (advert.vector.count, advert.sizes))
            gateways.wait_for(
                lambda: (
                    not self.admin.compute('servers', all_tenants=1)['servers']
                ),
                'the probes to go',
            )

    def test_a_filter_that_is_turned_off_later_stops_the_next_launch(self):
        def unread(
            cloud, path, body=None, *args, real=api.Api.compute, **more
        ):
            if body:
                body.pop('os:scheduler_hints', None)
            return real(cloud, path, body, *args, **more)

        gateway = self.gateway()
        self.patch(api.Api, 'compute', unread)
        # The first probe vouches only for the smallest flavor.
        self.assertIn('does not enforce', gateway.run(task(4)).reason)
        self.assertEqual([], self.servers())
        preview.refresh(gateway.system)
        advert = gateway.system.advert(gateway.peer, messages.Question())
        self.assertEqual(0, advert.vector.count)
