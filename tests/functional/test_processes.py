"""The programs that people run, each in a process of its own."""

import pathlib
import re
import signal
import socket
import subprocess
import sys

import fixtures

from clr_scheduler.common import polling
from clr_scheduler.conf import fingerprints
from tests import base
from tests import scraping

BIN = pathlib.Path(sys.executable).parent


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def catches(process, number):
    """Whether a signal has its handler. No log line tells when that is."""
    status = pathlib.Path(f'/proc/{process.pid}/status').read_text()
    return int(re.search(r'SigCgt:\s(\w+)', status)[1], 16) >> number - 1 & 1


class ProcessTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)

    def configure(self, extra):
        path = self.folder / 'nova.conf'
        path.write_text(
            base.nova_conf(
                f'[DEFAULT]\ntransport_url = fake:/\ndebug = true\n'
                f'[api_database]\nconnection = sqlite:///{self.folder}/api\n'
                f'[database]\nconnection = sqlite:///{self.folder}/main\n'
                + extra,
                secret='hunter2',
            )
        )
        sync = run(
            BIN / 'nova-manage', '--config-file', path, 'api_db', 'sync'
        )
        self.assertEqual(0, sync.returncode, sync.stderr)
        return path

    def test_both_schedulers_exit_on_an_unsafe_setting(self):
        path = self.configure('[filter_scheduler]\nhost_subset_size = 10')
        for program in 'nova-scheduler', 'clr-nova-scheduler':
            result = run(BIN / program, '--config-file', path)
            output = result.stdout + result.stderr
            self.assertNotEqual(0, result.returncode)
            (message,) = (x for x in output.splitlines() if 'CRITICAL' in x)
            self.assertIn('host_subset_size is 10', message)
            self.assertIn('Set it to 1', message)
            self.assertNotIn('hunter2', output)

    def test_the_fast_scheduler_takes_novas_signals(self):
        # Nova starts, with a warning, while Placement is out of reach.
        closed = self.enterContext(socket.socket())
        closed.bind(('127.0.0.1', 0))
        metrics = self.useFixture(scraping.MetricsFile())
        path = self.configure(
            f'[clr_scheduler]\nmetrics_file = {metrics.path}\n'
            '[scheduler]\nworkers = 1\n'
            # Nova 33 waits all this time, even with nothing to finish.
            '[DEFAULT]\nmanager_shutdown_timeout = 1\n'
            '[placement]\nauth_type = admin_token\ntoken = x\n'
            'endpoint = http://127.0.0.1:{1}'.format(*closed.getsockname())
        )
        run(
            BIN / 'nova-manage',
            '--config-file',
            path,
            'db',
            'sync',
            '--local_cell',
        )
        # A pipe that nobody reads would stop all of eventlet's threads.
        log = self.folder / 'log'
        scheduler = subprocess.Popen(
            [BIN / 'clr-nova-scheduler', '--config-file', path],
            stdout=self.enterContext(log.open('w')),
            stderr=subprocess.STDOUT,
        )
        self.addCleanup(scheduler.kill)
        self.useFixture(fixtures.Timeout(180, gentle=True))
        # Threads restart the worker, and eventlet reloads in place.
        words = 'join new ServiceGroup member|Caught SIGHUP'
        for times, then in (1, signal.SIGHUP), (2, signal.SIGTERM):
            self.assertTrue(
                any(
                    len(re.findall(words, log.read_text())) >= times
                    for _ in polling.polls(120, 0.1)
                )
            )
            self.assertTrue(
                any(catches(scheduler, then) for _ in polling.polls(60))
            )
            if then == signal.SIGTERM:
                (info,) = metrics.scrape().labels('info')
                self.assertEqual(fingerprints.of_key(b'hunter2'), info['key'])
            scheduler.send_signal(then)
        self.assertEqual(0, scheduler.wait())

    def test_the_fast_scheduler_refuses_an_unknown_nova(self):
        info = self.folder / 'nova-99.0.0.dist-info'
        info.mkdir()
        (info / 'METADATA').write_text('Name: nova\nVersion: 99.0.0\n')
        self.useFixture(
            fixtures.EnvironmentVariable('PYTHONPATH', str(self.folder))
        )
        result = run(BIN / 'clr-nova-scheduler')
        self.assertEqual(1, result.returncode)
        self.assertIn(
            'this is Nova 99.0.0. Run plain nova-scheduler', result.stderr
        )

    def test_demo_refuses_a_bad_trace_before_it_starts_a_cloud(self):
        path = self.folder / 'trace.csv'
        path.write_text(
            'arrival_s,tenant,vcpus,memory_mb,lifetime_s\n0,a,x,1,'
        )
        result = run(
            sys.executable, '-m', 'clr_scheduler.demo', '--trace', path
        )
        self.assertEqual(2, result.returncode)
        self.assertRegex(result.stderr, r"^In \S+ at line 2, vcpus is 'x'")
