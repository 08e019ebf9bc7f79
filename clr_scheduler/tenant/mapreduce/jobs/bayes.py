"""Train multinomial naive Bayes on rows of a label and a text."""

import collections
from collections.abc import Iterable
import math
from typing import Any

from clr_scheduler.tenant.mapreduce.jobs import points
from clr_scheduler.tenant.mapreduce.jobs import schemas

SCHEMA = schemas.DOCUMENTS


def map(columns: list[list[str]]) -> Iterable[tuple[str, int]]:
    """Count each label and word. The empty word counts the documents."""
    counts: collections.Counter[str] = collections.Counter()
    for label, document in zip(*columns, strict=True):
        counts.update(f'{label}\t{word}' for word in ['', *document.split()])
    return counts.items()


def reduce(key: str, counts: list[int]) -> int:
    """Add up a key's counts."""
    return sum(counts)


def drive(run: Any, smoothing: float = 1) -> dict[str, Any]:
    """Return each label's log prior and the log chances of its words."""
    points.check_positive(smoothing=smoothing)
    labels: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for key, count in run():
        label, _, word = key.rpartition('\t')
        labels[label][word] = count
    documents = {label: words.pop('') for label, words in labels.items()}
    vocabulary = len(set().union(*labels.values()))
    model = {}
    for label, words in sorted(labels.items()):
        whole = sum(words.values()) + smoothing * max(vocabulary, 1)
        model[label] = {
            'log_prior': math.log(documents[label] / sum(documents.values())),
            'log_unseen': math.log(smoothing / whole),
            'log_words': {
                word: math.log((count + smoothing) / whole)
                for word, count in sorted(words.items())
            },
        }
    return model
