"""Workers from a list: who is let in, and what a failure says."""

import errno
import pathlib
import signal
import socket
import subprocess
import sys
from unittest import mock

import fixtures

from clr_scheduler.common import exception
from clr_scheduler.common import tls
from clr_scheduler.tenant import share
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import worker
from tests import base


class AcceptTest(base.TestCase):
    def test_a_worker_out_of_descriptors_pauses_between_tries(self):
        folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        certificate = tls.read_certificate(tls.create(folder / 'a.key'))
        calls = mock.Mock()
        full = OSError(errno.EMFILE, 'Too many open files')
        calls.accept.side_effect = [full, full, EOFError]
        self.patch(worker, 'time', calls)
        self.assertRaises(
            EOFError, worker.serve, calls, folder / 'a.key', certificate, None
        )
        self.assertEqual(
            ['accept', 'sleep', 'accept', 'sleep', 'accept'],
            [each[0] for each in calls.mock_calls],
        )


class ListedWorkersTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        tenant, keys = roster.make_keys(self.folder, 2)
        self.processes, self.addresses = [], []
        for key in keys:
            with socket.create_server(('127.0.0.1', 0)) as probe:
                self.addresses.append('{}:{}'.format(*probe.getsockname()))
            process = subprocess.Popen(
                [
                    pathlib.Path(sys.executable).with_name('clr'),
                    *('share', 'worker', '--key', key),
                    *('--tenant', tenant.with_suffix('.crt')),
                    *('--listen', self.addresses[-1]),
                ],
                stderr=subprocess.PIPE,
            )
            self.processes.append(self.enterContext(process))
            self.addCleanup(process.kill)
        for process in self.processes:
            self.assertIn(b'Listening', process.stderr.readline())
        self.path = self.folder / 'workers.yaml'
        self.path.write_bytes(roster.to_yaml(self.addresses))

    def failure(self, **options):
        fleet = share.connect(self.path)
        run = lambda: fleet.run(lambda x: x * x * x, [1.0], **options)  # noqa: E731
        return str(self.assertRaises(share.WorkerError, run))

    def test_a_worker_that_hangs_dies_or_is_gone(self):
        name = f'Worker {self.addresses[1]}'
        victim = self.processes[1]
        fleet = share.connect(self.folder)
        self.assertEqual([8], fleet.run(lambda x: x**3, [2]))
        self.assertIn(
            f'{name} has been silent for 1 s',
            self.failure(
                timeout=1,
                progress=lambda _: victim.send_signal(signal.SIGSTOP),
            ),
        )
        victim.send_signal(signal.SIGCONT)
        self.assertIn(
            f'{name} has died', self.failure(progress=lambda _: victim.kill())
        )
        victim.wait()
        self.assertIn(f'{name} cannot be reached', self.failure())
        # A fleet whose connection has died makes a new one.
        self.enterContext(
            again := subprocess.Popen(victim.args, stderr=subprocess.PIPE)
        )
        self.addCleanup(again.kill)
        self.assertIn(b'Listening', again.stderr.readline())
        self.assertEqual([8], fleet.run(lambda x: x**3, [2]))

    def test_each_side_knows_the_other(self):
        self.path.write_bytes(roster.to_yaml(self.addresses[::-1]))
        self.assertIn('another certificate', self.failure())
        tls.create(self.folder / 'eve.key')
        listed = roster.to_yaml(self.addresses)
        for name in b'eve', b'worker1':
            self.path.write_bytes(listed.replace(b'tenant', name))
            self.assertIn('does not know your key', self.failure())
        self.path.write_bytes(listed.replace(b'worker2', b'worker1'))
        error = self.assertRaises(exception.ClrError, share.connect, self.path)
        self.assertIn('two workers have one certificate', str(error))
