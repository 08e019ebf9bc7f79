"""The attackers that the simulator runs against each victim."""

from collections.abc import Callable
from collections.abc import Iterator
import dataclasses
import functools
import itertools
import math
from typing import Any

from clr_scheduler import placement
from clr_scheduler.analysis import campaign
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import strategies

#: A patient attacker spreads his launches over this much of the victim's life.
PATIENCE_S = 30000
#: As ``per_request``, puts all the launches in one request, or as many as a
#: server group takes.
ALL = 10**9

Move = Callable[[campaign.Campaign], None]

_SIZES = strategies.SIZES


@dataclasses.dataclass(frozen=True)
class Attacker:
    """A strategy for spending launches on getting beside one victim.

    One that adapts has moves. The others follow a script.
    """

    summary: str
    #: Taken in turn, one for each request. None is ``strategies.over_half``.
    sizes: tuple[fleet.Size | None, ...] = (strategies.SMALL,)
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
    #: Has waited out probation, even if the others' accounts are new.
    aged: bool = False
    #: His moves before the victim comes, and after.
    before: Move | None = None
    after: Move | None = None
    #: Comes half an hour early, and stays while other tenants launch. That
    #: changes the cloud, so he needs a replay of his own.
    stays: bool = False
    #: Leaves failed builds on hosts' records, which changes the cloud too.
    aborts: bool = False

    @property
    def is_early(self) -> bool:
        """Whether he launches before the victim does."""
        return self.ambushes or self.before is not None

    def requests(
        self, attack: campaign.Campaign
    ) -> Iterator[tuple[float, fleet.LaunchRequest]]:
        """Yield his script: each request, and its delay after the victim's."""
        sizes, per_request, group = self.sizes, self.per_request, self.group
        if self.copies_victim:
            sizes, group = (attack.victim.size,), attack.victim.group
            per_request = 1 if self.many_accounts else attack.victim.count
        if group:
            per_request = min(per_request, attack.limits.group_quota)
        if quota := attack.limits.quota:
            per_request = min(per_request, quota.instances)
        launches = attack.left
        number = math.ceil(launches / per_request)
        for turn, size in zip(range(number), itertools.cycle(sizes)):
            yield (
                turn * PATIENCE_S / number if self.patient else 0,
                attack.request(
                    size or strategies.over_half(attack.host_size),
                    min(per_request, launches - turn * per_request),
                    group,
                    account=turn if self.many_accounts else 0,
                    hasty=self.hasty,
                ),
            )

    def prepare(self, attack: campaign.Campaign) -> None:
        """Make the moves that come before the victim."""
        if self.before:
            self.before(attack)
        elif self.ambushes:
            for _, request in self.requests(attack):
                attack.launch(request)

    def strike(self, attack: campaign.Campaign) -> None:
        """Make the moves that follow the victim at once."""
        if self.after:
            self.after(attack)
        elif not self.is_early:
            for _, request in self.requests(attack):
                # At his limits, he gives up his oldest instances and goes on.
                while attack.instances and (
                    self.deletes or attack.allowed(request) < request.count
                ):
                    attack.delete(attack.instances[0])
                attack.launch(request)


_GROUPS = Attacker(
    'launches anti-affinity groups, as large as they may be',
    per_request=ALL,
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
_HOARD = Attacker(
    'holds empty hosts with tiny instances, then adapts',
    before=strategies.hoard,
    after=strategies.sweep,
    stays=True,
)
_abort_in_turns = functools.partial(strategies.abort_builds, accounts=2)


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
    'adaptive': Attacker(
        'varies groups and flavors by whom he meets', after=strategies.sweep
    ),
    'spill-flavor': Attacker(
        "asks for just over half a host's RAM, to force spills", (None,)
    ),
    'spill-hasty': Attacker(
        'spill-flavor, faster than hosts report', (None,), hasty=True
    ),
    'spill-siege': Attacker(
        'spill-flavor, from half an hour before the victim',
        before=strategies.take_empty_hosts,
        after=strategies.force_spills,
        stays=True,
    ),
    'hoard': _HOARD,
    'hide': _derive(
        _HOARD,
        'hoard, behind resizes that he never confirms',
        before=functools.partial(strategies.hoard, hides=True),
    ),
    'hide-large': _derive(
        _HOARD,
        'holds hosts with large instances that he has resized down',
        before=strategies.hide_large,
    ),
    'fail-builds': Attacker(
        'fails his builds, to reach their alternates',
        before=strategies.fail_builds,
        after=strategies.fail_builds,
    ),
    'abort': Attacker(
        'aborts his builds, to steer himself and the victim',
        before=strategies.abort_builds,
        after=strategies.abort_builds,
        aborts=True,
    ),
    'sybil-abort': _derive(
        _SYBIL,
        'abort, from two projects, so that hosts look broken',
        before=_abort_in_turns,
        after=_abort_in_turns,
        aborts=True,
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
    'sybil-spill': _derive(
        _SYBIL, 'spill-flavor, from many projects', sizes=(None,)
    ),
    'sybil-adaptive': _derive(
        _SYBIL,
        'searches a shard with each project, and drops repeats',
        after=strategies.sweep_shards,
    ),
    'sybil-aged': _derive(
        _SYBIL,
        'sybil-ambush, from projects that waited out probation',
        ambushes=True,
        aged=True,
    ),
}
