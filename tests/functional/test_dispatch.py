"""A gateway's work, step by step, over real Nova."""

import contextlib
import itertools
import math
import time

import fixtures

from clr_scheduler.cloud import api
from clr_scheduler.cloud import instances
from clr_scheduler.common import exception
from clr_scheduler.federation import records
from clr_scheduler.federation.children import base as child_base
from clr_scheduler.federation.children import label_probe
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import dispatcher
from clr_scheduler.federation.gateway import reconciler
from clr_scheduler.testing import gateways
from tests.functional import gateway_base
from tests.functional.gateway_base import task


class Killed(BaseException):
    pass


class DispatchTest(gateway_base.InProcessTestCase):
    def test_killed_before_and_after_each_write(self):
        # Nova lists a server by the time that it answers the launch, so no
        # grace is needed, and no clock decides.
        self.patch(reconciler, 'GRACE_SECONDS', -1)
        self.patch(label_probe, 'VALID_SECONDS', math.inf)
        gateway, kills = self.gateway(), iter(())

        def maybe_kill(*_):
            if next(kills, False):
                raise Killed()

        def compute(*args, real=api.Api.compute, **options):
            if args[1] != 'servers' and 'method' not in options:
                return real(*args, **options)
            maybe_kill()
            answer = real(*args, **options)
            maybe_kill()
            return answer

        @contextlib.contextmanager
        def transaction(self, real=database.Store.transaction):
            with real(self) as db:
                yield db
                if wrote := db.connection.dbapi_connection.in_transaction:
                    maybe_kill()
            if wrote:
                maybe_kill()

        self.patch(database.Store, 'transaction', transaction)
        self.useFixture(
            fixtures.MonkeyPatch(f'{api.__name__}.Api.compute', compute)
        )

        def survive(action):
            try:
                return action()
            except Killed:
                gateway.store.close()
                gateway.restart()
                return action()

        for point in itertools.count():
            kills, asked = iter([False] * point + [True]), task()
            running = survive(lambda asked=asked: gateway.run(asked))
            self.assertEqual(
                ('running', 1), (running.state, len(self.servers())), point
            )
            survive(
                lambda handle=running.handle: gateway.settle(
                    gateway.task_api.cancel(gateway.peer, handle)
                )
            )
            self.assertEqual(([], []), (self.servers(), gateway.store.tasks()))
            if list(kills):
                break
        self.assertGreaterEqual(point, 18)

    def test_a_launch_that_lands_late_is_removed_and_no_other(self):
        self.patch(reconciler, 'GRACE_SECONDS', 0)
        gateway = self.gateway(refresh_seconds=1, stale_seconds=600)
        lab, delayed = gateway.system.children['lab'], []

        def vanish(*args):
            delayed.append(args)
            raise api.ApiError('No answer')

        with fixtures.MockPatchObject(lab, 'launch', vanish):
            self.assertRaises(api.ApiError, gateway.run, task())
        running = gateway.settle(gateway.store.tasks()[0])
        attempt, asked = delayed[0]
        late = lab.launch(attempt, asked)
        unknown = {**vars(attempt), 'name': gateway.store.prefix + 'abc'}
        kept = lab.launch(records.Attempt(**unknown), asked)
        gateways.wait_for(
            lambda: gateway.run_once() or late not in str(self.servers()),
            'the sweep',
        )
        self.assertEqual(
            {kept, gateway.store.attempts()[0].remote},
            {each['id'] for each in self.servers()},
        )
        self.assertEqual('running', gateway.store.task(running.handle).state)

    def test_filters_rank_children_and_a_refusal_falls_through(self):
        self.admin.compute(
            'flavors',
            {
                'flavor': {
                    'name': (name := f'unplaceable{time.time_ns()}'),
                    'vcpus': 1,
                    'ram': 512,
                    'disk': 1,
                }
            },
        )
        (flavor,) = (
            each['id']
            for each in self.admin.compute('flavors')['flavors']
            if each['name'] == name
        )
        self.admin.compute(
            f'flavors/{flavor}/os-extra_specs',
            {'extra_specs': {'trait:HW_CPU_X86_AVX512F': 'required'}},
        )
        gateway = self.gateway(
            {
                'vetoed': self.cloud(),
                'works': self.cloud(),
                'no-host': self.cloud(flavors=[name]),
                'no-image': self.cloud(
                    images={'cirros': '1' * 32, 'other': gateways.IMAGE}
                ),
            },
            task_filters=[
                {'name': 'a', 'expression': 'host.name != "vetoed"'},
                {'name': 'b', 'aggregate': 'no-host', 'expression': '9'},
                {'name': 'c', 'aggregate': 'no-image', 'expression': '5'},
            ],
        )
        self.assertEqual('running', gateway.run(task()).state)
        first, second, third = gateway.store.attempts(list(records.Step))
        self.assertEqual(
            ['no-host', 'no-image', 'works'],
            [first.child, second.child, third.child],
        )
        self.assertIn('No valid host', first.reason)
        self.assertIn('400', second.reason)
        gateways.wait_for(
            lambda: gateway.run_once() or len(self.servers()) == 1,
            'the failed one',
        )

    def test_the_file_is_checked_against_the_cloud(self):
        for change, cause in (
            ({'flavors': ['huge']}, 'Flavor huge is not lent'),
            ({'zone': 'mars'}, 'No host is in zone mars'),
            ({'cloud': 'none'}, 'Cannot use clouds.yaml'),
        ):
            made = self.gateway({'lab': self.cloud(**change)})
            self.assertIn(cause, made.system.children['lab'].faults[0])

    def edited(self, old, new):
        path = self.testbed.folder / 'gate.yaml'
        self.assertIn(old, path.read_text())
        path.write_text(path.read_text().replace(old, new))
        return gateway_base.Gateway(path)

    def test_a_mistake_in_the_admin_entry_ends_no_task(self):
        running = self.gateway().run(task())
        gateway = self.edited('cloud-admin', 'cloud-project99')
        self.assertRaises(exception.ClrError, gateway.run_once)
        gateway = self.edited('cloud-project99', 'cloud-admin')
        # As the admin of another cloud would see it.
        with (
            fixtures.MockPatchObject(instances, 'find', lambda *_: None),
            fixtures.MockPatchObject(
                gateway.system.children['lab'], 'list_instances', lambda: {}
            ),
        ):
            gateway.run_once()
        self.assertEqual('unknown', gateway.store.task(running.handle).state)
        self.assertEqual([], gateway.store.attempts([records.Step.ABANDONED]))
        self.assertEqual(1, len(self.servers()))

    def test_one_peers_broken_entry_costs_no_other(self):
        grant = {'projects': ['missing'], 'omit_hosts': ['missing']}
        peers = {
            'alice': self.peer('alice', ['lab']),
            'bob': self.peer('bob') | {'clouds': {'lab': grant}},
        }
        gateway = self.gateway(peers=peers)
        self.assertEqual('running', gateway.run(task()).state)
        self.assertEqual(2, len(gateway.system.children['lab'].faults))

    def test_a_child_that_is_stuck_or_busy_is_passed_over(self):
        def busy(*_):
            raise child_base.Busy('later')

        children = {'first': self.cloud(), 'second': self.cloud()}
        best = [{'name': 'a', 'aggregate': 'first', 'expression': '9'}]
        for fault in 'stuck', 'busy':
            gateway = self.gateway(children, task_filters=best)
            if fault == 'stuck':
                del gateway.workers[1]
            else:
                gateway.system.children['first'].launch = busy
            status = gateway.task_api.submit(gateway.peer, task())
            gateway.run_once()
            # Only the first attempt sees its time run out.
            with fixtures.MockPatchObject(dispatcher, 'time') as clock:
                limit = gateway.system.settings.launch_seconds
                clock.mock.time.return_value = time.time() + limit + 1
                gateway.workers[0].run_once()
            running = gateway.settle(status)
            self.assertEqual(
                [('first', 'it took too long'), ('second', '')],
                [
                    (each.child, each.reason)
                    for each in gateway.store.attempts(
                        list(records.Step), task=running.handle
                    )
                ],
            )

    def test_a_peers_backlog_does_not_delay_another(self):
        peers = {name: self.peer(name, ['lab']) for name in ('alice', 'bob')}
        gateway = self.gateway(peers=peers)
        for _ in range(20):
            gateway.task_api.submit(gateway.peer, task())
        gateway.task_api.submit(gateway.system.settings.peers['bob'], task())
        gateway.run_once()
        sent = gateway.store.attempts([records.Step.BUILDING])
        self.assertEqual(
            ['alice', 'bob', *['alice'] * (reconciler.MAX_IN_FLIGHT - 1)],
            [each.peer for each in sorted(sent, key=lambda e: e.sent)],
        )

    def test_tenants_keep_to_their_share_and_their_project(self):
        children = {'one': self.cloud(), 'two': self.cloud()}
        alice = self.peer('alice', ['one'], limits={'share': 1, 'tenants': 9})
        alice['clouds']['two'] = alice['clouds']['one']
        gateway = self.gateway(children, peers={'alice': alice})
        self.assertIn(
            "tenant's share of 0.8 vcpus", gateway.run(task(share=0.01)).reason
        )
        self.assertEqual('running', gateway.run(task(tenant='a')).state)
        self.assertEqual('refused', gateway.run(task(tenant='b')).state)

    def test_a_full_host_is_still_counted(self):
        def memory():
            gateway = self.gateway()
            vector = (
                gateway.system.children['lab'].full_advert(gateway.peer).vector
            )
            return vector.overall('memory_mb'), vector.overall(
                'free_memory_mb'
            )

        total, _ = memory()
        size = {'vcpus': 1, 'ram': total.most, 'disk': 1}
        flavor = self.admin.compute(
            'flavors', {'flavor': {'name': f'all{time.time_ns()}', **size}}
        )['flavor']['id']
        server = {
            'name': 'all',
            'flavorRef': flavor,
            'imageRef': gateways.IMAGE,
            'networks': 'none',
        }
        tenant = api.connect(f'cloud-{self.projects[0]}')
        tenant.compute('servers', {'server': server})
        gateways.wait_for(
            lambda: self.servers()[0]['status'] == 'ACTIVE', 'it'
        )
        after, free = memory()
        self.assertEqual((total, 0), (after, free.least))
