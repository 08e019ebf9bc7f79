"""Draw the experiment: errors and overhead against the credit threshold."""

from collections.abc import Sequence
import pathlib

from matplotlib import figure
from matplotlib import ticker

from clr_scheduler.tenant.mapreduce import experiment

_ROWS = {'spoilt': 'Runs with an accepted error', 'overhead': 'Overhead'}


def save(outcomes: Sequence[experiment.Outcome], path: pathlib.Path) -> None:
    """Save a plot, with a column for each share of malicious workers."""
    picture = figure.Figure(figsize=(11, 6.5), layout='constrained')
    picture.suptitle("The poster's scheme and the default, with 95% intervals")
    grid = picture.subplots(
        2, len(experiment.MALICIOUS), sharex=True, sharey='row'
    )
    for row, (field, title) in zip(grid, _ROWS.items(), strict=True):
        row[0].set_ylabel(title)
        for axes, malicious in zip(row, experiment.MALICIOUS, strict=True):
            axes.set_title(f'{malicious:.0%} malicious')
            axes.grid(alpha=0.3)
            axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
            axes.set_xticks(range(1, 11), [*'123456789', 'default'])
            for number, rate in enumerate(experiment.RATES):
                *poster, default = (
                    getattr(each, field)
                    for each in outcomes
                    if (each.malicious, each.rate) == (malicious, rate)
                )
                for positions, points, marker in (
                    (range(1, 10), poster, 'o'),
                    ([9.8 + number / 10], [default], 'D'),
                ):
                    axes.errorbar(
                        positions,
                        [each.value for each in points],
                        [
                            [each.value - each.low for each in points],
                            [each.high - each.value for each in points],
                        ],
                        color=f'C{number}',
                        marker=marker,
                        markersize=4,
                        linewidth=1,
                        label=f'{rate:.0%}' if points is poster else None,
                    )
    grid[0, 0].legend(title='Cheating on')
    picture.supxlabel('Credit threshold N')
    picture.savefig(path, dpi=90)
