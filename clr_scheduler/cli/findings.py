"""An audit's findings, as the verbs show them."""

from collections.abc import Iterable

from clr_scheduler.cli import output
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.operations import audit


def as_json(view: cloud_view.View, finding: audit.Finding) -> dict[str, str]:
    """Return a finding as a JSON object."""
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
    title: str,
    view: cloud_view.View,
    found: Iterable[audit.Finding],
    limit: int,
) -> None:
    """Print findings as a table."""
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
