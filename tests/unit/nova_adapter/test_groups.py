"""Server groups, on hosts where packing alone would do the wrong thing."""

from tests.unit import nova_objects


def with_room(number, room, **kwargs):
    return nova_objects.host(number, used=(64 - room, 1, 1), **kwargs)


class AffinityTest(nova_objects.TestCase):
    def first_members(self, hosts, policy='affinity', **kwargs):
        return self.firsts(
            self.scheduler(draw='uniform', open_hosts=3),
            hosts,
            200,
            instance_group=nova_objects.group(policy),
            **kwargs,
        )

    def test_first_member_wants_room_for_ten(self):
        hosts = [
            with_room(n, room) for n, room in enumerate([9, 10, 1, 60, 11, 30])
        ]
        for policy in 'affinity', 'soft-affinity':
            self.assertUniform({1, 3, 4}, self.first_members(hosts, policy))

    def test_first_member_wants_room_for_a_larger_batch(self):
        hosts = [with_room(n, room) for n, room in enumerate([10, 19, 20, 60])]
        self.assertUniform({2, 3}, self.first_members(hosts, num_instances=20))

    def test_first_member_settles_for_the_most_room(self):
        hosts = [with_room(n, room) for n, room in enumerate([1, 4, 3, 4])]
        self.assertUniform({1, 3}, self.first_members(hosts))

    def test_few_roomy_hosts_are_warned_of(self):
        self.first_members([with_room(n, n + 1) for n in range(5)])
        self.assertEqual(1, len(self.lines('Only 1 hosts were eligible')))

    def test_members_launched_at_once_draw_alike_but_groups_differ(self):
        hosts = [nova_objects.host(n) for n in range(3)]
        for draw in 'uniform', 'sharded':
            scheduler = self.scheduler(draw=draw, hosts_per_project=3)
            chosen = []
            for policy in ['affinity', 'soft-affinity'] * 100:
                group = nova_objects.group(policy)
                (both,) = {
                    scheduler.choose(
                        hosts, nova_objects.spec(instance_group=group)
                    )
                    for _ in range(2)
                }
                chosen.append(both)
            self.assertUniform(range(3), chosen)

    def test_the_room_that_a_group_keeps_does_not_drive_it_away(self):
        hosts = [with_room(n, 1, stats={'num_proj_p': '1'}) for n in range(2)]
        scheduler = self.scheduler()
        group = nova_objects.group('affinity')
        first, second = (
            scheduler.choose(
                hosts, nova_objects.spec(project='p', instance_group=group)
            )
            for _ in range(2)
        )
        self.assertIsNotNone(first)
        self.assertEqual(first, second)

    def test_a_task_filter_does_not_strand_the_group(self):
        rule = {'name': 'load', 'expression': 'host.load < 0.8'}
        scheduler = self.labelled({'task_filters': [rule]}, open_hosts=2)
        # These take 2, 6 and 52 more before the veto.
        hosts = [
            with_room(0, 14),
            with_room(1, 14),
            with_room(2, 18),
            nova_objects.host(3),
        ]
        for among, count, expected in (hosts, 1, 3), (hosts[:3], 4, 2):
            firsts = self.firsts(
                scheduler,
                among,
                40,
                instance_group=nova_objects.group('affinity'),
                num_instances=count,
            )
            self.assertEqual({expected}, set(firsts))

    def test_a_batch_leaves_a_tier_that_cannot_hold_it(self):
        scheduler = self.labelled(
            {'projects': {'project': {'label': {'tier': 'gold'}}}}
        )
        gold = nova_objects.aggregate({'clr:tiers': 'gold'})
        hosts = [with_room(0, 2, aggregates=[gold]), nova_objects.host(1)]
        for count, expected in (2, 0), (3, 1):
            request = nova_objects.spec(
                instance_group=nova_objects.group('affinity'),
                num_instances=count,
            )
            self.assertEqual(expected, scheduler.choose(hosts, request))

    def test_a_group_without_a_policy_is_no_group(self):
        group = nova_objects.group('none')
        group.policy = None
        ranked = self.scheduler().rank(
            [nova_objects.host(0)], nova_objects.spec(instance_group=group)
        )
        self.assertEqual([0], ranked)

    def test_soft_affinity_follows_its_members_out_of_the_open_set(self):
        members = [nova_objects.new_uuid() for _ in range(3)]
        hosts = [nova_objects.running(n) for n in range(200)]
        hosts[0] = nova_objects.running(0, instances=members[:1])
        hosts[190] = with_room(190, 1, instances=members[1:])
        instances = [nova_objects.new_uuid() for _ in range(3)]
        request = nova_objects.spec(
            num_instances=3,
            instance_group=nova_objects.group(
                'soft-affinity', members + instances
            ),
        )
        placed = self.scheduler().place(hosts, request, instances)
        self.assertEqual([190, 0, 0], [each[0] for each in placed])

    def test_a_moving_member_does_not_count_itself(self):
        mover, other = nova_objects.new_uuid(), nova_objects.new_uuid()
        hosts = [
            nova_objects.running(0, instances=[mover]),
            nova_objects.running(1, instances=[other]),
        ]
        firsts = self.firsts(
            self.scheduler(),
            hosts,
            50,
            instance_uuid=mover,
            instance_group=nova_objects.group('soft-affinity', [mover, other]),
            requested_destination=nova_objects.move(),
        )
        self.assertEqual({1}, set(firsts))


class AntiAffinityTest(nova_objects.TestCase):
    def test_soft_reaches_exactly_the_hosts_that_hard_does(self):
        members = [nova_objects.new_uuid() for _ in range(2)]
        hosts = [nova_objects.running(n) for n in range(20)]
        hosts[1] = nova_objects.running(1, instances=members[:1])
        hosts[4] = nova_objects.running(4, instances=members[1:])
        for draw in 'uniform', 'sharded':
            scheduler = self.scheduler(
                draw=draw, open_hosts=3, hosts_per_project=3
            )
            hard, soft = (
                {
                    scheduler.choose(
                        hosts,
                        nova_objects.spec(
                            instance_group=nova_objects.group(policy, members)
                        ),
                    )
                    for _ in range(100)
                }
                for policy in ('anti-affinity', 'soft-anti-affinity')
            )
            self.assertEqual(3 if draw == 'uniform' else 1, len(hard))
            self.assertEqual(hard, soft)

    def test_soft_doubles_up_only_when_it_must(self):
        instances = [nova_objects.new_uuid() for _ in range(12)]
        request = nova_objects.spec(
            num_instances=12,
            instance_group=nova_objects.group('soft-anti-affinity', instances),
        )
        placed = self.scheduler(open_hosts=2).place(
            [nova_objects.host(n) for n in range(6)], request, instances
        )
        chosen = [each[0] for each in placed]
        self.assertEqual([*range(6)], sorted(chosen[:6]))
        self.assertEqual([*range(6)], sorted(chosen[6:]))
