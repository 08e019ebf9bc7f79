"""A gateway's tables. A change needs a new version, and a migration."""

import pathlib
import secrets
from typing import Any

from oslo_log import log
import sqlalchemy as sa

from clr_scheduler.common import exception

LOG = log.getLogger(__name__)
VERSION = 2
MAX_REASON = 2000
#: With no length, MySQL would hold only 64 KiB.
_MEDIUM_BLOB = 2**24 - 1

Row = Any

_TABLES = sa.MetaData()
_META = sa.Table(
    'clr_gateway',
    _TABLES,
    sa.Column('version', sa.Integer, primary_key=True, autoincrement=False),
    sa.Column('tag', sa.String(8), nullable=False),
)
TASKS = sa.Table(
    'clr_tasks',
    _TABLES,
    sa.Column('handle', sa.String(32), primary_key=True),
    sa.Column('identity', sa.String(64), nullable=False, unique=True),
    sa.Column('digest', sa.String(64), nullable=False),
    sa.Column('peer', sa.String(255), nullable=False),
    sa.Column('state', sa.String(16), nullable=False, index=True),
    sa.Column('released', sa.Boolean, nullable=False),
    sa.Column('request', sa.Text, nullable=False),
    sa.Column('user_data', sa.LargeBinary, nullable=False),
    sa.Column('size', sa.String(80), nullable=False),
    sa.Column('created', sa.Double, nullable=False),
    sa.Column('reason', sa.Text, nullable=False),
    sa.Column('address', sa.String(45), nullable=False, server_default=''),
    sa.Index('clr_tasks_by_peer', 'peer', 'released', 'created'),
)
ATTEMPTS = sa.Table(
    'clr_attempts',
    _TABLES,
    sa.Column('name', sa.String(64), primary_key=True),
    sa.Column('task', sa.String(32), nullable=False, index=True),
    sa.Column('peer', sa.String(255), nullable=False),
    sa.Column('tenant', sa.String(128), nullable=False),
    sa.Column('child', sa.String(255), nullable=False),
    sa.Column('project', sa.String(255), nullable=False),
    sa.Column('step', sa.String(16), nullable=False, index=True),
    sa.Column('remote', sa.String(128)),
    sa.Column('size', sa.String(80), nullable=False),
    sa.Column('created', sa.Double, nullable=False),
    sa.Column('sent', sa.Double, nullable=False),
    sa.Column('reason', sa.Text, nullable=False),
)
#: The console output of tasks' guests.
LOGS = sa.Table(
    'clr_logs',
    _TABLES,
    sa.Column('task', sa.String(32), primary_key=True),
    sa.Column('peer', sa.String(255), nullable=False),
    sa.Column('saved', sa.Double, nullable=False),
    sa.Column('output', sa.LargeBinary(_MEDIUM_BLOB), nullable=False),
    sa.Column('complete', sa.Boolean, nullable=False),
    sa.Index('clr_logs_by_peer', 'peer', 'saved'),
)
#: What peers were last shown of each cloud's usage.
SAMPLES = sa.Table(
    'clr_samples',
    _TABLES,
    sa.Column('child', sa.String(255), primary_key=True),
    sa.Column('samples', sa.LargeBinary(_MEDIUM_BLOB), nullable=False),
)
#: Why the running gateway has closed a cloud to a peer, for commands to read.
CLOSURES = sa.Table(
    'clr_closures',
    _TABLES,
    sa.Column('child', sa.String(255), nullable=False),
    sa.Column('peer', sa.String(255), nullable=False),
    sa.Column('reason', sa.Text, nullable=False),
)


def exists(url: str) -> bool:
    """Return False for an SQLite file that is yet to be made."""
    path = url.removeprefix('sqlite:///')
    return path == url or pathlib.Path(path).exists()


def open_database(url: str) -> tuple[sa.Engine, str]:
    """Open the database, and return its engine and its random tag.

    The tables are made if they are missing, and an older format is migrated.
    """
    try:
        engine = _engine(sa.make_url(url))
        _TABLES.create_all(engine)
        with engine.begin() as db:
            if not db.execute(sa.select(_META)).first():
                LOG.info('Made a new, empty database at %s', engine.url)
                tag = secrets.token_hex(4)
                db.execute(_META.insert().values(version=VERSION, tag=tag))
            version, tag = db.execute(sa.select(_META)).one()
            if version == 1:
                version = _migrate_from_1(db)
    except (sa.exc.SQLAlchemyError, OSError, ImportError, ValueError) as error:
        # SQLAlchemy's own message may quote the URL, with its password.
        cause = getattr(error, 'orig', None) or (
            error
            if isinstance(error, OSError | ImportError)
            else 'its URL is not valid'
        )
        raise exception.ClrError(
            f'Cannot open the database: {cause}. Check "database" in the '
            f"gateway's file."
        ) from None
    if version != VERSION:
        raise exception.ClrError(
            f'The database has format {version}, and this release reads up to '
            f'{VERSION}. Upgrade clr-scheduler.'
        )
    return engine, tag


def _migrate_from_1(db: sa.Connection) -> int:
    """Add the column of format 2."""
    # A killed run may have added it, as MySQL cannot undo ALTER TABLE.
    columns = sa.inspect(db).get_columns(TASKS.name)
    if 'address' not in {each['name'] for each in columns}:
        column = sa.schema.CreateColumn(TASKS.c.address).compile(db)
        db.execute(sa.text(f'ALTER TABLE {TASKS.name} ADD COLUMN {column}'))
    db.execute(_META.update().values(version=2))
    LOG.info('Migrated the database to format 2')
    return 2


def _engine(url: sa.URL) -> sa.Engine:
    if url.get_backend_name() != 'sqlite':
        return sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)
    # The file is private, because it holds peers' user data.
    pathlib.Path(url.database or '').touch(0o600)
    engine = sa.create_engine(
        url, connect_args={'timeout': 30}, hide_parameters=True
    )

    @sa.event.listens_for(engine, 'connect')
    def set_pragmas(connection: Any, _: object) -> None:
        connection.execute('PRAGMA journal_mode = WAL')
        connection.execute('PRAGMA secure_delete = ON')

    return engine
