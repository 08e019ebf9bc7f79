"""The policy file: its format, and edits while the scheduler runs."""

import threading
import time
import uuid

import fixtures

from clr_scheduler.common import exception
from clr_scheduler.labels import lattice
from clr_scheduler.labels import policy
from clr_scheduler.labels import policy_file
from clr_scheduler.labels import watcher
from tests import base
from tests.unit import nova_objects as nova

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
            (expression, 'task.tier != "Gold"', 9, "Write 'gold'"),
            (expression, f'task.project != "{uuid.UUID(ID)}"', 9, ID),
            ('expression', 'aggregate: ""\n    expression', 9, 'name the'),
            ('[public, internal, ', '[public internal]#', 1, 'one level'),
            ('[research]', '[a\n      b]', 4, 'into one name'),
            (expression, '0 < 1 && "secert" != task.level', 9, 'not a level'),
            (expression, 'task.level in ["secert"]', 9, 'not a level'),
            (
                expression,
                'task.level == "Secret" || host.name == ""',
                9,
                'Write',
            ),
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


class StartTest(nova.TestCase):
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
            1, len(self.lines("1 projects in the policy, such as 'demo'"))
        )


class EditTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.log = self.useFixture(fixtures.FakeLogger('clr_scheduler'))
        self.patch(watcher, 'SETTLE_SECONDS', 0.02)
        self.file = self.useFixture(base.PolicyFile(EXAMPLE))
        self.watcher = watcher.Watcher(self.file.path)
        self.first = self.watcher.current()

    def trusted(self):
        return self.watcher.current().project(ID).trusted

    def test_an_unchanged_file_is_not_read_again(self):
        self.assertIs(self.first, self.watcher.current())

    def test_the_next_request_sees_an_edit_of_the_same_size(self):
        for word in ['no  ', 'true'] * 5:
            self.file.path.write_text(EXAMPLE.replace('true', word))
            self.assertEqual(word == 'true', self.trusted())

    def test_a_broken_empty_or_missing_file_keeps_the_policy(self):
        for content, words in (
            (
                EXAMPLE.replace('secret,', 'sceret,'),
                "at line 5, 'sceret' is not",
            ),
            ('', 'it is empty'),
            (None, 'No such file'),
        ):
            if content is None:
                self.file.path.unlink()
            else:
                self.file.replace(content)
            for _ in range(3):
                self.assertIs(self.first, self.watcher.current())
            self.assertEqual(1, self.log.output.count(words))
        self.file.replace('projects: {}')
        self.assertFalse(self.trusted())

    def test_no_first_part_of_the_file_takes_effect(self):
        self.patch(watcher, 'SETTLE_SECONDS', 0)
        for end in range(len(EXAMPLE) - 1):
            self.file.path.write_text(EXAMPLE[:end])
            self.assertIs(self.first, self.watcher.current(), EXAMPLE[:end])

    def test_no_first_part_of_an_edited_file_takes_effect(self):
        self.patch(watcher, 'SETTLE_SECONDS', 0)
        edited = EXAMPLE.replace(
            'projects:', 'projects:\n  new: {}\n  more: {}'
        )
        # Nor does a rename before it make a write in place look whole.
        self.file.replace('broken')
        self.watcher.current()
        for end in range(len(edited)):
            self.file.path.write_text(edited[:end])
            self.assertIs(self.first, self.watcher.current(), edited[:end])
        self.file.path.write_text(edited)
        self.assertIn('more', self.watcher.current().projects)

    def test_a_removal_in_place_takes_effect_after_the_hold(self):
        self.file.path.write_text(EXAMPLE.partition('task_filters')[0])
        self.assertIs(self.first, self.watcher.current())
        self.patch(watcher, 'HOLD_SECONDS', 0)
        self.assertEqual((), self.watcher.current().filters)

    def test_a_cut_in_mid_line_never_takes_effect(self):
        self.patch(watcher, 'HOLD_SECONDS', 0)
        self.file.path.write_text(EXAMPLE[:-2])
        self.assertIs(self.first, self.watcher.current())
        self.assertIn('as if half written', self.log.output)

    def test_a_removal_by_rename_takes_effect_at_once(self):
        # A second rename could get the inode number of the first file back.
        for _ in range(2):
            self.file.replace(EXAMPLE.partition('task_filters')[0])
        self.assertEqual((), self.watcher.current().filters)

    def test_a_request_waits_for_a_write_that_is_under_way(self):
        self.patch(watcher, 'SETTLE_SECONDS', 1)
        file = self.enterContext(self.file.path.open('w'))

        def finish():
            time.sleep(0.05)
            file.write(EXAMPLE.replace('true', 'false'))
            file.flush()

        threading.Thread(target=finish).start()
        self.assertFalse(self.trusted())
