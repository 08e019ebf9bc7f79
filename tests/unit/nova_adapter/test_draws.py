"""The draws, through Nova's own filter and weigher passes."""

from concurrent import futures
import multiprocessing
import random

from tests.unit import nova_objects


class FigureOne:
    """Figure 1 of the paper, as written, told which server was drawn."""

    def __init__(self, sizes, open_count, unit):
        self.sizes, self.unit = sizes, unit
        self.load = [(0, 0, 0)] * len(sizes)
        self.open = set(range(open_count))
        self.empty = list(range(open_count, len(sizes)))

    def assign(self, server, vm):
        self.load[server] = tuple(
            map(sum, zip(self.load[server], vm, strict=True))
        )
        if any(
            self.load[server][i] > self.sizes[server][i] - self.unit[i]
            for i in range(3)
        ):
            self.open.remove(server)
            self.open.add(self.empty.pop(0))


class UniformTest(nova_objects.TestCase):
    def test_open_set_is_that_of_figure_one(self):
        unit = (4, 4096, 40)
        for seed in range(8):
            rng = random.Random(seed)
            count = rng.randint(2, 6)
            scheduler = self.scheduler(
                draw='uniform',
                open_hosts=count,
                largest_flavor='VCPU:4,MEMORY_MB:4096,DISK_GB:40',
            )
            sizes = [
                tuple(rng.randint(2, 5) * each for each in unit)
                for _ in range(25)
            ]
            paper = FigureOne(sizes, count, unit)
            hosts = [
                nova_objects.host(n, size) for n, size in enumerate(sizes)
            ]
            while paper.empty:
                vm = tuple(rng.randint(1, each) for each in unit)
                rng.shuffle(hosts)
                ranked = scheduler.rank(hosts, nova_objects.spec(vm))
                self.assertEqual(paper.open, set(ranked[:count]))
                drawn = ranked[0]
                paper.assign(drawn, vm)
                hosts.pop(nova_objects.numbers(hosts).index(drawn))
                hosts.append(
                    nova_objects.host(drawn, sizes[drawn], paper.load[drawn])
                )

    def test_draw_is_uniform_beside_novas_weighers(self):
        hosts = [
            nova_objects.running(n, size=(16 * (n + 1), 8192 * (n + 1), 100))
            for n in range(12)
        ]
        scheduler = self.scheduler(draw='uniform', open_hosts=4)
        self.assertUniform(
            range(4),
            [
                scheduler.choose(hosts, nova_objects.spec())
                for _ in range(1200)
            ],
        )

    def test_closed_hosts_make_up_lambda_at_the_end(self):
        hosts = [nova_objects.host(n, used=(60, 1, 1)) for n in range(5)]
        hosts.append(nova_objects.host(5))
        scheduler = self.scheduler(
            draw='uniform', open_hosts=3, largest_flavor='vcpu:8'
        )
        self.assertUniform({5, 0, 1}, self.firsts(scheduler, hosts))


class OtherWeighersTest(nova_objects.TestCase):
    def test_no_multiplier_picks_the_host(self):
        favoured = nova_objects.aggregate({'ram_weight_multiplier': '1e100'})
        hosts = [nova_objects.host(n) for n in range(6)]
        hosts[2].aggregates = hosts[5].aggregates = [favoured]
        scheduler = self.scheduler(
            '[filter_scheduler]\ncpu_weight_multiplier = -1e30\n'
            'shuffle_best_same_weighed_hosts = true\n'
            'weight_classes = clr_scheduler.weights.OpenServerWeigher,'
            'nova.scheduler.weights.all_weighers',
            open_hosts=4,
            draw='uniform',
        )
        self.assertUniform(range(4), self.firsts(scheduler, hosts))

    def test_failed_builds_do_not_move_the_first_choice(self):
        hosts = [
            nova_objects.host(n, stats={'failed_builds': n}) for n in range(6)
        ]
        scheduler = self.scheduler(draw='uniform', open_hosts=4)
        self.assertUniform(range(4), self.firsts(scheduler, hosts))

    def test_failed_builds_order_the_alternates(self):
        hosts = [
            nova_objects.host(n, stats={'failed_builds': int(n < 3)})
            for n in range(6)
        ]
        first, *alternates = self.scheduler(
            draw='uniform', open_hosts=3
        ).place(hosts, nova_objects.spec())[0]
        self.assertIn(first, range(3))
        self.assertEqual([3, 4], alternates)

    def test_a_request_leaves_nothing_for_the_next(self):
        scheduler = self.scheduler(draw='uniform', open_hosts=2)
        scheduler.place(
            [nova_objects.host(n) for n in range(50)],
            nova_objects.spec(num_instances=5),
        )
        hosts = [nova_objects.host(n) for n in range(3)]
        self.assertUniform(range(2), self.firsts(scheduler, hosts))


class WorkersTest(nova_objects.TestCase):
    def setUp(self):
        super().setUp()
        self.worker = self.scheduler(draw='uniform', open_hosts=4)
        self.hosts = [nova_objects.host(n) for n in range(8)]
        # Whatever state a generator had is then there to be inherited.
        self.worker.rank(self.hosts, nova_objects.spec())

    def rankings(self, _=None):
        return [
            self.worker.rank(self.hosts, nova_objects.spec())
            for _ in range(800)
        ]

    def assertIndependent(self, first, second):
        for ranked in first + second:
            self.assertEqual({0, 1, 2, 3}, set(ranked[:4]))
        self.assertUniform(
            range(16),
            [4 * a[0] + b[0] for a, b in zip(first, second, strict=True)],
        )

    def test_forked_workers(self):
        context = multiprocessing.get_context('fork')
        results = context.SimpleQueue()
        workers = [
            context.Process(target=lambda: results.put(self.rankings()))
            for _ in range(2)
        ]
        for worker in workers:
            worker.start()
            self.addCleanup(worker.join)
        self.assertIndependent(results.get(), results.get())

    def test_threads(self):
        with futures.ThreadPoolExecutor(2) as pool:
            self.assertIndependent(*pool.map(self.rankings, range(2)))

    def test_interleaved_requests_keep_their_own_rankings(self):
        manager = self.worker.host_manager
        requests = [nova_objects.spec() for _ in range(20)]
        filtered = [
            manager.get_filtered_hosts(self.hosts, r) for r in requests
        ]
        for request, hosts in zip(requests, filtered, strict=True):
            weighed = manager.get_weighed_hosts(hosts[::-1], request)
            self.assertEqual(hosts, [each.obj for each in weighed])
