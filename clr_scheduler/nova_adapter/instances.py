"""What only Nova's databases know about existing instances."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from nova import context
from nova import objects
from nova.compute import task_states
from nova.db.api import models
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
    row = models.InstanceMapping
    query = sqlalchemy.select(sqlalchemy.func.count()).where(
        row.project_id == project, row.queued_for_delete.is_not(True)
    )
    return int(databases.api_rows(query)[0][0])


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
