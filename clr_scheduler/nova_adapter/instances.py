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

_MAPPING, _CELL = models.InstanceMapping, models.CellMapping
_NAMED = _MAPPING.instance_uuid.in_(sqlalchemy.bindparam('uuids'))
_COUNT = sqlalchemy.select(sqlalchemy.func.count()).where(
    _MAPPING.queued_for_delete.is_not(True)
)
_COUNT_OF_PROJECT = _COUNT.where(
    _MAPPING.project_id == sqlalchemy.bindparam('project')
)
_MAPPINGS = (
    sqlalchemy.select(
        *(_MAPPING.instance_uuid, _MAPPING.queued_for_delete),
        *(_CELL.uuid, _CELL.disabled),
    )
    .outerjoin(_CELL, _CELL.id == _MAPPING.cell_id)
    .where(_NAMED)
)
_ROW = main_models.Instance
_STATES = sqlalchemy.select(
    *(_ROW.uuid, _ROW.task_state, _ROW.vm_state, _ROW.host, _ROW.node),
    *(_ROW.vcpus, _ROW.memory_mb, _ROW.root_gb, _ROW.ephemeral_gb),
).where(_ROW.uuid.in_(sqlalchemy.bindparam('uuids')))


def count(project: str) -> int:
    """Return how many instances a project has, also those being built."""
    return int(databases.api_rows(_COUNT_OF_PROJECT, project=project)[0][0])


def count_among(uuids: Collection[str]) -> int:
    """Return how many of these instances are not deleted."""
    query = _COUNT.where(_NAMED)
    return int(databases.api_rows(query, uuids=list(uuids))[0][0])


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
    found, by_cell = {}, collections.defaultdict(list)
    for uuid, deleted, cell_uuid, disabled in databases.api_rows(
        _MAPPINGS, uuids=list(uuids)
    ):
        # Without a cell, it is still with the scheduler or the conductor.
        ended = deleted or cell_uuid == objects.CellMapping.CELL0_UUID
        found[uuid] = State(is_busy=not ended)
        asked = cell_uuid and (cells is None or cell_uuid in cells)
        if asked and not (ended or disabled):
            by_cell[cell_uuid].append(uuid)
    for cell_uuid, some in by_cell.items():
        # A cell that fails must not refuse launches in the others.
        with contextlib.suppress(exception.Refused):
            for each in databases.cell_rows(cell_uuid, _STATES, uuids=some):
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
    query = sqlalchemy.select(_ROW.uuid, _ROW.launched_at).where(
        _ROW.uuid.in_(uuids),
        (_ROW.vm_state != vm_states.BUILDING) | (_ROW.deleted != 0),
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
