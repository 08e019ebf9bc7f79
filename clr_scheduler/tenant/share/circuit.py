"""Compile a program to operations on ciphertexts, each a row of slots."""

from collections.abc import Callable
from collections.abc import Sequence
import dataclasses
import functools
import math

import numpy as np

from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import graph
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import packing
from clr_scheduler.tenant.share import tracing
from clr_scheduler.tenant.share import wire
from clr_scheduler.tenant.share.wire import Op

#: For each number of slots, the bits of noise that a new ciphertext can take.
#: These and the costs below are measured, and then made worse by a margin.
BUDGETS = {8192: 126, 16384: 338}
_PRODUCT_BITS, _ROW_BITS, _SCALAR_BITS = 48, 42, 32
MAX_GATES = 50_000
_SMALL_RESULT = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Gate:
    """One operation on ciphertexts, with an estimate of its result's noise."""

    op: Op
    operands: tuple['Gate', ...] = ()
    #: Given the prime, returns a leaf's slots, or one value for them all.
    slots: Callable[[int], field.Residues] | None = None
    #: Noise in bits. For a constant, the noise that multiplying by it adds.
    noise: float = 0
    #: The slots past the end of the packed axis hold zeros.
    zero_padded: bool = False


class Circuit:
    """The gates that compute a program on ciphertexts of a given size.

    Each node of the program becomes an array of gates. That has the node's
    axes, with the packed one cut into chunks of ``slots``.
    """

    def __init__(
        self, program: tracing.Program, slots: int, packs: bool = True
    ) -> None:
        """Lay a program out. With ``packs``, outputs have a packed axis."""
        self.slots = slots
        self.gates: list[Gate] = []
        self._node_gates: dict[
            tuple[graph.Node, int | None], numbers.Array
        ] = {}
        self._layouts = [
            (
                each.node,
                packing.longest_axis(each.shape, range(each.ndim))
                if packs
                else None,
            )
            for each in program.outputs
        ]
        # Without recursion, as a program may be a long chain.
        wanted = {node: set[int | None]() for node in program.graph.nodes}
        for node, axis in self._layouts:
            wanted[node].add(axis)
        for node in reversed(program.graph.nodes):
            for axis in wanted[node]:
                for operand, inner in packing.operand_layouts(node, axis):
                    wanted[operand].add(inner)
        for node in program.graph.nodes:
            for axis in wanted[node]:
                self._node_gates[node, axis] = self._lay_out(node, axis)
        self.outputs: list[Gate] = [
            gate
            for key in self._layouts
            for gate in self._node_gates[key].flat
        ]
        self.gates = _depth_first(self.outputs)

    @classmethod
    def compile(cls, program: tracing.Program) -> 'Circuit':
        """Return the cheapest circuit whose noise allows decryption.

        It uses the smallest ciphertexts that will do.
        """
        # For a small result, packing the summed axes instead may be cheaper.
        small = sum(each.size for each in program.outputs) <= _SMALL_RESULT
        for slots, budget in BUDGETS.items():
            circuits, refusal = [], None
            for packs in [True, False] if small else [True]:
                try:
                    circuits.append(cls(program, slots, packs))
                except numbers.Unsupported as error:
                    refusal = error
            if refusal and not circuits:
                raise refusal
            best = min(circuits, key=lambda each: each.cost)
            if all(each.noise <= budget for each in best.outputs):
                return best
        raise numbers.Overflow(
            'The function multiplies too deeply for one encrypted worker. '
            'Use two or more workers.'
        )

    @property
    def cost(self) -> int:
        """A rough measure of the worker's time."""
        return sum(10 if each.op == Op.SUM else 1 for each in self.gates)

    @property
    def inputs(self) -> list[Callable[[int], field.Residues]]:
        """For each input gate, a function from the prime to its slots."""
        return [g.slots for g in self.gates if g.slots and g.op == Op.INPUT]

    def job(self, prime: int) -> wire.EncryptedJob:
        """Return the job that has a worker run this modulo a prime."""
        indexes = {gate: index for index, gate in enumerate(self.gates)}
        steps = []
        for gate in self.gates:
            step = wire.Step(gate.op, tuple(indexes[g] for g in gate.operands))
            if gate.slots and gate.op == Op.CONSTANT:
                values = gate.slots(prime)
                step.shape, step.data = values.shape, field.pack(values)
            steps.append(step)
        return wire.EncryptedJob(
            prime=prime,
            steps=steps,
            outputs=[indexes[each] for each in self.outputs],
            slots=self.slots,
        )

    def assemble(self, rows: Sequence[field.Residues]) -> list[field.Residues]:
        """Rebuild the program's outputs from the decrypted slots."""
        results, rest = [], iter(rows)
        for node, axis in self._layouts:
            shape = self._node_gates[node, axis].shape
            table = np.array([next(rest) for _ in range(math.prod(shape))])
            table = table.reshape(*shape, self.slots)
            if axis is None:
                results.append(table[..., 0])
            else:
                table = np.moveaxis(table, axis, -2)
                table = table.reshape(*table.shape[:-2], -1)
                results.append(
                    np.moveaxis(table[..., : node.shape[axis]], -1, axis)
                )
        return results

    def _lay_out(self, node: graph.Node, axis: int | None) -> numbers.Array:
        if leaf := packing.leaf_of(node):
            return self._leaves(leaf[0], leaf[1], node.shape, axis)
        operands = [
            self._node_gates[key]
            for key in packing.operand_layouts(node, axis)
        ]
        if node.indexes is not None:
            if axis is None:
                return np.asarray(operands[0].ravel()[node.indexes])
            if (inner := packing.source_axis(node, axis)) is not None:
                firsts = node.indexes.take(
                    range(0, node.shape[axis], self.slots), axis
                )
                key = list(np.unravel_index(firsts, node.operands[0].shape))
                key[inner] = key[inner] // self.slots
                return np.asarray(operands[0][tuple(key)])
            return self._pack(operands[0].ravel()[node.indexes], axis)
        names, kept, sizes = packing.contraction(node)
        full = sorted(sizes)
        aligned = [
            np.expand_dims(
                each, [index for index, n in enumerate(full) if n not in own]
            )
            for each, own in zip(operands, names, strict=True)
        ]
        gates = aligned[0]
        if node.op != Op.SUM:
            combine = self._add if node.op == Op.ADD else self._multiply
            self._reserve(np.broadcast(*aligned).size)
            gates = np.asarray(np.frompyfunc(combine, 2, 1)(*aligned))
        packed = packing.packed_name(node, axis)
        for name in reversed([n for n in full if n not in kept]):
            length = sizes[name] if name == packed else None
            gates = self._along(
                gates, full.index(name), functools.partial(self._sum, length)
            )
        return gates

    @staticmethod
    def _along(
        gates: numbers.Array, axis: int, join: Callable[[list[Gate]], Gate]
    ) -> numbers.Array:
        lines = np.moveaxis(gates, axis, -1)
        joined = np.empty(lines.shape[:-1], object)
        for index in np.ndindex(joined.shape):
            joined[index] = join(list(lines[index]))
        return joined

    def _pack(self, gates: numbers.Array, axis: int) -> numbers.Array:
        """Pack an axis of gates, so that each element has its own slot."""

        def join(line: list[Gate]) -> Gate:
            return self._sum(
                None,
                [
                    self._multiply(each, self._mask(index, index + 1))
                    for index, each in enumerate(line)
                ],
            )

        edges = range(self.slots, gates.shape[axis], self.slots)
        chunks = np.split(gates, edges, axis)
        return np.stack([self._along(c, axis, join) for c in chunks], axis)

    def _leaves(
        self,
        op: Op,
        residues: Callable[[int], field.Residues],
        shape: tuple[int, ...],
        axis: int | None,
    ) -> numbers.Array:
        residues = functools.lru_cache(1)(residues)
        outer = [
            math.ceil(n / self.slots) if index == axis else n
            for index, n in enumerate(shape)
        ]
        self._reserve(math.prod(outer))
        gates = np.empty(outer, object)
        cost = _SCALAR_BITS if axis is None else _ROW_BITS
        for index in np.ndindex(gates.shape):
            key = tuple(
                slice(n * self.slots, (n + 1) * self.slots) if a == axis else n
                for a, n in enumerate(index)
            )
            gates[index] = self._gate(
                Gate(
                    op,
                    slots=functools.partial(_part, residues, key),
                    noise=cost if op == Op.CONSTANT else 0,
                    zero_padded=axis is not None,
                )
            )
        return gates

    def _mask(self, start: int, stop: int) -> Gate:
        def slots(_: int) -> field.Residues:
            return (np.arange(stop) >= start).astype(np.uint64)

        return self._gate(Gate(Op.CONSTANT, (), slots, _ROW_BITS, True))

    def _add(self, x: Gate, y: Gate) -> Gate:
        a, b = (0 if each.op == Op.CONSTANT else each.noise for each in (x, y))
        noise = np.logaddexp2(a, b)
        return self._gate(
            Gate(Op.ADD, (x, y), None, noise, x.zero_padded and y.zero_padded)
        )

    def _multiply(self, x: Gate, y: Gate) -> Gate:
        noise = x.noise + y.noise
        if Op.CONSTANT not in (x.op, y.op):
            noise = max(x.noise, y.noise) + _PRODUCT_BITS
        return self._gate(
            Gate(
                Op.MULTIPLY,
                (x, y),
                None,
                noise,
                x.zero_padded or y.zero_padded,
            )
        )

    def _sum(self, length: int | None, gates: list[Gate]) -> Gate:
        """Add gates, and also their slots if ``length`` is given.

        ``length`` is that of the packed axis, when the sum runs along it.
        """
        if (
            length
            and (used := length % self.slots)
            and not gates[-1].zero_padded
        ):
            gates[-1] = self._multiply(gates[-1], self._mask(0, used))
        total = functools.reduce(self._add, gates)
        if length is None:
            return total
        # Rotating a ciphertext adds a little noise of its own.
        noise = max(total.noise, 4) + math.log2(self.slots)
        return self._gate(Gate(Op.SUM, (total,), None, noise))

    def _gate(self, gate: Gate) -> Gate:
        self._reserve(1)
        self.gates.append(gate)
        return gate

    def _reserve(self, count: int) -> None:
        if len(self.gates) + count > MAX_GATES:
            raise numbers.Unsupported(
                f'The function takes over {MAX_GATES:,} steps on ciphertexts. '
                f'Use two or more workers.'
            )


def _depth_first(outputs: Sequence[Gate]) -> list[Gate]:
    """Order gates so that the worker holds few ciphertexts at a time."""
    done: dict[Gate, None] = {}
    stack = list(reversed(outputs))
    while stack:
        if waiting := [g for g in stack[-1].operands if g not in done]:
            stack += reversed(waiting)
        else:
            done.setdefault(stack.pop())
    return list(done)


def _part(
    residues: Callable[[int], field.Residues],
    key: tuple[slice | int, ...],
    prime: int,
) -> field.Residues:
    return np.asarray(residues(prime)[key])
