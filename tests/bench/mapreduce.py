"""The CPU time of a word count with honest workers, checked and unchecked."""

import argparse
import json
import os
import pathlib
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

from clr_scheduler.cli import output

#: Runs the command as its own process, and tells that process's peak.
MASTER = """
import resource, sys
from clr_scheduler.cli import main
main.main(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def write_text(path, size):
    """Words from a vocabulary of 200,000, by Zipf's law."""
    rng = np.random.default_rng(0)
    letters = np.array(list('abcdefghijklmnopqrstuvwxyz'))
    words = np.array(
        [
            ''.join(rng.choice(letters, rng.integers(2, 10)))
            for _ in range(200_000)
        ],
        object,
    )
    chances = 1 / np.arange(1, len(words) + 1)
    with path.open('w') as file:
        while file.tell() < size:
            drawn = rng.choice(words, 10**5, p=chances / chances.sum())
            file.write(' '.join(drawn) + '\n')


def count(path, scheme):
    result = path.with_name(scheme)
    words = 'mapreduce', 'run', 'wordcount', path, '--scheme', scheme
    # As for a job that is too large to verify wholly.
    words += '--verify-seconds', '0'
    before, start = (
        resource.getrusage(resource.RUSAGE_CHILDREN),
        time.monotonic(),
    )
    report, peak = subprocess.check_output(
        [sys.executable, '-c', MASTER, *words, '--output', result, '--json'],
        env=os.environ | {'XDG_CACHE_HOME': str(path.parent)},
    ).splitlines()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return result.read_bytes(), {
        'MB': path.stat().st_size // 10**6,
        'scheme': scheme,
        'CPU s': round(sum(after[:2]) - sum(before[:2]), 1),
        'wall s': round(time.monotonic() - start, 1),
        'overhead in runs': json.loads(report)['cost']['overhead'],
        "master's MB": int(peak) // 1024,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--json', action='store_true')
    parser.add_argument(
        '--megabytes', type=int, nargs='+', default=[100, 1000]
    )
    args, rows = parser.parse_args(), []
    for size in args.megabytes:
        with tempfile.TemporaryDirectory() as folder:
            write_text(path := pathlib.Path(folder, 'text'), size * 10**6)
            (one, plain), (other, checked) = (
                count(path, each) for each in ('unchecked', 'default')
            )
        assert one == other
        for each in plain, checked:
            rows.append(
                each | {'CPU ratio': round(each['CPU s'] / plain['CPU s'], 2)}
            )
    if args.json:
        output.show_json(rows)
    else:
        output.show_table(
            'Word count', rows[0], [list(r.values()) for r in rows]
        )


if __name__ == '__main__':
    main()
