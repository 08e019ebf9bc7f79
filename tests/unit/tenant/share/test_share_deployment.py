"""Launching and deleting workers, against a mock of the cloud's API."""

import pathlib
import types
from unittest import mock

import fixtures

from clr_scheduler.common import exception
from clr_scheduler.tenant.share import deployment
from tests import base

SPEC = deployment.Spec(2, 'image', 'flavor', 'none', '0.0.0.0/0')


def server(status, host=None):
    return types.SimpleNamespace(
        id=f'on {host}', status=status, host_id=host, addresses=None
    )


class WaitTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(
            self.useFixture(fixtures.TempDir()).path, 'workers'
        )
        connection = mock.MagicMock(current_project_id='project')
        connection.config.name = 'cloud'
        self.compute = connection.compute
        self.patch(deployment.api, 'connection', lambda _: connection)

    def launch(self):
        return deployment.launch(None, SPEC, self.folder, lambda *_: None)

    def test_it_waits_for_each_server_to_run(self):
        self.compute.get_server.side_effect = [
            server('BUILD'),
            server('ACTIVE', 'a'),
            server('ACTIVE', 'b'),
        ]
        self.assertEqual(['a', 'b'], [each.host_id for each in self.launch()])

    def test_a_server_that_never_runs_ends_the_launch(self):
        self.patch(deployment, 'TIMEOUT_SECONDS', 0)
        self.compute.get_server.return_value = server('BUILD')
        error = self.assertRaises(exception.ClrError, self.launch)
        self.assertIn('Waited 0 s for server', str(error))
        self.assertFalse(self.folder.exists())
