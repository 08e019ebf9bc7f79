"""Server groups of all four kinds."""

from tests import base as test_base
from tests.functional import base


class GroupTest(base.TestCase):
    def start_packed(self):
        """Two running hosts with one slot left, and two empty ones."""
        self.start(4, slots=12, open_hosts=2)
        self.admin.create_flavor('filler', 11, 512)
        for host in self.order[:2]:
            self.launch_on(host, 'filler')

    def assertTogetherOnAnEmptyHost(self, hosts):
        self.assertEqual(1, len(set(hosts)))
        self.assertIn(hosts[0], self.order[2:])

    def test_affinity_one_at_a_time(self):
        self.start_packed()
        for policy in 'affinity', 'soft-affinity':
            group = self.group(policy)
            self.assertTogetherOnAnEmptyHost(
                [self.launch(hints=group)[0] for _ in range(4)]
            )

    def test_affinity_as_a_batch(self):
        self.start_packed()
        for policy in 'affinity', 'soft-affinity':
            self.assertTogetherOnAnEmptyHost(
                self.launch(count=4, hints=self.group(policy))
            )

    def test_soft_affinity_spills_over_where_hard_fails(self):
        self.start(3, slots=2, open_hosts=2)
        self.assertNoValidHost(count=3, hints=self.group('affinity'))
        hosts = self.launch(count=3, hints=self.group('soft-affinity'))
        self.assertEqual(2, len(set(hosts)))

    def test_anti_affinity_reaches_past_lambda(self):
        self.start(5, open_hosts=2)
        group = self.group('anti-affinity')
        self.assertEqual(sorted(self.order), self.launch(count=5, hints=group))
        self.assertNoValidHost(hints=group)

    def test_soft_anti_affinity_doubles_up_only_when_it_must(self):
        self.start(4, test_base.FEW_WEIGHERS, open_hosts=2)
        group = self.group('soft-anti-affinity')
        self.assertEqual(sorted(self.order), self.launch(count=4, hints=group))
        self.assertEqual(sorted(self.order), self.launch(count=4, hints=group))
