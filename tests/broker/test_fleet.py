"""MapReduce on a real RabbitMQ, over TLS, with Celery workers."""

import atexit
import collections
import contextlib
import datetime
import functools
import json
import os
import pathlib
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time

import amqp
import fixtures
import trustme

from clr_scheduler.tenant.mapreduce import broker
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import remote
from clr_scheduler.tenant.mapreduce import worker_pool
from clr_scheduler.testing.harness import workbench
from tests import base
from tests.unit.tenant.mapreduce import job_base

CLR = job_base.CLR
FLEET = """
storage: file://{}/storage
verifiers: [home]
clouds:
  east: [east1, east2]
  west: [west1, west2]
"""
WORKERS = 'home', 'east1', 'east2', 'west1', 'west2'
CHEATER = """
import sys
from clr_scheduler.tenant.mapreduce import broker, cheating, worker
worker.serve(broker.parse(sys.argv[1]), cheating.forge)
"""


def free_port():
    with socket.create_server(('127.0.0.1', 0)) as probe:
        return probe.getsockname()[1]


def start(stack, words, **options):
    process = stack.enter_context(
        subprocess.Popen(words, start_new_session=True, **options)
    )

    @stack.callback
    def kill():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    return process


@functools.cache
def rabbitmq():
    """Starts one for all the tests. Gives the folder with its credentials."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    home = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
    port, mapper, cluster = free_port(), str(free_port()), str(free_port())
    authority = trustme.CA()
    authority.cert_pem.write_to_path(home / 'ca.pem')
    issued = authority.issue_cert('localhost')
    issued.private_key_and_cert_chain_pem.write_to_path(home / 'server.pem')
    (home / 'fleet.yaml').write_text(FLEET.format(home))
    enrol = f'--broker amqps://localhost:{port} --fleet {home}/fleet.yaml'
    assert base.clr(f'mapreduce enrol {home} {enrol}')[0] == 0
    (home / 'rabbitmq.conf').write_text(f"""
listeners.tcp = none
listeners.ssl.1 = 127.0.0.1:{port}
ssl_options.certfile = {home}/server.pem
ssl_options.keyfile = {home}/server.pem
distribution.listener.interface = 127.0.0.1
consumer_timeout = 500
""")
    environment = os.environ | {
        'HOME': str(home),
        'ERL_EPMD_ADDRESS': '127.0.0.1',
        'ERL_EPMD_PORT': mapper,
        'ERL_AFLAGS': '-start_epmd false '
        '-kernel inet_dist_use_interface {127,0,0,1}',
        # How often it looks for consumers that are overdue.
        'RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS': '-rabbit '
        'channel_tick_interval 200',
        'RABBITMQ_NODENAME': 'test@localhost',
        'RABBITMQ_DIST_PORT': cluster,
        'RABBITMQ_CONF_ENV_FILE': '/dev/null',
        'RABBITMQ_CONFIG_FILE': f'{home}/rabbitmq.conf',
        'RABBITMQ_ENABLED_PLUGINS_FILE': f'{home}/plugins',
        'RABBITMQ_MNESIA_BASE': f'{home}/data',
        'RABBITMQ_LOG_BASE': str(home),
        'RABBITMQ_LOGS': '-',
    }
    log = home / 'log'
    quiet = {'env': environment, 'stdout': stack.enter_context(log.open('w'))}
    start(stack, ['epmd', '-address', '127.0.0.1', '-port', mapper], **quiet)
    start(stack, ['/usr/lib/rabbitmq/bin/rabbitmq-server'], **quiet)
    workbench.wait('RabbitMQ', lambda: 'startup complete' in log.read_text())
    subprocess.run(
        [
            '/usr/lib/rabbitmq/bin/rabbitmqctl',
            'import_definitions',
            home / 'definitions.json',
        ],
        check=True,
        **quiet,
    )
    return home


class Base(job_base.TestCase):
    def setUp(self):
        super().setUp()
        self.home = rabbitmq()
        self.useFixture(
            fixtures.EnvironmentVariable(
                'SSL_CERT_FILE', f'{self.home}/ca.pem'
            )
        )
        self.options = (
            f'--broker {self.home}/master.url --fleet {self.home}/fleet.yaml'
        )
        self.environment = dict(os.environ)
        self.stack = self.enterContext(contextlib.ExitStack())

    def url(self, name):
        return broker.parse(f'{self.home}/{name}.url')

    def channel(self, name):
        connection = broker.app(self.url(name)).connection_for_write()
        return self.stack.enter_context(connection).channel()

    def workers(self, cheaters=(), names=WORKERS):
        started = {}
        for name in names:
            program = [CLR, 'mapreduce', 'worker', '--broker']
            if name in cheaters:
                program = [sys.executable, '-c', CHEATER]
            started[name] = start(
                self.stack,
                [*program, f'{self.home}/{name}.url'],
                env=self.environment | {'TMPDIR': str(self.folder)},
            )
        channel = self.channel('master')
        workbench.wait(
            'the workers',
            lambda: all(
                channel.queue_declare(
                    f'orders.{name}', passive=True
                ).consumer_count
                for name in started
            ),
        )
        return started


class FleetTest(Base):
    def test_colluders_in_two_clouds_are_caught(self):
        self.workers(cheaters=['east1', 'west2'])
        content = job_base.prose(20_000)
        report = self.report('wordcount', content, self.options)
        self.assertEqual(
            collections.Counter(content.split()), report['result']
        )
        self.assertEqual({'east1', 'west2'}, set(report['caught']))
        found = self.result(
            'kmeans', '0 0\n0 2\n9 9', f'--set k=2 {self.options}'
        )
        self.assertEqual([[0, 1], [9, 9]], sorted(found['centres']))
        self.assertEqual([], list(self.home.glob('storage/jobs/*')))

    def test_a_killed_master_and_a_dead_worker(self):
        workers, content = self.workers(), job_base.prose(3000)
        job = self.write(job_base.SLOW_COUNT, 'job.py')
        line = [CLR, 'mapreduce', 'run', job, self.write(content), '--json']
        line += ['--timeout', '3600', '--verify-seconds', '0']
        line += self.options.split()

        def await_results(count):
            while len(list(self.folder.glob('tmp*/*'))) < count:
                self.assertIsNone(master.poll())
                time.sleep(0.02)

        master = start(self.stack, line)
        await_results(10)
        self.assertIn(
            'Another master',
            self.report('wordcount', content, self.options, 'other'),
        )
        master.kill()
        master.wait()
        master = start(self.stack, line, stdout=subprocess.PIPE)
        await_results(len(list(self.folder.glob('tmp*/*'))) + 8)
        workers['west1'].kill()
        report = json.loads(master.communicate(timeout=120)[0])
        self.assertEqual(
            collections.Counter(content.split()), report['result']
        )
        self.assertEqual({}, report['caught'])
        self.assertEqual('it left the broker', report['replaced']['west1'])
        self.assertGreater(report['cost']['resumed'], 3)

    def test_a_task_may_outlast_the_consumer_timeout(self):
        worker = self.workers(names=['east1'])['east1']
        fleet = remote.RemoteFleet(self.url('master'), {'east1': 'east'})
        self.stack.enter_context(fleet)
        job = self.write(job_base.SLOW_COUNT.replace('0.1', '1.5'), 'j')
        piece = messages.Piece(str(self.write('a')), 0, 1)
        task = messages.Task(job_loader.find(str(job)), [piece], 1)
        replies = []

        def answered(count):
            self.assertIsNone(worker.poll())
            replies.extend(reply for _, reply in fleet.receive(['east1']))
            return len(replies) == count

        for count, order in enumerate(
            [messages.Order('long', task), messages.Order('next')], 1
        ):
            fleet.send('east1', order)
            workbench.wait('a reply', functools.partial(answered, count))
        self.assertIsNotNone(replies[0].commitment)
        self.assertNotIn('timed out', (self.home / 'log').read_text())

    def test_a_worker_reaches_only_its_own_two_queues(self):
        def publish(exchange, key=''):
            return lambda channel: channel.basic_publish_confirm(
                amqp.Message('{}'), exchange, key
            )

        publish('replies.east1')(self.channel('east1'))
        for trespass in (
            publish('replies.east2'),
            publish('orders.east1'),
            publish('', 'replies.east2'),
            lambda channel: channel.basic_get('orders.east2'),
            lambda channel: channel.basic_get('replies.east2'),
            lambda channel: channel.queue_declare('celery.pidbox'),
            lambda channel: channel.queue_bind('orders.east1', 'orders.east2'),
        ):
            self.assertRaises(
                amqp.AccessRefused, trespass, self.channel('east1')
            )

    def test_only_small_plain_replies_are_heard(self):
        fleet = remote.RemoteFleet(self.url('master'), {'east1': 'east'})
        self.stack.enter_context(fleet)
        channel, good = self.channel('east1'), b'{"id": "a"}'

        def heard(body, **properties):
            message = amqp.Message(body, **properties)
            channel.basic_publish_confirm(message, 'replies.east1')
            return fleet.receive(['east1'])

        # A time so far off that the client library fails on it.
        self.useFixture(fixtures.MockPatch('calendar.timegm', lambda _: 2**62))
        pickled = pickle.dumps(messages.Reply('a'))
        for body, properties in (
            (pickled, {'content_type': 'application/x-python-serialize'}),
            (good + b' ' * 5000, {}),
            (good + b' ' * 10**7, {}),
            (b'{"id": "a", "commitment": ["../x", 1]}', {}),
            (b'{"id": "\xff"}', {}),
            (b'[' * 4000, {}),
            (b'', {}),
            (good, {'application_headers': {'at': datetime.datetime.now()}}),
        ):
            self.assertEqual([], heard(body, **properties), body[:50])
        self.assertEqual([('east1', messages.Reply('a'))], heard(good))

    def test_wrong_credentials_and_certificates(self):
        url = self.url('east1').geturl()
        for wrong, words in (
            (url.replace('east1', 'east2'), 'ACCESS_REFUSED'),
            (
                url.replace('localhost', '127.0.0.1'),
                'CERTIFICATE_VERIFY_FAILED',
            ),
            ('amqp://a:b@broker.example', 'Use amqps://'),
        ):
            status, _, err = base.clr(f'mapreduce worker --broker {wrong}')
            self.assertEqual((2, True), (status, words in err), err)
            self.assertNotIn(self.url('east1').password, err)
        self.patch(worker_pool, 'PING_SECONDS', 0.2)
        self.assertIn(
            'No verifier', self.report('wordcount', 'a', self.options)
        )
