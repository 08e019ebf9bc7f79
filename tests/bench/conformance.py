"""Count the verdicts of ``clr audit`` on many histories of each kind."""

import argparse
import collections

from clr_scheduler.cli import output
from clr_scheduler.operations import conformance
from tests import histories
from tests import replays


def rows(seeds):
    for truth, kinds in (
        ('yes', histories.PLAIN | histories.HARD | histories.WEIGHED),
        ('no', histories.WRONG),
    ):
        for name, history in kinds.items():
            weighs = name in histories.WEIGHED
            verdicts = collections.Counter(
                replays.audit(
                    history(seed).cloud(), weighs_hosts=weighs
                ).placement.verdict
                for seed in seeds
            )
            yield name, truth, *(verdicts[v] for v in conformance.Verdict)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--runs', type=int, default=20)
    parser.add_argument('--seed', type=int, default=100)
    args = parser.parse_args()
    output.show_table(
        'Verdicts',
        ['History', 'Followed', *conformance.Verdict],
        rows(range(args.seed, args.seed + args.runs)),
    )


if __name__ == '__main__':
    main()
