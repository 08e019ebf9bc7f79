"""The MapReduce master, against scripted workers."""

import collections
import hashlib
import itertools
import pathlib
import random

import fixtures
import msgspec

from clr_scheduler.tenant.mapreduce import cheating
from clr_scheduler.tenant.mapreduce import experiment
from clr_scheduler.tenant.mapreduce import ledger
from clr_scheduler.tenant.mapreduce import local
from clr_scheduler.tenant.mapreduce import master
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import review
from clr_scheduler.tenant.mapreduce import runner
from clr_scheduler.tenant.mapreduce import schemes
from clr_scheduler.tenant.mapreduce import storage
from clr_scheduler.tenant.mapreduce import worker_pool
from clr_scheduler.tenant.mapreduce.experiment import RIGHT
from clr_scheduler.tenant.mapreduce.experiment import WRONG
from tests import base

NEVER_AUDITS = schemes.Scheme(audit=0)


class Clock:
    """Passes only while all are silent, so a slow machine changes nothing."""

    now = 0.0

    @classmethod
    def monotonic(cls):
        return cls.now


class ScriptedFleet(experiment.SimulatedFleet):
    """``answer`` gives a commitment, an error, or None for silence."""

    def __init__(
        self,
        answer=lambda *_: RIGHT,
        scheme=NEVER_AUDITS,
        seed=0,
        kept=None,
        timeout=0.3,
    ):
        rng = random.Random(seed)
        super().__init__(0, 0, rng)
        self.answer, self.log = answer, []
        self.ledger = kept or ledger.Ledger()
        self._orders = {}
        self.pool = worker_pool.WorkerPool(self, rng, timeout)
        self.master = master.Master(self.pool, self, self.ledger, scheme, rng)
        self.pool.wait_for_workers()

    def send(self, worker, order):
        said = RIGHT
        if order.task:
            self._orders[order.id] = order
            self.log.append(
                ('deliver' if order.deliver else 'run', worker, order)
            )
            said = self.answer(worker, order)
        if isinstance(said, str):
            self._replies.append(
                (worker, messages.Reply(order.id, error=said))
            )
        elif said:
            self._replies.append((worker, messages.Reply(order.id, said)))

    def receive(self, awaited):
        received = super().receive(awaited)
        Clock.now += 0.01 * (not received)
        self.log += [
            ('reply', worker, self._orders[reply.id])
            for worker, reply in received
            if reply.id != 'call'
        ]
        return received

    def run(self, names=range(100)):
        tasks = {str(n): messages.Task(str(n), []) for n in names}
        return [each.stored for each in self.master.run(tasks)]

    @property
    def caught(self):
        return set(self.ledger.tally.caught)


class ProtocolTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.patch(worker_pool, 'time', Clock)

    def test_a_replica_goes_to_another_cloud_after_the_first_hash(self):
        fleet = ScriptedFleet()
        self.assertEqual([RIGHT] * 6000, fleet.run(range(6000)))
        histories = collections.defaultdict(list)
        for verb, worker, order in fleet.log:
            if worker != 'verifier':
                histories[order.task.job].append((verb, worker, order))
        for history in histories.values():
            verbs, workers, orders = zip(*history, strict=True)
            self.assertEqual(
                ('run', 'reply') * 2 + ('deliver', 'reply'), verbs
            )
            self.assertNotEqual(workers[0][0], workers[2][0])
            self.assertEqual(
                orders[0], msgspec.structs.replace(orders[2], id=orders[0].id)
            )
        everyone = fleet.clouds.keys() - {'verifier'}
        for position in 0, 2:
            self.assertUniform(
                everyone, [s[position][1] for s in histories.values()]
            )

    def test_nobody_is_blamed_if_each_machine_has_its_own_result(self):
        def its_own(worker):
            digest = hashlib.sha256(worker.encode()).hexdigest()
            return messages.Commitment(digest, 1)

        everyone = ScriptedFleet().clouds.keys() - {'verifier'}
        for odd, lie, blamed in (
            (everyone, its_own, False),
            (everyone, lambda _: WRONG, True),
            ({'a1', 'b1'}, its_own, True),
        ):
            fleet = ScriptedFleet(
                lambda w, _, odd=odd, lie=lie: lie(w) if w in odd else RIGHT,
                schemes.Scheme(audit=1),
            )
            self.assertEqual([RIGHT] * 100, fleet.run())
            report = runner._report(fleet.master, schemes.Scheme(), 0)
            self.assertEqual(
                (odd, set()) if blamed else (set(), odd),
                (set(report['caught']), set(report['replaced'])),
            )

    def test_results_are_held_until_the_credit_is_reached(self):
        fleet = ScriptedFleet(scheme=schemes.Scheme(credit=5, audit=0))
        fleet.run(range(300))
        originals, matched, delivered = (
            {},
            collections.Counter(),
            collections.Counter(),
        )
        for verb, worker, order in fleet.log:
            if worker == 'verifier':
                break
            first = originals.setdefault(order.task.job, worker)
            matched[first] += verb == 'reply' and worker != first
            delivered[worker] += verb == 'deliver'
            self.assertLessEqual(delivered[worker], matched[worker] // 5 * 5)
        self.assertGreater(delivered.total(), 200)
        self.assertLessEqual(fleet.ledger.tally.verifier_runs, 12)

    def test_matches_are_verified_at_random(self):
        fleet = ScriptedFleet(scheme=schemes.Scheme(credit=1, audit=0.5))
        fleet.run(range(2000))
        entries = fleet.ledger.entries.values()
        self.assertUniform([False, True], [bool(e.truth) for e in entries])

    def test_those_who_always_cheat_never_spoil_a_job_of_any_size(self):
        cheaters = {'a1', 'a2', 'a3', 'b1', 'b2', 'b3'}
        for seed in range(150):
            fleet = ScriptedFleet(
                lambda worker, _: WRONG if worker in cheaters else RIGHT,
                seed=seed,
            )
            self.assertEqual(
                {RIGHT}, set(fleet.run(range(1 + seed // 2))), seed
            )
            self.assertLessEqual(fleet.caught, cheaters)
        self.assertEqual(cheaters, fleet.caught)
        fleet.log.clear()
        fleet.run(range(100, 150))
        self.assertFalse(cheaters & {worker for _, worker, _ in fleet.log})

    def test_the_verifier_does_it_all_if_it_must(self):
        fleet = ScriptedFleet(
            lambda worker, _: RIGHT if worker == 'verifier' else WRONG
        )
        self.assertEqual({RIGHT}, set(fleet.run(range(20))))

    def test_a_catch_reopens_what_was_accepted(self):
        for rechecks, left in (True, RIGHT), (False, WRONG):
            fleet = ScriptedFleet(
                lambda worker, _: RIGHT if worker == 'verifier' else WRONG,
                schemes.Scheme(credit=1, audit=0, rechecks=rechecks),
            )
            self.assertEqual([WRONG], fleet.run(['early']))
            original = next(iter(fleet.ledger.entries['early'].votes))
            fleet.answer = lambda w, _, o=original: WRONG if w == o else RIGHT
            fleet.run()
            self.assertEqual(left, fleet.ledger.entries['early'].stored)
            self.assertEqual(int(rechecks), fleet.ledger.tally.corrected)

    def test_the_dead_and_the_broken_are_replaced_not_blacklisted(self):
        def answer(worker, order):
            if worker == 'a1' or (worker == 'a2' and order.deliver):
                return None
            return 'disk full' if worker == 'b1' else RIGHT

        fleet = ScriptedFleet(answer)
        self.assertEqual({RIGHT}, set(fleet.run(range(200))))
        self.assertEqual(set(), fleet.caught)
        self.assertEqual('disk full', fleet.pool.replaced['b1'])
        self.assertLessEqual({'a1', 'a2'}, set(fleet.pool.replaced))

    def test_a_task_that_no_worker_ends_goes_to_the_verifier(self):
        self.patch(worker_pool, 'PING_SECONDS', 0.001)
        for stalls in (lambda _: True), (lambda order: order.deliver):
            fleet = ScriptedFleet(
                lambda w, o, s=stalls: (
                    None if w != 'verifier' and s(o) else RIGHT
                )
            )
            self.assertEqual([RIGHT], fleet.run(['long']))
            self.assertLess(len(fleet.log), 20)

    def test_a_lie_gets_no_second_draw(self):
        for is_killed in False, True:
            asked = []

            def answer(worker, order, asked=asked, is_killed=is_killed):
                asked.append(worker)
                if len(asked) == 2 and is_killed:
                    raise InterruptedError
                if len(asked) == 2:
                    return None
                return RIGHT if worker in (*asked[1:2], 'verifier') else WRONG

            fleet = ScriptedFleet(answer, schemes.Scheme(credit=1, audit=0))
            if is_killed:
                self.assertRaises(InterruptedError, fleet.run, ['task'])
                fleet = ScriptedFleet(
                    answer, schemes.Scheme(credit=1, audit=0), 1, fleet.ledger
                )
            self.assertEqual([RIGHT], fleet.run(['task']))
            self.assertEqual({asked[0]}, fleet.caught)

    def test_no_bound_is_stated_once_more_are_caught_than_it_is_for(self):
        for cheaters, bound in (['a1', 'a2'], 0), (['a1', 'a2', 'a3'], 1):
            fleet = ScriptedFleet(
                lambda worker, _, c=cheaters: WRONG if worker in c else RIGHT,
                schemes.Scheme(replicas=3),
            )
            fleet.run()
            self.assertEqual(set(cheaters), fleet.caught)
            self.assertEqual(bound, fleet.master.risk())

    def test_the_time_to_load_a_job_does_not_make_it_costly(self):
        for seconds, is_cheap in (0.5, True), (1, False):
            times = itertools.chain([30], itertools.repeat(seconds))

            def answer(worker, order, times=times):
                Clock.now += next(times) if worker == 'verifier' else 0
                return RIGHT

            fleet = ScriptedFleet(answer, timeout=999)
            fleet.uneven = False
            fleet.run()
            review.verify_rest(fleet.master, 60, random.Random(0), id)
            self.assertEqual(is_cheap, not fleet.master.unverified())

    def test_a_failed_repeat_is_told_as_it_is(self):
        def answer(worker, order):
            if order.reload:
                return 'the storage is down'
            return WRONG if worker == 'a1' else RIGHT

        fleet = ScriptedFleet(answer)
        fleet.run()
        error = self.assertRaises(
            messages.JobError, review.confirm_blame, fleet.master
        )
        self.assertEqual('the storage is down', str(error))

    def test_a_slow_worker_does_not_set_the_pace(self):
        self.patch(worker_pool, '_FLOOR_SECONDS', 0.05)
        fleet = ScriptedFleet(
            lambda w, _: None if w == 'a1' else RIGHT, timeout=20
        )
        self.assertEqual({RIGHT}, set(fleet.run()))
        self.assertRegex(fleet.pool.replaced['a1'], r'took over \d s')

    def test_other_bytes_than_those_committed_to(self):
        fleet = ScriptedFleet()
        fleet.outbox = lambda worker, _: worker
        fleet.import_result = lambda url, *_: None if url == 'a1' else []
        self.assertEqual({RIGHT}, set(fleet.run(range(200))))
        self.assertEqual({'a1'}, fleet.caught)

    def test_what_is_no_workers_fault(self):
        for answer, words in (
            (lambda *_: 'line 3', 'line 3'),
            (
                lambda _, order: messages.Commitment(order.id, 0),
                'different results',
            ),
            (lambda w, _: None if w == 'verifier' else RIGHT, 'No verifier'),
        ):
            fleet = ScriptedFleet(answer)
            error = self.assertRaises(messages.JobError, fleet.run)
            self.assertIn(words, str(error))
            self.assertEqual(set(), fleet.caught)

    def test_the_adversary_can_hold_any_of_an_odd_fleet(self):
        clouds = local.local_clouds(3)
        adversary = cheating.Adversary(clouds, 1, 1, random.Random(0))
        self.assertEqual({'a1', 'a2', 'b1'}, adversary.members)

    def test_the_default_beats_the_poster(self):
        poster, default = (
            experiment.measure(experiment.Case(each, 9, 0.5, 0.1), 200, 80, 7)
            for each in ('poster', 'default')
        )
        self.assertGreater(poster.errors, 10)
        self.assertLessEqual(default.errors, poster.errors / 2)
        self.assertLessEqual(default.overhead.value, poster.overhead.value)


class StorageTest(base.TestCase):
    def test_only_the_committed_bytes_are_admitted(self):
        self.patch(storage, '_COPY_BYTES', 3)
        root = self.useFixture(fixtures.TempDir()).path
        kept, good = storage.Storage(root, 'job'), b'[1]\n[22]\n'
        kept.prepare()
        sent = pathlib.Path(root, 'sent')

        def import_result(content, promised=good):
            sent.write_bytes(content)
            digest = hashlib.sha256(promised).hexdigest()
            return kept.import_result(
                str(sent), messages.Commitment(digest, len(promised)), 2
            )

        for bad in b'[1]\n[23]\n', good + b'\n', good[:-1], b'':
            self.assertIsNone(import_result(bad))
        self.assertIsNone(import_result(b'[1]\n', b'[1]\n'))
        self.assertFalse(pathlib.Path(root, 'jobs/job/sent').exists())
        self.assertEqual(
            [(0, 4), (4, 9)], [(p.start, p.stop) for p in import_result(good)]
        )
        self.assertRaises(
            FileNotFoundError, kept.import_result, str(sent), RIGHT, 1
        )
