"""A gateway's work, step by step, over real Nova."""

import contextlib
import itertools
import time

import fixtures

from clr_scheduler.cloud import api
from clr_scheduler.cloud import survey
from clr_scheduler.common import exception
from clr_scheduler.federation import child
from clr_scheduler.federation import courier
from clr_scheduler.federation import desk
from clr_scheduler.federation import dispatcher
from clr_scheduler.federation import preview
from clr_scheduler.federation import settings_file
from clr_scheduler.federation import store
from clr_scheduler.federation import system
from clr_scheduler.testing import gateways as stages
from tests.functional import gateway_base
from tests.functional.gateway_base import SECRET
from tests.functional.gateway_base import task


class Killed(BaseException):
    pass


class Gateway:
    """All that ``serve`` runs, but for the threads and the listener."""

    def __init__(self, path):
        settings = settings_file.load(path)
        self.peer, self.system = (
            settings.peers['alice'],
            system.System.of(settings),
        )
        preview.refresh(self.system)
        self.restart()

    def restart(self):
        settings = self.system.settings
        self.store = store.Store(settings.database)
        self.desk = desk.Desk(self.system, self.store, lambda: None)
        self.workers = [dispatcher.Dispatcher(self.system, self.store)] + [
            courier.Courier(each, settings, self.store)
            for each in self.system.children.values()
        ]

    def step(self):
        for each in self.workers:
            each.step()

    def settle(self, status):
        def look():
            self.step()
            now = self.store.task(status.handle)
            return (now.state == 'running' or now.released) and now

        return stages.wait(look, 'the task', 60)

    def run(self, asked):
        return self.settle(self.desk.submit(self.peer, asked))


class DispatchTest(gateway_base.TestCase):
    def gateway(self, children=None, **more):
        children = children or {'lab': self.cloud()}
        peers = {'alice': self.peer('alice', children, clearance=SECRET)}
        return Gateway(
            self.stage.write(
                'gate', **{'children': children, 'peers': peers} | more
            )
        )

    def test_killed_before_and_after_each_write(self):
        self.patch(courier, 'GRACE_SECONDS', 0.5)
        gateway, fuse = self.gateway(), iter(())

        def burn(*_):
            if next(fuse, False):
                raise Killed()

        def compute(*args, real=api.Api.compute, **options):
            if args[1] != 'servers' and 'method' not in options:
                return real(*args, **options)
            burn()
            answer = real(*args, **options)
            burn()
            return answer

        @contextlib.contextmanager
        def transaction(self, real=store.Store._transaction):
            with real(self) as db:
                yield db
                if wrote := db.connection.dbapi_connection.in_transaction:
                    burn()
            if wrote:
                burn()

        self.patch(store.Store, '_transaction', transaction)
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
            fuse, asked = iter([False] * point + [True]), task()
            running = survive(lambda asked=asked: gateway.run(asked))
            self.assertEqual(
                ('running', 1), (running.state, len(self.servers())), point
            )
            survive(
                lambda handle=running.handle: gateway.settle(
                    gateway.desk.cancel(gateway.peer, handle)
                )
            )
            self.assertEqual(([], []), (self.servers(), gateway.store.tasks()))
            if list(fuse):
                break
        self.assertGreaterEqual(point, 18)

    def test_a_launch_that_lands_late_is_removed_and_no_other(self):
        self.patch(courier, 'GRACE_SECONDS', 0)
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
        kept = lab.launch(store.Attempt(**unknown), asked)
        stages.wait(
            lambda: gateway.step() or late not in str(self.servers()),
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
                'no-image': self.cloud(images={'cirros': '1' * 32}),
            },
            task_filters=[
                {'name': 'a', 'expression': 'host.name != "vetoed"'},
                {'name': 'b', 'aggregate': 'no-host', 'expression': '9'},
                {'name': 'c', 'aggregate': 'no-image', 'expression': '5'},
            ],
        )
        self.assertEqual('running', gateway.run(task()).state)
        first, second, third = gateway.store.attempts(list(store.Step))
        self.assertEqual(
            ['no-host', 'no-image', 'works'],
            [first.child, second.child, third.child],
        )
        self.assertIn('No valid host', first.reason)
        self.assertIn('400', second.reason)
        stages.wait(
            lambda: gateway.step() or len(self.servers()) == 1,
            'the failed one',
        )

    def test_a_scheduler_that_ignores_labels_is_caught(self):
        gateway = self.gateway()
        real = api.Api.compute

        def without_hints(cloud, path, body=None, *args, **options):
            if body:
                body.pop('os:scheduler_hints')
            return real(cloud, path, body, *args, **options)

        self.useFixture(
            fixtures.MonkeyPatch(f'{api.__name__}.Api.compute', without_hints)
        )
        refused = gateway.run(task(level='secret'))
        self.assertIn('Is SecurityLabelFilter on?', refused.reason)
        self.assertEqual([], self.servers())

    def test_the_file_is_checked_against_the_cloud(self):
        for change, cause in (
            ({'flavors': ['huge']}, 'Flavor huge is not lent'),
            ({'zone': 'mars'}, 'No host is in zone mars'),
            ({'cloud': 'none'}, 'Cannot use clouds.yaml'),
        ):
            made = self.gateway({'lab': self.cloud(**change)})
            self.assertIn(cause, made.system.children['lab'].faults[0])

    def edited(self, old, new):
        path = self.stage.folder / 'gate.yaml'
        self.assertIn(old, path.read_text())
        path.write_text(path.read_text().replace(old, new))
        return Gateway(path)

    def test_a_slip_in_the_admin_entry_ends_no_task(self):
        running = self.gateway().run(task())
        gateway = self.edited('cloud-admin', 'cloud-project99')
        self.assertRaises(exception.ClrError, gateway.step)
        gateway = self.edited('cloud-project99', 'cloud-admin')
        # As the admin of another cloud would see it.
        with (
            fixtures.MockPatchObject(survey, 'find_server', lambda *_: None),
            fixtures.MockPatchObject(
                gateway.system.children['lab'], 'look', dict
            ),
        ):
            gateway.step()
        self.assertEqual(running, gateway.store.task(running.handle))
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
            raise child.Busy('later')

        children = {'first': self.cloud(), 'second': self.cloud()}
        best = [{'name': 'a', 'aggregate': 'first', 'expression': '9'}]
        for fault in 'stuck', 'busy':
            gateway = self.gateway(
                children, task_filters=best, launch_seconds=3
            )
            if fault == 'stuck':
                del gateway.workers[1]
            else:
                gateway.system.children['first'].launch = busy
            running = gateway.run(task())
            self.assertEqual(
                [('first', 'it took too long'), ('second', '')],
                [
                    (each.child, each.reason)
                    for each in gateway.store.attempts(
                        list(store.Step), task=running.handle
                    )
                ],
            )

    def test_a_peers_backlog_does_not_delay_another(self):
        peers = {name: self.peer(name, ['lab']) for name in ('alice', 'bob')}
        gateway = self.gateway(peers=peers)
        for _ in range(20):
            gateway.desk.submit(gateway.peer, task())
        gateway.desk.submit(gateway.system.settings.peers['bob'], task())
        gateway.step()
        sent = gateway.store.attempts([store.Step.BUILDING])
        self.assertEqual(
            ['alice', 'bob', *['alice'] * (courier.MAX_IN_FLIGHT - 1)],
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
                gateway.system.children['lab'].outlook(gateway.peer).vector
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
            'imageRef': stages.IMAGE,
            'networks': 'none',
        }
        tenant = api.connect(f'cloud-{self.projects[0]}')
        tenant.compute('servers', {'server': server})
        stages.wait(lambda: self.servers()[0]['status'] == 'ACTIVE', 'it')
        after, free = memory()
        self.assertEqual((total, 0), (after, free.least))
