"""MapReduce with its input and storage on real S3 and FTP servers."""

import collections
import contextlib
import json
import os
import socket
import subprocess
import sys
import zipfile

from clr_scheduler.testing.harness import workbench
from tests.broker import test_fleet
from tests.unit.tenant.mapreduce import job_base

CONTENT = job_base.prose(12)
KEYS = {'AWS_ACCESS_KEY_ID': 'tenant', 'AWS_SECRET_ACCESS_KEY': 'hunter2'}


class StorageTest(test_fleet.Base):
    def setUp(self):
        super().setUp()
        self.served = self.folder / 'served'
        (self.served / 'bucket').mkdir(parents=True)
        self.write(CONTENT, 'served/bucket/book.txt')
        self.s3_port = test_fleet.free_port()
        # Nothing may look for credentials, or go, beyond this machine.
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith(('AWS_', 'FSSPEC_', 'RCLONE_'))
            and not name.upper().endswith('_PROXY')
        } | {
            'HOME': str(self.folder),
            'AWS_EC2_METADATA_DISABLED': 'true',
            'AWS_CONFIG_FILE': os.devnull,
            'AWS_SHARED_CREDENTIALS_FILE': os.devnull,
            # With a part of a file, rclone sends the checksum of the whole.
            'AWS_RESPONSE_CHECKSUM_VALIDATION': 'when_required',
            'BOTO_CONFIG': os.devnull,
            'FSSPEC_S3_ENDPOINT_URL': f'http://127.0.0.1:{self.s3_port}',
        }

    def serve(self, port, *words):
        test_fleet.start(
            self.stack, words, env=self.environment, stderr=subprocess.DEVNULL
        )

        def listens():
            with contextlib.suppress(OSError):
                socket.create_connection(('127.0.0.1', port)).close()
                return True

        workbench.wait('the server', listens)

    def count(self, *words):
        done = subprocess.run(
            [
                test_fleet.CLR,
                'mapreduce',
                'run',
                'wordcount',
                '--json',
                *words,
            ],
            env=self.environment,
            capture_output=True,
            text=True,
        )
        self.assertNotIn('Traceback', done.stderr)
        self.assertNotIn('hunter2', done.stdout + done.stderr)
        return json.loads(done.stdout) if done.stdout else done.stderr

    def check_fleet(self, storage, *inputs):
        fleet = self.write(
            f'storage: {storage}\nverifiers: [home]\n'
            f'clouds: {{east: [east1], west: [west1]}}\n',
            'fleet.yaml',
        )
        self.workers(names=['home', 'east1', 'west1'])
        report = self.count(
            *inputs, '--broker', self.home / 'master.url', '--fleet', fleet
        )
        self.assertIsInstance(report, dict, report)
        self.assertEqual(
            collections.Counter(CONTENT.split() * len(inputs)),
            report['result'],
        )
        self.assertEqual(({}, {}), (report['caught'], report['replaced']))
        left = (self.served / 'bucket/clr').rglob('*')
        self.assertEqual([], [each for each in left if each.is_file()])

    def test_s3(self):
        self.serve(
            self.s3_port,
            *('rclone', 'serve', 's3', self.served, '--config', os.devnull),
            *('--addr', f'127.0.0.1:{self.s3_port}'),
            *('--auth-key', ','.join(KEYS.values())),
        )
        book = 's3://bucket/book.txt'
        self.assertIn('Unable to locate credentials', self.count(book))
        self.environment |= KEYS
        self.check_fleet('s3://bucket/clr', book, self.write(CONTENT))

    def test_ftp_and_zip(self):
        port = test_fleet.free_port()
        self.serve(
            port,
            *(sys.executable, '-m', 'pyftpdlib', '-w', '-d', self.served),
            *f'-i 127.0.0.1 -p {port} -u tenant -P hunter2'.split(),
        )
        with zipfile.ZipFile(self.folder / 'all.zip', 'w') as archive:
            archive.writestr('book.txt', CONTENT)
        root = f'127.0.0.1:{port}/bucket'
        self.environment |= {
            'FSSPEC_FTP': '{"username": "tenant", "password": "hunter2"}'
        }
        self.check_fleet(
            f'ftp://{root}/clr',
            f'ftp://{root}/book.txt',
            f'zip://book.txt::{self.folder}/all.zip',
        )
        del self.environment['FSSPEC_FTP']
        self.assertIn(
            'no such file', self.count(f'ftp://tenant:hunter2@{root}/none')
        )
