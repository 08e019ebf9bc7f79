"""Facts about existing instances, which only the cell databases hold."""

import collections
from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Iterator
from collections.abc import Mapping
from typing import Any

from nova import context
from nova import objects
from nova.compute import task_states
from nova.db.main import api as db
from nova.db.main import models
from nova.scheduler import host_manager
from oslo_log import log as logging
import sqlalchemy

from clr_scheduler import exception

LOG = logging.getLogger(__name__)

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


def untrusted_usage(
    hosts: Collection[host_manager.HostState],
    is_trusted: Callable[[str], bool],
) -> dict[host_manager.HostState, tuple[int, int]]:
    """The vCPUs and MiB that untrusted projects hold on each host.

    HostState has only counts by project, and a count would let one huge
    instance hide among many small ones. This takes one query in each cell.
    A host is left out if its cell does not answer.
    """
    usage = dict.fromkeys(hosts, (0, 0))
    by_cell: dict[str, dict[tuple[str, str], host_manager.HostState]]
    by_cell = collections.defaultdict(dict)
    for host in hosts:
        if any(not is_trusted(project) for project in _projects(host)):
            by_cell[host.cell_uuid][host.host, host.nodename] = host

    admin = context.get_admin_context()
    for cell_uuid, nodes in by_cell.items():
        try:
            cell = objects.CellMapping.get_by_uuid(admin, cell_uuid)
            with context.target_cell(admin, cell) as targeted:
                rows = _sums(targeted, {name for name, _ in nodes})
        except Exception:
            LOG.exception('Could not sum the instances of cell %s', cell_uuid)
            for host in nodes.values():
                del usage[host]
            continue
        for name, node, project, vcpus, memory_mb in rows:
            if (host := nodes.get((name, node))) and not is_trusted(project):
                held = usage[host]
                usage[host] = held[0] + int(vcpus), held[1] + int(memory_mb)
    return usage


def _projects(host: host_manager.HostState) -> Iterator[str]:
    for key, count in getattr(host, 'stats', {}).items():
        if key.startswith('num_proj_') and int(count) > 0:
            yield key.removeprefix('num_proj_')


def _sums(
    targeted: context.RequestContext, hosts: Collection[str]
) -> list[Any]:
    # Instance objects would do, but only by loading every instance.
    row = models.Instance
    query = (
        sqlalchemy.select(
            row.host,
            row.node,
            row.project_id,
            sqlalchemy.func.sum(row.vcpus),
            sqlalchemy.func.sum(row.memory_mb),
        )
        .where(row.deleted == 0, row.host.in_(hosts))
        .group_by(row.host, row.node, row.project_id)
    )
    with db.get_context_manager(targeted).reader.using(targeted) as session:
        return list(session.execute(query))
