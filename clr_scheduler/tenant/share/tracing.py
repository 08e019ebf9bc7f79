"""Turn a plain function over arrays into a program, by running it."""

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Sequence
import copy
import fractions
import math
import operator
from typing import Any
from typing import NoReturn

import numpy as np

from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share.graph import Graph
from clr_scheduler.tenant.share.graph import Node
from clr_scheduler.tenant.share.wire import Op

Axes = int | tuple[int, ...] | None

_IN_PLACE = 'No array can take in a secret in place. Write x = x + y.'


def _refuse(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise numbers.Unsupported(
            f'{what} cannot be done on a secret. Use sums, products, matrix '
            f'products and division by a public number, and do the rest on '
            f'the result.'
        )

    return refuse


class Secret:
    """Stands in for an array, and records what is done to it.

    Its value is its node's integers, times ``unit``.
    """

    def __init__(
        self, node: Node, bound: int, unit: fractions.Fraction, whole: bool
    ) -> None:
        numbers.check_bits(bound, unit)
        self.node, self.bound, self.unit, self.whole = node, bound, unit, whole
        self.shape = node.shape
        self.ndim, self.size = len(node.shape), math.prod(node.shape)

    def __repr__(self) -> str:
        return f'<secret array of shape {self.shape}>'

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __iter__(self) -> Iterator['Secret']:
        return (self[index] for index in range(len(self)))

    def __add__(self, other: object) -> 'Secret':
        terms = self, _operand(other)
        a, b = (each.unit for each in terms)
        unit = fractions.Fraction(
            math.gcd(a.numerator, b.numerator) or 1,
            math.lcm(a.denominator, b.denominator),
        )
        x, y = (each._rescaled(unit) for each in terms)
        node = Node(Op.ADD, _broadcast(x, y), (x.node, y.node))
        return Secret(node, x.bound + y.bound, unit, x.whole and y.whole)

    def __sub__(self, other: object) -> 'Secret':
        return self + -_operand(other)

    def __rsub__(self, other: object) -> 'Secret':
        return -self + other

    def __neg__(self) -> 'Secret':
        return Secret(self.node, self.bound, -self.unit, self.whole)

    def __pos__(self) -> 'Secret':
        return self

    def __mul__(self, other: object) -> 'Secret':
        y = _operand(other)
        if y.node.op == Op.CONSTANT and not y.ndim:
            factor = fractions.Fraction(np.asarray(other).item())
            whole = self.whole and y.whole
            return Secret(self.node, self.bound, self.unit * factor, whole)
        return _product(Op.MULTIPLY, self, y, _broadcast(self, y), 1)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: object) -> 'Secret':
        if isinstance(other, Secret):
            _refuse('Division')()
        divisor = numbers.as_array(other)
        if not divisor.all():
            raise numbers.Overflow('The function divides by zero. Mend it.')
        if divisor.ndim:
            return self * (1 / divisor)
        unit = self.unit / fractions.Fraction(divisor.item())
        return Secret(self.node, self.bound, unit, False)

    def __pow__(self, power: object) -> 'Secret':
        if isinstance(power, float) and power.is_integer() and not self.whole:
            power = int(power)
        if not isinstance(power, int | np.integer) or power < 0:
            _refuse('A power other than 0, 1, 2 and so on')()
        if power < 2:
            return self if power else self * 0 + 1
        root = self ** (power // 2)
        return root * root * self if power % 2 else root * root

    def __matmul__(self, other: object) -> 'Secret':
        y = _operand(other)
        if not {self.ndim, y.ndim} <= {1, 2} or self.shape[-1] != y.shape[0]:
            raise numbers.Unsupported(
                f'Shapes {self.shape} and {y.shape} have no matrix product '
                f'here. Use vectors or matrices whose inner sizes match.'
            )
        shape = self.shape[:-1] + y.shape[1:]
        return _product(Op.MATMUL, self, y, shape, y.shape[0])

    def __rmatmul__(self, other: object) -> 'Secret':
        return _operand(other) @ self

    dot = __matmul__

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> 'Secret':
        """Sum over some axes, as in NumPy."""
        wanted = range(self.ndim) if axis is None else np.ravel(axis)
        if not all(-self.ndim <= each < self.ndim for each in wanted):
            raise numbers.Unsupported(
                f'Shape {self.shape} has no axis {axis}. Mend the function.'
            )
        axes = tuple(sorted({int(each) % self.ndim for each in wanted}))
        kept = [n for index, n in enumerate(self.shape) if index not in axes]
        node = Node(Op.SUM, tuple(kept), (self.node,), axes=axes)
        terms = self.size // math.prod(kept)
        total = Secret(node, self.bound * terms, self.unit, self.whole)
        if keepdims:
            return total._take(np.expand_dims, axes)
        return total

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> 'Secret':
        """Average over some axes, as in NumPy."""
        total = self.sum(axis, keepdims=keepdims)
        return total / (self.size // total.size)

    def var(
        self, axis: Axes = None, *, keepdims: bool = False, ddof: int = 0
    ) -> 'Secret':
        """Take the variance over some axes, as in NumPy."""
        # The arithmetic is exact, so this form loses no digits.
        total = self.sum(axis, keepdims=keepdims)
        squares = (self * self).sum(axis, keepdims=keepdims)
        if (count := self.size // total.size) <= ddof:
            raise numbers.Overflow('ddof must be below the count. Lower it.')
        return (squares - total * total / count) / (count - ddof)

    def __getitem__(self, key: Any) -> 'Secret':
        return self._take(operator.getitem, key)

    def reshape(self, *shape: Any) -> 'Secret':
        """Change the shape, as in NumPy."""
        return self._take(np.ndarray.reshape, *shape)

    def transpose(self, *axes: Any) -> 'Secret':
        """Reorder the axes, as in NumPy."""
        return self._take(np.ndarray.transpose, *axes)

    T = property(transpose)

    def ravel(self) -> 'Secret':
        """Flatten to one axis, as in NumPy."""
        return self.reshape(-1)

    flatten = ravel

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, **options: object
    ) -> 'Secret':
        name = ufunc.__name__
        if 'out' in options:
            raise numbers.Unsupported(_IN_PLACE)
        if method != '__call__' or options or name not in _UFUNCS:
            _refuse(f'This use of numpy.{name}')()
        direct, reflected = _UFUNCS[name]
        if isinstance(inputs[0], Secret):
            return direct(*inputs)
        return reflected(*inputs[::-1])

    def __array_function__(
        self, function: Any, _: object, args: Any, options: Any
    ) -> Any:
        name = function.__name__
        if (
            name in ('ndim', 'shape', 'size')
            and len(args) == 1
            and not options
        ):
            return getattr(self, name)
        if name not in _FUNCTIONS or options.keys() - {
            'axis',
            'keepdims',
            'ddof',
        }:
            _refuse(f'This use of numpy.{name}')()
        return getattr(_operand(args[0]), name)(*args[1:], **options)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith('_') or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        _refuse(f'"{name}"')()

    __bool__ = _refuse('Branching')
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse('Comparing')
    __array__ = __float__ = __int__ = __index__ = _refuse('Reading the value')
    __abs__ = __round__ = _refuse('Rounding, or taking a magnitude,')
    __rtruediv__ = __floordiv__ = __rfloordiv__ = _refuse('This division')
    __mod__ = __rmod__ = __rpow__ = _refuse('This operator')
    __and__ = __or__ = __xor__ = __invert__ = _refuse('Working on bits')
    __lshift__ = __rshift__ = __and__
    __setitem__ = _refuse('Assigning to a part')

    def _in_place(self, _: object) -> Any:
        """Refuse ``+=`` and its like on an array, but not on a scalar.

        NumPy would change every view of the array, which can't be traced.
        """
        if self.ndim:
            raise numbers.Unsupported(_IN_PLACE)
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = _in_place
    __ipow__ = __imatmul__ = _in_place

    def _take(self, choose: Callable[..., Any], *args: Any) -> 'Secret':
        # A copy, since the function may go on to change its own index array.
        args = copy.deepcopy(args)
        node = self.node.take(lambda each: choose(each, *args))
        return Secret(node, self.bound, self.unit, self.whole)

    def __deepcopy__(self, _: object) -> 'Secret':
        return self

    def _rescaled(self, unit: fractions.Fraction) -> 'Secret':
        factor, node = int(self.unit / unit), self.node
        if node.op == Op.CONSTANT and node.leaf:
            node = _leaf(Op.CONSTANT, numbers.scaled(node.leaf, factor)).node
        elif factor != 1:
            scale = _leaf(Op.CONSTANT, numbers.integer(factor)).node
            node = Node(Op.MULTIPLY, self.shape, (node, scale))
        return Secret(node, self.bound * abs(factor), unit, self.whole)


_Method = Callable[..., Secret]
#: The method for when the secret is first, and for when it is second.
_UFUNCS: dict[str, tuple[_Method, _Method]] = {
    'add': (Secret.__add__, Secret.__add__),
    'subtract': (Secret.__sub__, Secret.__rsub__),
    'multiply': (Secret.__mul__, Secret.__mul__),
    'matmul': (Secret.__matmul__, Secret.__rmatmul__),
    'divide': (Secret.__truediv__, Secret.__rtruediv__),
    'power': (Secret.__pow__, Secret.__rpow__),
    'negative': (operator.neg, operator.neg),
    'square': (lambda x: x * x, lambda x: x * x),
}
_FUNCTIONS = 'sum', 'mean', 'var', 'dot', 'reshape', 'transpose', 'ravel'


class Program:
    """What a function returned, and the operations that lead to it."""

    def __init__(self, returned: list[Any], several: bool) -> None:
        """``several`` says that the function gave a tuple or a list."""
        self._returned, self._several = returned, several
        self.outputs = [e for e in returned if isinstance(e, Secret)]
        self.graph = Graph(each.node for each in self.outputs)

    def result(self, outputs: Iterable[Any]) -> Any:
        """Return the function's result, given the values of its secrets."""
        rest = iter(outputs)
        results = tuple(
            next(rest) if isinstance(each, Secret) else each
            for each in self._returned
        )
        return results if self._several else results[0]


def trace(function: Callable[..., Any], inputs: Sequence[Any]) -> Program:
    """Call a function on stand-ins for its inputs, and return its program."""
    result = function(*map(_stand_in, inputs, range(1, len(inputs) + 1)))
    several = isinstance(result, tuple | list)
    returned = list(result) if several else [result]
    if not returned or not all(map(_is_numeric, returned)):
        raise numbers.Unsupported(
            'The function must return a number or an array, or a tuple of '
            'those.'
        )
    return Program(returned, several)


def _is_numeric(value: object) -> bool:
    try:
        return (
            isinstance(value, Secret | int)
            or np.asarray(value).dtype.kind in 'biuf'
        )
    except (ValueError, numbers.Unsupported):
        return False


def _stand_in(given: Any, place: int) -> Secret:
    if isinstance(given, Secret):
        return given
    if not isinstance(given, numbers.Input):
        given = numbers.Input(given)
    return _leaf(
        Op.INPUT, numbers.secret(given, given.name or f'Input {place}')
    )


def _leaf(op: Op, encoded: numbers.Encoded) -> Secret:
    node = Node(op, encoded.shape, leaf=encoded)
    return Secret(node, encoded.bound, encoded.unit, encoded.whole)


def _operand(value: object) -> Secret:
    if isinstance(value, Secret):
        return value
    return _leaf(Op.CONSTANT, numbers.constant(value))


def _broadcast(x: Secret, y: Secret) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(x.shape, y.shape)
    except ValueError:
        raise numbers.Unsupported(
            f'Shapes {x.shape} and {y.shape} do not match. Mend the function.'
        ) from None


def _product(
    op: Op, x: Secret, y: Secret, shape: tuple[int, ...], terms: int
) -> Secret:
    return Secret(
        Node(op, shape, (x.node, y.node)),
        x.bound * y.bound * terms,
        x.unit * y.unit,
        x.whole and y.whole,
    )
