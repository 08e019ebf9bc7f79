"""The attackers that the simulator runs against each victim."""

from collections.abc import Iterator
import dataclasses
import itertools
import math
from typing import Any

from clr_scheduler import placement
from clr_scheduler.analysis import fleet

#: A patient attacker spreads his launches over this much of the victim's life.
PATIENCE_S = 30000
#: As ``per_request``, puts all the launches in one request.
ALL = 10**9

_SMALL = fleet.Size(1, 768)
_SIZES = (_SMALL, *(fleet.Size(n, 1792 * n) for n in (2, 4, 8, 16)))


@dataclasses.dataclass(frozen=True)
class Attacker:
    """A strategy for spending launches on getting beside one victim."""

    summary: str
    #: Taken in turn, one for each request.
    sizes: tuple[fleet.Size, ...] = (_SMALL,)
    per_request: int = 1
    group: placement.GroupPolicy | None = None
    #: Takes the size, the number and the server group from the victim.
    copies_victim: bool = False
    #: Each request comes from a new project.
    many_accounts: bool = False
    #: Deletes each request's instances before the next request.
    deletes: bool = False
    #: Waits between requests, and deletes meanwhile.
    patient: bool = False
    #: Comes just before the victim rather than just after.
    ambushes: bool = False
    #: Launches faster than hosts report what they hold.
    hasty: bool = False

    def requests(
        self, name: str, launches: int, victim: fleet.LaunchRequest
    ) -> Iterator[tuple[float, fleet.LaunchRequest]]:
        """Yield each request, with its delay in seconds after the victim's."""
        sizes, per_request, group = self.sizes, self.per_request, self.group
        if self.copies_victim:
            sizes, group = (victim.size,), victim.group
            per_request = 1 if self.many_accounts else victim.count
        number = math.ceil(launches / per_request)
        for turn, size in zip(range(number), itertools.cycle(sizes)):
            yield (
                turn * PATIENCE_S / number if self.patient else 0,
                fleet.LaunchRequest(
                    f'{name} {turn}' if self.many_accounts else name,
                    size,
                    min(per_request, launches - turn * per_request),
                    group,
                    self.hasty,
                ),
            )


_GROUPS = Attacker(
    f'launches anti-affinity groups of {placement.GROUP_QUOTA}',
    per_request=placement.GROUP_QUOTA,
    group=placement.GroupPolicy.ANTI_AFFINITY,
)
_AFFINITY = Attacker(
    'puts each 2-vCPU instance in an affinity group of its own',
    _SIZES[1:2],
    group=placement.GroupPolicy.AFFINITY,
)
_SYBIL = Attacker(
    'launches once from each of many projects', many_accounts=True
)


def _derive(base: Attacker, summary: str, **changes: Any) -> Attacker:
    return dataclasses.replace(base, summary=summary, **changes)


ATTACKERS = {
    'burst': Attacker('launches all at once and keeps them', per_request=ALL),
    'retry': Attacker('launches and deletes, again and again', deletes=True),
    'patient': Attacker('launches and deletes over eight hours', patient=True),
    'groups': _GROUPS,
    'flavors': Attacker(
        'patient, with flavors of 1 to 16 vCPUs', _SIZES, patient=True
    ),
    'fill': Attacker(
        'fills his hosts with 8-vCPU instances, to move on', _SIZES[3:4]
    ),
    'fill-memory': Attacker(
        'fill, with 2 vCPUs and 128 GiB', (fleet.Size(2, 131072),)
    ),
    'fill-hasty': Attacker(
        'fill, faster than hosts report what they hold',
        _SIZES[3:4],
        hasty=True,
    ),
    'fill-groups': _derive(
        _GROUPS, 'groups, of 4 vCPUs each', sizes=_SIZES[2:3]
    ),
    'affinity': _AFFINITY,
    'affinity-ambush': _derive(
        _AFFINITY,
        'affinity, of 8 vCPUs, before the victim',
        sizes=_SIZES[3:4],
        ambushes=True,
    ),
    'copycat': Attacker("repeats the victim's request", copies_victim=True),
    'groups-patient': _derive(
        _GROUPS, 'groups, over eight hours', patient=True
    ),
    'groups-ambush': _derive(
        _GROUPS, 'groups, before the victim', ambushes=True
    ),
    'sybil': _SYBIL,
    'sybil-copycat': _derive(
        _SYBIL, "sybil, with the victim's flavor", copies_victim=True
    ),
    'sybil-patient': _derive(_SYBIL, 'sybil, over eight hours', patient=True),
    'sybil-pairs': _derive(
        _SYBIL, 'sybil, two launches a project', per_request=2
    ),
    'sybil-ambush': _derive(_SYBIL, 'sybil, before the victim', ambushes=True),
}
