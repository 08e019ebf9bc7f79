"""A program as a graph of operations on arrays of integers."""

from collections.abc import Callable
from collections.abc import Iterable
import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np

from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import sharing
from clr_scheduler.tenant.share import wire
from clr_scheduler.tenant.share.wire import Op

_order = itertools.count()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operation of a program, with the shape of its result."""

    op: Op
    shape: tuple[int, ...]
    operands: tuple['Node', ...] = ()
    leaf: numbers.Encoded | None = None
    #: The axes to sum over, or the stored columns to read.
    axes: tuple[int, ...] = ()
    #: Does to a NumPy array what a TAKE does to its operand.
    choose: Callable[[numbers.Array], Any] | None = None
    #: Operands come before what uses them.
    order: int = dataclasses.field(init=False, default_factory=_order.__next__)
    #: It is made of constants alone.
    public: bool = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        numbers.check_size(self.shape)
        public = [each.public for each in self.operands]
        object.__setattr__(
            self, 'public', all(public or [self.op == Op.CONSTANT])
        )

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def takes_triple(self) -> bool:
        """Whether it is a product of two secrets."""
        return self.op in sharing.PRODUCTS and not any(
            each.public for each in self.operands
        )

    @functools.cached_property
    def positions(self) -> numbers.Array:
        """Each element's index in the flat array."""
        return np.arange(self.size, dtype=np.uint32).reshape(self.shape)

    @functools.cached_property
    def indexes(self) -> numbers.Array | None:
        """For a TAKE, the position in the operand of each element."""
        if not self.choose:
            return None
        return np.asarray(self.choose(self.operands[0].positions))

    def take(self, choose: Callable[[numbers.Array], Any]) -> 'Node':
        """Return a node that indexes or reshapes this one.

        Its indexes are not worked out yet, as there may be millions.
        """
        shape = np.shape(choose(np.broadcast_to(False, self.shape)))
        return Node(Op.TAKE, shape, (self,), choose=choose)


class Graph:
    """Some outputs, and all the nodes that they need."""

    def __init__(self, outputs: Iterable[Node]) -> None:
        self.outputs = list(outputs)
        needed, unseen = set(), list(self.outputs)
        while unseen:
            if (node := unseen.pop()) not in needed:
                needed.add(node)
                unseen += node.operands
        #: Each comes after its operands.
        self.nodes = sorted(needed, key=lambda each: each.order)

    def job(self, prime: int) -> wire.Job:
        """Return the steps modulo a prime. They hold no secret."""
        places = {node: index for index, node in enumerate(self.nodes)}
        steps = []
        for node in self.nodes:
            data = b''
            if node.op == Op.CONSTANT and node.leaf:
                data = field.pack(node.leaf.residues(prime))
            elif node.indexes is not None:
                data = field.pack(node.indexes)
            operands = tuple(places[each] for each in node.operands)
            steps.append(
                wire.Step(node.op, operands, node.shape, node.axes, data)
            )
        outputs = [places[each] for each in self.outputs]
        return wire.Job(prime=prime, steps=steps, outputs=outputs)

    def evaluate(self, prime: int) -> list[field.Residues]:
        """Compute the outputs modulo a prime, here and in the clear."""
        inputs = (n.leaf for n in self.nodes if n.leaf and n.op == Op.INPUT)
        return self.job(prime).run(
            lambda step, operands: (
                next(inputs).residues(prime)
                if step.op == Op.INPUT
                else sharing.apply(step, operands, prime)
            )
        )
