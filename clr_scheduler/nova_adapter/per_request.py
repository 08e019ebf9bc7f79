"""Keep state for one scheduling request, and no longer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic
from typing import TypeVar
import weakref

from nova import objects

_T = TypeVar('_T')


class PerRequest(Generic[_T]):
    """Gives each RequestSpec a value of its own, which goes away with it.

    Threads share the filters and the weigher, so state can't live on them.
    The value must not refer to the RequestSpec.
    """

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make = make
        self._values: weakref.WeakKeyDictionary[objects.RequestSpec, _T] = (
            weakref.WeakKeyDictionary()
        )

    def __getitem__(self, spec: objects.RequestSpec) -> _T:
        if spec not in self._values:
            self._values[spec] = self._make()
        return self._values[spec]

    def __setitem__(self, spec: objects.RequestSpec, value: _T) -> None:
        self._values[spec] = value
