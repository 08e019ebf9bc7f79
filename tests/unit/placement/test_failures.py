"""What failed builds say of a host."""

import json

from clr_scheduler.placement import failures
from clr_scheduler.placement.model import Health
from tests import base


class FailuresTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.known, self.count = failures.Failures(), 0

    def fail_build(self, tenant, established=True):
        self.known.draw(failures.Build('node', tenant, established))
        self.count += 1
        return self.request()

    def request(self):
        self.known = failures.Failures(
            json.loads(json.dumps(self.known.save()))
        )
        self.known.count_request()
        return self.known.observe({'node': self.count, 'other': 0})

    def test_one_tenant_can_never_make_a_host_broken(self):
        for _ in range(20):
            self.assertEqual([], self.fail_build('a'))
        self.assertEqual({'node': Health.FAILED}, self.known.health('a'))
        self.assertEqual({'node': Health.SUSPECT}, self.known.health('b'))

        self.assertEqual(['node'], self.fail_build('b'))
        self.assertEqual([], self.fail_build('c'))
        self.assertEqual({'node': Health.BROKEN}, self.known.health('d'))

    def test_only_established_tenants_make_a_host_dead(self):
        for number in range(20):
            self.fail_build(f'new{number}', established=False)
        for number in range(failures.WITNESSES):
            self.assertEqual({'node': Health.BROKEN}, self.known.health('a'))
            self.fail_build(f'old{number}')
        self.assertEqual({'node': Health.DEAD}, self.known.health('a'))

    def test_only_a_build_that_failed_is_blamed(self):
        self.fail_build('a')
        for failed, broken in (False, []), (True, ['node']):
            self.count += 1
            self.known.draw(build := failures.Build('node', 'b'))
            self.assertEqual([], self.known.observe({'node': self.count}, {}))
            self.assertEqual({'node': Health.SUSPECT}, self.known.health('b'))
            self.assertEqual(
                broken,
                self.known.observe({'node': self.count}, {build: failed}),
            )

    def test_a_success_clears_the_record(self):
        self.fail_build('a')
        self.count = 0
        self.request()
        self.assertEqual({}, self.known.health('a'))
        self.fail_build('b')
        self.assertEqual({'node': Health.SUSPECT}, self.known.health('a'))

    def test_trials_grow_rarer_and_never_end(self):
        self.fail_build('a')
        waits = []
        for _ in range(5):
            waits.append(0)
            while self.known.health('a'):
                self.known.count_request()
                waits[-1] += 1
            self.known.draw(failures.Build('node', 'a'))
        self.assertEqual([128, 512, 2048, 8192, 8192], waits)
