"""An audit as gauges, for the textfile collector of Prometheus's exporter."""

import collections
import pathlib

import prometheus_client

from clr_scheduler.common import output_file
from clr_scheduler.operations import audit
from clr_scheduler.operations import report as audit_report

_SUCCESS = 'audit_success', 'Whether the last audit saw the whole cloud.'


def save(path: pathlib.Path, report: audit_report.Report) -> None:
    """Write an audit's gauges."""
    view = report.view
    gauges = _Gauges()
    gauges.add(*_SUCCESS).set(1)
    for name, meaning, value in (
        ('timestamp_seconds', 'When the cloud was read.', view.cloud.taken),
        ('hosts', 'Compute nodes.', len(view.nodes)),
        (
            'running_hosts',
            'Compute nodes that hold an instance.',
            sum(bool(view.on(node)) for node in view.nodes),
        ),
        ('instances', 'Instances on hosts.', len(view.cloud.servers)),
        (
            'hints_visible',
            'Whether scheduler hints could be read.',
            audit.sees_hints(view.cloud),
        ),
    ):
        gauges.add(f'audit_{name}', meaning).set(value)
    if report.mixed is not None:
        gauges.add(
            'audit_mixed_hosts', 'Compute nodes that hold several shards.'
        ).set(len(report.mixed))
    kinds = collections.Counter(each.kind for each in report.findings)
    gauge = gauges.add('audit_findings', 'Instances that are listed.', 'kind')
    for kind in audit.Kind:
        gauge.labels(kind.value).set(kinds[kind])

    per_project = [
        gauges.add(f'project_{name}', meaning, 'project', 'name')
        for name, meaning in (
            ('instances', "The project's instances."),
            (
                'shared_instances',
                'Those that share a host with another project.',
            ),
            ('neighbours', 'Projects that share a host with it.'),
            (
                'most_reached_instances',
                'The most that one neighbour is beside.',
            ),
        )
    ]
    for each in report.exposures:
        most = max(each.neighbours.values(), default=0)
        values = each.instances, each.shared, len(each.neighbours), most
        for gauge, value in zip(per_project, values, strict=True):
            gauge.labels(each.project, each.name).set(value)
    gauges.write(path)


def save_failure(path: pathlib.Path) -> None:
    """Write that the audit failed, in place of the last good one's gauges."""
    gauges = _Gauges()
    gauges.add(*_SUCCESS).set(0)
    gauges.write(path)


class _Gauges:
    def __init__(self) -> None:
        self._registry = prometheus_client.CollectorRegistry()

    def add(
        self, name: str, meaning: str, *labels: str
    ) -> prometheus_client.Gauge:
        return prometheus_client.Gauge(
            f'clr_{name}', meaning, labels, registry=self._registry
        )

    def write(self, path: pathlib.Path) -> None:
        # The exporter runs as another user.
        content = prometheus_client.generate_latest(self._registry)
        output_file.write(path, content, mode=0o644)
