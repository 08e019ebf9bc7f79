"""Additive shares with Beaver's triples: the tenant's side."""

from collections.abc import Callable
from collections.abc import Sequence
import secrets

import numpy as np

from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import graph
from clr_scheduler.tenant.share import sharing
from clr_scheduler.tenant.share import wide
from clr_scheduler.tenant.share import wire
from clr_scheduler.tenant.share.wire import Op

Shape = tuple[int, ...]


def new_mac_key() -> int:
    """Return a random MAC key, which is below every prime."""
    return 1 + secrets.randbelow(2**wide.MAC_KEY_BITS - 1)


class Dealer:
    """Runs a program once, modulo one prime, on fresh seeds."""

    def __init__(
        self, workers: Sequence[wire.Channel], prime: int, mac_key: int
    ) -> None:
        self._workers, self._prime, self._mac_key = workers, prime, mac_key
        self._seeds = [secrets.token_bytes(field.SEED_BYTES) for _ in workers]
        self._streams = [field.Stream(each, prime) for each in self._seeds]

    def run(
        self, program: graph.Graph, progress: Callable[[float], object]
    ) -> list[field.Residues]:
        """Deal the inputs and triples, and return the program's outputs."""
        job = program.job(self._prime)
        for worker, seed in zip(self._workers, self._seeds, strict=True):
            worker.send(
                wire.SharedJob(
                    prime=job.prime,
                    steps=job.steps,
                    outputs=job.outputs,
                    seed=seed,
                    leads=worker is self._workers[0],
                )
            )
        # With shares of 1, workers can add a public value and its MAC.
        self._deal(np.ones((), np.uint64))
        for index, node in enumerate(program.nodes):
            progress(index / len(job.steps))
            if node.op == Op.INPUT and node.leaf:
                self._deal(node.leaf.residues(self._prime))
            elif node.takes_triple:
                self._multiply(node)
        return [self._open([each.shape])[0] for each in program.outputs]

    def _mac(self, value: field.Residues) -> field.Residues:
        return field.reduce(value * self._mac_key, self._prime)

    def _leaders_share(self, value: field.Residues) -> bytes:
        others = [each.draw(value.shape) for each in self._streams[1:]]
        return field.pack(field.subtract(value, others, self._prime))

    def _deal(self, value: field.Residues) -> None:
        both = value, self._mac(value)
        self._workers[0].send(list(map(self._leaders_share, both)))

    def _multiply(self, node: graph.Node) -> None:
        shapes = [each.shape for each in node.operands]
        a, b = (
            field.reduce(
                sum(each.draw(shape) for each in self._streams), self._prime
            )
            for shape in shapes
        )
        self._workers[0].send(
            [self._leaders_share(self._mac(each)) for each in (a, b)]
        )
        self._deal(sharing.PRODUCTS[node.op](a, b, self._prime))
        # The tenant relays these, so workers need not reach one another.
        masked = list(map(field.pack, self._open(shapes)))
        for worker in self._workers:
            worker.send(masked)

    def _open(self, shapes: Sequence[Shape]) -> list[field.Residues]:
        """Add up the workers' shares of some secrets, and check the MACs."""
        sums = [np.zeros(each, np.uint64) for each in shapes for _ in range(2)]
        for worker in self._workers:
            parts = worker.receive_parts()
            try:
                for total, part in zip(sums, parts, strict=True):
                    total += field.unpack(part, total.shape)
            except ValueError:
                raise wire.Tampered(
                    f'{worker.name} sent shares of the wrong size. Replace it.'
                ) from None
        values = [field.reduce(each, self._prime) for each in sums[::2]]
        for value, mac in zip(values, sums[1::2], strict=True):
            if (self._mac(value) != field.reduce(mac, self._prime)).any():
                raise wire.Tampered(
                    'A worker has changed its share or its answer, so there '
                    'is no result. Only the sum of all shares can be checked, '
                    'so suspect every worker, and deploy new ones. Put each '
                    'table there from your own copy, or from "clr share get", '
                    'which gives the true table or fails.'
                )
        return values
