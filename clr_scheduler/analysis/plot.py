"""Draw risk against cost."""

from collections.abc import Sequence
import itertools
import pathlib

from matplotlib import figure
from matplotlib import ticker

from clr_scheduler.analysis import comparison

_PANELS = (
    ('single', False, 'One account reaches any VM'),
    ('single', True, 'Many accounts reach any VM'),
    ('complete', False, 'One account reaches all VMs'),
    ('complete', True, 'Many accounts reach all VMs'),
)


def save(results: Sequence[comparison.Result], path: pathlib.Path) -> None:
    """Save a plot with one line for each policy, through its values of λ."""
    picture = figure.Figure(figsize=(10, 7.5), layout='constrained')
    picture.suptitle(
        'The best attacker against each policy, with 95% intervals'
    )
    grid = picture.subplots(2, 2, sharex=True, sharey='row')
    lines = {}
    for axes, (goal, many, title) in zip(grid.flat, _PANELS, strict=True):
        by_policy = itertools.groupby(results, lambda each: each.policy)
        for number, (policy, alike) in enumerate(by_policy):
            points = [
                (each.cost, worst[1], each.open_hosts)
                for each in alike
                if each.cost and (worst := each.worst(goal, many))
            ]
            if not points:
                continue
            costs, risks, sizes = zip(*points, strict=True)
            lines[policy] = axes.errorbar(
                costs,
                [risk.value for risk in risks],
                [
                    [max(risk.value - risk.low, 0) for risk in risks],
                    [max(risk.high - risk.value, 0) for risk in risks],
                ],
                color=f'C{number}',
                marker='osD^v<*'[number],
                markersize=8,
                linewidth=1,
            )
            for cost, risk, size in points if len(sizes) > 1 else ():
                axes.annotate(
                    f'λ={size}',
                    (cost, risk.value),
                    xytext=(6, 4),
                    textcoords='offset points',
                    fontsize=8,
                )
        axes.set_title(title)
        axes.grid(alpha=0.3)
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    for axes in grid[:, 0]:
        axes.set_ylim(bottom=0)
    picture.supxlabel('Cost: server-time over the least possible')
    picture.legend(lines.values(), lines, loc='outside right center')
    picture.savefig(path, dpi=110)
