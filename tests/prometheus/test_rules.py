"""The alert rules and the dashboard, under Prometheus's own promtool."""

import json
import pathlib
import subprocess

import fixtures
import yaml

from tests import base

RULES = base.ROOT / 'etc/prometheus/clr-alerts.yaml'
DASHBOARD = base.ROOT / 'etc/grafana/clr-dashboard.json'
INFO = 'info{instance="%s",settings="s",key="%s",policy="p"}'
MODE = 'mode{instance="a",part="%s",mode="%s"}'

#: A healthy scheduler, sampled every 15 seconds.
HEALTHY = {
    'timestamp_seconds{instance="a"}': '0+15x80',
    'policy_file_broken{instance="a"}': '0x80',
    INFO % ('a', 'k'): '1x80',
    INFO % ('b', 'k'): '1x80',
    MODE % ('placement', 'enforce'): '1x80',
    MODE % ('placement', 'shadow'): '0x80',
    MODE % ('labels', 'off'): '1x80',
    'spills_total{instance="a"}': '3x80',
    'refusals_total{instance="a",reason="outage"}': '0x80',
    'refusals_total{instance="a",reason="label"}': '0+1x80',
}
#: What goes wrong, and the one alert that must be firing by when.
FAULTS = [
    ({}, None, '15m'),
    (
        {'policy_file_broken{instance="a"}': '0x3 1x9'},
        'ClrPolicyFileBroken',
        '75s',
    ),
    (
        {'timestamp_seconds{instance="a"}': '0x80'},
        'ClrSchedulerSilent',
        '150s',
    ),
    ({'timestamp_seconds{instance="a"}': '_x80'}, 'ClrMetricsAbsent', '6m'),
    ({INFO % ('c', 'other'): '1x80'}, 'ClrSchedulersDisagree', '6m'),
    ({'spills_total{instance="a"}': '3 3 4x80'}, 'ClrShardsSpill', '1m'),
    (
        {'refusals_total{instance="a",reason="outage"}': '0 0 1x80'},
        'ClrLookupsFail',
        '1m',
    ),
    (
        {
            MODE % ('placement', 'enforce'): '0x80',
            MODE % ('placement', 'shadow'): '1x80',
            'spills_total{instance="a"}': '0+1x80',
            'refusals_total{instance="a",reason="outage"}': '0+1x80',
        },
        'ClrNotEnforcing',
        '11m',
    ),
]


class RulesTest(base.TestCase):
    def promtool(self, verb, content):
        folder = self.useFixture(fixtures.TempDir()).path
        path = pathlib.Path(folder, 'input.yaml')
        path.write_text(yaml.safe_dump(content))
        result = subprocess.run(
            ['promtool', verb, 'rules', path], capture_output=True, text=True
        )
        self.assertEqual(0, result.returncode, result.stdout + result.stderr)

    def test_each_fault_raises_its_alert_and_no_other(self):
        (group,) = yaml.safe_load(RULES.read_text())['groups']
        self.assertCountEqual(
            [None, *(rule['alert'] for rule in group['rules'])],
            [alert for _, alert, _ in FAULTS],
        )
        tests = [
            {
                'interval': '15s',
                'input_series': [
                    {'series': f'clr_scheduler_{name}', 'values': values}
                    for name, values in (HEALTHY | fault).items()
                ],
                'promql_expr_test': [
                    {
                        'expr': 'count by (alertname) '
                        '(ALERTS{alertstate="firing"})',
                        'eval_time': when,
                        'exp_samples': [
                            {'labels': f'{{alertname="{alert}"}}', 'value': 1}
                        ]
                        * bool(alert),
                    }
                ],
            }
            for fault, alert, when in FAULTS
        ]
        self.promtool(
            'test',
            {
                'rule_files': [str(RULES)],
                'evaluation_interval': '15s',
                'tests': tests,
            },
        )

    def test_the_dashboards_queries_parse(self):
        rules = [
            {
                'record': f'panel{panel["id"]}:{target["refId"]}',
                'expr': target['expr'].replace('$__rate_interval', '1m'),
            }
            for panel in json.loads(DASHBOARD.read_text())['panels']
            for target in panel['targets']
        ]
        self.assertGreater(len(rules), 10)
        self.promtool('check', {'groups': [{'name': 'all', 'rules': rules}]})
