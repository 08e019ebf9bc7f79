"""clr-nova-scheduler claims a batch in one call, and leaks nothing."""

import collections
import functools

import fixtures
from keystoneauth1 import exceptions as http_exceptions
from nova import context
from nova.scheduler.client import report
import requests

from clr_scheduler.nova_adapter.fast import claims
from tests import base as test_base
from tests import fleet
from tests.functional import fleet_base
from tests.unit import nova_objects


class Killed(BaseException):
    """Stands for SIGKILL: nothing in the scheduler catches it."""


def cut_off(send):
    send()
    raise http_exceptions.ConnectFailure


def timed_out(send):
    send()
    raise http_exceptions.ConnectTimeout


def timed_out_at_a_proxy(send):
    send()
    reply = requests.Response()
    reply.status_code = 504
    return reply


def sent_again(send):
    """Do as Nova's client does with [placement] connect_retries."""
    send()
    return send()


LOST_ANSWERS = cut_off, timed_out_at_a_proxy, sent_again


class JointClaimTest(fleet_base.FleetTestCase):
    FAST = True

    def start_fleet(self, count, **options):
        self.start(0, **{'open_hosts': 2, **options})
        self.manager = self.cloud.scheduler.manager
        self.hosts = [fleet.Host(f'host{n}') for n in range(count)]
        self.write(self.hosts)
        self.watch_placement()

    def before_the_claim(self, hook):
        """Call hook(providers) just before the first joint claim."""
        post, hooks = report.SchedulerReportClient.post, [hook]

        def hooked(client, url, body, **options):
            if hooks:
                hooks.pop()(
                    {p for c in body.values() for p in c['allocations']}
                )
            return post(client, url, body, **options)

        self.patch(report.SchedulerReportClient, 'post', hooked)

    def names(self, providers):
        return {host.name for host in self.hosts if host.uuid in providers}

    def test_a_rival_takes_the_room(self):
        self.start_fleet(6)
        lost = set()

        def fill(providers):
            lost.update(self.names(providers))
            for each in providers:
                self.allocate(each, 'project', VCPU=fleet.HOST[0])

        self.before_the_claim(fill)
        chosen = self.select(self.manager, fleet.request(5))
        self.assertEqual((5, 5), (len(chosen), len(self.claimed)))
        self.assertTrue(lost and lost.isdisjoint(chosen))

    def test_another_shard_takes_an_empty_host_on_another_machine(self):
        self.start_fleet(6, open_hosts=2, hosts_per_project=1)
        self.cloud.establish('project')
        lost = set()

        def take(providers):
            lost.update(self.names(providers))
            for each in providers:
                # It is on probation, and so in another shard.
                self.allocate(each, 'rival', VCPU=1)

        self.before_the_claim(take)
        chosen = self.select(self.manager, fleet.request(3))
        self.assertTrue(lost and lost.isdisjoint(chosen))
        self.assertEqual(3, len(self.claimed))
        # All three were given back at once.
        self.assertEqual(2, self.calls['post allocations'])
        self.assertEqual(0, self.calls['delete allocations'])

    def test_a_task_filter_holds_against_a_rival(self):
        rules = test_base.ROOT / 'etc/nova/policies/cap-untrusted.yaml'
        self.start_fleet(4, policy=rules.read_text())
        lost = set()

        def join(providers):
            lost.update(self.names([first := min(providers)]))
            self.allocate(first, 'project', VCPU=4, MEMORY_MB=16384)

        self.before_the_claim(join)
        chosen = self.select(self.manager, fleet.request(3))
        self.assertEqual(
            self.names(self.providers().values()) - lost, {*chosen}
        )

    def test_a_batch_that_does_not_fit_claims_nothing(self):
        self.start_fleet(2)
        self.assertIsNone(
            self.select(self.manager, fleet.request(2 * fleet.SLOTS + 1))
        )
        self.assertEqual({'get allocation_candidates'}, set(self.calls))

    def test_nested_and_shared_providers_are_counted(self):
        self.start_fleet(0)
        hosts = [
            fleet.Host(f'host{n}', vgpus=2, pooled=True) for n in range(3)
        ]
        self.write(hosts)
        spec = fleet.request(6, extra_specs={'resources:VGPU': '1'})
        chosen = collections.Counter(self.select(self.manager, spec))
        self.assertEqual({h.name: 2 for h in hosts}, chosen)
        self.assertEqual(1, self.calls['post allocations'])
        # The pool has the disks of all three.
        spec = fleet.request(7, (1, 512, 1000))
        self.assertIsNone(self.select(self.manager, spec))
        self.assertEqual(1, self.calls['post allocations'])

    def first_call(self, method, mishap):
        """Have mishap(send) make the first call of some method."""
        send, mishaps = getattr(report.SchedulerReportClient, method), [mishap]

        def sending(*args, **kwargs):
            call = functools.partial(send, *args, **kwargs)
            return mishaps.pop()(call) if mishaps else call()

        return fixtures.MockPatchObject(
            report.SchedulerReportClient, method, sending
        )

    def test_an_answer_that_is_lost_leaves_no_claim(self):
        self.start_fleet(3)
        for mishap in *LOST_ANSWERS, timed_out:
            self.calls.clear()
            with self.first_call('post', mishap):
                self.assertIsNone(self.select(self.manager, fleet.request(4)))
            self.assertEqual(set(), self.claims())
            self.assertEqual(0, self.calls['delete allocations'])

    def test_a_single_claim_whose_answer_is_lost_is_made_once(self):
        self.start_fleet(3)
        self.patch(self, 'release', lambda _: None)
        size = dict(zip(fleet.CLASSES, fleet.INSTANCE, strict=True))
        for mishap in *LOST_ANSWERS, lambda _: cut_off(lambda: None):
            instance = nova_objects.new_uuid()
            with self.first_call('put', mishap):
                (name,) = self.select(
                    self.manager, fleet.request(), [instance]
                )
            held = self.placement('get', f'/allocations/{instance}')
            self.assertEqual(
                {self.providers()[name]: size},
                {p: a['resources'] for p, a in held['allocations'].items()},
                mishap,
            )

    def test_a_claim_that_is_made_late_is_given_back(self):
        self.start_fleet(3)
        self.patch(claims, '_LATE_SECONDS', 0)
        post, calls = report.SchedulerReportClient.post, []

        def late(*args, **kwargs):
            calls.append((args, kwargs))
            if len(calls) == 1:
                raise http_exceptions.ConnectTimeout
            if len(calls) == 3:
                self.assertTrue(post(*calls[0][0], **calls[0][1]))
            return post(*args, **kwargs)

        self.patch(report.SchedulerReportClient, 'post', late)
        self.assertIsNone(self.select(self.manager, fleet.request(4)))
        self.assertEqual((3, set()), (len(calls), self.claims()))

    def test_an_error_between_single_claims_leaves_none(self):
        self.start_fleet(40)
        self.patch(claims.Joint, 'commit', lambda *_: False)
        build = self.manager.host_manager._get_instance_info

        def failing(*args):
            if self.claims():
                raise TimeoutError
            return build(*args)

        self.patch(self.manager.host_manager, '_get_instance_info', failing)
        spec = fleet.request(11, (40, 1024, 1))
        self.assertRaises(TimeoutError, self.select, self.manager, spec)
        self.assertTrue(self.calls['put allocations'])
        self.assertEqual(set(), self.claims())

    def test_an_evacuation_that_gives_way_keeps_its_shared_disk(self):
        self.start_fleet(0)
        hosts = [
            fleet.Host('old', 1, pooled=True),
            fleet.Host('new', pooled=True),
        ]
        (instance,) = self.write(hosts)['old']
        path = f'/allocations/{instance}'
        before = self.placement('get', path)['allocations']
        wanted = {
            hosts[1].uuid: {'resources': {'VCPU': 4}},
            self.providers()['pool']: {'resources': {'DISK_GB': 100}},
        }
        never = claims.OneByOne([lambda *_: lambda: False], moving=True)
        self.assertFalse(
            never.claim(
                context.get_admin_context(),
                instance,
                {'allocations': wanted},
                'resident',
                'resident',
                allocation_request_version='1.36',
            )
        )
        after = self.placement('get', path)['allocations']
        self.assertEqual(
            *(
                {p: a['resources'] for p, a in x.items()}
                for x in (before, after)
            )
        )

    def test_a_worker_that_is_killed_leaves_all_claims_or_none(self):
        self.start_fleet(8, open_hosts=2, hosts_per_project=1)
        self.cloud.establish('project')
        # The batch loses its host, gives its claims back, and starts again.
        outcomes = []
        for step in range(1, 4):
            self.write(self.hosts)
            self.before_the_claim(
                lambda taken: self.allocate(min(taken), 'rival', VCPU=1)
            )
            instances = [nova_objects.new_uuid() for _ in range(3)]
            with self.killed_at_post(step):
                self.assertRaises(
                    Killed,
                    self.select,
                    self.manager,
                    fleet.request(3),
                    instances,
                )
            outcomes.append(len(self.claims().intersection(instances)))
        self.assertEqual([0, 3, 0], outcomes)

    def killed_at_post(self, step):
        """Kill before the first POST, after it, or after the second."""
        post, posts = report.SchedulerReportClient.post, []

        def dying(*args, **kwargs):
            posts.append(step > 1 and post(*args, **kwargs))
            if len(posts) >= step - 1:
                raise Killed
            return posts[-1]

        return fixtures.MockPatchObject(
            report.SchedulerReportClient, 'post', dying
        )
