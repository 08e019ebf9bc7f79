"""Choose which axis of each array runs along a ciphertext's slots.

Each array has at most one such *packed* axis. With none, each element fills a
ciphertext of its own. The choice is made from the result down, since the
tenant can encrypt an input in whatever way is needed.
"""

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Mapping
from collections.abc import Sequence
import math

import numpy as np

from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import graph
from clr_scheduler.tenant.share.wire import Op


def leaf_of(
    node: graph.Node,
) -> tuple[Op, Callable[[int], field.Residues]] | None:
    """Return the op and residues of a leaf, or of an indexed part of one.

    An input is indexed before it is encrypted, which takes no gates.
    """
    indexes = None
    while node.indexes is not None:
        indexes = (
            node.indexes if indexes is None else node.indexes.ravel()[indexes]
        )
        (node,) = node.operands
    if not (leaf := node.leaf):
        return None
    if indexes is None:
        return node.op, leaf.residues
    return node.op, lambda prime: np.asarray(
        leaf.residues(prime).ravel()[indexes]
    )


def source_axis(node: graph.Node, axis: int | None) -> int | None:
    """Return the operand's axis that indexing maps whole onto ``axis``."""
    if axis is None or node.indexes is None:
        return None
    shape, lines = node.operands[0].shape, np.moveaxis(node.indexes, axis, -1)
    for inner, size in enumerate(shape):
        stride = math.prod(shape[inner + 1 :])
        starts = lines[..., :1]
        if (
            size == node.shape[axis]
            and not (starts // stride % size).any()
            and (lines == starts + np.arange(size) * stride).all()
        ):
            return inner
    return None


def contraction(
    node: graph.Node,
) -> tuple[list[list[int]], list[int], dict[int, int]]:
    """Return names for the operands' and result's axes, and their sizes."""
    shapes = [each.shape for each in node.operands]
    if node.op == Op.MATMUL:
        names = [[0, 1][-len(shapes[0]) :], [1, 2][: len(shapes[1])]]
        kept = [n for own in names for n in own if n != 1]
    else:
        names = [list(range(-len(each), 0)) for each in shapes]
        longest = max(names, key=len)
        kept = [n for index, n in enumerate(longest) if index not in node.axes]
    sizes: dict[int, int] = {}
    for own, shape in zip(names, shapes, strict=True):
        for name, size in zip(own, shape, strict=True):
            sizes[name] = max(size, sizes.get(name, 1))
    return names, kept, sizes


def packed_name(node: graph.Node, axis: int | None) -> int | None:
    """Return the name of the axis to pack: the result's, or a summed one."""
    _, kept, sizes = contraction(node)
    if axis is not None:
        return kept[axis]
    return longest_axis(sizes, sizes.keys() - set(kept))


def operand_layouts(
    node: graph.Node, axis: int | None
) -> list[tuple[graph.Node, int | None]]:
    """Return each operand, and which of its axes must be packed."""
    if leaf_of(node):
        return []
    if node.op == Op.TAKE:
        return [(node.operands[0], source_axis(node, axis))]
    packed = packed_name(node, axis)
    return [
        (
            each,
            longest_axis(
                each.shape, [p for p, n in enumerate(own) if n == packed]
            ),
        )
        for each, own in zip(node.operands, contraction(node)[0], strict=True)
    ]


def longest_axis(
    sizes: Sequence[int] | Mapping[int, int], among: Iterable[int]
) -> int | None:
    """Return the longest of some axes, unless all have length 1."""
    long = [each for each in among if sizes[each] > 1]
    return max(long, key=sizes.__getitem__, default=None)
