import os
import random
from typing import NamedTuple

from clr_scheduler.common import shared_value
from tests import base


class Row(NamedTuple):
    number: int
    words: list


class SharedRowsTest(base.TestCase):
    def test_each_process_sees_the_edits_of_the_others(self):
        rng, expected = random.Random(1), {}
        shared = shared_value.SharedRows(Row)
        for _ in range(60):
            name = rng.choice(['a', 'b', 'line\nbreak', '\u2028'])
            # Rows that are equal, or the very same, have several names.
            row = rng.choice([None, Row(1, ['\r']), *expected.values()])
            elsewhere = rng.random() < 0.5
            if elsewhere and (child := os.fork()):
                os.waitpid(child, 0)
            else:
                try:
                    with shared.editing() as rows:
                        put(rows, name, row)
                finally:
                    if elsewhere:
                        os._exit(0)
            put(expected, name, row)
            with shared.editing() as rows:
                self.assertEqual(expected, rows)

    def test_an_edit_that_fails_changes_nothing(self):
        shared = shared_value.SharedRows(Row)

        def edit():
            with shared.editing() as rows:
                rows['a'] = Row(1, [])
                raise KeyError

        self.assertRaises(KeyError, edit)
        with shared.editing() as rows:
            self.assertEqual({}, rows)


def put(rows, name, row):
    if row:
        rows[name] = row
    else:
        rows.pop(name, None)
