"""``clr plan`` promises nothing that ``clr simulate`` refutes.

If the claim holds, each trial is a hit with a chance of at most 1/S, whatever
happened before: its attacker is a new tenant, with a hash of his own. So the
binomial tail bounds the false alarms, for each attacker and for all together.
"""

import itertools
import json

from scipy import stats

from clr_scheduler.analysis import attackers
from tests import base


def promise(hosts, flags):
    """Return the plan for the lowest risk that ``clr plan`` says it meets."""
    best = None
    for shards in itertools.count(2):
        status, out, _ = base.clr(
            f'plan --hosts {hosts} --risk 1/{shards} --json {flags}'
        )
        if status:
            return best
        best = json.loads(out)


class PromiseTest(base.TestCase):
    def check(self, hosts, days, shape='64:256', flags=''):
        plan = promise(hosts, flags)
        names = [
            name
            for name, attacker in attackers.ATTACKERS.items()
            if not attacker.many_accounts
        ]
        # A victim in a group is on the most hosts, and uses up the most.
        status, out, err = base.clr(
            f'simulate --hosts {hosts}x{shape} --days {days} --policy sharded '
            f'--open-hosts {plan["open_hosts"]} --victim-group anti-affinity '
            f'--attacker {" ".join(names)} --seed 1 --jobs 1 --json {flags}'
        )
        self.assertEqual(0, status, err)
        [result] = json.loads(out)['results']
        counts = {
            name: (round(r['single']['value'] * r['trials']), r['trials'])
            for name, r in result['attackers'].items()
        }
        counts['all'] = tuple(map(sum, zip(*counts.values(), strict=True)))
        self.assertGreater(counts['all'][1], 100, 'Too few trials to tell.')
        for name, (hits, trials) in counts.items():
            self.assertGreater(
                stats.binom.sf(hits - 1, trials, plan['single']),
                base.FALSE_ALARM,
                f'{name}: {hits} of {trials}, against {plan["single"]}',
            )

    def test_30_hosts(self):
        self.assertIsNone(promise(30, ''))

    def test_60_hosts(self):
        self.check(60, days=0.7)

    def test_400_hosts(self):
        self.check(400, days=0.7)

    def test_2000_hosts(self):
        # Smaller hosts take fewer launches to fill.
        self.check(2000, days=0.6, shape='16:128')
