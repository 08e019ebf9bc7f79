"""The bounds of Azar et al., "Co-Location-Resistant Clouds", section 5."""

import dataclasses
import math

from clr_scheduler.analysis import odds

#: Lemma 5.2 sums 2b²/i² over i, which is below b²π²/3, and divides by twice
#: that. The paper inverts the sum, and has π²/24.
GAMMA = 3 / (2 * math.pi**2)


@dataclasses.dataclass(frozen=True)
class Bound:
    """One of the paper's upper bounds, and the condition for it to hold."""

    source: str
    #: A kind of co-location, or the cost.
    of: str
    condition: str
    #: None where the condition fails.
    value: float | None


def all_bounds(
    open_hosts: int, attack: odds.Attack, resources: int
) -> list[Bound]:
    """Return the paper's bounds on cost and on each kind of co-location."""
    return [
        Bound(
            'Theorem 5.1',
            'cost',
            f'largest_flavor is set, to at most half a host; no deletions; '
            f'd = {resources}',
            open_hosts + 2 * resources,
        ),
        _complete(open_hosts, attack),
        _fractional(
            'Theorem 5.6', 'fractional', open_hosts, attack, attack.fraction
        ),
        _fractional(
            'Corollary 5.7',
            'single',
            open_hosts,
            attack,
            1 / attack.victim_vms,
        ),
    ]


def _complete(open_hosts: int, attack: odds.Attack) -> Bound:
    t, q = attack.victim_vms, attack.attack_vms
    enough = open_hosts * math.log(t / 2)
    value = None
    if t <= open_hosts / math.e and q < enough:
        value = _with_crowding(t, GAMMA * ((enough - q) / open_hosts) ** 2)
    return Bound(
        'Theorem 5.4',
        'complete',
        f't ≤ λ/e = {open_hosts / math.e:.2f}, q < λ ln(t/2) = {enough:.2f}',
        value,
    )


def _fractional(
    source: str, of: str, open_hosts: int, attack: odds.Attack, fraction: float
) -> Bound:
    t, q = attack.victim_vms, attack.attack_vms
    enough = fraction * open_hosts
    value = None
    if q < enough:
        value = _with_crowding(
            t, fraction * t / 12 * min(enough / q - 1, 1) ** 2
        )
    limit = 'λ/t' if of == 'single' else 'δλ'
    return Bound(source, of, f'q < {limit} = {enough:.2f}', value)


def _with_crowding(victim_vms: int, exponent: float) -> float:
    """Add Lemma 5.3's chance that the victim is on few hosts."""
    return min(math.pow(2, -victim_vms / 2) + math.exp(-exponent), 1.0)
