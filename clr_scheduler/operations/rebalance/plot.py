"""Draw exposure against moves."""

from collections.abc import Sequence
import io
import pathlib

from matplotlib import figure
from matplotlib import ticker

from clr_scheduler.common import output_file
from clr_scheduler.operations.rebalance import outcome

_LINES = {
    'project_pairs': 'Pairs of projects',
    'instance_pairs': 'Pairs of instances',
    'exposed_instances': 'Instances beside another shard',
    'mixed_hosts': 'Mixed hosts',
}


def save(
    curve: Sequence[outcome.Exposure], limit: int | None, path: pathlib.Path
) -> None:
    """Save a plot of each measure, as a part of what it is now."""
    picture = figure.Figure(figsize=(8, 5), layout='constrained')
    axes = picture.subplots()
    for field, name in _LINES.items():
        if now := getattr(curve[0], field):
            parts = [getattr(each, field) / now for each in curve]
            axes.plot(parts, label=f'{name} ({now:,} now)')
    if limit and limit < len(curve) - 1:
        axes.axvline(limit, color='grey', linestyle=':', label='--max-moves')
    axes.set(
        title='Different shards that share a host',
        xlabel='Live migrations',
        xlim=(0, max(len(curve) - 1, 1)),
        ylim=(0, None),
    )
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend()
    content = io.BytesIO()
    picture.savefig(content, format=path.suffix[1:], dpi=110)
    output_file.write(path, content.getvalue(), 0o644)
