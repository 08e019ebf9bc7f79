"""What is made of a server that Nova shows."""

from clr_scheduler.federation.children import servers
from tests import base


class ObserveTest(base.TestCase):
    def test_only_a_guest_that_is_seen_to_run_is_running(self):
        for status, under_way, power, phase in (
            ('ERROR', None, 1, 'ERROR'),
            ('SHUTOFF', None, 4, 'OFF'),
            ('SHUTOFF', 'powering-on', 4, 'STOPPED'),
            ('SHUTOFF', 'resize_prep', 4, 'STOPPED'),
            ('REBOOT', 'rebooting', 1, 'RUNNING'),
            ('MIGRATING', 'migrating', 3, 'RUNNING'),
            ('ACTIVE', None, 0, 'UNKNOWN'),
            ('ACTIVE', None, 3, 'UNKNOWN'),
        ):
            server = {
                'id': 'a',
                'status': status,
                'addresses': {},
                'OS-EXT-STS:task_state': under_way,
                'OS-EXT-STS:power_state': power,
                'OS-SRV-USG:launched_at': '2026-01-01T00:00:00',
            }
            self.assertEqual(phase, servers.observe(server).phase.name)
