"""Find the instances that are on hosts where they may not be."""

from collections.abc import Container
from collections.abc import Iterator
import dataclasses
import enum
import functools

import numpy as np

from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.labels import lattice
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.operations import vetoes
from clr_scheduler.operations.doctor import finding
from clr_scheduler.placement import tenants

NO_HINTS = (
    'This cloud does not show scheduler hints, which takes compute '
    'microversion 2.100. Where a hint could decide, an instance is listed as '
    "undetermined. A hint above its project's present clearance goes unseen."
)
_NO_NODE = (
    'Nova or Placement has no record of its node, so task filters cannot be '
    'checked'
)
_DELETED = (
    'Keystone has deleted its project, which may have inherited a label. List '
    "the project's ID in the policy"
)


class Kind(enum.StrEnum):
    """What is wrong with an instance."""

    #: Its label does not match its host's.
    LABEL = 'label'
    #: Its label is unreadable, or above its project's clearance.
    CLEARANCE = 'clearance'
    TASK_FILTER = 'task-filter'
    #: Its project is dedicated, and its host holds another.
    DEDICATED = 'dedicated'
    #: It depends on something that can't be seen.
    UNDETERMINED = 'undetermined'


@dataclasses.dataclass(frozen=True)
class Finding:
    """An instance that may not be where it is, and why."""

    server: state.Server
    kind: Kind
    reason: str


def findings(
    view: cloud_view.View, hosts: Container[str] | None = None
) -> list[Finding]:
    """Find the instances that labels or task filters forbid on their hosts.

    With ``hosts``, only theirs are judged.
    """
    check = _LabelCheck(view)
    rows = {
        (n.host, n.name): row
        for row, n in enumerate(view.nodes)
        if n.resources
    }
    found, guests = [], []
    for place, servers in view.guests.items():
        if hosts is not None and place[0] not in hosts:
            continue
        for server in servers:
            if isinstance(verdict := check(server), Finding):
                found.append(verdict)
            elif place in rows:
                guests.append(vetoes.Guest(rows[place], server, verdict))
            elif view.policy.filters:
                found.append(Finding(server, Kind.UNDETERMINED, _NO_NODE))
    if view.policy.filters:
        found += _vetoed(view, guests)
    return sorted(found, key=lambda f: (f.server.host, f.server.id))


def all_findings(
    tenancy: cloud_tenancy.Tenancy, hosts: Container[str] | None = None
) -> list[Finding]:
    """Find what labels, task filters or ``dedicated`` forbid.

    An instance is listed once.
    """
    found = {each.server.id: each for each in findings(tenancy.view, hosts)}
    for each in _shared_by_dedicated(tenancy):
        if hosts is not None and each.server.host not in hosts:
            continue
        other = found.get(each.server.id)
        if other is None or other.kind is Kind.UNDETERMINED:
            found[each.server.id] = each
    return sorted(found.values(), key=lambda f: (f.server.host, f.server.id))


def _shared_by_dedicated(tenancy: cloud_tenancy.Tenancy) -> Iterator[Finding]:
    view = tenancy.view
    for row in np.flatnonzero(tenancy.host_shards == tenants.MIXED_DEDICATED):
        for server in view.on(view.nodes[row]):
            tenant = tenancy.tenant(server.project)
            if tenant.dedicated:
                others = finding.listed(
                    view.project_name(each)
                    for each in tenancy.projects[row]
                    if tenancy.tenant(each) != tenant
                )
                yield Finding(
                    server,
                    Kind.DEDICATED,
                    f'its project is dedicated, and the host holds {others}',
                )


def sees_hints(cloud: state.Cloud) -> bool:
    """Return whether every instance's scheduler hints are known."""
    return all(each.hints is not None for each in cloud.servers)


class _LabelCheck:
    """Returns an instance's label if its host matches, or else a finding."""

    def __init__(self, view: cloud_view.View) -> None:
        self._view = view
        self._label = functools.cache(view.policy.instance_label)

    def __call__(self, server: state.Server) -> lattice.Label | Finding:
        view = self._view
        project = view.entry(server.project)
        try:
            label = self._label(
                project,
                tuple(server.extra_specs.items()),
                tuple(server.hints or ()),
            )
        except exception.Refused as error:
            return Finding(server, Kind.CLEARANCE, str(error))

        def refusal(label: lattice.Label) -> str | None:
            return view.host_refusal(server.host, label, server.project)

        reason = refusal(label)
        if reason and self._has_lost_ancestors(server.project):
            return Finding(server, Kind.UNDETERMINED, _DELETED)
        if server.hints is None and not isinstance(
            host := view.labels[server.host], str
        ):
            # A hint may have raised the label to anything up to the clearance.
            top = project.clearance
            nearest = label.join(
                lattice.Label(
                    min(host.level, top.level),
                    host.compartments & top.compartments,
                )
            )
            if not refusal(nearest) and (reason or refusal(top)):
                return Finding(
                    server,
                    Kind.UNDETERMINED,
                    f'a hint may have made it anything from '
                    f'{label.describe(view.policy.levels)} to '
                    f'{top.describe(view.policy.levels)}, and the host is '
                    f'{view.describe(server.host)}',
                )
        if reason is None:
            return label
        return Finding(
            server,
            Kind.LABEL,
            f'{reason}: the instance is {label.describe(view.policy.levels)}, '
            f'and the host {view.describe(server.host)}'
            if isinstance(view.labels[server.host], lattice.HostLabel)
            else reason,
        )

    def _has_lost_ancestors(self, project: str) -> bool:
        cloud, policy = self._view.cloud, self._view.policy
        return (
            bool(cloud.parents)
            and project not in cloud.projects
            and policy.may_inherit(project)
            and any(each.confines for each in policy.kinds)
        )


def _vetoed(
    view: cloud_view.View, guests: list[vetoes.Guest]
) -> Iterator[Finding]:
    for (_, server, label), reason, depends_on_batch in vetoes.find(
        view, guests
    ):
        kind = Kind.UNDETERMINED
        if depends_on_batch:
            reason += ', unless it came in a batch'
        elif (
            server.hints is None
            and label != view.entry(server.project).clearance
        ):
            reason += ', unless a hint raised its label'
        else:
            kind = Kind.TASK_FILTER
        yield Finding(server, kind, reason)
