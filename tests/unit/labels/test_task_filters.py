import multiprocessing
import pathlib
import sys

import fixtures
from nova import exception as nova_exception
from stevedore import extension

from clr_scheduler.common import exception
from tests import base
from tests.unit import nova_objects

TRUSTED = '0f3c2b6a9d7e4c1f8a5b3d2e1c0f9a8b'


def shipped(name):
    return (base.ROOT / f'etc/nova/policies/{name}.yaml').read_text()


def policy(*expressions, **fields):
    return {
        'task_filters': [
            {'name': f'f{n}', 'expression': text, **fields}
            for n, text in enumerate(expressions)
        ]
    }


class ExpressionTest(nova_objects.TestCase):
    def test_every_field_of_both_vectors(self):
        host = nova_objects.host(
            7,
            (8, 1000, 100),
            (6, 600, 10),
            (2.0, 1.0, 1.0),
            topology=nova_objects.numa(8, 4, pinned=2),
            stats={'num_instances': 3},
            aggregates=[
                nova_objects.aggregate({'Dept': 'Sales, HR'}, 'Rack 1'),
                nova_objects.aggregate(
                    {
                        'dept': 'ops',
                        'clr:max_level': 'secret',
                        'clr:compartments': 'a',
                    },
                    'b',
                ),
            ],
        )
        rules = policy(
            'task.vcpus == 2 && task.memory_mb == 100 && task.disk_gb == 5',
            'task.rank == 1 && !task.moving',
            'task.count == 4 && task.project == "project" && !task.trusted',
            'task.level == "internal" && task.compartments == ["a"]',
            'task.tier == "gold" && host.name == "7" && host.instances == 3',
            'host.vcpus == 20 && host.memory_mb == 1000',
            'host.disk_gb == 100 && host.untrusted_share == 0.1',
            'host.free_vcpus == 14 && host.free_memory_mb == 400',
            'host.free_disk_gb == 90 && host.load == 0.6',
            'host.aggregates == ["b", "rack 1"]',
            'host.metadata["dept"] == ["hr", "ops", "sales"]',
        )
        rules['projects'] = {
            'project': {
                'label': {
                    'level': 'internal',
                    'compartments': 'a',
                    'tier': 'gold',
                }
            }
        }
        ranked = self.labelled(rules).rank(
            [host], nova_objects.spec((2, 100, 5), num_instances=4)
        )
        self.assertEqual([7], ranked, self.log.output)

    def test_zero_and_every_kind_of_error_veto(self):
        ten = '[0,1,2,3,4,5,6,7,8,9]'
        for text, word in (
            ('false', 'said no'),
            ('0', 'said no'),
            ('host.instances - 1', 'failed with -1'),
            ('1 / host.instances', 'divide by zero'),
            ('"x" in host.metadata["dept"]', 'Key not found'),
            ('0.0 / host.load', 'failed with nan'),
            ('1.0 / host.load', 'failed with inf'),
            (f'{ten}.all(x, ' * 9 + 'true' + ')' * 9, 'budget exceeded'),
        ):
            request = nova_objects.spec()
            scheduler = self.labelled(policy('5', text))
            self.assertEqual(
                [], scheduler.rank([nova_objects.host(0)], request), text
            )
            (line,) = self.lines(request.instance_uuid)
            self.assertIn('task filter f1', line)
            self.assertIn(word, line)

    def test_case_never_voids_a_comparison(self):
        quarantine = nova_objects.aggregate(
            {'State': 'Quarantine', 'Owner': 'CORP\\Ops'}, 'Quarantine'
        )
        hosts = [
            nova_objects.host(0),
            nova_objects.host(1, aggregates=[quarantine]),
        ]
        hosts[1].host = 'Cmp-1'
        for test in (
            '"Quarantine" in host.aggregates',
            "'QUARANTINE' in host.aggregates // don't \"trust\n",
            'r"Quarantine" in host.aggregates',
            '"""Quarantine""" in host.aggregates',
            '"\\x51uarantine" in host.aggregates',
            'string(b"Quarantine") in host.aggregates',
            '"Quar" + "Antine" in host.aggregates',
            'host.aggregates.exists(A, A.startsWith("Quar"))',
            'host.aggregates.exists(a, a.matches("^Q[A-Z]+$"))',
            'host.aggregates.exists(a, matches(a, r"^Q\\D+$"))',
            '["^Quar"].exists(p, host.aggregates.exists(a, a.matches(p)))',
            '"State" in host.metadata',
            'has(host.metadata.State)',
            '[host.metadata].exists(m, has(m . State))',
            '"Owner" in host.metadata && r"Corp\\Ops" in host.metadata.Owner',
            'host.name == "cmp-1"',
            'host.name in ["CMP-1"]',
            'host.name.matches("^cmp")',
            'host.name.contains("MP") && task.level == "Public"',
        ):
            for rest in '', ' && host.name != "x"', ' && !"x".matches("y")':
                scheduler = self.labelled(policy(f'!({test}){rest}'))
                self.assertEqual(
                    hosts[:1],
                    scheduler.host_manager.get_filtered_hosts(
                        hosts, nova_objects.spec()
                    ),
                    test,
                )
        self.assertEqual([], self.lines('failed'))

    def test_a_pattern_that_cannot_ignore_case_is_refused(self):
        for pattern, words in (
            ('"^" + r"\\D"', 'Give matches() its pattern as one string'),
            ('"(?-i)Cmp"', 'Remove the flag -i'),
        ):
            error = self.assertRaises(
                exception.InvalidConfiguration,
                self.labelled,
                policy(f'host.name.matches({pattern})'),
            )
            self.assertIn(words, str(error))

    def test_scores_add_up_and_choose_the_open_set_but_not_the_draw(self):
        scheduler = self.labelled(
            policy('int(host.name) % 2 == 1 ? 10 : 1', 'int(host.name) + 1'),
            open_hosts=4,
            draw='uniform',
        )
        hosts = [
            nova_objects.running(0),
            *(nova_objects.host(n) for n in range(1, 7)),
        ]
        self.assertUniform({5, 3, 1, 6}, self.firsts(scheduler, hosts))

    def test_a_departments_filter_rules_only_its_hosts_and_attracts_nobody(
        self,
    ):
        sales = nova_objects.aggregate({}, 'Sales')
        hosts = [
            nova_objects.host(n, aggregates=[sales] * (n > 1))
            for n in range(5)
        ]
        scheduler = self.labelled(
            policy('task.vcpus < 4', aggregate='sales'),
            open_hosts=3,
            draw='uniform',
        )
        self.assertUniform(range(3), self.firsts(scheduler, hosts))
        self.assertEqual(
            {0, 1}, set(scheduler.rank(hosts, nova_objects.spec((4, 1, 1))))
        )

    def test_vetoes_hold_without_the_placement_pair(self):
        scheduler = self.labelled(
            policy('host.name != "1"'), base.LABELS_ALONE
        )
        hosts = [nova_objects.host(n) for n in range(3)]
        self.assertEqual(
            {0, 2}, set(scheduler.rank(hosts, nova_objects.spec()))
        )

    def test_a_forged_rebuild_hint_skips_no_filter(self):
        request = nova_objects.spec(
            scheduler_hints={'_nova_check_type': ['rebuild']}
        )
        self.assertEqual(
            [],
            self.labelled(policy('false')).rank(
                [nova_objects.host(0)], request
            ),
        )

    def test_a_forked_worker_evaluates_and_sees_edits(self):
        scheduler = self.labelled(policy('host.name == "0"'))
        hosts = [nova_objects.host(0), nova_objects.host(1)]
        context = multiprocessing.get_context('fork')
        ours, theirs = context.Pipe()

        def serve():
            while theirs.recv():
                theirs.send(scheduler.rank(hosts, nova_objects.spec()))

        worker = context.Process(target=serve, daemon=True)
        worker.start()
        self.addCleanup(worker.join)
        self.addCleanup(ours.send, False)
        for name in 0, 1, 0:
            self.policy.replace(policy(f'host.name == "{name}"'))
            ours.send(True)
            self.assertTrue(ours.poll(60))
            self.assertEqual([name], ours.recv())
            self.assertEqual(
                [name], scheduler.rank(hosts, nova_objects.spec())
            )


class ShippedPolicyTest(nova_objects.TestCase):
    def fill(self, name, count, project='stranger'):
        hosts = [nova_objects.host(n, (100, 10**6, 1000)) for n in range(3)]
        request = nova_objects.spec(project=project, num_instances=count)
        return self.labelled(shipped(name)).place(hosts, request)

    def assertHolds(self, name, count, **kwargs):
        self.assertEqual(count, len(self.fill(name, count, **kwargs)))
        self.assertEqual([], self.lines('Refused'))
        self.assertRaises(
            nova_exception.NoValidHost, self.fill, name, count + 1, **kwargs
        )

    def test_load_limit(self):
        self.assertHolds('load-limit', 3 * 80)

    def test_what_an_empty_host_reserves_is_no_load(self):
        host = nova_objects.host(
            0, used=(0, 60000, 0), stats={'num_instances': 0}
        )
        scheduler = self.labelled(shipped('load-limit'))
        self.assertEqual([0], scheduler.rank([host], nova_objects.spec()))

    def test_trusted_only(self):
        self.assertRaises(
            nova_exception.NoValidHost, self.fill, 'trusted-only', 1
        )
        self.assertEqual(5, len(self.fill('trusted-only', 5, TRUSTED)))

    def test_cap_untrusted(self):
        self.assertHolds('cap-untrusted', 3 * 9)
        self.assertEqual(99, len(self.fill('cap-untrusted', 99, TRUSTED)))

    def test_one_large_instance_cannot_leap_the_cap(self):
        scheduler = self.labelled(shipped('cap-untrusted'))
        self.assertEqual(
            [],
            scheduler.rank(
                [nova_objects.host(0)], nova_objects.spec((32, 1, 1))
            ),
        )

    def test_without_the_database_all_load_counts_as_untrusted(self):
        hosts = [
            nova_objects.host(
                n, used=(32, 1, 1), stats={f'num_proj_{project}': 1}
            )
            for n, project in enumerate([TRUSTED, 'stranger'])
        ]
        scheduler = self.labelled(shipped('cap-untrusted'))
        self.assertEqual([0], scheduler.rank(hosts, nova_objects.spec()))


PLUGIN = """
def most_instances(limit):
    def score(task, host):
        if task.vcpus == 13:
            raise KeyError('unlucky')
        return None if task.vcpus == 14 else host.instances < int(limit)
    return score
"""


class PluginTest(nova_objects.TestCase):
    def setUp(self):
        super().setUp()
        site = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        (site / 'clr_example.py').write_text(PLUGIN)
        info = site / 'clr_example-1.dist-info'
        info.mkdir()
        (info / 'METADATA').write_text('Name: clr-example\nVersion: 1\n')
        (info / 'entry_points.txt').write_text(
            '[clr_scheduler.task_filters]\nmost = clr_example:most_instances\n'
        )
        self.patch(sys, 'path', [str(site), *sys.path])
        self.patch(extension.ExtensionManager, 'ENTRY_POINT_CACHE', {})

    def plugin(self, name='most', **options):
        entry = {'name': 'few', 'plugin': name, 'options': options}
        return self.labelled({'task_filters': [entry]})

    def test_a_plugin_gets_its_options_and_both_vectors(self):
        hosts = [nova_objects.host(0), nova_objects.running(1)]
        self.assertEqual(
            [0], self.plugin(limit=1).rank(hosts, nova_objects.spec())
        )

    def test_an_exception_or_a_missing_result_vetoes(self):
        for vcpus, word in (13, "KeyError('unlucky')"), (14, 'with None'):
            ranked = self.plugin(limit=1).rank(
                [nova_objects.host(0)], nova_objects.spec((vcpus, 1, 1))
            )
            self.assertEqual([], ranked)
            self.assertIn(word, self.lines('Refused')[-1])

    def test_a_plugin_that_does_not_load_is_an_error_in_the_policy(self):
        for kwargs, word in (
            ({'name': 'nonesuch'}, 'nonesuch'),
            ({'limt': 1}, 'limt'),
        ):
            error = self.assertRaises(
                exception.InvalidConfiguration, self.plugin, **kwargs
            )
            self.assertIn(word, str(error))
