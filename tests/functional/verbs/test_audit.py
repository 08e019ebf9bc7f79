"""``clr audit`` reads and judges what the embedded cloud's scheduler did."""

import itertools
import time

from clr_scheduler import placement
from clr_scheduler.cloud import history
from clr_scheduler.cloud import snapshot
import tests.base
from tests.functional.verbs import operator_base

SHARDS = 16
OPTIONS = {'open_hosts': SHARDS, 'spill': 'refuse', 'probation_days': 0}


def tenants(shard):
    """Yield the projects that the key puts into one shard."""
    settings = placement.Settings(
        open_hosts=SHARDS, hosts_per_project=1, secret=b'key'
    )
    for name in map('tenant{}'.format, itertools.count()):
        if placement.shard_of(placement.Tenant(name), settings) == shard:
            yield name


class AuditTest(operator_base.TestCase):
    def launch_as(self, projects):
        for project in projects:
            (server,) = self.cloud.tenant(project).launch('small')
            self.assertEqual('ACTIVE', server['status'])

    def test_the_plugin_passes_and_then_stock_nova_fails(self):
        # With spill = refuse, the verdicts do not hang on the nodes' UUIDs.
        self.start(1, slots=32, secret='key', **OPTIONS)
        self.launch_as(itertools.islice(tenants(0), 9))
        report = self.report('audit', 0)
        self.assertEqual('pass', report['placement']['verdict'])

        self.cloud.restart_scheduler('')
        # Nova's times are whole seconds.
        time.sleep(1)
        self.launch_as(next(tenants(n)) for n in range(1, 10))
        report = self.report('audit --since 1h', 1)
        self.assertEqual(['mixed_hosts', 'placement'], report['problems'])
        self.assertEqual(9, len(report['placement']['strays']))
        self.assertEqual(18, len(report['probes']))

    def test_deleted_and_moved_instances_are_read(self):
        # With a secret, the first scheduler makes no aggregate for a key.
        self.start(2, secret='key')
        self.conf.write_text(self.nova_conf())
        self.cloud.restart_scheduler('')
        hints = self.group('affinity')
        (gone,) = self.tenant.launch('small', hints=hints)
        first = self.node_of(gone)
        self.tenant.delete(gone)
        (moved,) = self.tenant.launch('small')
        source = self.node_of(moved)
        found = self.report('audit', 1)['placement']
        self.assertIn('no scheduler has made the aggregate', found['reason'])

        # It moves between the listing and the reading of the past.
        path, read = (
            self.policy.path.with_name('cloud.json'),
            history.with_recent,
        )
        self.patch(
            history,
            'with_recent',
            lambda *a: self.live_migrate(moved) and read(*a),
        )
        tests.base.clr(f'snapshot {path} --os-cloud x --since 1h')
        target = self.node_of(moved)
        cloud = snapshot.load(path)
        stays = cloud.recent.stays
        self.assertEqual(
            {
                (gone['id'], first, False, False, True),
                (moved['id'], source, False, True, True),
                (moved['id'], target, True, False, False),
            },
            {
                (s.server, s.node, s.moved_in, s.moved_out, bool(s.end))
                for s in stays
            },
        )
        self.assertLess(max(abs(s.start - cloud.taken) for s in stays), 900)
        if cloud.servers[0].hints is not None:
            self.assertEqual({'', hints['group']}, {s.group for s in stays})
