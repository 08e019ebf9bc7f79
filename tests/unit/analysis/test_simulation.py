"""The simulator, its models of peers, and what the default must keep doing."""

import dataclasses
import itertools
import math
import random

import numpy as np

from clr_scheduler import placement
from clr_scheduler.analysis import attackers
from clr_scheduler.analysis import campaign
from clr_scheduler.analysis import comparison
from clr_scheduler.analysis import fleet
from clr_scheduler.analysis import policies
from clr_scheduler.analysis import population
from clr_scheduler.analysis import simulation
from clr_scheduler.analysis import workload
from tests import base
from tests.unit import nova_objects as nova

HOST = fleet.Size(64, 262144)
MIXED = [HOST, fleet.Size(32, 65536), fleet.Size(96, 131072)]
SMALL = fleet.Size(1, 768)
DAY = 86400


def generated(days, vcpus, seed=0):
    return list(
        itertools.takewhile(
            lambda each: each.arrival_s < days * DAY,
            workload.generate(seed, vcpus),
        )
    )


def policy(name, sizes, **settings):
    return policies.POLICIES[name](
        fleet.Fleet(sizes, random.Random(0)), placement.Settings(**settings)
    )


def random_request(rng):
    size = fleet.Size(rng.randint(1, 8), rng.randint(1, 30) * 512)
    return fleet.LaunchRequest(
        f'p{rng.randrange(20)}', size, rng.choice([1, 1, 5])
    )


class NovaModelsTest(nova.TestCase):
    def test_spread_and_pack_are_novas_own_weighers(self):
        packing = (
            '[filter_scheduler]\nram_weight_multiplier = -1\n'
            'cpu_weight_multiplier = -1\nio_ops_weight_multiplier = 0'
        )
        for name, nova_conf in ('spread', ''), ('pack', packing):
            scheduler, rng = nova.Scheduler(nova_conf), random.Random(1)
            model = policy(name, MIXED * 4)
            for turn in range(40):
                request = random_request(rng)
                if turn > 20:
                    model.fleet.builds.reported[turn % 12] = turn % 3 + 1
                hosts = self.host_states(model.fleet)
                expected = []
                spec = nova.spec((*request.size, 0))
                for _ in range(request.count):
                    # As Placement would, had it been asked again.
                    room = [
                        host
                        for host in hosts
                        if host.vcpus_total - host.vcpus_used
                        >= request.size[0]
                        and host.free_ram_mb >= request.size[1]
                    ]
                    expected.append(scheduler.choose(room, spec))
                    hosts[expected[-1]].consume_from_request(spec)
                self.assertEqual(expected, model.launch(request, rng))

    def host_states(self, cloud):
        used = (cloud.capacity - cloud.free).astype(int)
        hosts = [
            nova.host(n, (*size, 100), (*used[:, n].tolist(), 0))
            for n, size in enumerate(cloud.capacity.astype(int).T.tolist())
        ]
        for n, count in cloud.builds.reported.items():
            hosts[n].failed_builds = count
        return hosts


class PolicyTest(base.TestCase):
    def test_leaving_out_far_hosts_changes_no_choice(self):
        for name in 'uniform', 'sharded':
            narrow, whole = (
                policy(name, MIXED * 20, open_hosts=6, concurrent_builds=2)
                for _ in range(2)
            )
            whole._drawable = lambda rows, *_: rows
            self.assertEqual(self.choices(whole), self.choices(narrow))
        # The fleet filled up, so every step was compared.
        self.assertGreater(narrow.spills, 0)

    def choices(self, model):
        rng, seen = random.Random(2), []
        model.fleet.cores /= 3
        for turn in range(300):
            group = rng.choice([None] * 8 + list(placement.GroupPolicy)[:2])
            request = dataclasses.replace(random_request(rng), group=group)
            hosts = model.launch(request, rng)
            model.fleet.build(hosts, request, aborts=rng.random() < 0.1)
            model.fleet.builds.advance(20 * turn)
            seen += (
                hosts,
                model.launch_with_alternates(random_request(rng), rng),
            )
            if turn % 20:
                # While there are promises, no host is left out.
                model.promised.clear()
        return seen

    def test_no_policy_overfills_a_host_or_breaks_a_group(self):
        for name in policies.POLICIES:
            model, rng = (
                policy(name, MIXED * 2, open_hosts=3),
                random.Random(3),
            )
            for _ in range(120):
                group = rng.choice([None, *list(placement.GroupPolicy)[:2]])
                request = dataclasses.replace(random_request(rng), group=group)
                hosts = model.launch(request, rng)
                if group:
                    distinct = (
                        1 if group == 'affinity' and hosts else len(hosts)
                    )
                    self.assertEqual(distinct, len(set(hosts)))
                elif len(hosts) < request.count:
                    self.assertFalse(model.fleet.has_room(request.size).any())
            self.assertEqual(0, model.fleet.free.min(initial=0))

    def test_the_subset_is_the_fullest_hosts(self):
        model, rng = (
            policy('pack-subset', [HOST] * 9, open_hosts=3),
            random.Random(4),
        )
        request = fleet.LaunchRequest('p', SMALL)
        for host in 2, 5, 7:
            model.fleet.add(host, request)
        self.assertUniform(
            {2, 5, 7},
            [model.choose(np.arange(9), request, [], rng) for _ in range(300)],
        )

    def test_pssf_returns_to_its_hosts_and_fills_a_group_first(self):
        model, rng = policy('pssf', [HOST] * 9, open_hosts=3), random.Random(5)
        request = fleet.LaunchRequest('p', SMALL, 8)
        hosts = model.launch(request, rng)
        self.assertEqual([hosts[0]] * 4 + [hosts[4]] * 4, hosts)
        (other,) = model.launch(fleet.LaunchRequest('q', SMALL), rng)
        self.assertEqual({0, 1, 2}, {*hosts, other})
        for host in hosts:
            model.fleet.remove(host, request)
        self.assertEqual(set(hosts), set(model.launch(request, rng)))

    def test_the_fleet_drains_when_its_load_halves(self):
        model, rng = (
            policy('sharded', [HOST] * 120, open_hosts=8),
            random.Random(6),
        )
        live, running = [], []
        for wanted in 600, 300:
            for _ in range(2500):
                # The same projects go on launching, so own hosts could stick.
                request = fleet.LaunchRequest(
                    f'p{rng.randrange(150)}', fleet.Size(8, 512)
                )
                live.append((*model.launch(request, rng), request))
                while len(live) > wanted:
                    model.fleet.remove(*live.pop(rng.randrange(len(live))))
            running.append(model.fleet.running)
        self.assertGreaterEqual(running[0], 75)
        self.assertLess(running[1], 0.7 * running[0])


class SimulationTest(base.TestCase):
    def compare(self, names, cores=1, seed=0, policy='sharded', **fields):
        experiment = simulation.Experiment(
            **{
                'hosts': [HOST] * 20,
                'launches': generated(0.6, 200),
                'warm_up_s': 3600,
                'attack_vms': 10,
            }
            | fields
        )
        (result,) = comparison.compare(
            experiment,
            [comparison.Variant(policy, 8)],
            names,
            [seed],
            0.5,
            cores,
        )
        return result

    def test_only_the_seed_changes_a_result(self):
        names = ['groups-ambush', 'patient', 'sybil', 'hoard']
        for name in 'sharded', 'pssf':
            whole = self.compare(names, policy=name)
            self.assertEqual(whole, self.compare(names, 4, policy=name))
            alone = self.compare(['sybil'], policy=name)
            self.assertEqual(
                whole.attackers['sybil'], alone.attackers['sybil']
            )
            self.assertEqual(whole.cost, alone.cost)
            self.assertNotEqual(
                whole, self.compare(names, seed=1, policy=name)
            )

    def test_cost_and_trials_by_hand(self):
        # Two hosts run where one would do, until one instance goes.
        launches = [
            workload.Launch(0, 'a', 8, 1, math.inf),
            workload.Launch(0, 'b', 8, 1, 1000),
            workload.Launch(4000, 'c', 99, 1, 1),
        ]
        result = self.compare(
            ['burst'],
            policy='spread',
            launches=launches,
            warm_up_s=0,
            victim=fleet.LaunchRequest('v', fleet.Size(99, 1)),
        )
        self.assertEqual(5000 / 4000, result.cost)
        self.assertAlmostEqual(1 / 3, result.refused)
        self.assertEqual(({}, 1), (result.attackers, result.victims_refused))

    def test_a_victim_that_half_fits_and_an_attacker_that_does_not(self):
        small = {
            'hosts': [fleet.Size(4, 16384)] * 20,
            'launches': generated(0.6, 8),
        }
        group = placement.GroupPolicy.ANTI_AFFINITY
        result = self.compare(
            ['burst'],
            victim=fleet.LaunchRequest('v', fleet.Size(4, 1), 30, group),
            **small,
        )
        # Only the 8-vCPU flavor is refused, so the victims left nothing.
        self.assertLess(result.refused, 0.2)
        result = self.compare(
            ['burst', 'fill'], victim=fleet.LaunchRequest('v', SMALL), **small
        )
        self.assertEqual(['burst'], list(result.attackers))

    def test_on_one_host_every_attacker_reaches_everything(self):
        result = self.compare(
            list(attackers.ATTACKERS),
            hosts=[fleet.Size(10**5, 10**9)],
            limits=campaign.Limits(share=1),
            policy='pack',
        )
        self.assertEqual(1, result.cost)
        trials = {name: risk.trials for name, risk in result.attackers.items()}
        # The workload ends too soon for the later patient ones.
        self.assertEqual((27, 12), (trials['burst'], trials['patient']))
        self.assertEqual(set(attackers.ATTACKERS), set(trials))
        for risk in result.attackers.values():
            self.assertEqual(1, risk.complete.value)

    def test_a_start_from_stock_nova_spills_and_refusing_does_not(self):
        spread = {'start_spread': True, 'warm_up_s': 20000}
        self.assertGreater(self.compare([], **spread).spills, 0)
        refusing = placement.Settings(spill=placement.Spill.REFUSE)
        result = self.compare([], settings=refusing, **spread)
        self.assertEqual(0, result.spills)
        self.assertGreater(result.refused, 0)

    def test_a_victim_is_level_over_its_two_hosts(self):
        result = self.compare([], hosts=[HOST] * 100, group_share=1)
        self.assertTrue(0.3 < result.busiest_host_share <= 0.5)
        self.assertLess(result.stuck_groups, 0.2)

    def test_the_lower_bound_takes_the_largest_hosts(self):
        cloud = fleet.Fleet(MIXED, random.Random(0))
        for size, fewest in ((96, 1), 1), ((1, 1), 2), ((0, 400000), 3):
            cloud.add(0, fleet.LaunchRequest('p', fleet.Size(*size)))
            self.assertEqual(fewest, cloud.fewest_hosts())

    def test_wilsons_interval(self):
        found = comparison.Estimate.of(0, 100)
        self.assertAlmostEqual(1.96**2 / (100 + 1.96**2), found.high, 4)


class WorkloadTest(base.TestCase):
    def test_the_generator_holds_the_load_asked_for(self):
        launches = generated(8, 2000)
        work = sum(each.vcpus * each.lifetime_s for each in launches)
        self.assertTrue(1700 < work / (8 * DAY) < 2300)

    def test_returning_tenants_are_few_projects_and_some_are_new(self):
        people = population.Population(random.Random(0), True, 0.5, 10)
        batches = list(workload.batches(generated(1, 8000), 1))
        requests = [people.request(batch) for batch in batches]
        self.assertLess(len({r.project for r in requests}), len(requests) / 4)
        new = sum(each.age_s == 0 for each in requests) / len(requests)
        self.assertTrue(0.05 < new < 0.2)
        self.assertEqual(
            set(range(2, 11)), {each.count for each in requests if each.group}
        )

    def test_parts_split_the_tenants_and_copies_rename_them(self):
        launches = generated(0.1, 2000)
        parts = [list(workload.part_of(launches, n, 3)) for n in range(3)]
        self.assertEqual(sorted(launches), sorted(itertools.chain(*parts)))
        tenants = len({each.tenant for each in launches})
        self.assertEqual(
            tenants, sum(len({e.tenant for e in p}) for p in parts)
        )
        batches = list(workload.batches(launches, 2))
        self.assertEqual(2 * tenants, len({b[0].tenant for b in batches}))
        self.assertEqual(2 * len(launches), sum(map(len, batches)))
