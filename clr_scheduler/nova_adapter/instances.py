"""The flavor of an existing instance, which only its cell's database knows."""

from __future__ import annotations

from collections.abc import Mapping

from nova import context
from nova import objects
from nova.compute import task_states

from clr_scheduler import exception

ExtraSpecs = Mapping[str, str]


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
