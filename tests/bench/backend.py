"""Real databases, and real Placement in a process of its own."""

import contextlib
import getpass
import os
import pathlib
import socket
import subprocess
import sys
import tempfile
import time

from nova import config
from nova import context
from nova import objects
from nova.db import migration
from nova.db.api import models as api_models
from nova.db.main import models
from oslo_utils import timeutils
from placement.db.sqlalchemy import models as placement_models
import psutil
import requests
import sqlalchemy

from tests import fleet

BIN = pathlib.Path(sys.executable).parent
DATABASES = 'main', 'api', 'placement'


class Backend(contextlib.ExitStack):
    def start(self, mariadb):
        self.folder = pathlib.Path(
            self.enter_context(tempfile.TemporaryDirectory())
        )
        if mariadb:
            urls = self._start_mariadb()
        else:
            urls = {
                # Several clients can keep a lock for over the default 5 s.
                name: f'sqlite:///{self.folder}/{name}?timeout=120'
                for name in DATABASES
            }
        self._engines = {
            name: sqlalchemy.create_engine(url) for name, url in urls.items()
        }
        endpoint = self._start_placement(urls['placement'])

        self._nova_conf = f"""
[DEFAULT]
transport_url = fake:/
service_down_time = 1000000
[database]
connection = {urls['main']}
[api_database]
connection = {urls['api']}
[placement]
auth_type = admin_token
token = admin
endpoint = {endpoint}
endpoint_override = {endpoint}
[filter_scheduler]
track_instance_changes = false
"""
        config.parse_args([], default_config_files=[self._write('')])
        for name in 'main', 'api':
            migration.db_sync(database=name)
        objects.CellMapping(
            context.get_admin_context(),
            uuid=fleet.nova_objects.CELLS[0],
            name='cell1',
            transport_url='fake:/',
            database_connection=urls['main'],
        ).create()

    def configure(self, nova_conf):
        config.CONF([], default_config_files=[self._write(nova_conf)])

    def write_fleet(self, hosts, numa, ages):
        instances = fleet.write(hosts, numa, **self._engines, ages=ages)
        for engine in self._engines.values():
            # A database that has run for a while knows its tables' sizes.
            tables = sqlalchemy.inspect(engine).get_table_names()
            with engine.begin() as connection:
                connection.exec_driver_sql(
                    'ANALYZE'
                    if engine.name == 'sqlite'
                    else f'ANALYZE TABLE {", ".join(tables)}'
                )
        return instances

    def announce(self, project, instances):
        """Map new instances, as Nova's API does before it schedules them."""
        with self._engines['api'].begin() as connection:
            connection.execute(
                sqlalchemy.insert(api_models.InstanceMapping),
                [
                    {'instance_uuid': i, 'project_id': project}
                    for i in instances
                ],
            )

    def release(self, instances):
        """Take back some instances' claims, sooner than the API would."""
        for name, column in (
            ('placement', placement_models.Allocation.consumer_id),
            ('placement', placement_models.Consumer.uuid),
            ('api', api_models.InstanceMapping.instance_uuid),
        ):
            with self._engines[name].begin() as connection:
                connection.execute(
                    sqlalchemy.delete(column.table).where(
                        column.in_(instances)
                    )
                )

    def report(self, names):
        """Have some nodes report, which changes nothing but the time."""
        table = models.ComputeNode.__table__
        with self._engines['main'].begin() as connection:
            connection.execute(
                table.update()
                .where(table.c.host.in_(names))
                .values(updated_at=timeutils.utcnow())
            )

    def placement_cpu_seconds(self):
        (worker,) = self._placement.children()
        # The kernel's own count is finer than the ticks that psutil gives.
        return sum(
            int(each.read_text().split()[0]) / 1e9
            for each in pathlib.Path(f'/proc/{worker.pid}').glob(
                'task/*/schedstat'
            )
        )

    def _write(self, nova_conf):
        path = self.folder / 'nova.conf'
        path.write_text(self._nova_conf + nova_conf)
        return str(path)

    def _spawn(self, *command, **options):
        log = self.enter_context((self.folder / 'log').open('a'))
        process = psutil.Popen(command, stdout=log, stderr=log, **options)
        self.callback(process.wait)
        self.callback(process.terminate)
        return process

    def _start_mariadb(self):
        user, sock = getpass.getuser(), self.folder / 'mariadb.sock'
        common = (
            '--no-defaults',
            f'--datadir={self.folder}/mariadb',
            f'--user={user}',
        )
        subprocess.run(
            ['mariadb-install-db', *common], check=True, capture_output=True
        )
        self._spawn(
            '/usr/sbin/mariadbd',
            *common,
            '--skip-networking',
            f'--socket={sock}',
        )
        for _ in range(600):
            if sock.exists():
                break
            time.sleep(0.1)
        url = f'mysql+pymysql://{user}@localhost/{{}}?unix_socket={sock}'
        with sqlalchemy.create_engine(url.format('')).begin() as connection:
            for name in DATABASES:
                connection.exec_driver_sql(
                    f'CREATE DATABASE {name} CHARACTER SET utf8mb3'
                )
        return {name: url.format(name) for name in DATABASES}

    def _start_placement(self, url):
        (self.folder / 'placement.conf').write_text(
            f'[api]\nauth_strategy = noauth2\n'
            f'[placement_database]\nconnection = {url}\n'
            f'sync_on_startup = true\nsqlite_synchronous = false\n'
        )
        # Placement would take gunicorn's arguments for its own.
        (self.folder / 'gunicorn.conf.py').write_text(
            'import sys\ndel sys.argv[1:]\n'
        )
        listener = self.enter_context(socket.create_server(('127.0.0.1', 0)))
        endpoint = 'http://127.0.0.1:{1}'.format(*listener.getsockname())
        self._placement = self._spawn(
            *(
                BIN / 'gunicorn',
                '--no-control-socket',
                '--timeout=600',
                '--threads=4',
            ),
            *(
                f'--bind=fd://{listener.fileno()}',
                'placement.wsgi.api:application',
            ),
            pass_fds=[listener.fileno()],
            cwd=self.folder,
            env=os.environ | {'OS_PLACEMENT_CONFIG_DIR': str(self.folder)},
        )
        requests.get(endpoint, timeout=120).raise_for_status()
        return endpoint
