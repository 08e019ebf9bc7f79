"""Print an audit, as tables or as JSON."""

import dataclasses

from clr_scheduler.cli import findings
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.operations import audit
from clr_scheduler.operations import conformance
from clr_scheduler.operations import report as audit_report
from clr_scheduler.operations import tenant_report
from clr_scheduler.operations.doctor import finding


def show_json(report: audit_report.Report) -> None:
    """Print the operator's report as JSON."""
    view, mixed, placement = report.view, report.mixed, report.placement
    output.show_json(
        {
            'taken': source.time_of(view.cloud),
            'hosts': len(report.rows),
            'instances': report.instances,
            'hints_visible': audit.sees_hints(view.cloud),
            'problems': report.problems,
            'notes': report.notes
            + [audit_report.MIXED_REMEDY] * bool(report.mixed_findings),
            'findings': [findings.as_json(view, f) for f in report.findings],
            'mixed_hosts': mixed and list(map(vars, mixed)),
            'shards': report.shards and list(map(vars, report.shards)),
            'placement': vars(placement)
            | {
                'strays': [
                    {
                        'server': each.server,
                        'project': each.project,
                        'host': each.host,
                        'node': each.node,
                        'created': output.utc(each.start),
                    }
                    for each in placement.strays
                ]
            },
            'probes': report.probes
            and [
                vars(each) | {'project_name': view.project_name(each.project)}
                for each in report.probes
            ],
            'exposure': list(map(vars, report.exposures)),
        }
    )


def show(report: audit_report.Report, limit: int) -> None:
    """Print the operator's report as tables."""
    view = report.view
    _show_exposure(report, limit)
    _show_probes(report, limit)
    _show_strays(report, limit)
    _show_mixed(report, limit)
    if report.findings:
        findings.show('Findings', view, report.findings, limit)
    mixed = '' if report.mixed is None else f'mixed {len(report.mixed)}, '
    output.say(
        *report.notes,
        report.placement.reason,
        f'At {source.time_of(view.cloud)}: hosts {len(report.rows)}, {mixed}'
        f'instances {report.instances}, '
        f'findings {len(report.findings) + report.mixed_findings}.',
    )


def show_json_for_tenant(report: tenant_report.TenantReport) -> None:
    """Print a tenant's report as JSON."""
    output.show_json(
        dataclasses.asdict(report) | {'taken': output.utc(report.taken)}
    )


def show_for_tenant(report: tenant_report.TenantReport, limit: int) -> None:
    """Print a tenant's report as tables."""
    counts: dict[str, object] = {
        'instances': report.instances,
        'beside_others': report.shared_instances,
        'hosts': report.hosts,
    }
    if report.mixed_hosts is not None:
        counts['mixed_hosts'] = report.mixed_hosts
    title = f'{report.project_name} at {output.utc(report.taken)}'
    output.show_record(title, counts, as_json=False)
    if report.findings:
        output.show_table(
            'Findings',
            ['Instance', 'Name', 'Kind', 'Reason'],
            map(dataclasses.astuple, report.findings),
            limit,
        )
    output.say(*report.notes)


def _show_mixed(report: audit_report.Report, limit: int) -> None:
    if not report.mixed:
        return
    output.show_table(
        'Mixed hosts',
        ['Host', 'Node', 'Shards', 'Projects'],
        (
            [
                each.host,
                each.node,
                each.shards,
                finding.listed(map(report.view.project_name, each.projects)),
            ]
            for each in report.mixed
        ),
        limit,
    )
    if report.mixed_findings:
        output.say(
            f'Mixed hosts are findings. {audit_report.MIXED_REMEDY}', ''
        )


def _show_strays(report: audit_report.Report, limit: int) -> None:
    placement, name = report.placement, report.view.project_name
    if placement.verdict is conformance.Verdict.FAIL and placement.strays:
        output.show_table(
            'Launches that went astray',
            ['Instance', 'Project', 'Host', 'Launched'],
            (
                [
                    each.server,
                    name(each.project),
                    each.host,
                    output.utc(each.start),
                ]
                for each in placement.strays
            ),
            limit,
        )


def _show_probes(report: audit_report.Report, limit: int) -> None:
    name = report.view.project_name
    if report.probes:
        output.show_table(
            'Possible probes',
            ['Project', 'ID', 'Launches', 'Signs'],
            (
                [
                    name(each.project),
                    each.project,
                    each.launches,
                    each.describe(),
                ]
                for each in report.probes
            ),
            limit,
        )
    elif report.probes is not None:
        output.say('No project looks like a probe.', '')


def _show_exposure(report: audit_report.Report, limit: int) -> None:
    view, exposures = report.view, report.exposures
    output.show_table(
        'Exposure',
        [
            'Project',
            'Instances',
            'Hosts',
            'Beside others',
            'Neighbours',
            'Nearest, and beside how many',
        ],
        (
            [
                each.name,
                each.instances,
                each.hosts,
                each.shared,
                len(each.neighbours),
                ', '.join(
                    f'{view.project_name(other)} ({count})'
                    for other, count in each.neighbours.most_common(3)
                ),
            ]
            for each in exposures
        ),
        limit,
    )
    for each in exposures if report.project else ():
        output.show_table(
            'Neighbours',
            ['Project', 'ID', 'Beside how many'],
            (
                [view.project_name(other), other, count]
                for other, count in each.neighbours.most_common()
            ),
            limit,
        )
