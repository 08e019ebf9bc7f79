"""``clr audit``: judge labels and placement, and find who is probing."""

import argparse

from clr_scheduler.cli import arguments
from clr_scheduler.cli import audit_tables
from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import source
from clr_scheduler.cloud import history
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.operations import metrics
from clr_scheduler.operations import page
from clr_scheduler.operations import report as audit_report
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.operations import tenant_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the verb's options."""
    source.add_cloud(parser)
    source.add_settings(parser)
    source.add_limit(parser)
    add = parser.add_argument
    add(
        '--since',
        type=arguments.duration,
        metavar='TIME',
        help='list possible probes of so long, such as 24h or 7d, and judge '
        'the schedulers by no older launch',
    )
    add('--project', help='show only this one, its hosts and its neighbours')
    add(
        '--for-tenant',
        action='store_true',
        help='with --project: leave out all that its owner may not know',
    )
    add('--html', type=arguments.new_file, metavar='FILE', help='write a page')
    add(
        '--prometheus',
        type=arguments.new_file,
        metavar='FILE',
        help='write gauges for a textfile collector',
    )


def run(args: argparse.Namespace) -> int:
    """Audit the cloud, and return the exit status."""
    try:
        if args.for_tenant and args.project is None:
            raise exception.ClrError(
                "--for-tenant needs a project. Give --project the tenant's."
            )
        report = _audit(args)
        if args.project is not None:
            report = report.of_project(report.view.project(args.project))
    except Exception:
        if args.prometheus:
            metrics.save_failure(args.prometheus)
        raise
    if args.for_tenant:
        _tell_tenant(tenant_report.make(report), args)
    else:
        _tell_operator(report, args)
    return main.FINDINGS if report.problems else main.FINE


def _audit(args: argparse.Namespace) -> audit_report.Report:
    deployment = source.deployment(args)
    if args.snapshot:
        tenancy = source.tenancy(args, deployment)
        return audit_report.make(tenancy, deployment, args.since)
    api, listed = source.connect(args), history.Listed()
    tenancy = source.read_tenancy(api, deployment, watcher=listed.add)
    with output.progress() as tell:
        cloud = history.with_recent(
            api, tenancy.view.cloud, listed, args.since, tell
        )
    tenancy = cloud_tenancy.Tenancy(
        cloud_view.View(cloud, deployment.policy), tenancy.settings
    )
    return audit_report.make(tenancy, deployment, args.since, is_live=True)


def _tell_operator(
    report: audit_report.Report, args: argparse.Namespace
) -> None:
    if args.prometheus:
        metrics.save(args.prometheus, report)
    if args.html:
        page.save(args.html, report)
    if args.json:
        audit_tables.show_json(report)
    else:
        audit_tables.show(report, args.limit)


def _tell_tenant(
    report: tenant_report.TenantReport, args: argparse.Namespace
) -> None:
    if args.prometheus:
        metrics.save_for_tenant(args.prometheus, report)
    if args.html:
        page.save_for_tenant(args.html, report)
    if args.json:
        audit_tables.show_json_for_tenant(report)
    else:
        audit_tables.show_for_tenant(report, args.limit)
