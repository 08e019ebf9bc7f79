"""Additive shares with Beaver's triples: the tenant's side."""

from collections.abc import Callable
from collections.abc import Sequence
import secrets

from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import sharing
from clr_scheduler.tenant.share import tracing
from clr_scheduler.tenant.share import wire
from clr_scheduler.tenant.share.wire import Op

Shape = tuple[int, ...]


class Dealer:
    """Runs a program once, modulo one prime, on fresh seeds."""

    def __init__(self, workers: Sequence[wire.Channel], prime: int) -> None:
        self._workers, self._prime = workers, prime
        self._seeds = [secrets.token_bytes(field.SEED_BYTES) for _ in workers]
        self._streams = [field.Stream(each, prime) for each in self._seeds]

    def run(
        self, program: tracing.Program, progress: Callable[[float], object]
    ) -> list[field.Residues]:
        """Deal the inputs and triples, and return the program's outputs."""
        indexes = {node: index for index, node in enumerate(program.nodes)}
        steps = [self._step(node, indexes) for node in program.nodes]
        outputs = [indexes[each.node] for each in program.outputs]
        for worker, seed in zip(self._workers, self._seeds, strict=True):
            worker.send(
                wire.SharedJob(
                    prime=self._prime,
                    steps=steps,
                    outputs=outputs,
                    seed=seed,
                    leads=worker is self._workers[0],
                )
            )
        for index, node in enumerate(program.nodes):
            progress(index / len(steps))
            if node.op == Op.INPUT and node.leaf:
                self._deal(node.leaf.residues(self._prime))
            elif node.op in sharing.PRODUCTS and all(
                each.op != Op.CONSTANT for each in node.operands
            ):
                self._multiply(node)
        return [self._gather([each.shape])[0] for each in program.outputs]

    def _step(
        self, node: tracing.Node, indexes: dict[tracing.Node, int]
    ) -> wire.Step:
        data = b''
        if node.op == Op.CONSTANT and node.leaf:
            data = field.pack(node.leaf.residues(self._prime))
        elif node.indexes is not None:
            data = field.pack(node.indexes)
        operands = tuple(indexes[each] for each in node.operands)
        return wire.Step(node.op, operands, node.shape, node.axes, data)

    def _deal(self, value: field.Residues) -> None:
        others = [each.draw(value.shape) for each in self._streams[1:]]
        rest = field.subtract(value, others, self._prime)
        self._workers[0].send([field.pack(rest)])

    def _multiply(self, node: tracing.Node) -> None:
        shapes = [each.shape for each in node.operands]
        a, b = (
            field.reduce(
                sum(each.draw(shape) for each in self._streams), self._prime
            )
            for shape in shapes
        )
        self._deal(sharing.PRODUCTS[node.op](a, b, self._prime))
        # The tenant relays these, so workers need not reach one another.
        masked = list(map(field.pack, self._gather(shapes)))
        for worker in self._workers:
            worker.send(masked)

    def _gather(self, shapes: Sequence[Shape]) -> list[field.Residues]:
        shares = []
        for worker in self._workers:
            try:
                pairs = zip(worker.receive_parts(), shapes, strict=True)
                shares.append([field.unpack(*pair) for pair in pairs])
            except ValueError:
                raise wire.WorkerError(
                    f'{worker.name} sent shares of the wrong size. Replace it.'
                ) from None
        return [
            field.reduce(sum(each), self._prime)
            for each in zip(*shares, strict=True)
        ]
