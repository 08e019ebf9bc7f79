"""How tables and texts become the blocks of a job."""

import csv
import io
import random

import numpy as np

from clr_scheduler.common import exception
from clr_scheduler.common import table
from clr_scheduler.common.table import records
from clr_scheduler.tenant.mapreduce import blocks
from clr_scheduler.tenant.mapreduce import tables
from clr_scheduler.tenant.mapreduce import urls
from clr_scheduler.tenant.mapreduce import work
from clr_scheduler.tenant.mapreduce.jobs import schemas
from tests.unit.tenant.mapreduce import job_base

POINTS = [[3100, 12], [4700.5, 9]]
DOCUMENTS = [['spam', 'buy it, now'], ['ham', 'at noon'], ['ham', 'see you']]
TSV = ''.join(f'{label}\t{text}\n' for label, text in DOCUMENTS)


class InputTest(job_base.TestCase):
    def rows(self, schema, *contents, columns=(), **options):
        form = tables.Format(columns, table.Options(**options))
        stager, target, rows = tables.Stager(schema, form), self.write(''), []
        for content in contents:
            source = urls.describe(str(self.write(content, 'data')))
            with target.open('wb') as file:
                pieces = stager.stage(source, 1, file, str(target), id)
            for each in pieces:
                rows += np.array(tables.columns(work.read(each))).T.tolist()
        return rows

    def refusal(self, *args):
        return str(self.assertRaises(exception.ClrError, self.rows, *args))

    def test_points(self):
        for content in (
            '3100,12\n4700.5,9',
            'Survey\n\n 3100  12\n 4700.5  9 \n',
            'x;y;\n3100;12;\n4.700,5;9;\n',
            'Weight,Seconds\n"3,100",12.0\n"4,700.5",9.0\n',
            ',x,y\n0,3100,12\n1,4700.5,9\n',
            '"x" "y"\n"1" 3100 12\n"2" 4700.5 9\n',
            '0,1\n3100.0,12.0\n4700.5,9.0\n',
            ',0,1\n0,3100,12\n1,4700.5,9\n',
            ',x,y\na,3100,12\nb,4700.5,9\nTotal,7800.5,21\n',
        ):
            self.assertEqual(
                POINTS, self.rows(schemas.POINTS, content), content
            )
        named = 'kind,y,x\nlow,12,3100\nhigh,9,4700.5\n'
        self.assertEqual(
            POINTS, self.rows(schemas.POINTS, named, columns=['x', 'y'])
        )
        self.assertEqual(
            POINTS, self.rows(schemas.POINTS, 'x,y\n3100,12', 'Y;X\n9;4700,5')
        )

    def test_doubtful_points(self):
        for *contents, cause in (
            ('x,y,kind\n1,1,low\n9,9,high', '--column x --column y'),
            ('id,x\n17,1\n52,9', 'number the rows'),
            (''.join(f'{n},{n}.5\n' for n in range(6)), 'number the rows'),
            ('0,7.5,1\n1,2.5,8\n2,9.5,3\n', 'number the rows'),
            ('0,1\n5,6\n7,9', '--no-header'),
            ('x\n1,5\n2,5', '--delimiter tab'),
            ('1,5 200,5\n3,5 700,5', '--delimiter space'),
            ('1,2\n3', "line 2, column 2 is ''"),
            ('x,y\n1,?\n3,4', "line 2, y is '?'"),
            ('5 NaN\n1 2', 'line 1, column 2'),
            ('1,200\t1\n950\t2', '--decimal'),
            ('x,y,z\n' + '1,2,\n' * 300 + '1,2,3', 'column z has no'),
            ('1e200', 'over 1e100'),
            ('x,y\n1,2', 'x,z\n1,2', 'the first file has x, y'),
        ):
            self.assertIn(cause, self.refusal(schemas.POINTS, *contents))

    def test_documents(self):
        for content in (
            TSV,
            f'Mail\n\nLabel\tText\n{TSV}',
            'id,text,label\n1,"buy it, now",spam\n'
            '2,at noon,ham\n3,see you,ham',
            TSV.replace('\t', ';'),
        ):
            self.assertEqual(DOCUMENTS, self.rows(schemas.DOCUMENTS, content))
        self.assertEqual(
            [['0', 'a b'], ['1', 'c\nd']],
            self.rows(schemas.DOCUMENTS, '0\ta b\n1\t"c\nd"\n'),
        )
        self.assertEqual(
            DOCUMENTS,
            self.rows(schemas.DOCUMENTS, f'v1\tv2\n{TSV}', header=True),
        )
        for content, cause in (
            (f'v1\tv2\n{TSV}', '--no-header'),
            ('a b\tx\nc d\ty\ne f\tx\ng h\ty', '--column 2 --column 1'),
            (f'{TSV}no label', 'line 4 has too few'),
            (f'{TSV}\ttext', 'label is empty'),
            ('1\ta\tb c\n2\ta\td e', '--column'),
        ):
            self.assertIn(cause, self.refusal(schemas.DOCUMENTS, content))

    def test_no_part_of_a_password_is_shown(self):
        for password in 'hush', 'hush/hush', 'hush@hush', 'hush#hush':
            error = self.assertRaises(
                exception.ClrError,
                urls.describe,
                f'ftp://me:{password}@127.0.0.1:x/a.txt',
            )
            self.assertNotIn('hush', str(error))
        plain = 'ftp://127.0.0.1:2121/me@home.txt'
        self.assertEqual(plain, urls.shown(plain))

    def test_a_quoted_line_break_is_never_cut(self):
        self.patch(records, 'CHUNK_CHARACTERS', 100)
        rng, file = random.Random(0), io.StringIO()
        rows = [
            [f'l{n % 3}', f'a{"".join(rng.choices("é,;" + chr(10), k=9))}z']
            for n in range(200)
        ]
        csv.writer(file).writerows(rows)
        content = f'\ufeff{file.getvalue()}'
        self.assertEqual(rows, self.rows(schemas.DOCUMENTS, content))
        source = urls.describe(str(self.write(content, 'own.csv')))
        pieces = blocks.split(source, source.name, 50, None, id)
        self.assertGreater(len(pieces), 50)
        texts = (io.StringIO(work.text(each)) for each in pieces)
        self.assertEqual(rows, [r for e in texts for r in csv.reader(e)])
