"""An audit's findings, as the verbs show them."""

from collections.abc import Iterable

from clr_scheduler.cli import output
from clr_scheduler.cloud import audit
from clr_scheduler.cloud import view as views


def as_json(view: views.View, finding: audit.Finding) -> dict[str, str]:
    server = finding.server
    return {
        'server': server.id,
        'name': server.name,
        'project': server.project,
        'project_name': view.project_name(server.project),
        'host': server.host,
        'node': server.node,
        'kind': finding.kind,
        'reason': finding.reason,
    }


def show(
    title: str, view: views.View, found: Iterable[audit.Finding], limit: int
) -> None:
    output.show_table(
        title,
        ['Instance', 'Name', 'Project', 'Host', 'Kind', 'Reason'],
        (
            [
                each.server.id,
                each.server.name,
                view.project_name(each.server.project),
                each.server.host,
                each.kind,
                each.reason,
            ]
            for each in found
        ),
        limit,
    )
