"""Find the instances that are on hosts where they may not be."""

from collections.abc import Iterator
import dataclasses
import enum
import functools

import numpy as np

from clr_scheduler import exception
from clr_scheduler import placement
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as views
from clr_scheduler.labels import lattice
from clr_scheduler.labels import system_vector
from clr_scheduler.labels import task_filters
from clr_scheduler.placement import model

NO_HINTS = (
    'This cloud does not show scheduler hints, which takes compute '
    'microversion 2.100. Where a hint could decide, an instance is listed as '
    "undetermined. A hint above its project's present clearance goes unseen."
)


class Kind(enum.StrEnum):
    #: Its label does not match its host's.
    LABEL = 'label'
    #: Its label is unreadable, or above its project's clearance.
    CLEARANCE = 'clearance'
    TASK_FILTER = 'task-filter'
    #: It depends on hints that can't be seen.
    UNDETERMINED = 'undetermined'


@dataclasses.dataclass(frozen=True)
class Finding:
    server: state.Server
    kind: Kind
    reason: str


def findings(view: views.View) -> list[Finding]:
    judge = _Judge(view)
    found, matching = [], {}
    for place, servers in view.guests.items():
        verdicts = [judge(each) for each in servers]
        found += [each for each in verdicts if isinstance(each, Finding)]
        matching[place] = [
            (server, label)
            for server, label in zip(servers, verdicts, strict=True)
            if isinstance(label, lattice.Label)
        ]
    if view.policy.filters:
        found += _vetoed(
            view,
            [matching[n.host, n.name] * bool(n.resources) for n in view.nodes],
        )
    return sorted(found, key=lambda f: (f.server.host, f.server.id))


def sees_hints(cloud: state.Cloud) -> bool:
    return all(each.hints is not None for each in cloud.servers)


class _Judge:
    """Gives an instance's label if it matches its host, or else a finding."""

    def __init__(self, view: views.View) -> None:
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
    view: views.View, queues: list[list[tuple[state.Server, lattice.Label]]]
) -> Iterator[Finding]:
    """Admit each node's instances anew, oldest first.

    Judged against all the others, every instance on a host over a limit would
    be forbidden. This way only those are that take it over.
    """
    policy = view.policy
    capacity, used = (
        placement.fold(view.capacity),
        placement.fold(view.reserved),
    )
    untrusted, counts = np.zeros_like(used), np.zeros(len(used), dtype=int)
    for turn in range(max(map(len, queues), default=0)):
        rows = [row for row, queue in enumerate(queues) if turn < len(queue)]
        arrivals = [queues[row][turn] for row in rows]
        sizes = view.sizes([server.resources for server, _ in arrivals])
        risky = sizes * [
            [not policy.project(server.project).trusted]
            for server, _ in arrivals
        ]
        columns = columns_of(
            view,
            rows,
            counts[rows].tolist(),
            (capacity[rows], used[rows]),
            untrusted[rows] + risky,
        )
        stays = np.ones(len(rows), dtype=bool)
        for at, size in enumerate(sizes.tolist()):
            server, label = arrivals[at]
            task = policy.task(server.project, label, size)
            result = task_filters.apply(policy.filters, task, columns, [at])
            if result.vetoes:
                stays[at] = False
                sure = (
                    server.hints is not None
                    or label == policy.project(server.project).clearance
                )
                kind = Kind.TASK_FILTER if sure else Kind.UNDETERMINED
                yield Finding(server, kind, result.vetoes[at])
        used[rows] += sizes * stays[:, None]
        untrusted[rows] += risky * stays[:, None]
        counts[rows] += stays


def columns_of(
    view: views.View,
    rows: list[int],
    instances: list[int],
    usage: tuple[model.Amounts, model.Amounts],
    untrusted: model.Amounts,
) -> system_vector.Columns:
    hosts = [view.hosts[view.nodes[row].host] for row in rows]
    return system_vector.Columns(
        hosts, instances, lambda: usage, lambda: untrusted
    )
