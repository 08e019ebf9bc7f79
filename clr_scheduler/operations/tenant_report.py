"""The part of an audit that an operator can hand to one tenant.

It holds only counts, fixed words and the tenant's own names. So no format can
show another project, a host, an aggregate or a shard.
"""

import dataclasses

from clr_scheduler.operations import audit
from clr_scheduler.operations import conformance
from clr_scheduler.operations import exposure
from clr_scheduler.operations import report as audit_report

#: An operator's reasons name hosts, aggregates, task filters and neighbours.
_REASONS = {
    audit.Kind.LABEL: "its label does not match its host's",
    audit.Kind.CLEARANCE: (
        "its label is unreadable, or above the project's clearance"
    ),
    audit.Kind.TASK_FILTER: "a rule of the operator's keeps it off its host",
    audit.Kind.DEDICATED: 'the project is dedicated, and the host is shared',
    audit.Kind.UNDETERMINED: 'it is not known whether its host is allowed',
}
_PLACEMENT = {
    conformance.Verdict.PASS: 'New instances are placed as configured.',
    conformance.Verdict.FAIL: 'New instances are not placed as configured.',
    conformance.Verdict.UNKNOWN: (
        'It could not be told whether new instances are placed as configured.'
    ),
}
_MIXED = (
    'A mixed host also holds tenants whom the scheduler would keep apart from '
    'this one. The operator can move instances to mend that.'
)
_NOT_COUNTED = 'Mixed hosts could not be counted.'
_NO_HINTS = 'Labels that were asked for by scheduler hints could not be read.'


@dataclasses.dataclass(frozen=True)
class Finding:
    """One of the tenant's instances that may not be where it is."""

    server: str
    name: str
    kind: audit.Kind
    reason: str


@dataclasses.dataclass(frozen=True)
class TenantReport:
    """The results of an audit, as one project may see them.

    It does not say which instances have neighbours: that would do a probe's
    work for it.
    """

    taken: int
    project: str
    project_name: str
    instances: int
    hosts: int
    #: Its instances that share a host with another project.
    shared_instances: int
    #: None if they are not counted.
    mixed_hosts: int | None
    placement: conformance.Verdict
    findings: list[Finding]
    #: As in the operator's report.
    problems: list[str]
    notes: list[str]


def make(own: audit_report.Report) -> TenantReport:
    """Return what a project may know of the operator's report on it."""
    project, view = own.project, own.view
    if project is None:
        raise ValueError('The report is of the whole cloud.')
    name = view.project_name(project)
    (counts,) = own.exposures or [exposure.Exposure(project, name)]
    mixed = None if own.mixed is None else len(own.mixed)
    notes = [_PLACEMENT[own.placement.verdict]]
    if mixed:
        notes.append(_MIXED)
    elif own.tenancy.lacks_key:
        notes.append(_NOT_COUNTED)
    if not audit.sees_hints(view.cloud):
        notes.append(_NO_HINTS)
    return TenantReport(
        taken=view.cloud.taken,
        project=project,
        project_name=name,
        instances=counts.instances,
        hosts=counts.hosts,
        shared_instances=counts.shared,
        mixed_hosts=mixed,
        placement=own.placement.verdict,
        findings=[
            Finding(f.server.id, f.server.name, f.kind, _REASONS[f.kind])
            # The operator's order is that of the hosts' names.
            for f in sorted(own.findings, key=lambda f: f.server.id)
        ],
        problems=own.problems,
        notes=notes,
    )
