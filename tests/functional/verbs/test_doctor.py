"""clr doctor, on a live cloud."""

import fixtures

from tests.functional.verbs import operator_base


class DoctorTest(operator_base.TestCase):
    def test_a_host_that_keeps_failing_and_a_large_quota(self):
        self.start(2, draw='uniform')
        spawn = self.useFixture(
            fixtures.MockPatchObject(
                self.cloud.computes['host0'].manager.driver,
                'spawn',
                side_effect=OSError,
            )
        )
        (server,) = self.admin.launch('small', host='host0')
        self.admin.delete(server)
        self.admin.launch('small', host='host0')
        # The last of these is built on host1 at the second try.
        while spawn.mock.call_count < 3:
            self.launch()
        quota = {'quota_set': {'server_group_members': 99}}
        self.admin.call('PUT', 'os-quota-sets/tenant', quota)
        self.policy.replace({'projects': {}})
        found = self.report('doctor', 1)['findings']
        self.assertEqual(
            ['group-quota', 'failed-builds'], [each['check'] for each in found]
        )
        quota, builds = found
        self.assertIn('Tenant lets one', quota['problem'])
        self.assertIn('last 3 builds on host0', builds['problem'])
        spawn.mock.side_effect = None
        self.launch_on('host0')
        self.assertEqual(1, len(self.report('doctor', 1)['findings']))
