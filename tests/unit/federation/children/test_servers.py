"""What is made of a server that Nova shows."""

from clr_scheduler.federation.children import servers
from tests import base


class ObserveTest(base.TestCase):
    def test_a_server_that_is_being_brought_back_has_not_ended(self):
        for status, under_way, phase in (
            ('ERROR', None, 'FAILED'),
            ('ERROR', 'rebooting_hard', 'STOPPED'),
            ('ERROR', 'reboot_started_hard', 'STOPPED'),
            ('SHUTOFF', 'powering-on', 'STOPPED'),
            ('REBOOT', 'rebooting', 'RUNNING'),
        ):
            server = {
                'id': 'a',
                'status': status,
                'addresses': {},
                'OS-EXT-STS:task_state': under_way,
                'OS-SRV-USG:launched_at': '2026-01-01T00:00:00',
            }
            self.assertEqual(phase, servers.observe(None, server).phase.name)
