"""``clr plan`` promises nothing that ``clr simulate`` refutes.

If the claim holds, each trial is a hit with a chance of at most 1/S, whatever
happened before: its attacker is a new tenant, with a hash of his own. So the
binomial tail bounds the false alarms. So few trials show only a gross excess.
The sharp check is that nobody spills, since the claim is proved until then.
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
    def check(self, hosts, shape='64:256', flags=''):
        plan = promise(hosts, flags)
        names = [
            name
            for name, attacker in attackers.ATTACKERS.items()
            if not attacker.many_accounts
            # His own replay is slow, and a small fleet is his best chance.
            and not (attacker.aborts and hosts > 100)
        ]
        # A run this short reaches little more than half of its --load. A
        # victim in a group is on the most hosts, and uses up the most.
        status, out, err = base.clr(
            f'simulate --hosts {hosts}x{shape} --days 0.55 --load 0.5 '
            f'--policy sharded --open-hosts {plan["open_hosts"]} {flags} '
            f'--returning --groups 20% --victim-group anti-affinity '
            f'--attacker {" ".join(names)} --seed 1 --jobs 1 --json'
        )
        self.assertEqual(0, status, err)
        [result] = json.loads(out)['results']
        self.assertEqual(0, result['spills'])
        self.assertGreater(len(result['attackers']), len(names) / 2)
        for name, risk in result['attackers'].items():
            self.assertEqual(0, risk['spilled'], name)
            trials = risk['trials']
            hits = round(risk['single']['value'] * trials)
            self.assertGreater(
                stats.binom.sf(hits - 1, trials, plan['single']),
                base.FALSE_ALARM,
                f'{name}: {hits} of {trials}, against {plan["single"]}',
            )

    def test_30_hosts(self):
        self.assertIsNone(promise(30, ''))
        self.check(30, flags='--spill refuse')

    def test_60_hosts(self):
        self.assertIsNone(promise(60, ''))
        self.check(60, flags='--spill refuse')

    def test_400_hosts(self):
        self.check(400, shape='32:128')

    def test_2000_hosts(self):
        # Smaller hosts take fewer launches to fill.
        self.check(2000, shape='8:64')
