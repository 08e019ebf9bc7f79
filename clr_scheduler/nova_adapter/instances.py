"""What only Nova's databases know about existing instances."""

from __future__ import annotations

from collections.abc import Mapping

from nova import context
from nova import objects
from nova.compute import task_states
from nova.db.api import api as api_db
from nova.db.api import models
from oslo_log import log as logging
import sqlalchemy

from clr_scheduler.common import exception

LOG = logging.getLogger(__name__)

ExtraSpecs = Mapping[str, str]


def project_has_others(project: str, instance: str) -> bool:
    """Whether another of the project's instances has been scheduled."""
    row = models.InstanceMapping
    query = sqlalchemy.select(row.id).where(
        row.project_id == project,
        row.instance_uuid != instance,
        row.cell_id.is_not(None),
        row.queued_for_delete == sqlalchemy.false(),
    )
    admin = context.get_admin_context()
    try:
        with api_db.context_manager.reader.using(admin) as session:
            return session.scalar(query.limit(1)) is not None
    except Exception as error:
        # Without that database no launch gets far, and Nova says so itself.
        LOG.debug('Could not look for instances of %s: %s', project, error)
        return False


def extra_specs(
    spec: objects.RequestSpec,
) -> tuple[ExtraSpecs, ExtraSpecs | None]:
    """Those that an existing instance will have, and those a resize leaves.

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
    in_use = instance.flavor.extra_specs
    if instance.task_state == task_states.RESIZE_PREP:
        return spec.flavor.extra_specs, in_use
    return in_use, None
