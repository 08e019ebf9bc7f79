import gzip
import itertools
import math
import pathlib

import fixtures

from clr_scheduler.analysis import traces
from clr_scheduler.analysis import vmtable
from clr_scheduler.analysis import workload
from clr_scheduler.common import exception
from tests import base

HEADER = 'arrival_s,tenant,vcpus,memory_mb,lifetime_s\n'
CLEAN = HEADER + '0,b0,8,14336,450\n300,b1,1,768,\n'
LAUNCHES = [
    workload.Launch(0, 'b0', 8, 14336, 450),
    workload.Launch(300, 'b1', 1, 768, math.inf),
]


class TraceTest(base.TestCase):
    def read(self, content, name='trace.csv', count=None):
        path = pathlib.Path(self.useFixture(fixtures.TempDir()).path, name)
        path.write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return list(itertools.islice(traces.read(path), count))

    def test_files_as_people_save_them(self):
        for content in (
            CLEAN,
            '\ufeff' + CLEAN.replace('\n', '\r\n'),
            CLEAN.replace(',', ';').replace('450', '450,0'),
            CLEAN.replace(',', '\t').replace('300', '3e+02'),
            CLEAN.replace(',', ', '),
            'Launches, March\n\n' + CLEAN.replace('\n', '\n,,,,\n\n'),
            CLEAN.replace(
                HEADER, 'Arrival S,"TENANT",vCPUs,Memory-MB,lifetime_s\n'
            ),
            CLEAN.replace(',\n', '\n') + HEADER,
            'note,lifetime_s,memory_mb,vcpus,tenant,arrival_s\n'
            'x,450,14336.0,8,b0,0\n,,768,1,b1,300',
        ):
            self.assertEqual(LAUNCHES, self.read(content), content)

    def test_one_columns_sum_or_a_tenants_name_makes_no_total(self):
        rows = [
            f'{n * 60},{tenant},{2**n},{512 << max(n - 1, 0)},100\n'
            for n, tenant in enumerate(['a', 'all', 'total', *'bcde'])
        ]
        self.assertEqual(7, len(self.read(HEADER + ''.join(rows))))
        content = CLEAN + '400,b2,2,512,7\nTotal,,11,15616,457\n'
        self.assertEqual(3, len(self.read(content)))

    def test_compressed(self):
        packed = gzip.compress(CLEAN.encode())
        self.assertEqual(LAUNCHES, self.read(packed, 'trace.csv.gz'))

    def test_reads_no_further_than_asked(self):
        content = CLEAN + '300,b,1,512,5\n' * 60_000 + 'nonsense'
        self.assertEqual(LAUNCHES, self.read(content, count=2))

    def test_three_decimals_and_thousands(self):
        rows = '0.000,a,1,"1,792",60.000\n300.000,b,1,512,900.500\n'
        self.assertEqual(
            [(0, 'a', 1, 1792, 60), (300, 'b', 1, 512, 900.5)],
            [each[:5] for each in self.read(HEADER + rows)],
        )

    def test_the_options_of_simulate(self):
        path = pathlib.Path(self.useFixture(fixtures.TempDir()).path, 't.csv')
        path.write_text(
            HEADER.replace('tenant', 'project').replace(',', ':')
            + '0:a:1:1,024:5\n0:b:1:512:5\n'
        )
        options = ''
        for more, message in (
            ('', 'Check --column and --delimiter'),
            ('--delimiter :', 'has tenant'),
            ('--column tenant=project', 'Give --decimal'),
            ('--decimal .', 'no two launches at different times'),
            ('--column user=project', 'such as tenant=project'),
        ):
            options += f' {more}'
            self.assertIn(
                message, base.clr(f'simulate --trace {path}{options}')[2]
            )

    def test_a_short_trace_is_called_that(self):
        path = pathlib.Path(self.useFixture(fixtures.TempDir()).path, 't.csv')
        path.write_text(CLEAN)
        _, _, err = base.clr(
            f'simulate --trace {path} --hosts 20 --policy pack '
            f'--attacker burst'
        )
        self.assertIn('covers 300 s, which is too short', err)

    def test_errors_name_the_line_and_the_cause(self):
        for content, message in (
            (CLEAN + '300,b,1,"1,792",5', "line 4, memory_mb is '1,792'"),
            (CLEAN + '300,b,1,1,792,5', 'line 4 has more cells'),
            (CLEAN + '300,b,1,512,1.350', "line 4, lifetime_s is '1.350'"),
            ('Title\n' + CLEAN + '300,b,0,512,5', 'line 5, vcpus must be'),
            (CLEAN + '300,b,1.5,512,5', 'whole number'),
            (CLEAN + '312.340,b,1,512,5', 'Give --decimal'),
            (CLEAN + '1e20,b,1,512,5', 'below 1e15'),
            (CLEAN + 'nan,b,1,512,5', "arrival_s is 'nan'"),
            (CLEAN + '300,b,1,51', 'as if the file was cut off'),
            (CLEAN + '300,,1,512,5', 'tenant is empty'),
            (CLEAN + '0,b,1,512,5', 'Sort by arrival_s'),
            (CLEAN.replace('vcpus', 'cores'), 'no header'),
            (HEADER, 'no rows'),
            (CLEAN.encode('utf-16'), 'Save it as UTF-8'),
        ):
            error = self.assertRaises(
                exception.InvalidTable, self.read, content
            )
            self.assertIn(message, str(error))

    def test_unreadable_files(self):
        for content in CLEAN.encode(), gzip.compress(CLEAN.encode())[:-20]:
            self.assertRaises(
                exception.InvalidTable, self.read, content, 'x.gz'
            )
        missing = traces.read(pathlib.Path('no-such-trace.csv'))
        error = self.assertRaises(exception.InvalidTable, next, missing)
        self.assertIn('No such file', str(error))

    def test_azures_vmtable(self):
        rows = (
            'v1,sub/B=,d1,600,600,9.1,1.2,5.3,Unkown,1,1.75\n'
            'v2,sub+A=,d2,0,2591400,99.3,3.4,10.1,Delay-insensitive,>24,>64\n'
        )
        header = ','.join(vmtable.HEADER) + '\n'
        for content in (
            rows,
            rows.replace('Unkown', ''),
            header + rows,
            header.replace('count', 'countbucket') + rows,
            'Azure\n' + rows.replace(',', ';').replace('.', ','),
        ):
            self.assertEqual(
                [
                    workload.Launch(0, 'sub+A=', 30, 71680, 2591400),
                    workload.Launch(600, 'sub/B=', 1, 1792, 300),
                ],
                self.read(content),
            )
        for row, message in (
            ('v,s,d,900,600,1,1,1,Unknown,1,2', 'line 3, vmdeleted is before'),
            ('v,s,d,0,600,1,1,1,Unknown,1', "line 3, vmmemory is ''"),
        ):
            error = self.assertRaises(
                exception.InvalidTable, self.read, rows + row
            )
            self.assertIn(message, str(error))
