"""Tell whether the running schedulers follow the configuration.

It is a sequential likelihood-ratio test, from the newest launch backwards, on
the part of the launches that was placed with no regard to the configuration.
"""

from collections.abc import Iterable
from collections.abc import Sequence
import dataclasses
import enum

import numpy as np

from clr_scheduler.cloud import deployment as cloud_deployment
from clr_scheduler.cloud import state
from clr_scheduler.conf import options
from clr_scheduler.conf import startup
from clr_scheduler.operations import landings
from clr_scheduler.operations import tenancy as cloud_tenancy

#: The parts that are compared: what is usual under the plugin, what is still
#: tolerated for hosts that administrators name, one scheduler of two, and all.
_PARTS = np.array([0.05, 0.2, 0.5, 1])
#: The odds that a verdict needs.
_SURE = 1e6
#: A pass also needs these odds against one scheduler of two.
_NOT_HALF = 100
#: With such odds against the verdict, newer launches show a change.
_CHANGED = 1000

_TURN_ON = (
    'Check that every nova-scheduler was restarted with this nova.conf, and '
    'that none has another secret, other settings or mode = shadow.'
)


class Verdict(enum.StrEnum):
    """Whether the schedulers follow the configuration."""

    PASS = 'pass'
    FAIL = 'fail'
    UNKNOWN = 'unknown'


@dataclasses.dataclass(frozen=True)
class Judgement:
    """A verdict, and what it rests on."""

    verdict: Verdict
    #: It names no project and no host.
    reason: str
    #: How many launches were weighed.
    launches: int = 0
    #: Those of them that are not where the draw would have put them.
    strays: Sequence[state.Stay] = ()


def judge(
    tenancy: cloud_tenancy.Tenancy,
    deployment: cloud_deployment.Deployment,
    stays: Sequence[state.Stay],
    since: int,
    is_live: bool,
) -> Judgement:
    """Judge the schedulers by the launches since a time."""
    if deployment.filters is None:
        return _unknown("Give --config-file the scheduler's nova.conf.")
    if is_labels_alone(deployment):
        return _unknown(
            f'nova.conf has labels alone, and no {startup.FILTER}.'
        )
    if idle := deployment.why_idle(startup.FILTER):
        return Judgement(
            Verdict.FAIL,
            f'Placement protects no one: in nova.conf, {idle}. Change that, '
            f'and restart the schedulers.',
        )
    if tenancy.lacks_key:
        if is_live and any(each.start >= since for each in stays):
            return Judgement(
                Verdict.FAIL,
                f'The schedulers do not follow the configuration: instances '
                f'were launched, but no scheduler has made the aggregate '
                f'{options.KEY_AGGREGATE}. {_TURN_ON}',
            )
        return _unknown('That needs the key of the shards.')
    if recent := tenancy.view.cloud.recent:
        since = max(since, recent.since)
    return weigh(
        landings.recent(tenancy, stays, since, deployment.weighs_hosts)
    )


def is_labels_alone(deployment: cloud_deployment.Deployment) -> bool:
    """Return whether the operator has chosen labels without placement."""
    return deployment.lacks(startup.FILTER) and not deployment.lacks(
        startup.LABEL_FILTER
    )


def weigh(newest_first: Iterable[landings.Landing]) -> Judgement:
    """Read launches until they decide the verdict."""
    likelihoods, count = np.ones(len(_PARTS)), 0
    strays: list[state.Stay] = []
    hinted: set[Verdict] = set()
    for landing in newest_first:
        count += 1
        astray = _PARTS * (1 - landing.chance)
        likelihoods *= 1 - astray if landing.expected else astray
        likelihoods /= likelihoods.max()
        if not landing.expected:
            strays.append(landing.stay)

        usual, tolerated, half, blind = likelihoods.tolist()
        if usual >= _CHANGED * blind and usual >= half:
            hinted.add(Verdict.PASS)
        if blind >= _CHANGED * tolerated:
            hinted.add(Verdict.FAIL)
        if max(half, blind) >= _SURE * tolerated:
            verdict = Verdict.FAIL
        elif usual >= max(_SURE * blind, _NOT_HALF * half):
            verdict = Verdict.PASS
        else:
            continue
        return _decided(verdict, hinted, count, strays)
    return _unknown(
        f'There is too little evidence: {_counted(count, strays)}. Audit '
        f'again once more projects have launched instances.',
        count,
        strays,
    )


def _decided(
    verdict: Verdict,
    hinted: set[Verdict],
    count: int,
    strays: list[state.Stay],
) -> Judgement:
    counted = _counted(count, strays)
    if hinted - {verdict}:
        newest = 'do' if verdict is Verdict.FAIL else 'do not'
        return _unknown(
            f'Something has changed lately: {counted}, and the newest few '
            f'{newest} follow the configuration. Audit again after more '
            f'launches.',
            count,
            strays,
        )
    reason = (
        f'The schedulers follow the configuration: {counted}.'
        if verdict is Verdict.PASS
        else f'The schedulers do not follow the configuration: {counted}. '
        f'{_TURN_ON}'
    )
    return Judgement(verdict, reason, count, strays)


def _counted(count: int, strays: Sequence[state.Stay]) -> str:
    if not count:
        return 'no recent launch can tell'
    return (
        f'of the last {count} launches that can tell, {count - len(strays)} '
        f'landed where it sends them'
    )


def _unknown(
    why: str, count: int = 0, strays: Sequence[state.Stay] = ()
) -> Judgement:
    return Judgement(
        Verdict.UNKNOWN,
        f'It is not known whether the schedulers follow the configuration. '
        f'{why}',
        count,
        strays,
    )
