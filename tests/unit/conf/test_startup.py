"""Options, and the settings that must stop the scheduler."""

import pathlib
import subprocess
import sys
import traceback

import fixtures

from clr_scheduler import conf
from clr_scheduler import placement
from clr_scheduler.common import exception
from clr_scheduler.conf import options
from tests import base
from tests.unit import nova_objects


def filters(names):
    return f'[filter_scheduler]\nenabled_filters = {names}'


class RefusalTest(nova_objects.TestCase):
    def assertRefused(self, extra, *words):
        error = self.assertRaises(
            exception.InvalidConfiguration, self.scheduler, extra
        )
        (problem,) = error.problems
        for word in words:
            self.assertIn(word, problem)
        return error

    def test_weigher_without_filter(self):
        self.assertRefused(
            filters('ComputeFilter'), 'enabled_filters', 'Add it as the last'
        )

    def test_filter_without_weigher(self):
        self.assertRefused(
            '[filter_scheduler]\n'
            'weight_classes = nova.scheduler.weights.all_weighers',
            'weight_classes',
            'Add clr_scheduler.weights.OpenServerWeigher',
        )

    def test_filter_not_last(self):
        for tail in '', ',OpenServerFilter':
            self.assertRefused(
                filters('OpenServerFilter,ComputeFilter' + tail),
                'enabled_filters',
                'before ComputeFilter',
                'as the last filter',
            )

    def test_filters_that_aim(self):
        for name in (
            'SameHostFilter',
            'DifferentHostFilter',
            'JsonFilter',
            'SimpleCIDRAffinityFilter',
        ):
            self.assertRefused(
                filters(f'{name},OpenServerFilter'),
                'enabled_filters',
                f'Remove {name}',
            )

    def test_second_draw(self):
        self.assertRefused(
            '[filter_scheduler]\nhost_subset_size = 2',
            'host_subset_size',
            'Set it to 1',
        )

    def test_invalid_values(self):
        for name, values, remedy in (
            (
                'open_hosts',
                ['1', '-3', '2.5', 'many', '', '8 # λ'],
                '2 or more',
            ),
            ('hosts_per_project', ['0', 'k', ''], '1 or more'),
            ('draw', ['random', ''], 'sharded or uniform'),
            (
                'largest_flavor',
                [
                    'm1.large',
                    'CORES:8',
                    'VCPU:-1',
                    'VCPU:8G',
                    'VCPU=8',
                    'VCPU:',
                ],
                'VCPU:8,MEMORY_MB:16384',
            ),
        ):
            for value in values:
                self.assertRefused(
                    f'{name} = {value}', f'[clr_scheduler] {name}', remedy
                )

    def test_misspelt_names(self):
        self.assertRefused('open_host = 8', 'open_host ', 'to open_hosts')
        self.assertRefused('Draw = uniform', 'Draw', 'to draw')
        self.assertRefused('lambda = 8', 'lamb', 'open_hosts')
        self.assertRefused('[clr-scheduler]', 'Name it [clr_scheduler]')

    def test_misspelt_name_in_a_config_dir(self):
        self.scheduler()
        folder = self.useFixture(fixtures.TempDir()).path
        pathlib.Path(folder, '50.conf').write_text('[clr_scheduler]\ndrew = x')
        nova_objects.CONF(['--config-dir', folder], default_config_files=[])
        (problem,) = options.problems(nova_objects.CONF)
        self.assertIn('50.conf', problem)

    def test_no_error_shows_the_secret(self):
        for line in (
            'secret = a$hunter2',
            'secrets = hunter2',
            'secret =\nxyz9hunter2==',
            'open_hosts = 8\n  secret = hunter2',
        ):
            error = self.assertRefused(line)
            self.assertNotIn(
                'hunter2', ''.join(traceback.format_exception(error))
            )

    def test_one_error_names_every_problem(self):
        error = self.assertRaises(
            exception.InvalidConfiguration,
            self.scheduler,
            filters('JsonFilter,OpenServerFilter') + '\nhost_subset_size = 9',
            open_hosts=0,
        )
        self.assertEqual(3, len(error.problems))


class OptionsTest(nova_objects.TestCase):
    def test_shipped_fragment_works_and_states_the_defaults(self):
        scheduler = nova_objects.Scheduler(base.FRAGMENT)
        self.assertEqual(
            placement.Settings(), options.settings(nova_objects.CONF)
        )
        self.assertEqual(
            [0], scheduler.rank([nova_objects.host(0)], nova_objects.spec())
        )

    def test_the_section_is_optional(self):
        nova_objects.Scheduler(base.FRAGMENT.partition('[clr_scheduler]')[0])
        settings = options.settings(nova_objects.CONF)
        self.assertEqual(
            (32, 'sharded', 2),
            (settings.open_hosts, settings.draw, settings.hosts_per_project),
        )

    def test_case_and_spaces_in_values(self):
        self.scheduler(draw='Uniform', largest_flavor='vcpu: 8, Disk_GB: 20')
        settings = options.settings(nova_objects.CONF)
        self.assertIs(placement.Draw.UNIFORM, settings.draw)
        self.assertEqual([8, 0, 20, 0], settings.largest_flavor.tolist())

    def test_the_plugin_imports_before_nova_has_started(self):
        modules = 'clr_scheduler.filters, clr_scheduler.weights'
        self.assertEqual(
            0, subprocess.call([sys.executable, '-c', f'import {modules}'])
        )

    def test_generator_and_manual_list_every_option(self):
        sample = subprocess.check_output(
            [
                pathlib.Path(sys.executable).with_name(
                    'oslo-config-generator'
                ),
                '--config-file',
                base.ROOT / 'etc/config-generator.conf',
            ],
            text=True,
        )
        manual = (base.ROOT / 'docs/operator/configuration.md').read_text()
        self.assertIn('#open_hosts = 32', sample)
        for opt in conf.OPTS:
            self.assertIn(f'#{opt.name} =', sample)
            self.assertIn(f'| `{opt.name}` |', manual)


class ShadowTest(nova_objects.TestCase):
    def test_what_enforcing_refuses_is_only_reported(self):
        hosts = [nova_objects.host(n, used=(9 - n, 0, 0)) for n in range(4)]
        for extra, word, logs in (
            (filters('OpenServerFilter,SameHostFilter'), 'SameHost', True),
            ('[filter_scheduler]\nhost_subset_size = 2', 'subset', True),
            ('open_host = 8', 'Change it to open_hosts', True),
            ('open_hosts = many', 'open_hosts is invalid', False),
            ('tenant = domain', 'needs Keystone', False),
            (filters('ComputeFilter'), 'lacks OpenServerFilter', False),
        ):
            self.log = self.useFixture(fixtures.FakeLogger('clr_scheduler'))
            scheduler = self.scheduler(extra, mode='shadow')
            ranked = scheduler.rank(hosts, nova_objects.spec())
            self.assertEqual([1, 0], ranked[2:])
            self.assertIn(word, self.log.output)
            self.assertEqual(logs, bool(self.lines('Would')), extra)

    def test_labels_in_shadow_start_on_a_broken_policy(self):
        scheduler = self.labelled('projects: [', label_mode='shadow')
        hosts = [nova_objects.host(0)]
        self.assertEqual([0], scheduler.rank(hosts, nova_objects.spec()))
        self.assertTrue(self.lines('label_mode = shadow will log nothing'))

    def test_a_mistyped_mode_stops_the_scheduler(self):
        for line in 'mode = shadows', 'mod = shadow', 'mode =':
            self.assertRaises(
                exception.InvalidConfiguration, self.scheduler, line
            )
