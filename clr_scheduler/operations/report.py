"""Put together all that ``clr audit`` reports."""

import collections
import dataclasses
import functools

from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import history
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.conf import startup
from clr_scheduler.operations import audit
from clr_scheduler.operations import conformance
from clr_scheduler.operations import exposure
from clr_scheduler.operations import probes as cloud_probes
from clr_scheduler.operations import tenancy as cloud_tenancy
from clr_scheduler.placement import tenants

MIXED_REMEDY = 'Run "clr rebalance" to plan the moves that part their shards.'
_NO_DELETED = (
    'This snapshot holds no deleted or moved instances. So short lives go '
    'unseen, and a spill may be misjudged if room has been freed since. Make '
    'a new one with "clr snapshot".'
)
_SHORT_HISTORY = (
    'This snapshot holds less history than --since asks for, so short lives '
    'may go unseen. Give "clr snapshot" the same --since.'
)


@dataclasses.dataclass
class Shard:
    """One shard's part of the cloud."""

    number: int
    on_probation: bool
    #: The nodes that hold it alone.
    hosts: int = 0
    #: The mixed nodes that it is on.
    mixed_hosts: int = 0
    projects: int = 0
    instances: int = 0


@dataclasses.dataclass(frozen=True)
class Report:
    """The results of an audit, of the whole cloud or of one project."""

    tenancy: cloud_tenancy.Tenancy
    #: The rows of the nodes that it is about.
    rows: list[int]
    findings: list[audit.Finding]
    exposures: list[exposure.Exposure]
    #: These two are None without shards, or without their key.
    mixed: list[cloud_tenancy.MixedHost] | None
    shards: list[Shard] | None
    #: Whether the operator means to keep shards apart.
    wants_shards: bool
    placement: conformance.Judgement
    #: None if they were not asked for.
    probes: list[cloud_probes.Activity] | None
    notes: list[str]
    project: str | None = None

    @property
    def view(self) -> cloud_view.View:
        """The whole cloud, whatever the report is about."""
        return self.tenancy.view

    @property
    def nodes(self) -> list[state.Node]:
        """The nodes that it is about."""
        return [self.view.nodes[row] for row in self.rows]

    @functools.cached_property
    def running(self) -> int:
        """How many of those hold an instance."""
        return sum(bool(self.view.on(node)) for node in self.nodes)

    @functools.cached_property
    def instances(self) -> int:
        """How many instances it is about."""
        return sum(each.instances for each in self.exposures)

    @property
    def mixed_findings(self) -> int:
        """How many mixed hosts count against the cloud."""
        return len(self.mixed or ()) if self.wants_shards else 0

    @property
    def problems(self) -> list[str]:
        """The parts that fail the audit, by their keys in its JSON."""
        failed = {
            'findings': self.findings,
            'mixed_hosts': self.mixed_findings,
            'placement': self.placement.verdict is conformance.Verdict.FAIL,
        }
        return [name for name, has_failed in failed.items() if has_failed]

    def of_project(self, project: str) -> 'Report':
        """Return the part that concerns one project, and its neighbours."""
        tenancy, mixed, shards = self.tenancy, self.mixed, self.shards
        strays = [s for s in self.placement.strays if s.project == project]
        return dataclasses.replace(
            self,
            project=project,
            rows=[r for r in self.rows if project in tenancy.projects[r]],
            findings=[f for f in self.findings if f.server.project == project],
            exposures=[e for e in self.exposures if e.project == project],
            mixed=mixed and [m for m in mixed if project in m.projects],
            shards=shards
            and [s for s in shards if s.number == tenancy.shard(project)],
            placement=dataclasses.replace(self.placement, strays=strays),
            probes=self.probes
            and [p for p in self.probes if p.project == project],
        )


def make(
    tenancy: cloud_tenancy.Tenancy,
    deployment: cloud_deployment.Deployment,
    seconds: int | None = None,
    is_live: bool = False,
) -> Report:
    """Audit a cloud. With ``seconds``, look for probes so far back."""
    view, found = tenancy.view, audit.all_findings(tenancy)
    since, stays = (
        history.start(view.cloud, seconds),
        history.stays(view.cloud),
    )
    mixed = tenancy.mixed_hosts()
    judgement = conformance.judge(tenancy, deployment, stays, since, is_live)
    notes = _notes(tenancy, deployment, found)
    if not view.cloud.recent:
        notes += [_NO_DELETED] if seconds or judgement.strays else []
    elif seconds and view.cloud.recent.since > since:
        notes.append(_SHORT_HISTORY)
    return Report(
        tenancy=tenancy,
        rows=list(range(len(view.nodes))),
        findings=found,
        exposures=exposure.by_project(view),
        mixed=mixed,
        shards=None if mixed is None else _shards(tenancy),
        wants_shards=not conformance.is_labels_alone(deployment),
        placement=judgement,
        probes=cloud_probes.find(tenancy, stays, since) if seconds else None,
        notes=notes,
    )


def _notes(
    tenancy: cloud_tenancy.Tenancy,
    deployment: cloud_deployment.Deployment,
    found: list[audit.Finding],
) -> list[str]:
    notes = list(deployment.notes)
    if not audit.sees_hints(tenancy.view.cloud):
        notes.append(audit.NO_HINTS)
    filters = {
        startup.FILTER
        if each.kind is audit.Kind.DEDICATED
        else startup.LABEL_FILTER
        for each in found
    }
    notes += (
        f'{idle}, so more may follow.'
        for name in sorted(filters)
        if (idle := deployment.why_idle(name))
    )
    if not tenancy.lacks_key:
        return notes + tenancy.notes()
    return [
        *notes,
        f'{cloud_tenancy.NO_KEY} So mixed hosts and spills are not counted, '
        f'and where instances landed is not judged.',
    ]


def _shards(tenancy: cloud_tenancy.Tenancy) -> list[Shard]:
    """Return the shards that hold a node, but for dedicated projects."""
    found: dict[int, Shard] = {}
    instances = collections.Counter(
        each.project for each in tenancy.view.cloud.servers
    )
    for project, count in instances.items():
        if (number := tenancy.shard(project)) < tenants.FIRST_DEDICATED:
            is_new = number >= tenancy.settings.shards
            shard = found.setdefault(number, Shard(number, is_new))
            shard.projects += 1
            shard.instances += count
    for projects, held in zip(
        tenancy.projects, tenancy.host_shards.tolist(), strict=True
    ):
        if held in found:
            found[held].hosts += 1
        elif held <= tenants.MIXED:
            for number in found.keys() & map(tenancy.shard, projects):
                found[number].mixed_hosts += 1
    return [found[number] for number in sorted(found)]
