"""Rewrite a program on a stored table, so that it needs only its moments.

With z = (1, x1, ..., xk) for a row, the *moments* are the sums over all rows
of each z[i] * z[j]. They give any sum over rows of a polynomial of degree two,
such as a variance or a covariance, at a cost that does not grow with the rows.

An array with an axis of rows becomes one that has a polynomial's coefficients
along that axis. Both programs give the very same integers.
"""

import dataclasses
import math

import numpy as np

from clr_scheduler.tenant.share import graph
from clr_scheduler.tenant.share import manifest
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share.wire import Op


class _NeedsRows(Exception):
    """The program does what the moments cannot tell."""


@dataclasses.dataclass(frozen=True)
class _Polynomial:
    """An array whose elements are polynomials in their row's values."""

    #: The coefficients: of each z[i] for degree 1, of each pair for degree 2.
    node: graph.Node
    #: 0 for an array that has no axis of rows.
    degree: int = 0
    #: That of the rows, counted from the end.
    axis: int = 0


def rewrite(program: graph.Graph, table: manifest.Manifest) -> graph.Graph:
    """Return a program on the moments, if that spares the tenant work."""
    columns = {c for n in program.nodes if n.op == Op.COLUMNS for c in n.axes}
    costly = any(
        (node.takes_triple or node.op == Op.TAKE)
        and any(each.size >= table.rows for each in node.operands)
        for node in program.nodes
    )
    if not (
        costly and table.has_moments and table.rows > (len(columns) + 1) ** 2
    ):
        return program
    rewriter = _Rewriter(table, sorted(columns))
    done: dict[graph.Node, _Polynomial] = {}
    try:
        for node in program.nodes:
            done[node] = rewriter.node(node, [done[e] for e in node.operands])
    except _NeedsRows:
        return program
    if any(done[each].degree for each in program.outputs):
        return program
    return graph.Graph(done[each].node for each in program.outputs)


class _Rewriter:
    def __init__(self, table: manifest.Manifest, columns: list[int]) -> None:
        self._rows = table.rows
        #: The places in z of 1 and of the columns that the program reads.
        self._terms = np.array([0, *(each + 1 for each in columns)])
        stored = graph.Node(Op.MOMENTS, (len(table.columns) + 1,) * 2)
        self._moments = stored.take(
            lambda each: each[np.ix_(self._terms, self._terms)]
        )

    def node(
        self, node: graph.Node, operands: list[_Polynomial]
    ) -> _Polynomial:
        """Rewrite a node, given what its operands have become."""
        if node.op == Op.COLUMNS:
            ones = self._terms[:, None] == np.add(node.axes, 1)
            shape = (-1, *node.shape[1:])
            return _Polynomial(_constant(ones.reshape(shape)), 1, -len(shape))
        if not operands:
            return _Polynomial(node)
        if not any(each.degree for each in operands):
            return self._like(node, [each.node for each in operands])
        match node.op:
            case Op.TAKE:
                return self._take(node, *operands)
            case Op.SUM:
                return self._sum(node, *operands)
            case Op.MATMUL:
                return self._matmul(node, *operands)
        return self._elementwise(node, *operands)

    def _like(
        self,
        node: graph.Node,
        operands: list[graph.Node],
        degree: int = 0,
        axis: int = 0,
    ) -> _Polynomial:
        """Return the same operation on other operands."""
        shape = list(node.shape)
        if degree:
            shape[axis] = len(self._terms) ** degree
        made = dataclasses.replace(
            node, shape=tuple(shape), operands=tuple(operands)
        )
        return _Polynomial(made, degree, axis)

    def _elementwise(
        self, node: graph.Node, x: _Polynomial, y: _Polynomial
    ) -> _Polynomial:
        x, y = sorted([x, y], key=lambda each: -each.degree)
        axis, count = x.axis, len(self._terms)
        if y.axis != axis and (
            y.degree or math.prod(y.node.shape[axis : axis + 1 or None]) > 1
        ):
            raise _NeedsRows()
        first, second = np.divmod(np.arange(count**2), count)
        if node.op == Op.ADD:
            term = y.node
            if y.degree < x.degree:
                # The terms of a lower degree come first. The rest are zero.
                term = _pick(term, second, axis) if y.degree else term
                kept = np.arange(count**x.degree) < count**y.degree
                term = _product(term, _constant(_along(kept, axis)))
            return self._like(node, [x.node, term], x.degree, axis)
        if not y.degree:
            return self._like(node, [x.node, y.node], x.degree, axis)
        if x.degree > 1:
            raise _NeedsRows()
        pairs = [_pick(x.node, first, axis), _pick(y.node, second, axis)]
        return self._like(node, pairs, 2, axis)

    def _sum(self, node: graph.Node, x: _Polynomial) -> _Polynomial:
        summed = [each - len(x.node.shape) for each in node.axes]
        if x.axis not in summed:
            axis = x.axis + sum(each > x.axis for each in summed)
            return self._like(node, [x.node], x.degree, axis)
        count = x.node.shape[x.axis]
        sums = self._moments.take(lambda e: _along(e.ravel()[:count], x.axis))
        return self._like(node, [_product(x.node, sums)])

    def _matmul(
        self, node: graph.Node, x: _Polynomial, y: _Polynomial
    ) -> _Polynomial:
        inner = x.axis == -1, y.axis == -len(y.node.shape)
        if all(inner) and x.degree == y.degree == 1:
            left = graph.Node(Op.MATMUL, x.node.shape, (x.node, self._moments))
            return self._like(node, [left, y.node])
        if any(inner) or (x.degree and y.degree):
            raise _NeedsRows()
        axis = -len(node.shape) if x.degree else -1
        return self._like(node, [x.node, y.node], x.degree + y.degree, axis)

    def _take(self, node: graph.Node, x: _Polynomial) -> _Polynomial:
        """Rewrite indexing that leaves the axis of rows whole and in order.

        That shows in the strides of a view, without a pass over the rows.
        """
        assert node.choose
        shape, rows = node.operands[0].shape, np.empty(self._rows, bool)
        view = np.asarray(
            node.choose(np.broadcast_to(_along(rows, x.axis), shape))
        )
        moving = [
            (axis, view.shape[axis], view.strides[axis])
            for axis in range(-view.ndim, 0)
            if view.strides[axis] and view.shape[axis] > 1
        ]
        if not np.may_share_memory(view, rows) or [
            each[1:] for each in moving
        ] != [(self._rows, 1)]:
            raise _NeedsRows()
        axis, count = moving[0][0], x.node.shape[x.axis]
        first = np.broadcast_to(x.node.positions.take([0], x.axis), shape)
        starts = np.moveaxis(node.choose(first), axis, 0)[:1]
        stride = math.prod(x.node.shape[x.axis :][1:])
        indexes = np.moveaxis(starts, 0, axis) + _along(
            np.arange(count) * stride, axis
        )
        taken = x.node.take(lambda each: each.ravel()[indexes])
        return _Polynomial(taken, x.degree, axis)


def _along(vector: numbers.Array, axis: int) -> numbers.Array:
    """Reshape a vector to lie along an axis that is counted from the end."""
    return vector.reshape(-1, *[1] * (-axis - 1))


def _pick(node: graph.Node, indexes: numbers.Array, axis: int) -> graph.Node:
    return node.take(lambda each: each.take(indexes, axis))


def _constant(values: numbers.Array) -> graph.Node:
    return graph.Node(Op.CONSTANT, values.shape, leaf=numbers.constant(values))


def _product(x: graph.Node, y: graph.Node) -> graph.Node:
    shape = np.broadcast_shapes(x.shape, y.shape)
    return graph.Node(Op.MULTIPLY, shape, (x, y))
