"""Every way in which an instance comes back to the scheduler."""

from tests.functional import base


class MoveTest(base.TestCase):
    """The server starts on a host of its own, behind two running ones.

    Nova's weighers would prefer the empty hosts.
    """

    def setUp(self):
        super().setUp()
        self.start(6, draw='uniform', open_hosts=2)
        self.open = self.order[2:4]
        self.source = self.order[5]
        for host in self.open:
            self.launch_on(host)
        self.tenant = self.admin
        (self.server,) = self.admin.launch('small', host=self.source)

    def assertMovedToAnOpenHost(self):
        self.assertIn(self.node_of(self.server), self.open)
        self.assertIn('open=2', self.decisions()[-1])

    def test_cold_migration(self):
        self.migrate(self.server)
        self.assertMovedToAnOpenHost()

    def test_live_migration(self):
        self.live_migrate(self.server)
        self.assertMovedToAnOpenHost()

    def test_resize(self):
        self.resize(self.server, 'large')
        self.assertMovedToAnOpenHost()

    def test_evacuation(self):
        self.evacuate(self.server)
        self.assertMovedToAnOpenHost()

    def test_unshelve(self):
        self.shelve(self.server)
        self.unshelve(self.server)
        self.assertMovedToAnOpenHost()

    def test_rebuild_stays_on_a_closed_host(self):
        before = self.decisions()
        server = self.rebuild(self.server)
        self.assertEqual('ACTIVE', server['status'])
        self.assertEqual(base.OTHER_IMAGE, server['image']['id'])
        self.assertEqual(self.source, self.node_of(server))
        self.assertEqual(before, self.decisions())

    def test_requested_destinations(self):
        self.migrate(self.server, host=self.order[4])
        self.assertEqual(self.order[4], self.node_of(self.server))
        self.live_migrate(self.server, host=self.order[0])
        self.assertEqual(self.order[0], self.node_of(self.server))


class OwnerTest(base.TestCase):
    def test_the_owners_project_decides_where_an_administrator_moves(self):
        self.start(8, open_hosts=8, hosts_per_project=1)
        (server,) = self.tenant.launch('small')
        own = self.node_of(server)
        self.live_migrate(server)
        self.assertNotEqual(own, self.node_of(server))
        self.live_migrate(server)
        self.assertEqual(own, self.node_of(server))
        self.assertIn('project=tenant', self.decisions()[-1])

    def test_one_server_of_a_batch_moves_alone(self):
        self.start(3, slots=3, open_hosts=2)
        server, *_ = self.tenant.launch('small', 6)
        source = self.node_of(server)
        self.migrate(server)
        self.assertNotEqual(source, self.node_of(server))
        self.assertEqual(7, len(self.decisions()))


class CrossCellTest(base.TestCase):
    def test_a_resize_leaves_its_cell_only_when_it_must(self):
        self.start(0, cells=2, draw='uniform', open_hosts=2)
        self.cloud.policy.set_rules(
            {'compute:servers:resize:cross_cell': '@'}, overwrite=False
        )
        for name in 'far0', 'far1':
            self.add_host(name, cell=2)
            self.launch_on(name)
        self.add_host('source')
        self.add_host('near', vcpus=2)
        self.tenant = self.admin
        first, second = self.admin.launch('small', 2, host='source')

        self.resize(first, 'large')
        self.assertEqual('near', self.node_of(first))
        self.resize(second, 'large')
        self.assertRegex(self.decisions()[-1], 'host=far. .* open=2')
