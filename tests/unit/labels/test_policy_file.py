"""The policy file: its format, and the scheduler's start."""

import uuid

from clr_scheduler.common import exception
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy
from clr_scheduler.labels import policy_file
from tests import base
from tests.unit import nova_objects

ID = '0f3c2b6a9d7e4c1f8a5b3d2e1c0f9a8b'
EXAMPLE = f"""\
levels: [public, internal, confidential, secret]
projects:
  {ID}:
    label: {{level: internal, compartments: [research], tier: preferred}}
    clearance: {{level: secret, compartments: [research, hr]}}
    trusted: true
task_filters:
  - name: cap-untrusted
    expression: task.trusted || host.untrusted_share < 0.15
"""
PROJECT = policy.Project(
    lattice.Label(1, frozenset({'research'})),
    lattice.Label(3, frozenset({'research', 'hr'})),
    'preferred',
    True,
)


def parse(text):
    return policy_file.parse(
        text if isinstance(text, bytes) else text.encode()
    )


class FormatTest(base.TestCase):
    def test_files_as_people_type_them(self):
        for text in (
            EXAMPLE,
            '\ufeff' + EXAMPLE.replace('\n', '\r\n'),
            EXAMPLE.encode('utf-16'),
            '---\n# Title\n\n' + EXAMPLE.rstrip(),
            EXAMPLE.replace(ID, '0F3C2B6A-9D7E-4C1F-8A5B-3D2E1C0F9A8B'),
            EXAMPLE.replace('secret,', '" Secret",').replace(
                'true\n', 'Yes\n'
            ),
            EXAMPLE.replace('[research, hr]', '"HR, research,"'),
            EXAMPLE.replace('trusted:', 'Trusted:'),
        ):
            self.assertEqual({ID: PROJECT}, parse(text).projects, text)

    def test_ids_that_yaml_would_take_for_numbers(self):
        for key in (
            '1' * 32,
            '0' * 31 + '7',
            '1' * 15 + 'e' + '2' * 16,
            '0b' + '1' * 30,
        ):
            parsed = parse(f'projects:\n  {key}: {{trusted: true}}')
            self.assertTrue(parsed.project(key).trusted, key)

    def test_levels_that_yaml_would_take_for_other_things(self):
        self.assertEqual(
            ('no', '1', '1.10'), parse('levels: [no, 1, 1.10]').levels
        )

    def test_accents_match_however_they_were_encoded(self):
        self.assertEqual(
            ('\xe9lev\xe9',), parse('levels: [E\u0301leve\u0301]').levels
        )

    def test_a_clearance_defaults_to_the_label_field_by_field(self):
        parsed = parse(
            'projects:\n'
            '  a: {label: &l {level: internal, compartments: [x]}}\n'
            '  b: {label: *l, clearance: {level: secret}}'
        )
        self.assertEqual(
            lattice.Label(1, {'x'}), parsed.project('a').clearance
        )
        self.assertEqual(
            lattice.Label(3, {'x'}), parsed.project('b').clearance
        )

    def test_the_shipped_file_is_the_default_policy(self):
        content = (base.ROOT / 'etc/nova/clr-policy.yaml').read_bytes()
        self.assertEqual(policy.Policy(), parse(content))
        example = parse(content.replace(b'\n#  ', b'\n  '))
        self.assertEqual(PROJECT, example.project(ID))

    def test_errors_name_the_line_and_the_cause(self):
        expression = 'task.trusted || host.untrusted_share < 0.15'
        for old, new, line, words in (
            ('projects', 'project', 2, 'Use projects'),
            ('trusted:', 'trust:', 6, 'Use trusted'),
            ('hr]', 'hr], tier: x', 5, "'tier' is not a key"),
            ('trusted: true', 'trusted: true\n    Trusted: no', 7, 'twice'),
            (
                'task_filters',
                f'  {ID.upper()}: {{}}\ntask_filters',
                7,
                'twice',
            ),
            ('task_filters', 'levels: [a]\ntask_filters', 7, 'twice'),
            ('level: internal', 'level: intern', 4, 'Use one of public,'),
            ('level: secret', 'level: public', 5, 'above the clearance'),
            ('research, hr', 'hr', 5, 'above the clearance'),
            ('[research]', '[a;b]', 4, 'is not a name'),
            ('confidential', 'Public', 1, 'each level once'),
            ('trusted: true', 'trusted: maybe', 6, 'maybe'),
            ('trusted: true', 'trusted:', 6, 'single value'),
            ('    trusted', '\ttrusted', 6, 'indent with spaces'),
            ('task_filters', '---\ntask_filters', 7, 'not valid YAML'),
            ('[research]', '[' * 99 + ']' * 99, 4, 'nested'),
            ('[research]', '[' * 10**5, 4, 'nest'),
            ('  - name', '    name', 8, 'a list is needed'),
            ('expression', 'plugin: x\n    expression', 8, 'either'),
            (
                '0.15\n',
                '0.15\n  - {name: cap-untrusted, expression: 1}',
                10,
                'two',
            ),
            ('0.15', '1', 9, 'Write 1.0'),
            ('untrusted_share', 'share', 9, 'host has name, vcpus'),
            ('||', 'or', 9, 'not valid CEL'),
            (expression, 'task.level >= "secret"', 9, 'task.rank'),
            (expression, 'task.level != "secert"', 9, 'not a level'),
            (expression, f'task.project != "{uuid.UUID(ID)}"', 9, ID),
            ('expression', 'aggregate: ""\n    expression', 9, 'name the'),
            ('[public, internal, ', '[public internal]#', 1, 'one level'),
            ('[research]', '[a\n      b]', 4, 'into one name'),
            (expression, '0 < 1 && "secert" != task.level', 9, 'not a level'),
            (expression, 'task.level in ["secert"]', 9, 'not a level'),
            (expression, 'host.name', 9, 'gives a STRING'),
            (expression, '! task.trusted', 9, 'in quotes'),
            (expression, '1 + ' * 600 + '1', 9, '2000 characters'),
            (expression, '(' * 99 + '1' + ')' * 99, 9, 'limit'),
        ):
            error = self.assertRaises(
                exception.InvalidPolicy, parse, EXAMPLE.replace(old, new, 1)
            )
            self.assertIn(f'at line {line},', str(error))
            self.assertIn(words, str(error))

    def test_only_a_projects_id_must_lose_its_dashes(self):
        rule = f'task.project != "" && "{uuid.UUID(ID)}" in host.aggregates'
        parsed = parse(f'task_filters: [{{name: a, expression: {rule!r}}}]')
        self.assertEqual(1, len(parsed.filters))

    def test_no_first_part_of_a_shipped_file_loads(self):
        for path in (base.ROOT / 'etc/nova').rglob('*.yaml'):
            whole = path.read_text().rstrip()
            for encoding in 'utf-8', 'utf-8-sig', 'utf-16':
                parse(whole.encode(encoding))
                for end in range(len(whole)):
                    self.assertRaises(
                        exception.InvalidPolicy,
                        parse,
                        whole[:end].encode(encoding),
                    )

    def test_a_project_takes_the_nearest_listed_ancestors_entry(self):
        parsed = parse(
            'domains: {d: {label: {level: internal}}}\n'
            'projects: {a: {label: {level: secret}}, b: {trusted: true}}'
        ).with_parents(
            {'a': 'd', 'b': 'a', 'c': 'b', 'e': 'a', 'f': 'e', 'g': 'd'}
            | {'x': 'y', 'y': 'x'}
        )
        entries = {each: parsed.project(each) for each in 'abcefgxz'}
        self.assertEqual(
            {'a': 3, 'b': 0, 'c': 0, 'e': 3, 'f': 3, 'g': 1, 'x': 0, 'z': 0},
            {key: each.label.level for key, each in entries.items()},
        )
        self.assertEqual(
            ['b', 'c'], [key for key, each in entries.items() if each.trusted]
        )

    def test_files_that_hold_no_policy(self):
        for content in (
            b'',
            b'# nothing\n',
            b'---\n',
            b'\xff\x00\x01',
            b'[]',
            b'x',
        ):
            self.assertRaises(exception.InvalidPolicy, parse, content)


class StartTest(nova_objects.TestCase):
    def refusal(self, *args, **kwargs):
        error = self.assertRaises(
            exception.InvalidConfiguration, *args, **kwargs
        )
        self.assertIn('[clr_scheduler] policy_file', str(error))
        return str(error)

    def test_a_broken_file_stops_the_scheduler(self):
        self.assertIn('at line 1', self.refusal(self.labelled, 'level: [a]'))
        self.assertIn('empty', self.refusal(self.labelled, ''))

    def test_a_missing_or_endless_file_stops_the_scheduler(self):
        for path, words in (
            ('clr-policy.yaml', 'not in the folder of nova.conf'),
            ('/nonexistent/policy.yaml', 'No such file'),
            ('/dev/zero', 'larger than 32 MiB'),
        ):
            self.assertIn(
                words,
                self.refusal(
                    self.scheduler, base.LABELS_ALONE, policy_file=path
                ),
            )

    def test_a_project_name_gets_a_warning(self):
        self.labelled({'projects': {ID: {}, 'demo': {}}})
        self.assertEqual(
            1,
            len(
                self.lines(
                    "1 projects or domains in the policy, such as 'demo'"
                )
            ),
        )
