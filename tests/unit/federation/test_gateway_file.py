"""gateway.yaml, keys and the database."""

import json
import pathlib
import sqlite3

import fixtures
import jsonschema
import msgspec

from clr_scheduler.common import exception
from clr_scheduler.common import tls
from clr_scheduler.federation import messages
from clr_scheduler.federation import settings_file
from clr_scheduler.federation import store
from clr_scheduler.federation import vector
from clr_scheduler.labels import lattice
from tests import base

SAMPLE = (base.ROOT / 'etc/gateway.yaml').read_text()
SECOND_PEER = """
  rival:
    certificate: {}.crt
    clouds: {{lab: {{projects: [{}]}}}}
"""


class Base(base.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.path = self.folder / 'gateway.yaml'
        self.path.write_text(SAMPLE)
        for name in 'gateway', 'university', 'partner':
            tls.create(self.folder / f'{name}.key')

    def gateway(self, line):
        return base.clr(f'gateway {line} --file {self.path} --json')


class FileTest(Base):
    def test_the_sample(self):
        settings = settings_file.load(self.path)
        peer = settings.peers['university']
        self.assertEqual(['lab', 'partner'], peer.children)
        self.assertEqual(lattice.Label(1), peer.clearance)
        self.assertEqual((0.25, 2), (peer.limits.share, peer.limits.tenants))
        self.assertEqual(
            f'sqlite:///{self.folder}/gateway.db', settings.database
        )

    def test_mistakes_name_their_cause(self):
        def edit(old, new):
            self.assertIn(old, SAMPLE)
            return SAMPLE.replace(old, new)

        for text, cause in (
            ('', 'there is nothing'),
            ('peers:', '"children" is missing'),
            (edit('https:', 'http:'), 'always use TLS'),
            (edit('example:8470', 'example:port'), 'https://HOST:PORT'),
            (edit('0.0.0.0:8470', '8470'), 'ADDRESS:PORT'),
            (edit('omit_hosts', 'omit_host'), 'Use omit_hosts'),
            (edit('[free_disk_gb]', '[disk]'), 'disk is not a field'),
            (edit('[image]', '[images]'), 'images, which is no label'),
            (edit('[image]', '[level=top]'), 'which is no label'),
            (edit('[image]', '[department=reserch]'), 'which is no label'),
            (edit('example:8470', 'example:84700'), 'https://HOST:PORT'),
            (edit('example:8470', 'example:8470/v1'), 'no path'),
            (edit('{level: internal}', 'internal'), 'like {level: secret}'),
            (edit('images:', 'network: lan\n    images:'), 'give the ID'),
            (edit('25%', '25'), 'at most 1'),
            (edit('[partner]', '[lab]'), 'lab is not a child gateway'),
            (edit('      lab:', '      lob:'), 'lob is not a cloud'),
            (edit('tier: preferred', 'level: secret'), 'outside'),
            (edit('university.crt', 'none.crt'), 'cannot be read'),
            (edit('university.crt', 'gateway.yaml'), 'not a PEM'),
            (SAMPLE + 'stale_seconds: 40', 'at least twice'),
            (SAMPLE + SECOND_PEER.format('university', 'x'), 'certificate'),
            (SAMPLE + SECOND_PEER.format('partner', 'lab-admin'), 'the admin'),
            (
                SAMPLE + SECOND_PEER.format('partner', 'lab-university-1'),
                'same project lab-university-1 as peer university',
            ),
        ):
            self.path.write_text(text)
            error = self.assertRaises(
                exception.ClrError, settings_file.load, self.path
            )
            self.assertIn(cause, str(error))

    def test_a_key_is_private_and_never_replaced(self):
        path = self.folder / 'gateway.key'
        before = path.read_bytes()
        self.assertEqual(0o600, path.stat().st_mode & 0o777)
        self.assertNotIn('PRIVATE', path.with_suffix('.crt').read_text())
        self.assertEqual(2, base.clr(f'gateway key {path}')[0])
        self.assertEqual(before, path.read_bytes())

    def test_openapi(self):
        described = json.loads(base.clr('gateway openapi')[1])
        self.assertEqual(
            {
                '/v1/vectors': ['post'],
                '/v1/tasks': ['get', 'post'],
                '/v1/tasks/{handle}': ['delete', 'get'],
            },
            {path: sorted(each) for path, each in described['paths'].items()},
        )
        size = messages.Size(1, 1)
        for message in (
            messages.Advert(vector.condense([[8] * 6]), ['abc']),
            messages.Submission('a', size, 'b', user_data=bytes(49_149)),
        ):
            name = type(message).__name__
            jsonschema.validate(
                json.loads(msgspec.json.encode(message)),
                described | {'$ref': f'#/components/schemas/{name}'},
            )


class StoreTest(Base):
    def open(self):
        made = store.Store(settings_file.load(self.path).database)
        self.addCleanup(made.close)
        return made

    def add(self, kept, key, peer='university'):
        task = messages.Submission(
            key, messages.Size(1, 512), 'debian', 'public', user_data=b'hush'
        )
        return kept.add(peer, task)

    def test_format_1_opens(self):
        dump = pathlib.Path(__file__).with_name('gateway-1.sql').read_text()
        sqlite3.connect(self.folder / 'gateway.db').executescript(dump)
        tasks = json.loads(self.gateway('tasks --all')[1])['tasks']
        self.assertEqual(
            [
                ('running', 'lab', 'the-server'),
                ('pending', None, None),
                ('cancelled', None, None),
            ],
            [(e['state'], e['child'], e['instance']) for e in tasks],
        )
        (waiting,) = self.open().waiting()
        self.assertEqual(b'hush', waiting.request.user_data)
        self.assertEqual(
            waiting, self.open().repeated(waiting.peer, waiting.request)
        )

    def test_a_later_format_is_refused(self):
        self.open()
        with sqlite3.connect(self.folder / 'gateway.db') as db:
            db.execute('UPDATE clr_gateway SET version = 2')
        self.assertIn('has format 2', self.gateway('tasks')[2])

    def test_it_is_private_and_drops_user_data(self):
        kept = self.open()
        task = self.add(kept, 'a')
        kept.end(task.handle, messages.State.REFUSED, '')
        kept.close()
        path = self.folder / 'gateway.db'
        self.assertEqual(0o600, path.stat().st_mode & 0o777)
        self.assertNotIn(b'hush', path.read_bytes())

    def test_only_old_released_tasks_are_pruned(self):
        self.patch(store, 'KEPT', 2)
        kept = self.open()
        for task in [self.add(kept, key) for key in 'abcde'][1:]:
            kept.end(task.handle, messages.State.CANCELLED, '')
        kept.prune('university')
        self.assertEqual(
            list('ade'), [e.request.key for e in kept.tasks(released=True)]
        )

    def test_a_slip_in_the_file_strands_nothing(self):
        kept = self.open()
        task = self.add(kept, 'a', 'former')
        kept.attempt(task, 'old', '', task.size)
        kept.move(kept.attempts()[0], store.Step.SENT)
        self.assertIn('Peer former has tasks', self.check(kept))
        self.assertEqual(0, self.gateway('revoke --peer former')[0])
        self.assertIn('Child old holds instances', self.check(kept))
        self.assertEqual(2, self.gateway('forget lab')[0])
        self.assertEqual(0, self.gateway('forget old')[0])
        self.assertEqual([], kept.tasks())

    def check(self, kept):
        settings = settings_file.load(self.path)
        return str(self.assertRaises(exception.ClrError, kept.check, settings))
