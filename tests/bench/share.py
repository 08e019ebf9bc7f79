"""Time three workers beside three MPyC parties, and on a stored table.

Beside MPyC, each time runs from plain inputs at one party to the plain result
at that party, once the processes are up. CPU time is that of all processes.
Every result is checked.
"""

import argparse
import functools
import operator
import socket
import ssl
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import psutil

#: Magnitudes are below this, so all results fit MPyC's integers of BITS.
BOUND, BITS = 2**15, 40
CASES = {
    '1,000,000 products': (operator.mul, (10**6,)),
    '256 x 256 matrix product': (operator.matmul, (256, 256)),
    '10,000 products': (operator.mul, (10**4,)),
    '64 x 64 matrix product': (operator.matmul, (64, 64)),
}


def operands(case):
    shape = CASES[case][1]
    return np.random.default_rng(1).integers(-BOUND, BOUND, (2, *shape))


def workers_cpu():
    return sum(sum(e.cpu_times()[:2]) for e in psutil.Process().children())


def measure(call):
    """Give a call's result, and its seconds: elapsed, here and on workers.

    A quick call is repeated, as others' CPU time is counted in ticks.
    """

    def clocks():
        return np.array(
            [time.perf_counter(), time.process_time(), workers_cpu()]
        )

    start, count = clocks(), 0
    while not count or time.perf_counter() < start[0] + 0.5:
        result, count = call(), count + 1
    return result, (clocks() - start) / count


def ours(fleet, case, bound):
    from clr_scheduler.tenant import share

    function, (a, b) = CASES[case][0], operands(case)
    result, (elapsed, *cpu) = measure(
        lambda: fleet.run(
            function, share.Input(a, bound), share.Input(b, bound)
        )
    )
    np.testing.assert_array_equal(function(a, b), result)
    return elapsed, sum(cpu)


def theirs(case):
    addresses = []
    for _ in range(3):
        with socket.create_server(('127.0.0.1', 0)) as probe:
            addresses.append(f'-P127.0.0.1:{probe.getsockname()[1]}')
    code = f'from tests.bench import share; share.party({case!r})'
    parties = [
        subprocess.Popen(
            [sys.executable, '-c', code, '--no-log', f'-I{n}', *addresses],
            stdout=subprocess.PIPE,
        )
        for n in range(3)
    ]
    times = np.array([e.communicate()[0].split() for e in parties], float)
    return times[0, 0], times[:, 1].sum()


def party(case):
    import asyncio

    from mpyc.runtime import mpc

    async def compute():
        loop = asyncio.get_running_loop()
        # MPyC would listen on every interface.
        loop.create_server = functools.partial(
            loop.create_server, host='127.0.0.1'
        )
        await mpc.start()
        function, (a, b) = CASES[case][0], operands(case)
        kind = mpc.SecInt(BITS)
        await mpc.transfer(0)
        start, cpu = time.perf_counter(), time.process_time()
        x, y = (
            mpc.input(
                kind.array(each)
                if mpc.pid == 0
                else kind.array(shape=each.shape),
                senders=0,
            )
            for each in (a, b)
        )
        result = await mpc.output(function(x, y), receivers=0)
        print(time.perf_counter() - start, time.process_time() - cpu)
        if mpc.pid == 0:
            np.testing.assert_array_equal(function(a, b), result)
        await mpc.shutdown()

    mpc.run(compute())


def beside_mpyc(fleet, case, samples):
    from clr_scheduler.tenant.share import numbers

    peer, tight, usual = np.median(
        [
            (
                theirs(case),
                ours(fleet, case, BOUND),
                ours(fleet, case, numbers.BOUND),
            )
            for _ in range(samples)
        ],
        axis=0,
    )
    for index, clock in enumerate(['elapsed', 'CPU']):
        yield {
            'case': case,
            'clock': clock,
            'MPyC s': round(peer[index], 3),
            'clr s': round(tight[index], 3),
            'ratio': round(peer[index] / tight[index], 1),
            'default bound s': round(usual[index], 3),
            'its ratio': round(peer[index] / usual[index], 1),
        }


def traffic(call):
    """Give the bytes that a call sends and receives, before TLS."""
    counts = []

    def counted(method):
        def wrapper(*args):
            counts.append(method(*args))
            return counts[-1]

        return wrapper

    with mock.patch.multiple(
        ssl.SSLSocket,
        send=counted(ssl.SSLSocket.send),
        recv_into=counted(ssl.SSLSocket.recv_into),
    ):
        return call(), counts


def stored(fleet, rows):
    from clr_scheduler.tenant import share
    from clr_scheduler.tenant.share import examples

    x = np.random.default_rng(1).normal([50_000, 40], [9000, 10], (rows, 2))
    pay, weights = x[:, 0], np.array([0.5, -2])
    column, both = share.Stored('t', 'pay'), share.Stored('t')
    run = fleet.run
    for name, call, expected in (
        (
            'put',
            lambda: fleet.put('t', {'pay': pay, 'age': x[:, 1]}).rows,
            rows,
        ),
        ('mean', lambda: run(examples.mean, column), pay.mean()),
        ('variance', lambda: run(examples.variance, column), pay.var()),
        (
            'covariance',
            lambda: run(examples.covariance, both),
            np.cov(x.T, bias=True),
        ),
        (
            'score',
            lambda: run(examples.score, both, weights, 1),
            x @ weights + 1,
        ),
        ('get', lambda: fleet.get('t')['pay'], pay),
        ('refresh', lambda: fleet.refresh('t').rows, rows),
    ):
        (result, counts), seconds = measure(functools.partial(traffic, call))
        np.testing.assert_allclose(result, expected, 1e-9)
        yield {
            'action': name,
            'rows': rows,
            'kB': round(sum(counts) / 1000, 1),
            'tenant CPU s': round(seconds[1], 3),
            'workers CPU s': round(seconds[2], 3),
            'elapsed s': round(seconds[0], 3),
        }


def main():
    from clr_scheduler.cli import output
    from clr_scheduler.tenant import share

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--json', action='store_true')
    parser.add_argument('--samples', type=int, default=3)
    parser.add_argument('--cases', nargs='*', choices=CASES, default=CASES)
    parser.add_argument('--rows', type=int, nargs='*', default=[10**4, 10**6])
    args, found = parser.parse_args(), {'mpyc': [], 'stored': []}
    with share.local(3) as fleet, output.progress() as tell:
        for index, case in enumerate(args.cases):
            tell(case, index / len(args.cases))
            found['mpyc'] += beside_mpyc(fleet, case, args.samples)
        for index, rows in enumerate(args.rows):
            tell(f'{rows:,} stored rows', index / len(args.rows))
            found['stored'] += stored(fleet, rows)
    if args.json:
        output.show_json(found)
        return
    for title, rows in found.items():
        if rows:
            output.show_table(title, rows[0], [list(r.values()) for r in rows])


if __name__ == '__main__':
    main()
