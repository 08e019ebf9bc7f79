"""What is made of a server's actions, and of its host's uptime."""

from clr_scheduler.federation.children import power_off
from tests import base


def action(name, project='p', message=None):
    return {
        'action': name,
        'project_id': project,
        'user_id': project,
        'message': message,
    }


class PowerOffTest(base.TestCase):
    def test_uptime_in_each_of_its_forms(self):
        for told, minutes in (
            ('0 min', 0),
            ('59 min', 59),
            (' 1:02', 62),
            ('1 day, 5 min', 1445),
            ('93 days,  8:25', 93 * 1440 + 505),
        ):
            line = f' 08:32:11 up {told}, 12 users,  load average: 0.20\n'
            self.assertEqual(minutes * 60, power_off.uptime_seconds(line))
        self.assertIsNone(power_off.uptime_seconds('IPL at 11/14/17 10:47'))

    def test_only_a_stop_that_nova_found_after_a_good_start_passes(self):
        found, made = action('stop', None), action('create')
        moved = action('live-migration')
        for newest_first in [found, made], [found, moved, made]:
            self.assertIsNone(power_off._cause_in_actions(newest_first))
        for newest_first, cause in (
            ([found], 'no record'),
            ([action('stop'), made], 'asked for "stop"'),
            ([action('migrate'), found, made], 'asked for "migrate"'),
            ([found, moved | {'message': 'Error'}], 'failed "live-migration"'),
            ([found, action('pause'), made], 'after "pause"'),
            ([found, action('stop'), made], 'after "stop"'),
        ):
            self.assertIn(cause, power_off._cause_in_actions(newest_first))
