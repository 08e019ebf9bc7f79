"""Change a table on all workers or on none, by two-phase commit.

A change is staged on every worker, and then committed on each. It has happened
once any worker has committed it. The tenant keeps no log: whoever opens the
table next finishes or discards what was left.
"""

from collections.abc import Iterable
from collections.abc import Sequence

from clr_scheduler.common import exception
from clr_scheduler.tenant.share import manifest
from clr_scheduler.tenant.share import wire


class Transaction:
    """A table, locked while its channels are in use."""

    def __init__(
        self,
        workers: Sequence[wire.Channel],
        cipher: manifest.Cipher,
        name: str,
        wait: float,
    ) -> None:
        """Lock the table on each worker in turn, and recover it."""
        self.workers, self.name, self._cipher = workers, name, cipher
        states = []
        for worker in workers:
            worker.send(wire.Open(name, wait))
            states.append(worker.receive(wire.State))
        self._held = [each.current for each in states]
        # A worker that is not listed may have committed what is staged here.
        staged = [self._decrypted(each.staged) for each in states]
        if any(each and each.workers > len(workers) for each in staged):
            return
        for version in dict.fromkeys(self._held):
            if all(version in (each.current, each.staged) for each in states):
                self._ask(wire.Settle(e != version) for e in self._held)
                self._held = [version] * len(workers)
                break

    @property
    def exists(self) -> bool:
        """Whether any worker has the table."""
        return any(self._held)

    def read(self) -> manifest.Manifest:
        """Return the manifest, which all workers must agree on."""
        self.check_exists()
        if len(set(self._held)) > 1:
            raise self._disagreement()
        found = self._cipher.decrypt(self.name, self._held[0])
        if found.workers != len(self.workers):
            raise exception.ClrError(
                f'{self.name} is shared among {found.workers} workers, but '
                f'{len(self.workers)} are listed. List them all.'
            )
        return found

    def check_exists(self) -> None:
        """Raise ClrError if no worker has the table."""
        if not self.exists:
            raise exception.ClrError(
                f'The workers have no table {self.name}. "clr share list" '
                f'shows the names.'
            )

    def commit(
        self,
        new: manifest.Manifest | None,
        batches: Iterable[Sequence[list[wire.Part]]],
        replaces: bool,
    ) -> None:
        """Make a new version, or with no manifest delete the table.

        Each batch has a list of parts for each worker.
        """
        content = self._cipher.encrypt(self.name, new) if new else b''
        self._ask(wire.Settle(False) for _ in self.workers)
        for batch in batches:
            self._ask(map(wire.Write, batch))
        self._ask(wire.Stage(content, replaces) for _ in self.workers)
        try:
            self._ask(wire.Settle(True) for _ in self.workers)
        except wire.WorkerError as error:
            raise wire.WorkerError(
                f'{self.name} may have been changed, so see "clr share list" '
                f'before you repeat this. {error}'
            ) from None

    def _ask(self, requests: Iterable[wire.Request]) -> None:
        for worker, request in zip(self.workers, requests, strict=True):
            worker.send(request)
        for worker in self.workers:
            worker.receive_parts()

    def _decrypted(self, content: bytes | None) -> manifest.Manifest | None:
        try:
            return self._cipher.decrypt(self.name, content or b'')
        except wire.Tampered:
            return None

    def _disagreement(self) -> wire.Tampered:
        versions = list(map(self._decrypted, self._held))
        newest = max((each.changed for each in versions if each), default=0)
        faults = []
        for worker, held, version in zip(
            self.workers, self._held, versions, strict=True
        ):
            if not held:
                faults.append(f'{worker.name} has none of it')
            elif not version:
                faults.append(f'{worker.name} has something else in its place')
            elif version.changed < newest:
                faults.append(f'{worker.name} has an older version')
        return wire.Tampered(
            f'The workers disagree about {self.name}: {"; ".join(faults)}. '
            f'Restore what was lost, or put the table again.'
        )
