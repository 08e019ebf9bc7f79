"""Load some compute nodes and their services, without loading all services."""

from __future__ import annotations

from collections.abc import Collection
from collections.abc import Iterable
from typing import Any
import weakref

from nova import context as nova_context
from nova import objects
from nova.db.main import api as db
from nova.db.main import models
from nova.objects import base
from oslo_log import log as logging
import sqlalchemy

LOG = logging.getLogger(__name__)

#: A request loads nodes in several pages, and waits for a hung cell only once.
_FAILED_CELLS: weakref.WeakKeyDictionary[
    nova_context.RequestContext, set[str]
] = weakref.WeakKeyDictionary()


def computes_for_cells(
    context: nova_context.RequestContext,
    cells: Iterable[objects.CellMapping],
    compute_uuids: Collection[str] | None,
) -> tuple[dict[str, Any], dict[str, objects.Service]]:
    """Takes the place of ``HostManager._get_computes_for_cells``."""
    failed = _FAILED_CELLS.setdefault(context, set())
    cells = [cell for cell in cells if cell.uuid not in failed]
    results = nova_context.scatter_gather_cells(
        context, cells, nova_context.CELL_TIMEOUT, _load, compute_uuids
    )
    nodes = {}
    services: dict[str, objects.Service] = {}
    for cell, result in results.items():
        if nova_context.is_cell_failure_sentinel(result):
            failed.add(cell)
            LOG.warning('Cell %s did not give its compute nodes', cell)
        else:
            nodes[cell] = result[0]
            services |= {service.host: service for service in result[1]}
    return nodes, services


def _load(
    context: nova_context.RequestContext, uuids: Collection[str] | None
) -> tuple[objects.ComputeNodeList, objects.ServiceList]:
    if uuids is None:
        nodes = objects.ComputeNodeList.get_all(context)
    else:
        nodes = objects.ComputeNodeList.get_all_by_uuids(context, uuids)
    query = sqlalchemy.select(models.Service).where(
        models.Service.deleted == 0,
        models.Service.binary == 'nova-compute',
        models.Service.host.in_({node.host for node in nodes}),
    )
    with db.get_context_manager(context).reader.using(context) as session:
        rows = session.scalars(query).all()
    return nodes, base.obj_make_list(
        context, objects.ServiceList(context), objects.Service, rows
    )
