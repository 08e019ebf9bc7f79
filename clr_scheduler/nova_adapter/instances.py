"""What only Nova's databases know about existing instances."""

from __future__ import annotations

import collections
from collections.abc import Collection
from collections.abc import Mapping
import contextlib
from typing import NamedTuple

from nova import context
from nova import objects
from nova.compute import task_states
from nova.compute import vm_states
from nova.db.api import models
from nova.db.main import models as main_models
from nova.scheduler import utils
import sqlalchemy

from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import databases

ExtraSpecs = Mapping[str, str]

#: An evacuation is a rebuild on another host.
_MOVING = (
    task_states.MIGRATING,
    task_states.REBUILDING,
    task_states.RESIZE_PREP,
)


def count(project: str) -> int:
    """Return how many instances a project has, also those being built."""
    return _count(models.InstanceMapping.project_id == project)


def count_among(uuids: Collection[str]) -> int:
    """Return how many of these instances are not deleted."""
    return _count(models.InstanceMapping.instance_uuid.in_(uuids))


def _count(condition: object) -> int:
    living = models.InstanceMapping.queued_for_delete.is_not(True)
    query = sqlalchemy.select(sqlalchemy.func.count()).where(
        living & condition
    )
    return int(databases.api_rows(query)[0][0])


def are_busy(uuids: Collection[str]) -> dict[str, bool]:
    """Return whether each known instance is being built or moved."""
    mapping, cell = models.InstanceMapping, models.CellMapping
    busy, by_cell = {}, collections.defaultdict(list)
    for uuid, deleted, cell_uuid, disabled in databases.api_rows(
        sqlalchemy.select(
            *(mapping.instance_uuid, mapping.queued_for_delete),
            *(cell.uuid, cell.disabled),
        )
        .outerjoin(cell, cell.id == mapping.cell_id)
        .where(mapping.instance_uuid.in_(uuids))
    ):
        # Without a cell, it is still with the scheduler or the conductor.
        busy[uuid] = not (
            deleted or cell_uuid == objects.CellMapping.CELL0_UUID
        )
        if busy[uuid] and cell_uuid and not disabled:
            by_cell[cell_uuid].append(uuid)
    row = main_models.Instance
    for cell_uuid, some in by_cell.items():
        idle = sqlalchemy.select(row.uuid).where(
            row.uuid.in_(some),
            row.task_state.is_(None),
            row.vm_state != vm_states.BUILDING,
        )
        # A cell that fails must not refuse launches in the others.
        with contextlib.suppress(exception.Refused):
            busy |= {
                each.uuid: False
                for each in databases.cell_rows(cell_uuid, idle)
            }
    return busy


class Operation(NamedTuple):
    """What is being done to an instance, as far as its label goes."""

    #: Those of the flavor that it will have.
    extra_specs: ExtraSpecs
    #: Those that a resize leaves behind.
    resized_from: ExtraSpecs | None = None
    #: It is migrated or evacuated, and otherwise stays as it is.
    migrating: bool = False


def operation(spec: objects.RequestSpec) -> Operation:
    """Look up what is being done to an instance that exists already.

    The RequestSpec does not say what a resize starts from, and after a resize
    that failed late it holds a flavor that the instance never got.
    """
    admin = context.get_admin_context()
    try:
        cell = objects.InstanceMapping.get_by_instance_uuid(
            admin, spec.instance_uuid
        ).cell_mapping
        with context.target_cell(admin, cell) as targeted:
            instance = objects.Instance.get_by_uuid(
                targeted, spec.instance_uuid, expected_attrs=['flavor']
            )
    except Exception as error:
        raise exception.Refused(
            f'its current flavor could not be read ({error!r})'
        ) from None
    in_use, task = instance.flavor, instance.task_state
    # A cold migration is a resize to the flavor in use.
    if task == task_states.RESIZE_PREP and spec.flavor.id != in_use.id:
        return Operation(spec.flavor.extra_specs, in_use.extra_specs)
    return Operation(
        in_use.extra_specs,
        migrating=task in _MOVING and not utils.request_is_rebuild(spec),
    )
