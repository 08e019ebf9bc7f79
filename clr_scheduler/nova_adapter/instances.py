"""What only Nova's databases know about existing instances."""

from __future__ import annotations

import collections
from collections.abc import Collection
from collections.abc import Mapping
import contextlib
from typing import Any
from typing import NamedTuple

from nova import context
from nova import objects
from nova.compute import task_states
from nova.compute import vm_states
from nova.db.api import models
from nova.db.main import models as main_models
from nova.scheduler import utils
import sqlalchemy

from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import databases
from clr_scheduler.placement import model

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


class State(NamedTuple):
    """What an instance is doing, and where."""

    #: It is being built or moved.
    is_busy: bool
    #: The names of its host and node, once a compute service has taken it.
    node: tuple[str, str] | None = None
    size: model.Amounts = placement.vector({})


def states(
    uuids: Collection[str], cells: Collection[str] | None = None
) -> dict[str, State]:
    """Return the state of each instance that Nova knows.

    One that is in none of ``cells``, if those are given, counts as busy.
    """
    if not uuids:
        return {}
    mapping, cell = models.InstanceMapping, models.CellMapping
    found, by_cell = {}, collections.defaultdict(list)
    for uuid, deleted, cell_uuid, disabled in databases.api_rows(
        sqlalchemy.select(
            *(mapping.instance_uuid, mapping.queued_for_delete),
            *(cell.uuid, cell.disabled),
        )
        .outerjoin(cell, cell.id == mapping.cell_id)
        .where(mapping.instance_uuid.in_(uuids))
    ):
        # Without a cell, it is still with the scheduler or the conductor.
        ended = deleted or cell_uuid == objects.CellMapping.CELL0_UUID
        found[uuid] = State(is_busy=not ended)
        asked = cell_uuid and (cells is None or cell_uuid in cells)
        if asked and not (ended or disabled):
            by_cell[cell_uuid].append(uuid)
    row = main_models.Instance
    for cell_uuid, some in by_cell.items():
        query = sqlalchemy.select(
            *(row.uuid, row.task_state, row.vm_state, row.host, row.node),
            *(row.vcpus, row.memory_mb, row.root_gb, row.ephemeral_gb),
        ).where(row.uuid.in_(some))
        # A cell that fails must not refuse launches in the others.
        with contextlib.suppress(exception.Refused):
            for each in databases.cell_rows(cell_uuid, query):
                found[each.uuid] = _state(each)
    return found


def _state(row: Any) -> State:
    # The row does not say whether its CPUs are pinned.
    size = {
        'VCPU': row.vcpus or 0,
        'PCPU': row.vcpus or 0,
        'MEMORY_MB': row.memory_mb or 0,
        'DISK_GB': (row.root_gb or 0) + (row.ephemeral_gb or 0),
    }
    return State(
        bool(row.task_state) or row.vm_state == vm_states.BUILDING,
        (row.host, row.node) if row.host else None,
        placement.vector(size),
    )


def never_started(cell: str, uuids: Collection[str]) -> dict[str, bool]:
    """Return whether each instance whose build has ended failed to start."""
    row = main_models.Instance
    query = sqlalchemy.select(row.uuid, row.launched_at).where(
        row.uuid.in_(uuids),
        (row.vm_state != vm_states.BUILDING) | (row.deleted != 0),
    )
    return {uuid: not when for uuid, when in databases.cell_rows(cell, query)}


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
        raise exception.Unavailable(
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
