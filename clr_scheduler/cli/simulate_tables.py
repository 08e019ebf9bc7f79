"""Print the results of ``clr simulate`` as tables."""

from collections.abc import Mapping
from collections.abc import Sequence
import textwrap

from clr_scheduler.analysis import comparison
from clr_scheduler.cli import output

_GOALS = 'single', 'fractional', 'complete'


def show(
    setting: Mapping[str, float], results: Sequence[comparison.Result]
) -> None:
    """Print a table for each policy, then a summary and notes."""
    for result in results if setting['attackers'] else ():
        output.show_table(
            f'{_name(result)}: co-location in %, with 95% intervals',
            ['Attacker', 'Trials', *map(str.capitalize, _GOALS), 'Spilled'],
            (
                [name, str(risk.trials)]
                + [_percent(getattr(risk, goal)) for goal in _GOALS]
                + [_share(risk.spilled)]
                for name, risk in result.attackers.items()
            ),
        )
    output.show_table(
        'What tenants are refused, and what fails, in %',
        [
            'Policy',
            'Launches\nrefused',
            'Moves, resizes\nrefused',
            'New members\nrefused',
            'Builds\nthat fail',
        ],
        (
            [
                _name(result),
                _small_share(result.refused),
                _small_share(result.moves_refused),
                _small_share(result.members_refused),
                _small_share(result.failed_builds),
            ]
            for result in results
        ),
    )
    output.show_table(
        'What tenants get',
        [
            'Policy',
            'Launches\nthat spill,\n%',
            "Victim's VMs\non its busiest\nhost, %",
            "Affinity groups\nthat can't\ngrow, %",
            'vCPUs a core\non the busiest\nhosts',
        ],
        (
            [
                _name(result),
                _small_share(result.spills),
                _share(result.busiest_host_share),
                _share(result.stuck_groups),
                _number(result.vcpus_per_core),
            ]
            for result in results
        ),
    )
    output.show_table(
        'The best attacker against each policy, in %',
        [
            'Policy',
            'Cost',
            'One account:\nsingle',
            '\ncomplete',
            'Many accounts:\nsingle',
            '\ncomplete',
        ],
        (
            [_name(result), _number(result.cost)]
            + [
                _percent(worst[1])
                if (worst := result.worst(goal, many))
                else ''
                for many in (False, True)
                for goal in ('single', 'complete')
            ]
            for result in results
        ),
    )
    notes = [
        '{launches} launches over {days:.1f} days on {hosts} hosts. Cost is '
        'server-time over the least possible. Each attacker spends '
        '{attack_vms} launches to get beside one (single), {fraction:.0%} '
        "(fractional) or all (complete) of a victim's {victim_vms} "
        'VMs, and holds at most {attack_share:.0%} of the fleet. Spilled '
        'counts the trials in which he or the victim spilled.'.format(
            **setting
        )
    ]
    if (refused := max(result.refused for result in results)) > 0:
        notes.append(
            f'Up to {100 * refused:.3g}% of the launches found no room. Add '
            f'--hosts, or replay a --part of the tenants.'
        )
    notes += [
        f'Under {_name(each)}, {each.victims_refused:.0%} of the victims '
        f'found no room.'
        for each in results
        if each.victims_refused
    ]
    if any(len(each.attackers) < setting['attackers'] for each in results):
        notes.append(
            'An attacker is left out if he or the victim never found room, if '
            'his flavor is over his limits, or '
            'if the workload ended before any of his attacks did.'
        )
    print('\n'.join(textwrap.fill(note, 79) for note in notes))


def _name(result: comparison.Result) -> str:
    size = f' λ={result.open_hosts}' if result.open_hosts else ''
    return result.policy + size


def _share(value: float | None) -> str:
    return '' if value is None else f'{100 * value:3.0f}'


def _small_share(value: float | None) -> str:
    return '' if value is None else f'{100 * value:.3g}'


def _number(value: float | None) -> str:
    return '' if value is None else f'{value:.2f}'


def _percent(estimate: comparison.Estimate) -> str:
    return (
        f'{100 * estimate.value:3.0f} '
        f'({100 * estimate.low:.0f}-{100 * estimate.high:.0f})'
    )
