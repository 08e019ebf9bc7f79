"""Long runs of ``clr rebalance --apply``, on a Nova that fails to order.

The functional tests have a real one, but too few hosts for these.
"""

import itertools

from msgspec.structs import replace

from clr_scheduler.cli import source
from clr_scheduler.cloud import api as cloud_api
from clr_scheduler.cloud import instances
from clr_scheduler.operations import mover
from clr_scheduler.operations import tenancy
from tests import states
from tests.unit.operations import operator_base
from tests.unit.operations import replay


class Nova:
    """Answers the mover's calls. A move ends at once, unless it ``fails``."""

    def __init__(self, cloud):
        self.cloud, self.asked = cloud, []
        self.fails = lambda server, to: False

    def server(self, uuid):
        return next(each for each in self.cloud.servers if each.id == uuid)

    def show(self, uuid):
        server = self.server(uuid)
        return {
            'status': server.status,
            'OS-EXT-SRV-ATTR:host': server.host,
            'OS-EXT-STS:task_state': server.task,
        }

    def listing(self, *_, **__):
        return []

    def compute(self, path, body=None, **_):
        if body:
            server, to = (
                self.server(path.split('/')[1]),
                body['os-migrateLive']['host'],
            )
            self.asked.append(server.id)
            if not self.fails(server, to):
                move = {'server': server.id, 'to': to}
                self.cloud = states.moved(self.cloud, [move])
        return {'migrations': [], 'instanceActions': []}


class MoverTest(operator_base.TestCase):
    def setUp(self):
        super().setUp()
        nova = self.nova = Nova(states.spread(16, 0.3))
        self.given(nova.cloud, secret=replay.KEY, open_hosts=8)
        self.first = self.report('rebalance')['moves'][0]
        self.patch(mover, 'POLL_SECONDS', 0)
        self.patch(source, 'connect', lambda _: nova)
        self.patch(instances, 'find', lambda _, uuid: nova.show(uuid))
        self.patch(
            source,
            'read_tenancy',
            lambda _, deployment: tenancy.of_snapshot(nova.cloud, deployment),
        )

    def mixed(self):
        return replay.World(self.nova.cloud, shards=4).mixed()

    def test_a_host_that_cannot_send_is_named_and_the_rest_are_mended(self):
        self.nova.fails = lambda server, _: server.host == self.first['host']
        *_, note = self.report('rebalance --apply', 1)['notes']
        self.assertIn(f'Moves off {self.first["host"]} kept failing', note)
        self.assertEqual({self.first['host']}, self.mixed())

    def test_a_host_that_cannot_receive_is_named_no_more(self):
        self.nova.fails = lambda _, to: to == self.first['to']
        report = self.report('rebalance --apply')
        self.assertIn(f'Moves to {self.first["to"]} kept', report['notes'][-1])
        self.assertEqual(set(), self.mixed())

    def test_it_halts_if_every_move_is_refused(self):
        def refuse(*_):
            raise cloud_api.ApiError('no', 400)

        self.nova.fails = refuse
        self.assertIn('in a row', str(self.report('rebalance --apply', 1)))
        self.assertEqual(mover.RUN_FAILURES, len(self.nova.asked))

    def test_it_outlasts_a_short_outage(self):
        calls = itertools.count()

        def find(_, uuid):
            if next(calls) in (5, 6, 20):
                raise cloud_api.ApiError('away', 503)
            return self.nova.show(uuid)

        self.patch(instances, 'find', find)
        self.report('rebalance --apply', 0)
        self.assertEqual(len(self.nova.asked), len(set(self.nova.asked)))

    def test_a_migration_that_never_ends_is_planned_around(self):
        servers = self.nova.cloud.servers
        servers[0] = replace(servers[0], task='migrating')
        report = self.report('rebalance --apply --timeout 1 --max-moves 9', 1)
        self.assertEqual(['moved'] * 9, [m['action'] for m in report['moves']])
