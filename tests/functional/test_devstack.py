"""The DevStack plugin's phases, on stand-ins for DevStack's functions."""

import configparser
import os
import pathlib
import re
import subprocess

import fixtures
from oslo_config import cfg
import yaml

from clr_scheduler.cli import main
from clr_scheduler.conf import startup
from clr_scheduler.testing.embedded import cloud
from clr_scheduler.testing.embedded import hypervisor
from tests import base

STAND_INS = pathlib.Path(__file__).with_name('devstack_stand_ins.sh')
NOVA_FILTERS = (
    'ComputeFilter,SameHostFilter,ImagePropertiesFilter,DifferentHostFilter'
)
STOCK = (
    f'[DEFAULT]\n[filter_scheduler]\nenabled_filters = {NOVA_FILTERS}\n[api]\n'
)
STACK = (
    'stack pre-install',
    'stack install',
    'stack post-config',
    'stack extra',
)
OURS = 'SecurityLabelFilter,OpenServerFilter'
EXTRAS = ['operator', 'analysis', 'harness']
INSTALL = f'setup_develop {base.ROOT.resolve()} {",".join(EXTRAS)}'


class PluginTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.etc = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.conf = self.etc / 'nova.conf'
        self.conf.write_text(STOCK)
        self.policy = self.etc / 'clr-policy.yaml'
        self.venv = self.etc / 'venv'
        self.venv.mkdir()
        self.link = self.etc / 'bin/clr'

    def phases(self, *phases, localrc='', **settings):
        """Source the plugin as stack.sh does, and return what it did."""
        script = [
            'set -o errexit',
            f'source {STAND_INS}',
            localrc,
            'source devstack/settings',
            *(f'source devstack/plugin.sh {phase}' for phase in phases),
            'echo "$NOVA_FILTERS" >&2',
        ]
        result = subprocess.run(
            ['bash', '-c', '\n'.join(script)],
            cwd=base.ROOT,
            env={
                'PATH': os.environ['PATH'],
                'ENABLED_SERVICES': 'n-api,n-sch,n-cpu',
                'CLR_BIN_DIR': self.link.parent,
                'NOVA_BIN_DIR': self.venv,
                'NOVA_CONF': self.conf,
                'NOVA_CONF_DIR': self.etc,
                'NOVA_FILTERS': NOVA_FILTERS,
                **settings,
            },
            capture_output=True,
            text=True,
            check=True,
        )
        self.tempest_filters = result.stderr.strip()
        return result.stdout.splitlines()

    def section(self, name='filter_scheduler'):
        sections = {}
        cfg.ConfigParser(str(self.conf), sections).parse()
        return {
            key: sorted(values)
            for key, values in sections.get(name, {}).items()
        }

    def test_the_real_scheduler_runs_on_what_it_wrote(self):
        mine = self.etc / 'mine.yaml'
        mine.write_text('projects: {agency: {label: {level: secret}}}')
        done = self.phases(
            *STACK,
            CLR_OPEN_HOSTS='2',
            CLR_DRAW='uniform',
            CLR_POLICY_FILE=mine,
        )
        self.assertEqual([INSTALL], done)
        self.assertEqual(
            f'ComputeFilter,ImagePropertiesFilter,{OURS}', self.tempest_filters
        )

        running = self.useFixture(cloud.EmbeddedCloud(self.conf.read_text()))
        for number in range(3):
            running.add_host(f'host{number}', hypervisor.Machine())
        running.admin.create_flavor('small', 1, 512)
        self.assertEqual(
            'ACTIVE', running.tenant('t').launch('small')[0]['status']
        )
        self.assertIn('draw=uniform open=2', running.log)
        self.assertEqual(
            'ERROR', running.tenant('agency').launch('small')[0]['status']
        )
        self.assertIn('no host takes the label secret', running.log)

    def test_it_keeps_the_operators_entries_and_drops_all_that_aim(self):
        self.conf.write_text(
            '[filter_scheduler]\n'
            'available_filters = site.Filter\n'
            'enabled_filters = OpenServerFilter, Filter, '
            f'{",".join(startup.AIMING_FILTERS)}\n'
            'weight_classes = site.Weigher\n'
            'host_subset_size = 5\n'
        )
        self.phases(*STACK)
        self.assertEqual(
            {
                'available_filters': [
                    'clr_scheduler.filters.all_filters',
                    'nova.scheduler.filters.all_filters',
                    'site.Filter',
                ],
                'enabled_filters': [f'Filter,{OURS}'],
                'weight_classes': [f'site.Weigher,{startup.WEIGHER}'],
                'host_subset_size': ['1'],
            },
            self.section(),
        )

    def test_a_second_run_changes_nothing_and_keeps_an_edited_policy(self):
        self.phases(*STACK)
        before = self.section(), self.section('clr_scheduler')
        self.policy.write_text('edited')
        self.phases('unstack', *STACK)
        self.assertEqual(
            before, (self.section(), self.section('clr_scheduler'))
        )
        self.assertEqual('edited', self.policy.read_text())

    def test_it_mends_a_list_that_local_conf_replaced_afterwards(self):
        self.phases('stack post-config')
        self.conf.write_text(
            self.conf.read_text().replace(OURS, 'NUMATopologyFilter')
        )
        self.assertEqual(
            ['restart_service devstack@n-sch.service'],
            self.phases('stack extra'),
        )
        self.assertEqual(
            [f'ComputeFilter,ImagePropertiesFilter,NUMATopologyFilter,{OURS}'],
            self.section()['enabled_filters'],
        )

    def test_the_switch_swaps_in_the_fast_scheduler(self):
        done = self.phases(
            *STACK, CLR_FAST_SCHEDULER='True', NOVA_BIN_DIR='/bin'
        )
        command = f'/bin/clr-nova-scheduler --config-file {self.conf}'
        self.assertEqual(
            ['stop_process n-sch', f'run_process n-sch {command}'], done[1:]
        )

    def test_it_does_nothing_on_a_compute_node(self):
        done = self.phases(
            *STACK, 'unstack', 'clean', ENABLED_SERVICES='n-cpu'
        )
        self.assertEqual(([], STOCK), (done, self.conf.read_text()))
        self.assertFalse(self.policy.exists())
        self.assertFalse(self.link.parent.exists())

    def test_clr_is_on_the_path_until_clean(self):
        self.phases('stack install', 'stack install')
        self.assertEqual(self.venv / 'clr', self.link.readlink())
        self.phases('clean')
        self.assertFalse(self.link.is_symlink())

    def test_a_system_wide_clr_is_left_to_pip(self):
        script = self.venv / 'clr'
        script.write_text('from pip')
        self.phases('stack install', 'clean', CLR_BIN_DIR=f'{self.venv}/')
        self.assertEqual('from pip', script.read_text())

    def test_it_installs_into_novas_own_environment_if_there_is_one(self):
        self.assertEqual(
            [f'{INSTALL} into /nova.venv'],
            self.phases(
                'stack install',
                localrc='declare -A PROJECT_VENV=([nova]=/nova.venv)',
            ),
        )

    def test_the_extras_exist_and_serve_the_operators_verbs(self):
        # pip only warns of an extra that does not exist.
        setup = configparser.ConfigParser()
        setup.read(base.ROOT / 'setup.cfg')
        self.assertEqual(
            set(), set(EXTRAS) - set(setup['options.extras_require'])
        )
        for verb in 'doctor', 'audit', 'enforce', 'plan', 'simulate':
            self.assertIn(main.VERBS[verb][1], EXTRAS)

    def test_it_loads_the_metadata_definitions_where_glance_runs(self):
        manage = self.venv / 'glance-manage'
        manage.write_text('#!/bin/sh\necho "$@"\n')
        manage.chmod(0o755)
        (done,) = self.phases(
            *STACK,
            ENABLED_SERVICES='g-api',
            GLANCE_BIN_DIR=self.venv,
            GLANCE_API_CONF='api.conf',
        )
        folder = base.ROOT.resolve() / 'etc/glance/metadefs'
        self.assertEqual(
            f'--config-file api.conf db load_metadefs --path {folder} '
            f'--merge --overwrite',
            done,
        )
        self.assertTrue(any(folder.glob('*.json')))

    def test_the_options_of_shards_are_written_and_need_that_draw(self):
        self.phases(
            *STACK,
            CLR_SPILL='refuse',
            CLR_TENANT='domain',
            CLR_PROBATION_DAYS='0.5',
        )
        section = self.section('clr_scheduler')
        self.assertEqual(
            [['refuse'], ['domain'], ['0.5']],
            [section[key] for key in ('spill', 'tenant', 'probation_days')],
        )
        error = self.assertRaises(
            subprocess.CalledProcessError,
            self.phases,
            *STACK,
            CLR_DRAW='uniform',
            CLR_SPILL='refuse',
        )
        self.assertIn('need CLR_DRAW=sharded', error.stderr)

    def test_each_part_has_its_own_mode(self):
        for name, expected in (
            ('CLR_MODE', [['shadow'], ['enforce']]),
            ('CLR_LABEL_MODE', [['enforce'], ['shadow']]),
        ):
            self.phases('stack post-config', **{name: 'shadow'})
            section = self.section('clr_scheduler')
            self.assertEqual(
                expected, [section['mode'], section['label_mode']]
            )

    def test_clean_leaves_no_trace_even_twice(self):
        self.phases(*STACK)
        self.assertEqual(['pip_uninstall clr-scheduler'], self.phases('clean'))
        self.assertNotRegex(str(self.section()), 'clr_|Open|Label')
        self.assertEqual({}, self.section('clr_scheduler'))
        self.assertFalse(self.policy.exists())
        self.conf.unlink()
        self.phases('clean')

    def test_a_bad_setting_stops_it_before_anything_is_installed(self):
        for name, value in (
            ('CLR_MODE', 'off'),
            ('CLR_LABEL_MODE', 'off'),
            ('CLR_OPEN_HOSTS', '1'),
            ('CLR_HOSTS_PER_PROJECT', 'three'),
            ('CLR_DRAW', 'random'),
            ('CLR_SPILL', 'never'),
            ('CLR_TENANT', 'user'),
            ('CLR_PROBATION_DAYS', '-1'),
            ('CLR_PROBATION_DAYS', '3650.5'),
            ('CLR_POLICY_FILE', '/nonexistent'),
        ):
            error = self.assertRaises(
                subprocess.CalledProcessError,
                self.phases,
                *STACK,
                **{name: value},
            )
            self.assertIn(name, error.stderr)
            self.assertEqual('', error.stdout)

    def test_the_samples_and_the_jobs_use_only_settings_that_exist(self):
        settings = (base.ROOT / 'devstack/settings').read_text()
        (job,) = (
            each['job']
            for each in yaml.safe_load((base.ROOT / '.zuul.yaml').read_text())
            if each.get('job', {}).get('parent') == 'devstack'
        )
        sample = (base.ROOT / 'devstack/local.conf.controller').read_text()
        used = [
            *job['vars']['devstack_localrc'],
            *re.findall(r'CLR_\w+', sample),
        ]
        self.assertGreater(len(used), 4)
        for name in used:
            self.assertIn(f'\n{name}=', settings)
        self.assertTrue((base.ROOT / job['run']).exists())
