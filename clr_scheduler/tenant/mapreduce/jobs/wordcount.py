"""Count the words between white space."""

import collections
from collections.abc import Iterable

#: A file may be one long line.
BOUNDARY = rb'\s'


def map(text: str) -> Iterable[tuple[str, int]]:
    """Count the words in a block."""
    return collections.Counter(text.split()).items()


def reduce(word: str, counts: list[int]) -> int:
    """Add up a word's counts."""
    return sum(counts)
