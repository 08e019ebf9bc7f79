"""Find the instances that are on hosts where they may not be."""

from collections.abc import Iterator
import dataclasses
import enum
import functools

from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.labels import lattice
from clr_scheduler.operations import vetoes

NO_HINTS = (
    'This cloud does not show scheduler hints, which takes compute '
    'microversion 2.100. Where a hint could decide, an instance is listed as '
    "undetermined. A hint above its project's present clearance goes unseen."
)
_NO_NODE = (
    'Nova or Placement has no record of its node, so task filters cannot be '
    'checked'
)


class Kind(enum.StrEnum):
    #: Its label does not match its host's.
    LABEL = 'label'
    #: Its label is unreadable, or above its project's clearance.
    CLEARANCE = 'clearance'
    TASK_FILTER = 'task-filter'
    #: It depends on something that can't be seen.
    UNDETERMINED = 'undetermined'


@dataclasses.dataclass(frozen=True)
class Finding:
    server: state.Server
    kind: Kind
    reason: str


def findings(view: cloud_view.View) -> list[Finding]:
    judge = _Judge(view)
    rows = {
        (n.host, n.name): row
        for row, n in enumerate(view.nodes)
        if n.resources
    }
    found, guests = [], []
    for place, servers in view.guests.items():
        for server in servers:
            if isinstance(verdict := judge(server), Finding):
                found.append(verdict)
            elif place in rows:
                guests.append(vetoes.Guest(rows[place], server, verdict))
            elif view.policy.filters:
                found.append(Finding(server, Kind.UNDETERMINED, _NO_NODE))
    if view.policy.filters:
        found += _vetoed(view, guests)
    return sorted(found, key=lambda f: (f.server.host, f.server.id))


def sees_hints(cloud: state.Cloud) -> bool:
    return all(each.hints is not None for each in cloud.servers)


class _Judge:
    """Gives an instance's label if it matches its host, or else a finding."""

    def __init__(self, view: cloud_view.View) -> None:
        self._view = view
        self._label = functools.cache(view.policy.instance_label)

    def __call__(self, server: state.Server) -> lattice.Label | Finding:
        view = self._view
        project = view.policy.project(server.project)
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
            and label != view.policy.project(server.project).clearance
        ):
            reason += ', unless a hint raised its label'
        else:
            kind = Kind.TASK_FILTER
        yield Finding(server, kind, reason)
