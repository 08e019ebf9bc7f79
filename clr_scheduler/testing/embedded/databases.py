"""Changes that let Nova's test databases bear concurrent requests."""

from typing import Any

import fixtures
from nova.tests import fixtures as nova_fixtures
from sqlalchemy import pool


class _Cells(nova_fixtures.CellDatabases):  # type: ignore[misc]
    """Finds a cell's database by the request context alone, as Nova does.

    The parent also switches a global default under a lock, which deadlocks
    with the fixtures' write locks when requests overlap.
    """

    def _wrap_target_cell(self, context: Any, cell_mapping: Any) -> Any:
        return self._real_target_cell(context, cell_mapping)

    def setUp(self) -> None:
        super().setUp()
        self._last_ctxt_mgr = self._default_ctxt_mgr


class _OpenFiles(pool.QueuePool):
    """Keeps SQLite files open, where oslo.db would reopen for each query."""

    _sqla_logger_namespace = 'sqlalchemy.pool'

    def __init__(self, creator: Any, **options: Any) -> None:
        super().__init__(creator, **{**options, 'max_overflow': -1})


class ConcurrentDatabases(fixtures.Fixture):
    """Lets Nova's test databases bear threads. Use it before they are made."""

    def _setUp(self) -> None:
        for name, replacement in (
            ('nova.tests.fixtures.CellDatabases', _Cells),
            ('sqlalchemy.pool.NullPool', _OpenFiles),
        ):
            self.useFixture(fixtures.MonkeyPatch(name, replacement))
