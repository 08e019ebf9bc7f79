"""Task filters written in CEL, which stands in for MESSIAHS's MIL."""

from collections.abc import Sequence
import functools
import json
import re
import typing
from typing import Any

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy
from clr_scheduler.labels import spelling
from clr_scheduler.labels import vectors

MAX_CHARACTERS = 2000
_REMEMBERED = 4096
_STRING = r'"(?:\\.|[^"\\])*"'
_RESULT_TYPES = ('BOOL', 'INT', 'UINT', 'DOUBLE')


class Expression:
    """A type-checked expression. Threads and forked workers can share it."""

    def __init__(self, source: str, levels: lattice.Levels) -> None:
        if len(source) > MAX_CHARACTERS:
            raise ValueError(
                f'the expression has more than {MAX_CHARACTERS} characters. '
                f'Split it into several filters.'
            )
        # An error must point into the text as it was typed.
        _compile(source)
        source = spelling.lower(source, lambda s: _compile(s).eval().value())
        self._program = _compile(source)
        if (result := self._program.return_type().name()) not in _RESULT_TYPES:
            raise ValueError(
                f'the expression gives a {result}. It must give true, false '
                f'or a number.'
            )
        _check_comparisons(source, levels)
        self.is_boolean = result == 'BOOL'
        # A word in a string counts too, which costs only time.
        words = set(re.findall(r'\w+', source))
        self._task_fields, self._host_fields = (
            [field for field in vectors.fields(vector) if field in words]
            for vector in (vectors.Task, vectors.Host)
        )
        self.reads_aggregates = 'aggregates' in words
        self._variables = [
            *(f'task.{field}' for field in self._task_fields),
            *(f'host.{field}' for field in self._host_fields),
        ]
        self._results: dict[str, object] = {}

    def __call__(
        self, task: vectors.Task, columns: vectors.Columns, rows: Sequence[int]
    ) -> list[object]:
        values = [getattr(task, field) for field in self._task_fields]
        # CEL gives a value despite missing variables only if they can't
        # matter. So "task.trusted || ..." reads no host for a trusted task.
        result = self._recall(values)
        if not isinstance(result, Exception) or not self._host_fields:
            return [result] * len(rows)
        table = [
            list(map(text.lower, columns(field)))
            if field == 'name'
            else columns(field)
            for field in self._host_fields
        ]
        return [
            self._recall(values + [column[row] for column in table])
            for row in rows
        ]

    def _recall(self, values: list[Any]) -> object:
        """Many hosts look alike, above all the empty ones."""
        if (result := self._results.get(key := repr(values))) is None:
            if len(self._results) >= _REMEMBERED:
                self._results.clear()
            data = dict(zip(self._variables, values, strict=False))
            result = self._results[key] = self._evaluate(data)
        return result

    def _evaluate(self, data: dict[str, Any]) -> object:
        try:
            value = self._program.eval(data=data).value()
        except RuntimeError as error:
            # Its traceback would keep the whole request alive.
            return error.with_traceback(None)
        # CEL returns an error as text, which Python would take for true.
        return exception.ClrError(value) if isinstance(value, str) else value


def _check_comparisons(source: str, levels: lattice.Levels) -> None:
    """Refuse what is well typed, but would never mean what it seems to."""
    if re.search(r'task\.level\s*[<>]|[<>]=?\s*task\.level', source):
        raise ValueError(
            'levels would be compared alphabetically. Use task.rank, which '
            'is 0 for the lowest level.'
        )
    for literal in _compared_with(r'task\.level', source):
        lattice.level(literal, levels)
    for literal in _compared_with(r'task\.project', source):
        if literal != (project := policy.project_id(literal)):
            raise ValueError(
                f'{text.quote(literal)} would match nothing. Write '
                f'{text.quote(project)}.'
            )


def _compared_with(field: str, source: str) -> list[str]:
    """Return the strings that ==, != or "in" sets directly against a field."""
    pattern = (
        rf'{field}\s*(?:[!=]=\s*{_STRING}|in\s*\[[^]]*\])'
        rf'|{_STRING}\s*[!=]=\s*{field}'
    )
    return [
        json.loads(quoted)
        for found in re.findall(pattern, source)
        for quoted in re.findall(_STRING, found)
    ]


def _compile(source: str) -> Any:
    try:
        return _environment().compile(source)
    except RuntimeError as error:
        raise ValueError(_explain(error)) from None


@functools.cache
def _environment() -> Any:
    # It is large, and is not built for every processor.
    try:
        from cel_expr_python import cel
    except ImportError:
        raise ValueError(
            'expressions need the package cel-expr-python. Install it, or '
            'write the filter as a plug-in.'
        ) from None

    def declare(hint: Any) -> cel.Type:
        parts = map(declare, typing.get_args(hint))
        if typing.get_origin(hint) is list:
            return cel.Type.List(*parts)
        if typing.get_origin(hint) is dict:
            return cel.Type.Map(*parts)
        return {
            bool: cel.Type.BOOL,
            int: cel.Type.INT,
            float: cel.Type.DOUBLE,
            str: cel.Type.STRING,
        }[hint]

    return cel.NewEnv(
        variables={
            f'{prefix}.{field}': declare(hint)
            for prefix, vector in (
                ('task', vectors.Task),
                ('host', vectors.Host),
            )
            for field, hint in vectors.fields(vector).items()
        }
    )


def _explain(error: RuntimeError) -> str:
    cause = str(error).splitlines()[0]
    cause = re.sub(r'^[A-Z_]+: (ERROR: <input>:)?| \[[A-Z_]+\]$', '', cause)
    if 'double' in cause and 'int' in cause:
        remedy = 'Write 1.0 for 1, or convert with double().'
    elif 'undeclared' in cause:
        remedy = (
            f'task has {", ".join(vectors.fields(vectors.Task))}; '
            f'host has {", ".join(vectors.fields(vectors.Host))}.'
        )
    else:
        remedy = 'Correct it.'
    return f'the expression is not valid CEL ({cause}). {remedy}'
