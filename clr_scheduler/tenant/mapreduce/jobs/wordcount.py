"""Count the words between white space."""

import collections
from collections.abc import Iterable

#: A file may be one long line.
BOUNDARY = rb'\s'


def map(text: str) -> Iterable[tuple[str, int]]:
    return collections.Counter(text.split()).items()


def reduce(word: str, counts: list[int]) -> int:
    return sum(counts)
