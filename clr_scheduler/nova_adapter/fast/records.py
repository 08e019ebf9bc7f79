"""Load some compute nodes and their services, without loading all services."""

from __future__ import annotations

from collections.abc import Collection
from collections.abc import Iterable
from typing import Any

from nova import context as nova_context
from nova import objects
from nova.db.main import api as main_db
from nova.db.main import models
from nova.objects import base
import sqlalchemy

from clr_scheduler.nova_adapter import databases

_SERVICES = sqlalchemy.select(models.Service).where(
    models.Service.deleted == 0,
    models.Service.binary == 'nova-compute',
    models.Service.host.in_(sqlalchemy.bindparam('hosts')),
)


def computes_for_cells(
    context: nova_context.RequestContext,
    cells: Iterable[objects.CellMapping],
    compute_uuids: Collection[str] | None,
) -> tuple[dict[str, Any], dict[str, objects.Service]]:
    """Load nodes and services, as ``HostManager._get_computes_for_cells``."""
    results = databases.in_each_cell(context, cells, _load, compute_uuids)
    return (
        {cell: nodes for cell, (nodes, _) in results.items()},
        {s.host: s for _, services in results.values() for s in services},
    )


def _load(
    context: nova_context.RequestContext, uuids: Collection[str] | None
) -> tuple[objects.ComputeNodeList, objects.ServiceList]:
    # Nova's own query joins this transaction.
    with main_db.get_context_manager(context).reader.using(context) as session:
        if uuids is None:
            nodes = objects.ComputeNodeList.get_all(context)
        else:
            nodes = objects.ComputeNodeList.get_all_by_uuids(context, uuids)
        hosts = list({node.host for node in nodes})
        rows = session.scalars(_SERVICES, {'hosts': hosts}).all()
    return nodes, base.obj_make_list(
        context, objects.ServiceList(context), objects.Service, rows
    )
