"""Render the demo's tables, and its picture of the instances on each host."""

from collections.abc import Mapping
from collections.abc import Sequence

from rich import box
from rich import console
from rich import table
from rich import text

from clr_scheduler.demo import label_scenario
from clr_scheduler.demo import scenario as demo_scenario
from clr_scheduler.demo import scores

_BARS = '·▁▂▃▄▅▆▇█'


def introduction(scenario: demo_scenario.Scenario, source: str) -> text.Text:
    """Return the paragraphs that describe the scenario."""
    return text.Text(
        f"Nova's real API, conductor and scheduler and real Placement, with "
        f'{scenario.hosts} hosts of three sizes. The hypervisors are '
        f'simulated: no guest runs.\n\n'
        f'Other tenants launch {len(scenario.background)} instances, from '
        f'{source}. Then {scenario.rounds} victims and {scenario.rounds} '
        f'attackers take turns. A victim launches {scenario.victim_vms}, an '
        f'attacker {scenario.attack_vms}. All are established tenants, '
        f'so probation protects no one.\n'
    )


def results(outcomes: Mapping[str, demo_scenario.Outcome]) -> console.Group:
    """Return the table of each scheduler's cost and co-location."""
    grid = table.Table('scheduler', box=box.SIMPLE_HEAD)
    for heading in (
        'hosts\nrunning',
        "attacker beside any\nof the victim's VMs",
        'beside\nall of them',
    ):
        grid.add_column(heading, justify='right')
    notes = []
    for name, outcome in outcomes.items():
        score = scores.score(outcome)
        grid.add_row(
            name,
            f'{score.hosts_running} of {len(outcome.load)}',
            _percent(score.beside_any),
            _percent(score.beside_all),
        )
        if outcome.unplaced:
            notes.append(
                f'Under {name}, {outcome.unplaced} background launches found '
                f'no host.'
            )
    return console.Group(
        grid,
        f'{score.trials} trials each: every victim against every attacker. '
        f'In brackets, 95% intervals.',
        *notes,
    )


def picture(outcomes: Mapping[str, demo_scenario.Outcome]) -> text.Text:
    """Return a picture of the first victim's and attacker's hosts."""
    lines = text.Text(
        '\nWho sits where in the first trial. A column is a host, a bar its '
        'load, a digit a count of instances. ^ marks a shared host.\n'
    )
    for name, outcome in outcomes.items():
        victim, attacker = outcome.victims[0], outcome.attackers[0]
        hosts = range(len(outcome.load))
        shared = set(victim) & set(attacker)
        lines.append(f'\n{name}\n', 'bold')
        for label, style, marks in (
            ('everyone', 'dim', map(_bar, outcome.load)),
            ('victim', 'green', (_digit(victim.count(h)) for h in hosts)),
            ('attacker', 'red', (_digit(attacker.count(h)) for h in hosts)),
            ('shared', 'yellow', ('^' if h in shared else ' ' for h in hosts)),
        ):
            lines.append(f'  {label:9}')
            lines.append((''.join(marks).rstrip() or 'none') + '\n', style)
    return lines


def labels(label_results: Sequence[label_scenario.Result]) -> console.Group:
    """Return the table of the label scenario's results."""
    grid = table.Table('project', 'asks for', 'result', box=box.SIMPLE_HEAD)
    for launch in label_results:
        result = (
            text.Text(launch.host, 'green')
            if launch.host
            else text.Text(f'refused: {launch.reason}', 'red')
        )
        grid.add_row(launch.project, launch.asks, result)
    return console.Group(
        text.Text('Labels', 'bold'),
        'The vault hosts are secret, the lab hosts are in the compartment '
        'research, and the premium hosts are for the tier gold. The agency is '
        'cleared for secret, the university is in research, and the bank is '
        'in gold. The stranger is not trusted, and may hold under a tenth of '
        "a host. Only the operator's log gives the reasons.",
        grid,
    )


def _percent(rate: scores.Rate) -> str:
    return (
        f'{rate.value:.0%} '
        + f'({rate.low * 100:.0f}-{rate.high:.0%})'.rjust(9)
    )


def _bar(instances: int) -> str:
    # Each step is twice the instances of the one before.
    return _BARS[min(instances.bit_length(), len(_BARS) - 1)]


def _digit(count: int) -> str:
    return ' 123456789+'[min(count, 10)]
