"""Run queries on Nova's databases, where its objects would load too much."""

from typing import Any

from nova import context
from nova import objects
from nova.db.api import api as api_db
from nova.db.main import api as main_db
from oslo_config import cfg


def configured() -> bool:
    """Return whether there is a cloud behind the HostStates.

    No scheduler starts without the API database. A program that calls the
    filters by itself may have none, and then its HostStates are the truth.
    """
    return bool(cfg.CONF.api_database.connection)


def api_rows(query: Any) -> list[Any]:
    """Return the rows of a query on the API database."""
    admin = context.get_admin_context()
    with api_db.context_manager.reader.using(admin) as session:
        return list(session.connection().execute(query))


def cell_rows(cell_uuid: str, query: Any) -> list[Any]:
    """Return the rows of a query on a cell's database."""
    admin = context.get_admin_context()
    cell = objects.CellMapping.get_by_uuid(admin, cell_uuid)
    with (
        context.target_cell(admin, cell) as targeted,
        main_db.get_context_manager(targeted).reader.using(
            targeted
        ) as session,
    ):
        return list(session.connection().execute(query))
