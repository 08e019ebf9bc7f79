"""Time three workers beside three MPyC parties, on the same integers.

Each time runs from plain inputs at one party to the plain result at that
party, once the processes are up. Both results are checked.
"""

import argparse
import operator
import socket
import statistics
import subprocess
import sys
import time

import numpy as np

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


def ours(fleet, case, bound):
    from clr_scheduler.tenant import share

    function, (a, b) = CASES[case][0], operands(case)
    start = time.perf_counter()
    result = fleet.run(function, share.Input(a, bound), share.Input(b, bound))
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(function(a, b), result)
    return seconds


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
    first, *_ = [each.communicate()[0] for each in parties]
    return float(first)


def party(case):
    import asyncio
    import functools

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
        start = time.perf_counter()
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
        print(time.perf_counter() - start)
        if mpc.pid == 0:
            np.testing.assert_array_equal(function(a, b), result)
        await mpc.shutdown()

    mpc.run(compute())


def main():
    from clr_scheduler.cli import output
    from clr_scheduler.tenant import share
    from clr_scheduler.tenant.share import numbers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--json', action='store_true')
    parser.add_argument('--samples', type=int, default=3)
    args, rows = parser.parse_args(), []
    with share.local(3) as fleet, output.progress() as tell:
        for case in CASES:
            tell(case, len(rows) / len(CASES))
            samples = [
                (
                    theirs(case),
                    ours(fleet, case, BOUND),
                    ours(fleet, case, numbers.BOUND),
                )
                for _ in range(args.samples)
            ]
            peer, tight, usual = map(
                statistics.median, zip(*samples, strict=True)
            )
            rows.append(
                {
                    'case': case,
                    'MPyC s': round(peer, 3),
                    'clr s': round(tight, 3),
                    'ratio': round(peer / tight, 1),
                    'default bound s': round(usual, 3),
                    'its ratio': round(peer / usual, 1),
                }
            )
    if args.json:
        output.show_json(rows)
    else:
        output.show_table('Medians', rows[0], [list(r.values()) for r in rows])


if __name__ == '__main__':
    main()
