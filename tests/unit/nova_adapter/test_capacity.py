"""The capacity vector, and which hosts the filter may drop."""

from nova import exception
from nova import objects
from nova.scheduler import host_manager

from tests.unit import nova_objects

PINNED = {'hw:cpu_policy': 'dedicated'}


class VectorTest(nova_objects.TestCase):
    def takes(self, host, **kwargs):
        """Whether the host counts as having room, and so ranks as running."""
        others = [
            nova_objects.host(n, topology=nova_objects.numa(64, 8))
            for n in (1, 2)
        ]
        ranked = self.scheduler(draw='uniform', open_hosts=2).rank(
            [host, *others], nova_objects.spec(**kwargs)
        )
        self.assertIn(0, ranked, 'Arithmetic may demote, but never drop.')
        return 0 in ranked[:2]

    def test_each_dimension_counts_with_its_ratio(self):
        host = nova_objects.host(
            0, (8, 1000, 10), (30, 1400, 15), (4.0, 1.5, 2.0)
        )
        self.assertTrue(self.takes(host, size=(2, 100, 5)))
        for size in (3, 100, 5), (2, 101, 5), (2, 100, 6):
            self.assertFalse(self.takes(host, size=size), size)

    def test_swap_counts_and_a_root_volume_does_not(self):
        host = nova_objects.host(0, used=(1, 1, 999))
        self.assertFalse(self.takes(host, size=(1, 1, 20)))
        self.assertTrue(self.takes(host, size=(1, 1, 20), is_bfv=True))
        self.assertFalse(self.takes(host, swap=1))

    def test_dedicated_and_shared_cpus_count_apart(self):
        host = nova_objects.host(
            0,
            (4, 65536, 1000),
            (7, 1, 1),
            topology=nova_objects.numa(4, 8, pinned=6),
        )
        self.assertTrue(self.takes(host, size=(2, 1, 1), extra_specs=PINNED))
        self.assertFalse(self.takes(host, size=(3, 1, 1), extra_specs=PINNED))
        self.assertTrue(self.takes(host, size=(3, 1, 1)))
        self.assertFalse(self.takes(host, size=(4, 1, 1)))

    def test_placements_offer_outweighs_the_vector(self):
        self.assertFalse(self.takes(nova_objects.host(0, used=(64, 1, 1))))
        self.assertTrue(
            self.takes(nova_objects.host(0, used=(64, 1, 1), offered=True))
        )

    def test_a_node_that_has_not_reported_comes_last(self):
        host = host_manager.HostState('0', '0', nova_objects.CELLS[0])
        host.service, host.metrics = nova_objects.host(0).service, []
        host.ram_allocation_ratio = host.cpu_allocation_ratio = 1.0
        self.assertFalse(self.takes(host))

    def test_largest_flavor_skips_a_class_that_a_host_lacks(self):
        hosts = [nova_objects.running(0), nova_objects.running(1)]
        hosts += [
            nova_objects.host(n, topology=nova_objects.numa(4, 8))
            for n in (2, 3)
        ]
        scheduler = self.scheduler(
            draw='uniform', open_hosts=2, largest_flavor='VCPU:4,PCPU:4'
        )
        self.assertEqual(
            {0, 1}, set(scheduler.rank(hosts, nova_objects.spec())[:2])
        )

    def test_a_batch_counts_its_own_disk(self):
        for draw in 'uniform', 'sharded':
            hosts = [nova_objects.host(n, (64, 65536, 20)) for n in range(10)]
            placed = self.scheduler(draw=draw, open_hosts=2).place(
                hosts, nova_objects.spec((1, 1, 10), num_instances=20)
            )
            self.assertEqual(
                sorted([*range(10)] * 2), sorted(each[0] for each in placed)
            )

    def test_a_batch_from_volumes_counts_no_disk(self):
        hosts = [nova_objects.host(n, (64, 65536, 20)) for n in range(10)]
        placed = self.scheduler(draw='uniform', open_hosts=2).place(
            hosts, nova_objects.spec((1, 1, 10), num_instances=20, is_bfv=True)
        )
        self.assertLessEqual({each[0] for each in placed}, {0, 1})

    def test_a_batch_takes_each_bare_metal_node_once(self):
        whole_node = {'resources:CUSTOM_METAL': '1'} | {
            f'resources:{name}': '0'
            for name in ('VCPU', 'MEMORY_MB', 'DISK_GB')
        }
        hosts = [
            nova_objects.host(n, (0, 0, 0), offered=True) for n in range(10)
        ]
        placed = self.scheduler(draw='uniform', open_hosts=2).place(
            hosts, nova_objects.spec(extra_specs=whole_node, num_instances=10)
        )
        self.assertEqual([*range(10)], sorted(each[0] for each in placed))


class ShortlistTest(nova_objects.TestCase):
    def kept(self, hosts, **kwargs):
        return len(self.scheduler().rank(hosts, nova_objects.spec(**kwargs)))

    def test_most_of_a_large_cloud_is_dropped(self):
        hosts = [nova_objects.host(n) for n in range(300)]
        self.assertEqual(64 + 1 + 2, self.kept(hosts))
        self.assertEqual(64 + 50 + 2, self.kept(hosts, num_instances=50))

    def test_one_server_of_a_batch_moves_as_one(self):
        hosts = [nova_objects.host(n) for n in range(300)]
        self.assertEqual(
            67,
            self.kept(
                hosts,
                num_instances=50,
                requested_destination=nova_objects.move(),
            ),
        )

        anywhere = objects.Destination(cell=None)
        self.assertEqual(
            67,
            self.kept(hosts, num_instances=50, requested_destination=anywhere),
        )

    def test_nearly_full_hosts_are_all_kept_for_claim_races(self):
        hosts = [nova_objects.host(n, used=(63, 1, 1)) for n in range(300)]
        self.assertEqual(300, self.kept(hosts))

    def test_nothing_is_dropped_when_placement_alone_can_count(self):
        hosts = [nova_objects.host(n, offered=True) for n in range(300)]
        first = hosts[self.scheduler().choose(hosts, nova_objects.spec())]
        offer = first.allocation_candidates[0]['allocations']
        self.assertEqual(67, self.kept(hosts))
        offer['pool'] = {'resources': {'DISK_GB': 1}}
        self.assertEqual(300, self.kept(hosts))
        del offer['pool']
        offer[first.uuid]['resources']['CUSTOM_GPU'] = 1
        self.assertEqual(300, self.kept(hosts))

    def test_an_anti_affinity_batch_gets_a_host_each(self):
        instances = [nova_objects.new_uuid() for _ in range(150)]
        request = nova_objects.spec(
            num_instances=150,
            instance_group=nova_objects.group('anti-affinity', instances),
        )
        placed = self.scheduler(draw='uniform', open_hosts=2).place(
            [nova_objects.host(n) for n in range(200)], request, instances
        )
        self.assertEqual(150, len({each[0] for each in placed}))
        self.assertEqual({3}, {len(each) for each in placed})

    def test_each_cell_keeps_its_alternates(self):
        hosts = [
            nova_objects.host(n, cell=int(n < 2 or n > 250))
            for n in range(300)
        ]
        placed = self.scheduler(draw='uniform', open_hosts=2).place(
            hosts, nova_objects.spec(num_instances=60)
        )
        self.assertEqual({(251, 252)}, {tuple(each[1:]) for each in placed})

    def test_a_host_that_took_part_of_the_batch_is_no_alternate(self):
        # Hosts 0 and 1 fill first, and then their cell has no open host.
        hosts = [nova_objects.host(n, (1, 512, 1), cell=1) for n in range(2)]
        hosts += [
            nova_objects.host(n, cell=int(n > 250)) for n in range(2, 300)
        ]
        scheduler = self.scheduler(draw='uniform', open_hosts=2)
        placed = scheduler.place(hosts, nova_objects.spec(num_instances=90))
        self.assertEqual([[0, 251, 252], [1, 251, 252]], sorted(placed)[:2])

    def test_no_host_is_no_valid_host(self):
        self.assertRaises(
            exception.NoValidHost,
            self.scheduler().place,
            [],
            nova_objects.spec(),
        )


class DestinationTest(nova_objects.TestCase):
    def test_a_move_prefers_its_own_cell_and_keeps_lambda_there(self):
        hosts = [nova_objects.running(n) for n in range(200)]
        hosts += [nova_objects.host(n, cell=1) for n in range(200, 205)]
        firsts = self.firsts(
            self.scheduler(draw='uniform', open_hosts=3),
            hosts,
            200,
            requested_destination=nova_objects.move(cell=1, cross_cell=True),
        )
        self.assertUniform(range(200, 203), firsts)

    def test_a_requested_host_need_not_be_open(self):
        request = nova_objects.spec(
            requested_destination=objects.Destination(host='150', node='150')
        )
        hosts = [nova_objects.host(n) for n in range(200)]
        self.assertEqual([150], self.scheduler().rank(hosts, request))

    def test_a_forced_hosts_nodes_are_drawn_from(self):
        hosts = [nova_objects.host(n) for n in range(6)]
        firsts = self.firsts(
            self.scheduler(draw='uniform', open_hosts=2),
            hosts,
            force_nodes=['3', '4', '5'],
        )
        self.assertUniform({3, 4}, firsts)

    def test_a_forged_rebuild_hint_is_placed_like_any_launch(self):
        hosts = [nova_objects.host(n) for n in range(200)]
        hint = {'_nova_check_type': ['rebuild']}
        scheduler = self.scheduler(draw='uniform', open_hosts=3)
        firsts = self.firsts(scheduler, hosts, 200, scheduler_hints=hint)
        self.assertUniform(range(3), firsts)
        self.assertLess(
            len(
                scheduler.rank(hosts, nova_objects.spec(scheduler_hints=hint))
            ),
            200,
        )
