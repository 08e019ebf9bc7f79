"""Tables and JSON. No text is ever taken for markup."""

from collections.abc import Iterable
import json
import sys

from rich import box
from rich import console
from rich import table


def terminal(stderr: bool = False) -> console.Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return console.Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        # In a file, a row should stay on one line.
        width=200 if piped else None,
    )


def show_table(
    title: str, columns: Iterable[str], rows: Iterable[Iterable[str]]
) -> None:
    grid = table.Table(
        *(table.Column(name, overflow='fold') for name in columns),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for row in rows:
        grid.add_row(*row)
    out = terminal()
    out.print(title, style='bold')
    out.print(grid)
    out.print()


def show_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))
