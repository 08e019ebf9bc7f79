"""The arguments and the output of ``clr share run``."""

import argparse
from collections.abc import Callable
import contextlib
import functools
import inspect
import pathlib
from typing import Any

import numpy as np

from clr_scheduler.cli import main
from clr_scheduler.cli import output
from clr_scheduler.cli import share_deploy
from clr_scheduler.cli import share_tables
from clr_scheduler.cli import table_options
from clr_scheduler.common import exception
from clr_scheduler.tenant import share
from clr_scheduler.tenant import user_code
from clr_scheduler.tenant.share import examples
from clr_scheduler.tenant.share import inputs
from clr_scheduler.tenant.share import numbers

_EXAMPLES: dict[str, Callable[..., Any]] = {
    'sum': examples.total,
    'mean': examples.mean,
    'variance': examples.variance,
    'covariance': examples.covariance,
    'score': examples.score,
}
#: Given a table, these would mix its columns into one number.
_OF_ONE_COLUMN = examples.total, examples.mean, examples.variance
_SHOWN = 50


def add_actions(add_action: main.AddAction) -> None:
    """Add the action ``run``, and its options."""
    parser = add_action(run)
    add = parser.add_argument
    add('function', help=f'{", ".join(_EXAMPLES)}, or FILE.py:NAME')
    add(
        'file',
        metavar='FILE|TABLE',
        help='a CSV file with a header, or with --stored the name of a table',
    )
    add('--stored', action='store_true', help='the data is on the workers')
    table_options.add(
        parser,
        'one for each argument of the function, or '
        'several for one that takes a matrix',
    )
    add(
        '--model',
        type=pathlib.Path,
        metavar='FILE',
        help='for score: CSV with "column" and "weight", and perhaps a row '
        'named intercept',
    )
    add(
        '--workers',
        type=_count_or_path,
        metavar='N|FOLDER',
        help="a deployment's folder, a list, or a number of local ones "
        '(default: 3, or with --stored the folder workers). One worker '
        'computes on ciphertexts.',
    )
    share_tables.add_limits(parser, str(numbers.FRACTION_BITS))


def _count_or_path(text: str) -> int | pathlib.Path:
    if text.lstrip('-').isdigit():
        return share_deploy.count(text)
    return pathlib.Path(text)


def run(args: argparse.Namespace) -> int:
    """compute a function of a table's columns, which no worker sees"""
    function = _EXAMPLES.get(args.function.lower()) or user_code.load(
        args.function, _EXAMPLES
    )
    if args.stored and (
        isinstance(args.workers, int)
        or args.skip_missing
        or (share_tables.limits(args) and not args.model)
    ):
        raise exception.ClrError(
            'A stored table has the workers, rows and limits that it was put '
            'with. Give --workers its folder, and no --skip-missing, --bound '
            'or --fraction-bits.'
        )
    values = _inputs(args, function)
    workers = args.workers or (pathlib.Path('workers') if args.stored else 3)
    with contextlib.ExitStack() as stack:
        if isinstance(workers, int):
            output.warn(share_deploy.NO_PROTECTION)
            fleet = stack.enter_context(share.local(workers))
        else:
            fleet = share_tables.connect(workers)
        progress = stack.enter_context(output.progress())
        found = fleet.run(
            function,
            *values,
            progress=functools.partial(progress, 'Computing'),
        )
    parts = found if isinstance(found, tuple) else (found,)
    results = [np.asarray(each).tolist() for each in parts]
    if args.json:
        output.show_json(
            {
                'result': results if isinstance(found, tuple) else results[0],
                'workers': len(fleet.roster.workers),
            }
        )
    else:
        for each in results:
            _show(args.function, each)
    return main.FINE


def _show(title: str, result: Any) -> None:
    if not isinstance(result, list):
        style = '.15g' if isinstance(result, float) else ''
        output.say(f'{title}: {result:{style}}')
        return
    output.show_table(title, ['Row', 'Value'], enumerate(result[:_SHOWN], 1))
    if len(result) > _SHOWN:
        output.say(f'These are {_SHOWN} of {len(result)}. --json gives all.')


def _inputs(
    args: argparse.Namespace, function: Callable[..., Any]
) -> list[share.Input | share.Stored]:
    if function is not examples.score:
        return _columns(args, args.column, _takes_table(args, function))
    if not args.model or args.column or args.skip_missing:
        raise exception.ClrError(
            'score takes --model, which names the columns. It gives a value '
            'for every row, so it takes no --column or --skip-missing.'
        )
    weights, intercept = inputs.model(args.model, args.decimal)
    # So that no error advises --skip-missing.
    args.skip_missing = None
    limits = share_tables.limits(args)
    # The model gets more bits: a tiny weight matters beside a large value.
    limits['fraction_bits'] = min(
        limits.get('fraction_bits', numbers.FRACTION_BITS)
        + numbers.FRACTION_BITS,
        numbers.MAX_FRACTION_BITS,
    )
    return [
        *_columns(args, list(weights), as_table=True),
        share.Input(list(weights.values()), name='The model', **limits),
        share.Input(intercept, name='The intercept', **limits),
    ]


def _columns(
    args: argparse.Namespace, names: list[str], as_table: bool
) -> list[share.Input | share.Stored]:
    """Return the named columns as one matrix, or each as a vector."""
    if args.stored:
        return [
            share.Stored(args.file, each)
            for each in ([names] if as_table else names)
        ]
    if not pathlib.Path(args.file).exists():
        raise exception.ClrError(
            f'There is no file {args.file}. Check the name, or for a table on '
            f'the workers give --stored.'
        )
    columns = inputs.columns(
        pathlib.Path(args.file),
        names,
        table_options.options(args),
        output.warn,
    )
    given = [(f'Column {name}', columns[name]) for name in names]
    if as_table:
        # A matrix of few rows does not show which way its columns lie.
        for name, values in given:
            limits = share_tables.limits(args)
            numbers.secret(share.Input(values, **limits), name)
        given = [
            (
                f'A column of {args.file}',
                np.column_stack([each for _, each in given]),
            )
        ]
    return [
        share.Input(values, name=name, **share_tables.limits(args))
        for name, values in given
    ]


def _takes_table(
    args: argparse.Namespace, function: Callable[..., Any]
) -> bool:
    """Return whether the columns make one argument, rather than one each."""
    signature = inspect.signature(function)

    def accepts(count: int) -> bool:
        try:
            signature.bind(*range(count))
        except TypeError:
            return False
        return True

    if args.column and not args.model:
        if accepts(len(args.column)):
            return False
        if accepts(1) and function not in _OF_ONE_COLUMN:
            return True
    raise exception.ClrError(
        f'Give --column once for each argument of {args.function} '
        f'({", ".join(signature.parameters)}), and no --model.'
    )
