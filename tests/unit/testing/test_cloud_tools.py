"""The guards of the local cloud and of the harness, which need no cloud."""

import pathlib
import signal
import socket

import fixtures

from clr_scheduler.common import commands
from clr_scheduler.common import exception
from clr_scheduler.labels import policy_file
from clr_scheduler.testing.harness import hooks
from clr_scheduler.testing.local import layout
from clr_scheduler.testing.local import preflight
from tests import base


class PreflightTest(base.TestCase):
    def test_a_busy_port_is_named(self):
        with socket.create_server((layout.ADDRESS, 0)) as taken:
            port = taken.getsockname()[1]
            self.patch(layout, 'PORTS', {'glance': port})
            (problem,) = preflight.port_problems()
        self.assertIn(f'Port {port}, which glance needs', problem)
        self.assertEqual([], preflight.port_problems())

    def test_missing_packages_are_named(self):
        self.patch(
            preflight,
            'PACKAGES',
            {
                'a': 'sh',
                'b': 'no-such-program',
                'c': '/et*',
                'd': '/no/such/file',
            },
        )
        (problem,) = preflight.package_problems()
        self.assertTrue(
            problem.endswith('--no-install-recommends b d'), problem
        )

    def test_a_second_start_is_kept_out(self):
        root = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        preflight.claim(root)
        self.assertRaises(exception.ClrError, preflight.claim, root)

    def test_a_folder_with_other_files_is_never_used(self):
        for path, words in (
            ('/etc', 'other files'),
            ('/' + 'x' * 30, 'too long'),
            ('/a b', 'unusual'),
        ):
            (problem,) = preflight.path_problems(pathlib.Path(path))
            self.assertIn(words, problem)


class PolicyEditorTest(base.TestCase):
    ID = '0' * 31 + '7'
    ORIGINAL = (
        f'# Mine\nProjects:\n  {ID}: {{trusted: yes}}\ntask_filters: ~\n'
    )

    def setUp(self):
        super().setUp()
        self.path = self.useFixture(base.PolicyFile(self.ORIGINAL)).path
        self.path.chmod(0o640)
        self.editor = hooks.PolicyEditor(self.path)

    def test_it_adds_projects_and_restores_every_byte(self):
        self.editor.set('ours', clearance={'level': 'secret'})
        policy = policy_file.parse(self.path.read_bytes())
        self.assertTrue(policy.project(self.ID).trusted)
        self.assertEqual(3, policy.project('ours').clearance.level)
        self.editor.restore()
        self.assertEqual(self.ORIGINAL, self.path.read_text())
        self.assertEqual(0o640, self.path.stat().st_mode & 0o777)

    def test_it_does_not_overwrite_someone_elses_edit(self):
        self.editor.set('ours')
        self.path.write_text('projects: {}')
        error = self.assertRaises(exception.ClrError, self.editor.restore)
        self.assertIn('Remove these projects from it: ours', str(error))
        self.assertEqual('projects: {}', self.path.read_text())


class InterruptTest(base.TestCase):
    def test_ctrl_c_waits_for_the_end_of_cleaning_up(self):
        events = []
        before = signal.signal(signal.SIGINT, lambda *_: events.append('stop'))
        self.addCleanup(signal.signal, signal.SIGINT, before)
        with commands.uninterrupted():
            signal.raise_signal(signal.SIGINT)
            events.append('cleaned')
        self.assertEqual(['cleaned', 'stop'], events)
