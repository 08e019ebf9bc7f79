"""What the operator asks of a rebalance, and tells it about the hosts."""

import collections
from collections.abc import Mapping
from collections.abc import Sequence
import dataclasses
import fnmatch
import pathlib

from clr_scheduler.cloud import history
from clr_scheduler.cloud import state
from clr_scheduler.cloud import view as cloud_view
from clr_scheduler.common import exception
from clr_scheduler.common import text

#: New tenants are in shards of their own, and so need empty hosts.
KEEP_EMPTY = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scope:
    """Whom a rebalance protects, and which hosts it may move between."""

    #: The IDs of the projects to protect. If empty, all.
    projects: frozenset[str] = frozenset()
    #: The part of the working hosts that it tries to leave empty.
    keep_empty: float = KEEP_EMPTY
    #: No move enters or leaves an aggregate of one of these names.
    within: frozenset[str] = frozenset()
    #: Each host's cell.
    cells: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: Instances that are not to move, by ID, with the option that says so.
    spared: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: Hosts that are to take no instance.
    avoided: frozenset[str] = frozenset()
    #: Whether instances that a host's label forbids are moved too.
    mends_labels: bool = True

    def pools(self, view: cloud_view.View) -> list[list[state.Node]]:
        """Group the nodes by zone, cell and aggregates. No move leaves one."""
        found = collections.defaultdict(list)
        for node in view.nodes:
            names = {each.name for each in view.aggregates[node.host]}
            key = node.zone, self.cells.get(node.host), self.within & names
            found[key].append(node)
        return list(found.values())


def aggregates(
    view: cloud_view.View, patterns: Sequence[str]
) -> frozenset[str]:
    """Return the aggregates that these names or shell patterns select."""
    names, found = [each.name for each in view.cloud.aggregates], set()
    for pattern in patterns:
        matches = (
            [pattern] if pattern in names else fnmatch.filter(names, pattern)
        )
        if not matches:
            raise exception.ClrError(
                f'No aggregate has the name {text.quote(pattern)}. '
                f'"openstack aggregate list" shows them.'
            )
        found.update(matches)
    return frozenset(found)


def moved_lately(cloud: state.Cloud, seconds: int) -> frozenset[str]:
    """Return the instances that Nova has moved in the last so many seconds."""
    since = history.start(cloud, seconds)
    if not cloud.recent or cloud.recent.since > since:
        raise exception.ClrError(
            'This snapshot does not go back as far as --spare-moved. Give '
            '"clr snapshot" the same time as --since.'
        )
    return frozenset(
        each.server
        for each in cloud.recent.stays
        if each.moved_in and each.start >= since
    )


def read_cells(view: cloud_view.View, path: pathlib.Path) -> dict[str, str]:
    """Read each host's cell from nova-manage's table. No API tells it."""
    remedy = 'Save the output of "nova-manage cell_v2 list_hosts" there.'
    try:
        lines = path.read_text(errors='replace').splitlines()
    except OSError as error:
        raise exception.ClrError(
            f'Cannot read {path}: {error.strerror}. {remedy}'
        ) from None
    rows = ([each.strip() for each in line.split('|')] for line in lines)
    cells = {row[-2]: row[-3] for row in rows if len(row) >= 5}
    if missing := sorted({n.host for n in view.nodes} - cells.keys()):
        raise exception.ClrError(
            f'{path} gives no cell for the host {text.quote(missing[0])}. '
            f'{remedy}'
        )
    return cells
