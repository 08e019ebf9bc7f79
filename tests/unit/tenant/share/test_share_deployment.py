"""Launching and deleting workers, against a mock of the cloud's API."""

import collections
import json
import pathlib
import types
from unittest import mock

import fixtures
from openstack import exceptions as sdk_exceptions

from clr_scheduler.cli import share_deploy
from clr_scheduler.tenant.share import project
from tests import base

NAME = 'clr-share-0123456789ab'


def server(status, host=None):
    return types.SimpleNamespace(
        id=f'on {host}', status=status, host_id=host, addresses=None
    )


class DeployTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(
            self.useFixture(fixtures.TempDir()).path, 'workers'
        )
        self.compute = collections.defaultdict(mock.MagicMock)
        self.patch(project.api, 'connection', self.connection)
        self.patch(share_deploy.signal, 'signal', lambda *_: None)

    def connection(self, cloud):
        made = mock.MagicMock(
            current_project_id=f'project {cloud[0]}',
            compute=self.compute[cloud[0]],
        )
        made.config.name = cloud
        made.image.find_image = lambda name: types.SimpleNamespace(id=name)
        return made

    def deploy(self, options):
        return base.clr(
            f'share deploy {self.folder} --flavor f --network none {options}'
        )

    def test_workers_go_to_each_project_in_turn(self):
        self.compute['a'].get_server.side_effect = [
            server('BUILD'),
            server('ACTIVE', 'x'),
            server('ACTIVE', 'y'),
        ]
        self.compute['b'].get_server.return_value = server('ACTIVE', 'z')
        _, out, _ = self.deploy(
            '--os-cloud a --image one --os-cloud b --image two --json'
        )
        made = json.loads(out)
        self.assertEqual(
            [('project a', 'x'), ('project b', 'z'), ('project a', 'y')],
            [(each['project'], each['host_id']) for each in made['workers']],
        )
        created = self.compute['b'].create_server.call_args
        self.assertEqual('two', created.kwargs['image_id'])
        self.assertAlmostEqual(1 / 16**2, made['odds']['complete'])

        # One cloud is down, and the other is cleared all the same.
        self.compute['a'].servers.side_effect = sdk_exceptions.HttpException()
        self.assertIn('entry a in', base.clr(f'share down {self.folder}')[2])
        self.compute['b'].server_groups.assert_called_once()
        self.compute['a'].servers.side_effect = None
        self.assertEqual(0, base.clr(f'share down {self.folder}')[0])
        self.assertFalse(self.folder.exists())

    def test_mistakes_and_failures_leave_nothing(self):
        self.patch(project, 'TIMEOUT_SECONDS', 0)
        self.compute['a'].get_server.return_value = server('ACTIVE', 'x')
        self.compute['b'].get_server.return_value = server('BUILD')
        for options, cause in (
            ('--os-cloud b', 'Waited 0 s for server'),
            ('--os-cloud a2', 'for one project'),
            ('--image j', '--image once'),
            ('--os-cloud b --workers 1', 'Raise --workers'),
            ('', 'two workers on one host'),
        ):
            _, _, err = self.deploy(f'--os-cloud a --image i {options}')
            self.assertIn(cause, err)
            self.assertFalse(self.folder.exists())

    def test_a_record_of_version_1_is_taken_down(self):
        self.folder.mkdir()
        (self.folder / 'deployment.json').write_text(
            f'{{"version":1,"cloud":"b","project":"project a",'
            f'"name":"{NAME}","count":3}}'
        )
        group = types.SimpleNamespace(name=NAME)
        self.compute['a'].server_groups.return_value = [group]
        self.assertIn(
            'in project project a', base.clr(f'share down {self.folder}')[2]
        )
        base.clr(f'share down {self.folder} --os-cloud a')
        self.compute['a'].delete_server_group.assert_called_once_with(group)
        self.assertFalse(self.folder.exists())
