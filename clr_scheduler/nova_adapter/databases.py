"""Run queries on Nova's databases, where its objects would load too much.

Making a query takes as long as running it. So one that most requests need is
made once, and is given the ``values`` of its parameters.
"""

from __future__ import annotations

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Iterator
import contextlib
from typing import Any
import weakref

from nova import context
from nova import objects
from nova.db.api import api as api_db
from nova.db.main import api as main_db
from oslo_config import cfg
from oslo_log import log as logging

from clr_scheduler.common import exception

LOG = logging.getLogger(__name__)

_CELLS: dict[str, objects.CellMapping] = {}
_FAILED_CELLS: weakref.WeakKeyDictionary[context.RequestContext, set[str]] = (
    weakref.WeakKeyDictionary()
)


def configured() -> bool:
    """Return whether there is a cloud behind the HostStates.

    No scheduler starts without the API database. A program that calls the
    filters by itself may have none, and then its HostStates are the truth.
    """
    return bool(cfg.CONF.api_database.connection)


def api_rows(query: Any, **values: Any) -> list[Any]:
    """Return the rows of a query on the API database. Raises Refused."""
    admin = context.get_admin_context()
    with (
        _refusing('the API database'),
        api_db.context_manager.reader.using(admin) as session,
    ):
        return list(session.connection().execute(query, values))


def api_write(statement: Any) -> None:
    """Run one statement on the API database."""
    admin = context.get_admin_context()
    with api_db.context_manager.writer.using(admin) as session:
        session.execute(statement)


def mapping(cell_uuid: str) -> objects.CellMapping:
    """Return a cell, read anew whenever Nova must connect to it anew."""
    if cell_uuid not in _CELLS or cell_uuid not in context.CELL_CACHE:
        _CELLS[cell_uuid] = objects.CellMapping.get_by_uuid(
            context.get_admin_context(), cell_uuid
        )
    return _CELLS[cell_uuid]


def cell_rows(cell_uuid: str, query: Any, **values: Any) -> list[Any]:
    """Return the rows of a query on a cell's database. Raises Refused."""
    admin = context.get_admin_context()
    with (
        _refusing(f'cell {cell_uuid}'),
        context.target_cell(admin, mapping(cell_uuid)) as targeted,
    ):
        return rows(targeted, query, **values)


def rows(
    targeted: context.RequestContext, query: Any, **values: Any
) -> list[Any]:
    """Return the rows of a query on the cell that a context targets."""
    manager = main_db.get_context_manager(targeted)
    with manager.reader.using(targeted) as session:
        return list(session.connection().execute(query, values))


def in_each_cell(
    request: context.RequestContext,
    cells: Iterable[objects.CellMapping],
    function: Callable[..., Any],
    *args: Any,
    **kwargs: Any,
) -> dict[str, Any]:
    """Call a function in all cells at once, and return the answers by cell.

    A cell that fails or hangs is left out, and not asked again by the request.
    """
    failed = _FAILED_CELLS.setdefault(request, set())
    cells = [c for c in cells if c.uuid not in failed and not c.is_cell0()]
    results: dict[str, Any] = context.scatter_gather_cells(
        request, cells, context.CELL_TIMEOUT, function, *args, **kwargs
    )
    for cell, result in results.items():
        if context.is_cell_failure_sentinel(result):
            failed.add(cell)
            LOG.warning('Cell %s did not give its compute nodes', cell)
    return {cell: each for cell, each in results.items() if cell not in failed}


def failed_cells(request: context.RequestContext) -> int:
    """Return how many cells ``in_each_cell`` has left out for a request."""
    return len(_FAILED_CELLS.get(request, ()))


@contextlib.contextmanager
def _refusing(database: str) -> Iterator[None]:
    # Nova gives back a batch's claims after a refusal, but not after an error.
    try:
        yield
    except Exception as error:
        raise exception.Unavailable(
            f'{database} failed with {error!r}'
        ) from None
