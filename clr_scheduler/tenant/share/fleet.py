"""Connect to a tenant's workers, to store tables and run functions there."""

from collections.abc import Callable
from collections.abc import Iterator
import contextlib
import os
import pathlib
from typing import Any

from clr_scheduler.common import exception
from clr_scheduler.tenant.share import connections
from clr_scheduler.tenant.share import dealer
from clr_scheduler.tenant.share import graph
from clr_scheduler.tenant.share import manifest
from clr_scheduler.tenant.share import moments
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import roster
from clr_scheduler.tenant.share import runner
from clr_scheduler.tenant.share import tables
from clr_scheduler.tenant.share import tracing
from clr_scheduler.tenant.share import transaction
from clr_scheduler.tenant.share import wire

TIMEOUT_SECONDS = 120


def _silent(_: float) -> None:
    pass


class Fleet:
    """Stores tables and runs functions on workers that see no value.

    Two or more workers get secret shares. A single one gets ciphertexts, and
    stores nothing. A method's ``progress`` is called now and then with the
    part that is done.
    """

    def __init__(self, listed: roster.Roster) -> None:
        self.roster, self._pool = listed, connections.Pool(listed)

    def run(
        self,
        function: Callable[..., Any],
        *inputs: Any,
        timeout: float = TIMEOUT_SECONDS,
        progress: runner.Progress = _silent,
    ) -> Any:
        """Compute ``function(*inputs)`` on the workers, and return it.

        An input is an array, an ``Input`` or a ``Stored``. ``timeout`` is the
        seconds to wait for each message from a worker.
        """
        names = {e.table for e in inputs if isinstance(e, tables.Stored)}
        if len(names) > 1:
            raise numbers.Unsupported(
                'A function can read only one stored table. Put the columns '
                'in one.'
            )
        if names:
            with self._open(names.pop(), timeout) as table:
                found = table.read()
                given = [
                    tables.stand_in(found, each)
                    if isinstance(each, tables.Stored)
                    else each
                    for each in inputs
                ]
                program = tracing.trace(function, given)
                steps = moments.rewrite(program.graph, found)
                backend = runner.on_shares(steps, found.mac_key)
                return runner.run(program, backend, table.workers, progress)
        program = tracing.trace(function, inputs)
        if len(self.roster.workers) == 1 and program.outputs:
            backend = runner.on_ciphertexts(program)
        else:
            backend = runner.on_shares(program.graph, dealer.new_mac_key())
        with self._pool.channels(timeout) as workers:
            return runner.run(program, backend, workers, progress)

    def put(
        self,
        name: str,
        columns: tables.Columns,
        *,
        bound: float = numbers.BOUND,
        fraction_bits: int = tables.FRACTION_BITS,
        progress: runner.Progress = _silent,
    ) -> tables.Table:
        """Store named vectors as a table, in place of any of that name."""
        count = len(self.roster.workers)
        new = tables.describe(columns, bound, fraction_bits, count)
        with self._open(name) as table:
            return tables.add_rows(table, new, columns, progress)

    def append(
        self,
        name: str,
        columns: tables.Columns,
        *,
        progress: runner.Progress = _silent,
    ) -> tables.Table:
        """Add rows to a table."""
        with self._open(name) as table:
            return tables.add_rows(table, table.read(), columns, progress)

    def get(
        self, name: str, *, progress: runner.Progress = _silent
    ) -> dict[str, numbers.Array]:
        """Return a table's columns."""
        with self._open(name) as table:
            return _fetch(table, progress)

    def refresh(
        self, name: str, *, progress: runner.Progress = _silent
    ) -> tables.Table:
        """Check all of a table and deal it anew, so old shares are useless."""
        with self._open(name) as table:
            old = table.read()
            columns = _fetch(table, lambda part: progress(part / 2))
            # A value at the bound may have been rounded up, past it.
            largest = old.limit * old.unit
            bound = old.bound if largest == old.bound else float(largest)
            new = tables.describe(
                columns, bound, old.fraction_bits or 0, old.workers
            )
            return tables.add_rows(
                table, new, columns, lambda part: progress((1 + part) / 2)
            )

    def delete(self, name: str) -> None:
        """Delete a table, even a damaged one."""
        with self._open(name) as table:
            table.check_exists()
            table.commit(None, [], replaces=True)

    def table(self, name: str) -> tables.Table:
        """Describe a table."""
        with self._open(name) as table:
            return tables.Table.of(name, table.read())

    def names(self) -> list[str]:
        """Return the tables' names in order, with any that are being put."""
        names = set[str]()
        with self._pool.channels(TIMEOUT_SECONDS) as workers:
            for worker in workers:
                worker.send(wire.ListTables())
                parts = worker.receive_parts()
                names.update(each.decode(errors='replace') for each in parts)
        return sorted(names)

    def tables(self) -> list[tables.Table]:
        """Describe every table, in the order of their names."""
        found = []
        for name in self.names():
            try:
                with self._open(name) as table:
                    if table.exists:
                        found.append(tables.Table.of(name, table.read()))
            except exception.ClrError as error:
                found.append(tables.Table(name, fault=str(error)))
        return found

    @contextlib.contextmanager
    def _open(
        self, name: str, timeout: float = TIMEOUT_SECONDS
    ) -> Iterator[transaction.Transaction]:
        tables.check_name(name)
        if len(self.roster.workers) < 2:
            raise numbers.Unsupported(
                'One worker cannot hold shares of a table. Use two or more.'
            )
        # A worker must give up waiting for the lock before it seems silent.
        wait = 0.75 * timeout
        with self._pool.channels(timeout) as workers:
            cipher = manifest.Cipher(self.roster.key)
            yield transaction.Transaction(workers, cipher, name, wait)


def connect(path: str | os.PathLike[str]) -> Fleet:
    """Return the fleet that a file, or a deployment's folder, lists."""
    return Fleet(roster.load(pathlib.Path(path)))


def _fetch(
    table: transaction.Transaction, progress: runner.Progress
) -> dict[str, numbers.Array]:
    found = table.read()
    columns: dict[str, numbers.Array] = {}
    for place, name in enumerate(found.columns):
        node = graph.Node(wire.Op.COLUMNS, (found.rows,), axes=(place,))
        secret = tracing.Secret(node, found.limit, found.unit, False)
        program = tracing.Program([secret], several=False)
        by_prime = runner.residues(
            program,
            runner.on_shares(program.graph, found.mac_key),
            table.workers,
            lambda part: progress((len(columns) + part) / len(found.columns)),
        )
        columns[name] = tables.decode(
            found, {prime: each for prime, (each,) in by_prime.items()}
        )
    return columns
