"""Put together all that ``clr audit`` reports."""

import dataclasses

from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.conf import startup
from clr_scheduler.operations import audit
from clr_scheduler.operations import exposure
from clr_scheduler.operations import tenancy as cloud_tenancy


@dataclasses.dataclass(frozen=True)
class Report:
    """The results of an audit."""

    view: cloud_view.View
    findings: list[audit.Finding]
    exposures: list[exposure.Exposure]
    #: None without shards, or without their key.
    mixed: list[cloud_tenancy.MixedHost] | None
    notes: list[str]

    def of_project(self, typed: str) -> 'Report':
        """Return the part that concerns one project, given by name or ID."""
        project = self.view.project(typed)
        return dataclasses.replace(
            self,
            findings=[f for f in self.findings if f.server.project == project],
            exposures=[e for e in self.exposures if e.project == project],
            mixed=None
            if self.mixed is None
            else [each for each in self.mixed if project in each.projects],
        )


def make(
    tenancy: cloud_tenancy.Tenancy, deployment: cloud_deployment.Deployment
) -> Report:
    """Audit a cloud."""
    view, found = tenancy.view, audit.all_findings(tenancy)
    notes = list(deployment.notes)
    if not audit.sees_hints(view.cloud):
        notes.append(audit.NO_HINTS)
    filters = {
        startup.FILTER
        if each.kind is audit.Kind.DEDICATED
        else startup.LABEL_FILTER
        for each in found
    }
    notes += (
        f'{why}, so more may follow.'
        for name in sorted(filters)
        if (why := deployment.why_idle(name))
    )
    if tenancy.lacks_key:
        notes.append(f'{cloud_tenancy.NO_KEY} So mixed hosts are not counted.')
    else:
        notes += tenancy.notes()
    return Report(
        view, found, exposure.by_project(view), tenancy.mixed_hosts(), notes
    )
