"""An audit as gauges, for the textfile collector of Prometheus's exporter."""

import collections
from collections.abc import Iterable
import pathlib

import prometheus_client

from clr_scheduler.common import output_file
from clr_scheduler.operations import audit
from clr_scheduler.operations import conformance
from clr_scheduler.operations import probes
from clr_scheduler.operations import report as audit_report
from clr_scheduler.operations import tenant_report

#: The kind under which mixed hosts count as findings.
MIXED_HOST = 'mixed-host'

_MEANINGS = {
    'audit_success': 'Whether the last audit saw the whole cloud.',
    'audit_timestamp_seconds': 'When the cloud was read.',
    'audit_hosts': 'Compute nodes.',
    'audit_running_hosts': 'Compute nodes that hold an instance.',
    'audit_instances': 'Instances on hosts.',
    'audit_hints_visible': 'Whether scheduler hints could be read.',
    'audit_mixed_hosts': 'Compute nodes that hold tenants to be kept apart.',
    'audit_findings': 'Instances and hosts that are listed.',
    'audit_placement': 'Whether the schedulers follow the configuration.',
    'audit_probes': 'Projects that look like probes.',
    'project_instances': "The project's instances.",
    'project_shared_instances': 'Those on a host with another project.',
    'project_neighbours': 'Projects that share a host with it.',
    'project_most_reached_instances': 'The most that one neighbour is beside.',
}


def save(path: pathlib.Path, report: audit_report.Report) -> None:
    """Write an audit's gauges."""
    cloud, gauges = report.view.cloud, _Gauges()
    gauges.set_audit(
        success=1,
        timestamp_seconds=cloud.taken,
        hosts=len(report.rows),
        running_hosts=report.running,
        instances=report.instances,
        hints_visible=audit.sees_hints(cloud),
        mixed_hosts=None if report.mixed is None else len(report.mixed),
    )
    gauges.set_results(
        (each.kind for each in report.findings),
        None if report.mixed is None else report.mixed_findings,
        report.placement.verdict,
    )
    if report.probes is not None:
        signs = (sign for each in report.probes for sign in each.signs)
        gauges.count('audit_probes', 'sign', probes.Sign, signs)
    for each in report.exposures:
        gauges.set_project(
            each.project,
            each.name,
            instances=each.instances,
            shared_instances=each.shared,
            neighbours=len(each.neighbours),
            most_reached_instances=max(each.neighbours.values(), default=0),
        )
    gauges.write(path)


def save_for_tenant(
    path: pathlib.Path, report: tenant_report.TenantReport
) -> None:
    """Write the gauges that one tenant may see."""
    gauges = _Gauges()
    gauges.set_audit(
        success=1,
        timestamp_seconds=report.taken,
        hosts=report.hosts,
        instances=report.instances,
        mixed_hosts=report.mixed_hosts,
    )
    gauges.set_results(
        (each.kind for each in report.findings),
        report.mixed_hosts if 'mixed_hosts' in report.problems else None,
        report.placement,
    )
    gauges.set_project(
        report.project,
        report.project_name,
        instances=report.instances,
        shared_instances=report.shared_instances,
    )
    gauges.write(path)


def save_failure(path: pathlib.Path) -> None:
    """Write that the audit failed, in place of the last good one's gauges."""
    gauges = _Gauges()
    gauges.set_audit(success=0)
    gauges.write(path)


class _Gauges:
    def __init__(self) -> None:
        self._registry = prometheus_client.CollectorRegistry()
        self._gauges: dict[str, prometheus_client.Gauge] = {}

    def set_audit(self, **values: float | None) -> None:
        for name, value in values.items():
            if value is not None:
                self._set(f'audit_{name}', value)

    def set_project(self, project: str, name: str, **values: float) -> None:
        for gauge, value in values.items():
            self._set(f'project_{gauge}', value, project=project, name=name)

    def set_results(
        self,
        kinds: Iterable[audit.Kind],
        mixed: int | None,
        verdict: conformance.Verdict,
    ) -> None:
        self.count('audit_findings', 'kind', audit.Kind, kinds)
        if mixed is not None:
            self._set('audit_findings', mixed, kind=MIXED_HOST)
        self.count(
            'audit_placement', 'verdict', conformance.Verdict, [verdict]
        )

    def count(
        self,
        gauge: str,
        label: str,
        values: Iterable[str],
        seen: Iterable[str],
    ) -> None:
        """Set a gauge for each value of a label to how often it is seen."""
        counts = collections.Counter(seen)
        for each in values:
            self._set(gauge, counts[each], **{label: each})

    def write(self, path: pathlib.Path) -> None:
        # The exporter runs as another user.
        content = prometheus_client.generate_latest(self._registry)
        output_file.write(path, content, mode=0o644)

    def _set(self, gauge: str, value: float, /, **labels: str) -> None:
        if gauge not in self._gauges:
            self._gauges[gauge] = prometheus_client.Gauge(
                f'clr_{gauge}',
                _MEANINGS[gauge],
                labels,
                registry=self._registry,
            )
        made = self._gauges[gauge]
        (made.labels(**labels) if labels else made).set(value)
