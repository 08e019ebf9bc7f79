"""Print tables, JSON and progress.

Text is printed as it is: markup and terminal escapes in it have no effect.
"""

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Sequence
import contextlib
import itertools
import json
import sys
import time

from rich import box
from rich import console
from rich import progress as rich_progress
from rich import table

from clr_scheduler.common import text

#: Seconds between progress lines, where stderr is not a terminal.
QUIET_SECONDS = 5
_NO_WRAP = 'ID', 'Instance', 'Handle'


def show_table(
    title: str,
    columns: Iterable[str],
    rows: Iterable[Sequence[object]],
    limit: int | None = None,
) -> None:
    """Print a table of at most ``limit`` rows, and say if there are more."""
    grid = table.Table(
        # An ID that wraps can't be copied.
        *(
            table.Column(name, overflow='fold', no_wrap=name in _NO_WRAP)
            for name in columns
        ),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    rows = iter(rows)
    for row in itertools.islice(rows, limit):
        grid.add_row(*(text.printable(str(cell)) for cell in row))
    out = _terminal()
    out.print(text.printable(title), style='bold')
    out.print(grid)
    if next(rows, None):
        out.print(
            f'These are the first {limit}. --limit or --json gives more.'
        )
    out.print()


def show_record(title: str, record: dict[str, object], as_json: bool) -> None:
    """Print one record, as JSON or as a table of one row."""
    if as_json:
        show_json(record)
    else:
        names = [each.replace('_', ' ').capitalize() for each in record]
        show_table(title, names, [list(record.values())])


def utc(seconds: float) -> str:
    """Format a Unix time as ISO 8601, in UTC."""
    return time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(seconds))


def say(*paragraphs: str) -> None:
    """Print paragraphs to stdout."""
    for each in paragraphs:
        _terminal().print(text.printable(each))


def warn(line: str) -> None:
    """Print a line to stderr."""
    print(text.printable(line), file=sys.stderr)


def show_json(document: object) -> None:
    """Print a JSON document, which is indented only on a terminal."""
    # Indenting takes five times as long, and a program does not need it.
    indent = 2 if sys.stdout.isatty() else None
    print(json.dumps(document, indent=indent, allow_nan=False))


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """Show progress on stderr.

    Yield a function that takes the name of the step and the part that is done.
    """
    status = _terminal(stderr=True)
    last, is_terminal = time.monotonic(), status.is_terminal
    with rich_progress.Progress(
        console=status,
        transient=True,
        disable=not is_terminal,
        # No thread may be running when a simulation forks.
        auto_refresh=False,
    ) as bar:
        task = bar.add_task('', total=1)

        def update(what: str, part: float) -> None:
            nonlocal last
            waited = time.monotonic() - last
            if is_terminal and (waited > 0.1 or not part):
                bar.update(
                    task, completed=part, description=what, refresh=True
                )
            elif waited >= QUIET_SECONDS:
                warn(f'{what}: {part:.0%}')
            else:
                return
            last = time.monotonic()

        yield update


def _terminal(stderr: bool = False) -> console.Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return console.Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        # In a file, a row should stay on one line.
        width=1000 if piped else None,
    )
