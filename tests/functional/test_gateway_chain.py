"""Two gateways in a row, as processes, and the demo of them."""

import contextlib
import json
import random
import re
import time

import msgspec

from clr_scheduler.cloud import api
from clr_scheduler.federation import messages
from clr_scheduler.federation.gateway import database
from clr_scheduler.testing import gateways
from tests import base
from tests.functional import gateway_base
from tests.functional.gateway_base import SECRET
from tests.functional.gateway_base import task
from tests.unit.federation.sample import SSH_KEY

#: A network in Nova's stand-in for Neutron.
NETWORK = '3cb9bc59-5699-4588-a4b1-b87f96708bc6'


class TwoGatewaysTest(gateway_base.ServedTestCase):
    def start(self, trust=SECRET, **cloud):
        """The two list each other, so there is a loop to avoid."""
        self.serve(
            'inner',
            children={
                'lab': self.cloud(**cloud),
                'outer': self.testbed.child_entry('outer'),
            },
            peers={
                'outer': self.peer(
                    'outer',
                    ['lab'],
                    2,
                    clearance=SECRET,
                    gateways=['outer'],
                    show_address=True,
                )
            },
        )
        peers = {
            name: self.peer(name, clearance=SECRET, gateways=['inner'])
            for name in ('alice', 'bob', 'carol', 'inner')
        }
        peers['bob']['show_address'] = True
        self.serve(
            'outer',
            children={
                'inner': self.testbed.child_entry('inner')
                | {'clearance': trust}
            },
            peers=peers,
        )
        callers = [self.testbed.client(name, 'outer') for name in peers]
        gateways.wait_for(
            lambda: callers[0].advert(messages.Question()).vector.count,
            'a vector',
        )
        return callers

    def test_tenants_stay_apart_and_nothing_inside_is_named(self):
        alice, bob, carol, _ = self.start()
        told = [
            self.run_task(alice, level='secret'),
            self.run_task(alice),
            self.run_task(bob),
            self.run_task(carol),
        ]
        self.assertEqual(
            ['running'] * 3 + ['refused'], [each.state for each in told]
        )
        servers = self.servers()
        self.assertEqual(
            [*self.projects[:1] * 2, self.projects[1]],
            sorted(
                (each['tenant_id'] for each in servers),
                key=self.projects.index,
            ),
        )
        told.append(alice.advert(messages.Question()))
        self.assertEqual(5, told[-1].vector.count)
        inner = self.clr('gateway tasks --all', 'inner')[1]['tasks']
        names = [
            *('rack', 'vault', 'lab"', 'inner', 'project', '127.0', 'small'),
            *(each[k] for each in servers for k in ('id', 'name', 'hostId')),
            *(each['handle'] for each in inner),
        ]
        text = msgspec.json.encode(told).decode()
        self.assertEqual([], [each for each in names if each in text])

        self.clr('gateway revoke --peer outer', 'inner')
        self.until(bob, told[2], 'revoked')

    def stored_address(self, status):
        store = database.Store(f'sqlite:///{self.testbed.folder}/outer.db')
        with contextlib.closing(store):
            return store.task(status.handle).address

    def test_a_key_goes_in_and_an_address_and_output_come_out(self):
        self.patch(gateway_base, '_projects', iter([gateway_base.NETWORKED]))
        alice, bob, *_ = self.start(network=NETWORK)
        offer = bob.advert(messages.Question())
        self.assertEqual([1, 4], [each.vcpus for each in offer.sizes])
        running = self.run_task(bob, ssh_key=SSH_KEY, job=True)
        address = gateways.wait_for(
            lambda: bob.show(running.handle).address, 'an address', 30
        )
        (server,) = self.servers()
        self.assertIn(f"'addr': '{address}'", str(server['addresses']))
        self.assertIsNotNone(server['key_name'])
        lent = api.connect(f'cloud-{server["tenant_id"]}')
        self.assertEqual([], lent.compute('os-keypairs')['keypairs'])

        output = bob.log(running.handle)
        self.assertIn('FAKE CONSOLE OUTPUT', output.text)
        self.power_off()
        self.assertIsNone(self.until(bob, running, 'finished').address)
        self.assertEqual(
            ([], output), (self.servers(), bob.log(running.handle))
        )

        hidden = self.run_task(alice)
        gateways.wait_for(lambda: self.stored_address(hidden), 'an address')
        self.assertIsNone(alice.show(hidden.handle).address)
        self.admin.compute(
            f'servers/{self.servers()[0]["id"]}/action',
            {'os-resetState': {'state': 'error'}},
        )
        self.until(alice, hidden, 'error')
        self.assertEqual(1, len(self.servers()))

    def test_a_task_neither_loops_nor_reaches_an_untrusted_child(self):
        alice, *_ = self.start(trust={})
        refused = self.run_task(alice, level='secret')
        self.assertIn("child's clearance", self.reason('outer', refused))
        self.assertEqual(
            [], self.clr('gateway tasks --all', 'inner')[1]['tasks']
        )
        self.assertEqual('refused', self.run_task(alice, image='none').state)
        (inside,) = self.clr('gateway tasks --all', 'inner')[1]['tasks']
        self.assertIn('has been here before', inside['reason'])

    def test_killed_at_random_times(self):
        alice, *_ = self.start()
        rng, asked = random.Random(1), [task() for _ in range(4)]
        for each, name in zip(asked, ['inner', 'outer'] * 2, strict=True):
            gateways.wait_for(lambda e=each: alice.submit(e), 'an answer')
            time.sleep(rng.uniform(0, 0.4))
            self.testbed.kill(name)
            self.testbed.start_gateway(name)
        told = [
            gateways.wait_for(lambda e=e: alice.submit(e), 'it') for e in asked
        ]
        for each in told:
            self.until(alice, each, 'running')
        self.assertEqual(4, len(self.servers()))
        for each in told:
            alice.cancel(each.handle)
        self.testbed.kill('outer')
        self.testbed.start_gateway('outer')
        gateways.wait_for(lambda: alice.tasks() == [], 'their release')
        self.assertEqual([], self.servers())


class DemoTest(base.TestCase):
    def test_each_outsider_sees_its_part(self):
        status, out, err = base.clr('gateway demo --json')
        self.assertEqual(0, status, err)
        played = json.loads(out)
        self.assertEqual(
            [[32, 64], [8, 16, 32, 64], [8, 16, 32], None, None],
            [
                each['vector']
                and [c['vcpus']['max'] for c in each['vector']['classes']]
                for each in played['sights']
            ],
        )
        self.assertEqual(
            'running Gateway refused running running Gateway cancelled',
            ' '.join(
                re.match(r'\w+', e['answer'])[0] for e in played['events']
            ),
        )
