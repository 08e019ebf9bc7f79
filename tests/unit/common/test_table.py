"""The table reader, on files as people and spreadsheets save them."""

import csv
import io
import pathlib
import random

import fixtures

from clr_scheduler.common import exception
from clr_scheduler.common import table
from clr_scheduler.common.table import records
from tests import base

PAY = 'dept,pay\nsales,50000\nlegal,60000\n'


class Base(base.TestCase):
    def setUp(self):
        super().setUp()
        folder = self.useFixture(fixtures.TempDir()).path
        self.path = pathlib.Path(folder, 'data.csv')

    def table(self, content, numbers=('Pay',), texts=(), **options):
        self.path.write_bytes(content.encode())
        return table.read(self.path, numbers, texts, table.Options(**options))

    def read(self, content, name='Pay', **options):
        return self.table(content, [name], **options).numbers[name].tolist()

    def refusal(self, content, *args, **options):
        return str(
            self.assertRaises(
                exception.InvalidTable, self.read, content, *args, **options
            )
        )


class TableTest(Base):
    def test_files_as_people_save_them(self):
        for content in (
            'id,pay\n1,1234.5\n2,-2\n',
            '\ufeffPay;\n\n ID ; PAY \r\n1;1.234,5\r\n;\r\n2;\u22122\r\n',
            'id\tpay\t\n1\t1 234.5\nid\tpay\n2\t-2e0\t\n',
            'id, pay\n"a, b", "1,234.50"\n2,-2.',
            'pay\n1234,5\n\n-2\n',
            'Pay\n\npay\n1234.5\n-2\n',
            'Pay\n\nid,pay\r1,1234.5\r2,-2\r',
            'sep=|\nid|pay\n"a\nb"|1234.5\n"c" |-2\n',
            'pay,id\n1234.5,a\n\ufeffpay,id\n-2,b\n',
            'id,pay\n100,1234.5,\n200,-2,\n'.replace('1234.5', '"1,234.5"'),
            'id   pay\n1  1234.5\n2      -2\n',
            'id\tpay\n"Bud\t1234.5\n5"\t-2\n',
        ):
            self.assertEqual([1234.5, -2], self.read(content), content)

    def test_decimal_marks(self):
        self.assertEqual([1.234], self.read('id,pay\n1,1.234'))
        self.assertEqual([1125], self.read('id,pay\n1,1.125', decimal=','))
        self.assertEqual([1234], self.read('id;pay\n1;1.234', decimal=','))
        found = self.table('pay,time\n"3,100",12.0', ['pay', 'time'])
        self.assertEqual([3100], found.numbers['pay'].tolist())

    def test_a_point_beside_a_whole_number_in_a_comma_file(self):
        for whole in '987', '85', '-987':
            content = f'id,pay\na,1.234\nb,{whole}\n'
            self.assertIn('Give --decimal', self.refusal(content))
            self.assertEqual(
                [1234, int(whole)], self.read(content, decimal=',')
            )
        for content in (
            'id,pay\na,1.234\nb,987\nc,0.5\n',
            'rate,pay\n0.5,1.234\n2,987\n',
            'id,pay\na,1.234\nb,0\nc,2.567\n',
            'id,pay\n987,1.234\n988,2.500\n',
        ):
            self.assertEqual(1.234, self.read(content)[0], content)

    def test_a_header_with_fewer_cells_than_its_rows(self):
        for content in (
            '"pay","age"\n"7",50,31\n"3",20,45\n',
            '"pay" "age"\n"a" 50 31\n"b" 20 45\n',
            'pay\tage\n1\t50\t31\n2\t20\t45\n',
            'pay,age\n50,31,\n20,45,\n',
        ):
            self.assertEqual([50, 20], self.read(content), content)
            shape = table.shape(
                table.Head(io.StringIO(content), table.Options())
            )
            self.assertEqual(
                ['50', '20'], shape.cells(shape.header.index('pay'))
            )
        for name in 'pay', '2':
            self.assertIn(
                'more cells', self.refusal('id,pay\n1,52,000\n2,61,500', name)
            )

    def test_a_file_that_stops_within_a_row(self):
        cut = 'id,pay,note\n1,52000,a\n2,61'
        self.assertIn('line 3 stops before', self.refusal(cut))
        for content in f'{cut}\n', f'{cut},', cut.replace(',a', ''):
            self.assertEqual([52000, 61], self.read(content))

    def test_columns_by_number_and_headers_of_numbers(self):
        for content, name, header, values in (
            ('1,2\n3,4\n5,6\n', '2', None, [2, 4, 6]),
            ('1,2\n2,7\n3,5\n', '2', None, [2, 7, 5]),
            ('4,5\n3,7\n', '2', None, [5, 7]),
            ('2019,2023\n2001,2007\n', '2', None, [2023, 2007]),
            ('2000\n3100\n950\n', '1', None, [2000, 3100, 950]),
            ('Title\nx,y\n3,5\n', '2', None, [5]),
            ('0,1\n1.5,2.5\n3.5,4.5\n', '1', None, [2.5, 4.5]),
            ('0,1\n3,5\n0,1\n', '1', True, [5, 1]),
            ('0,1\n3,5\n', '2', False, [1, 5]),
            ('name,2025,2026\na,3,5\n', '2026', None, [5]),
        ):
            self.assertEqual(values, self.read(content, name, header=header))
        for content in (
            '0,1\n3,5\n',
            '2025,2026\n3,5\n',
            '2010,2020\n3,5\n',
            '1,2\n30,50\n40,70\n',
            ',1,2\n0,30,50\n1,40,70\n',
            '2023,2024\n1950,2300\n800,900\n',
            'land,town,2023,2024\na,b,30,50\nc,d,40,70\n',
            'name,2023\na,52000\nb,61000\n',
            '1,x\n3,5\n4,6\n',
        ):
            self.assertIn('--no-header', self.refusal(content, '2'))

    def test_faulty_first_rows_are_no_titles(self):
        self.assertIn('line 2, column 1', self.refusal('x,y\nNA,NA\n3,5', '1'))
        content = '1,?\n2,?\n3,5\n4,6\n9,7\n'
        self.assertEqual(
            [1, 2, 3, 4, 9], self.read(content, '1', header=False)
        )

    def test_missing_values(self):
        content = 'a,pay\n1,\n2,2\n3,NA'
        self.assertEqual([2], self.read(content, skip_missing=True))
        self.assertIn(
            '--skip-missing', self.refusal(content, skip_missing=False)
        )

    def test_mistakes_name_their_cause(self):
        self.patch(records, 'MAX_LINE_CHARACTERS', 2**19)
        for content, cause in (
            ('id;pay\n1;1.234', 'line 2, Pay is '),
            ('id,pay\n1,"1,234"', 'two ways'),
            ('id,pay\n"a\nb",1\n2,\n', "line 4, Pay is '', which is no value"),
            ('id,pay\n1,1.5\n2,"2,5"', "line 3, Pay is '2,5'"),
            ('id,pay\n1,$5', 'no unit'),
            ('id,pay\n1,1e999', 'must be a number'),
            ('id,pay,note\nA,52,000,', 'more cells'),
            ('id\tpay\nA\t48.500\nB\t950', 'two ways'),
            ('id\tpay\nA\t1.234\nB\t950', 'two ways'),
            ('rate\tpay\n1,5\t1.234', 'two ways'),
            ('id,pay\n1,1,5', 'more cells'),
            ('pay,age\n0,5,31\n1,7,45', 'even a row index'),
            ('id,pay\n"1,1\n2,2\n', 'line 2 opens a quote'),
            ('id,wage\n1,1', 'seem to be id, wage'),
            ('pay,Pay\n1,1', 'two columns'),
            ('id,pay\n', 'no rows'),
            ('', 'no header'),
            ('x' * 2**20, 'characters or more'),
        ):
            self.assertIn(cause, self.refusal(content))

    def test_any_written_table_reads_back_in_any_chunks(self):
        rng = random.Random(0)
        for _ in range(200):
            self.patch(records, 'CHUNK_CHARACTERS', rng.randint(10, 200))
            delimiter = rng.choice(',;|\t')
            marks = 'a"\n\r, ;|' + '\t' * (delimiter != '\t')
            rows = [
                (f'x{"".join(rng.choices(marks, k=5))}y', rng.gauss(0, 1))
                for _ in range(rng.randint(1, 40))
            ]
            file = io.StringIO()
            csv.writer(file, delimiter=delimiter).writerows(
                [('note', 'pay'), *rows]
            )
            found = self.table(file.getvalue(), ['pay'], ['note'])
            columns = found.texts['note'], found.numbers['pay']
            self.assertEqual(rows, list(zip(*columns, strict=True)))


class TotalsTest(Base):
    def test_a_labelled_total_is_left_out_and_noted(self):
        for content, values in (
            (PAY + 'All,110000\n', [50000, 60000]),
            (PAY + 'Average:,55000\n', [50000, 60000]),
            (PAY + 'Subtotal,110000\nstores,4\n', [50000, 60000, 4]),
            (
                PAY + 'Sum,110000\nstores,4\nSum,4\nGrand Total,110004',
                [50000, 60000, 4],
            ),
            ('a,pay\nTotal,7\nb,3\nc,4', [3, 4]),
            ('a,pay\nSum,7\nb,3\nc,4\nSum,11\nd,5\ne,6', [3, 4, 5, 6]),
            ('a,pay\nb,33.3\nc,33.3\nd,33.3\nGesamt,100', [33.3] * 3),
            ('a,pay\nb,1\nc,2\nd,3\ne,9\nTotal,15', [1, 2, 3, 9]),
        ):
            found = self.table(content)
            self.assertEqual(values, found.numbers['Pay'].tolist(), content)
            self.assertIn('Left out the totals', found.notes[0])
            kept = self.read(content, totals='keep')
            self.assertEqual(len(content.splitlines()) - 1, len(kept))

    def test_a_word_or_a_coincidence_makes_no_total(self):
        for content in (
            PAY + 'Total Rewards,40000\n',
            PAY + 'Max,40000\n',
            'a,pay\nb,50\nAverage,20\nAlla,30\nc,45',
            'a,pay\nb,10\nc,20\nd,30',
            'a,pay\nb,1\nc,3\nd,4\ne,5',
            'age,pay\n31,50\n45,20\n28,70',
        ):
            rows = len(content.splitlines()) - 1
            self.assertEqual(rows, len(self.read(content)), content)

    def test_a_sum_with_another_label_is_asked_about(self):
        for content, values in (
            (PAY + 'Firm,110000\n', [50000, 60000]),
            (PAY + ',110000\nstores,4\n', [50000, 60000, 4]),
            (PAY + 'Total Rewards,110000\n', [50000, 60000]),
            ('a,pay\nb,900\nc,-777\nNet,123', [900, -777]),
            ('a,pay\nb,1\nc,3\nX,4\nd,2\ne,7\nY,9\nZ,13', [1, 3, 2, 7]),
            (PAY + 'Average pay,55000\n', [50000, 60000]),
            (PAY + ',55000\n', [50000, 60000]),
            (PAY + 'Average,55000\nstores,4\n', [50000, 60000, 4]),
            (PAY + 'x,45000\nTotal pay,170000\n', [50000, 60000, 45000]),
            ('a,pay\nb,33.3\nc,33.3\nd,33.3\n,100', [33.3] * 3),
            ('a,pay\nA total,7\nb,3\nc,4\nB total,5\nd,5', [3, 4, 5]),
        ):
            self.assertIn('--totals drop', self.refusal(content))
            self.assertEqual(values, self.read(content, totals='drop'))

    def test_a_total_that_does_not_add_up_is_asked_about(self):
        for content, line, values in (
            (PAY + 'Total,120000\n', 4, [50000, 60000]),
            (PAY + 'Average,58000\n', 4, [50000, 60000]),
            (PAY + 'Subtotal,90000\nstores,4\n', 4, [50000, 60000, 4]),
            (PAY + 'Total,110000\nMax,60000\n', 5, [50000, 60000]),
            ('a,pay\nTotal,90\nb,3\nc,4', 2, [3, 4]),
            ('a,pay\nb,3\nc,-3\nTotal,0', 4, [3, -3]),
        ):
            refusal = self.refusal(content)
            self.assertIn(f'line {line}, the row is labelled', refusal)
            self.assertIn('--totals drop', refusal)
            self.assertEqual(values, self.read(content, totals='drop'))
            kept = self.read(content, totals='keep')
            self.assertEqual(len(content.splitlines()) - 1, len(kept))

    def test_totals_are_found_across_chunks(self):
        rng = random.Random(0)
        self.patch(records, 'CHUNK_CHARACTERS', 300)
        for label in 'Subtotal', 'Region':
            groups = [
                [rng.randint(1000, 9999) for _ in range(rng.randint(5, 60))]
                for _ in range(20)
            ]
            values = [value for each in groups for value in each]
            content = 'a,pay\n' + ''.join(
                ''.join(f'x,{n}\n' for n in each) + f'{label},{sum(each)}\n'
                for each in groups
            )
            content += f'{label},{sum(values)}'
            self.assertEqual(values, self.read(content, totals='drop'))

    def test_a_label_that_is_also_on_data_is_a_category(self):
        rng = random.Random(0)
        values = [rng.randint(40, 60) for _ in range(300)]
        content = 'grade,pay\n' + ''.join(
            f'{rng.choice(["Good", "Average", "All"])},{n}\n' for n in values
        )
        self.assertEqual(values, self.read(f'{content}Total,{sum(values)}'))

    def test_random_columns_hold_no_totals(self):
        rng = random.Random(0)
        for least, most in [(0, 1), (1, 5), (-3, 3), (18, 90)] * 25:
            values = [rng.randint(least, most) for _ in range(200)]
            content = 'a,pay\n' + ''.join(f'x,{n}\n' for n in values)
            self.assertEqual(values, self.read(content))
