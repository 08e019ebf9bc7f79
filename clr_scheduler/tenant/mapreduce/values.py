"""Encode a job's values as JSON that gives the same types back.

Lists and JSON's scalars stand for themselves. Anything else is an object with
one key, which names its type. Decoding runs no code of the sender's choosing.
"""

import collections
from collections.abc import Callable
import json
import re
from typing import Any

import numpy as np

from clr_scheduler.tenant.mapreduce import messages

SCALARS = frozenset({str, int, float, bool, type(None)})
_MAPPINGS = dict, collections.Counter, collections.OrderedDict
_FACTORIES = {e.__name__: e for e in (int, float, list, set, dict)}
_DTYPE = re.compile(r'[<>|]([biuf][1248]|U(?P<characters>\d{1,9}))')


def dumps(packed: Any) -> str:
    """Write what ``pack`` or ``plain`` returned as compact JSON."""
    return json.dumps(packed, separators=(',', ':'), allow_nan=False)


def loads(content: str | bytes) -> Any:
    """Read what ``dumps`` wrote of a packed value."""
    return json.loads(content, object_hook=_unpack, parse_constant=_refuse)


def _refuse(constant: str) -> None:
    raise ValueError(f'{constant} is not a finite number')


def pack(value: Any) -> Any:
    """Return a value in JSON's types, or raise JobError."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is list:
        if SCALARS.issuperset(map(type, value)):
            return list(value)
        return list(map(pack, value))
    if kind is tuple:
        return {'tuple': pack(list(value))}
    if kind in (set, frozenset):
        return {kind.__name__: sorted(map(pack, value), key=dumps)}
    if kind in _MAPPINGS:
        return {kind.__name__: [pack(list(value)), pack([*value.values()])]}
    if kind is collections.defaultdict:
        if (factory := value.default_factory) in _FACTORIES.values():
            return {'defaultdict': [factory.__name__, pack(dict(value))]}
    elif kind is bytes:
        return {'bytes': value.hex()}
    elif (kind is np.ndarray or isinstance(value, np.generic)) and (
        _DTYPE.fullmatch(value.dtype.str)
        and value.nbytes <= messages.MAX_RESULT_BYTES
    ):
        shape = value.shape if kind is np.ndarray else None
        return {'numpy': [value.dtype.str, shape, value.ravel().tolist()]}
    raise messages.JobError(
        f'The job gave a {kind.__name__} that cannot be passed on as it is. '
        f'Give numbers, text, bytes, lists, tuples, sets, dicts, Counters or '
        f'arrays of numbers.'
    )


def _array(dtype: str, shape: list[int] | None, items: list[Any]) -> Any:
    # A few bytes could name a type of which each item takes gigabytes.
    if not (match := _DTYPE.fullmatch(dtype)) or (
        not SCALARS.issuperset(map(type, items))
        or 4 * int(match['characters'] or 0) * len(items)
        > messages.MAX_RESULT_BYTES
    ):
        raise ValueError('not an array that pack() gives')
    array = np.array(list(items), dtype)
    return array[0] if shape is None else array.reshape(shape)


def _mapping(kind: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda body: kind(dict(zip(*body, strict=True)))


_UNPACKERS: dict[str, Callable[[Any], Any]] = {
    'tuple': tuple,
    'set': set,
    'frozenset': frozenset,
    'bytes': bytes.fromhex,
    'numpy': lambda body: _array(*body),
    'defaultdict': lambda b: collections.defaultdict(_FACTORIES[b[0]], b[1]),
    **{kind.__name__: _mapping(kind) for kind in _MAPPINGS},
}


def _unpack(tagged: dict[str, Any]) -> Any:
    ((tag, body),) = tagged.items()
    return _UNPACKERS[tag](body)


def plain(value: Any) -> Any:
    """Return a final result in JSON's own types, for people and programs."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        keys = list(map(plain, value))
        if not SCALARS.issuperset(map(type, keys)) or len(keys) > len(
            {each if isinstance(each, str) else dumps(each) for each in keys}
        ):
            raise messages.JobError(
                "The result has keys that JSON can't hold or tell apart, such "
                "as (1, 2), or 1 and '1'. Make them different texts."
            )
        return dict(zip(keys, map(plain, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=lambda e: (str(type(e)), e))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise messages.JobError(
        f'The result has a {type(value).__name__}. Give what JSON can hold.'
    )
