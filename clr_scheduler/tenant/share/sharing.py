"""Additive shares with Beaver's triples: a worker's side.

A secret is the sum of all workers' shares. So is its MAC, which is the secret
times a key that only the tenant knows. Each worker draws its shares of inputs
and triples from its own seed. The exception is the leader, to which the tenant
sends the shares that make the sums right.
"""

from collections.abc import Callable
from collections.abc import Sequence

import numpy as np

from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import wire
from clr_scheduler.tenant.share.wire import Op

#: A public value alone, or a share of a secret and then one of its MAC.
Value = list[field.Residues]

PRODUCTS: dict[
    Op, Callable[[field.Residues, field.Residues, int], field.Residues]
] = {Op.MULTIPLY: field.multiply, Op.MATMUL: field.matmul}


def apply(
    step: wire.Step, operands: Sequence[field.Residues], prime: int
) -> field.Residues:
    """Do one step on plain residues."""
    match step.op:
        case Op.CONSTANT:
            return field.unpack(step.data, step.shape)
        case Op.TAKE:
            indexes = field.unpack(step.data, step.shape)
            return np.asarray(operands[0].ravel()[indexes])
        case Op.SUM:
            return field.reduce(operands[0].sum(step.axes), prime)
        case Op.ADD:
            return field.reduce(operands[0] + operands[1], prime)
    return PRODUCTS[step.op](operands[0], operands[1], prime)


def compute(
    job: wire.SharedJob,
    tenant: wire.Channel,
    read: Callable[[wire.Step, int], Value],
) -> None:
    """Run a job on this worker's shares, and send those of the outputs.

    ``read`` gives the stored shares that a step names, modulo a prime.
    """
    prime, stream = job.prime, field.Stream(job.seed, job.prime)

    def dealt(*shapes: tuple[int, ...]) -> list[field.Residues]:
        if job.leads:
            return list(map(field.unpack, tenant.receive_parts(), shapes))
        return list(map(stream.draw, shapes))

    one = dealt((), ())

    def add_public(x: Value, public: field.Residues) -> Value:
        return [
            field.reduce(share + public * unit, prime)
            for share, unit in zip(x, one, strict=True)
        ]

    def beaver(step: wire.Step, x: Value, y: Value) -> Value:
        shapes = x[0].shape, y[0].shape
        masks = list(map(stream.draw, shapes))
        a, b = map(list, zip(masks, dealt(*shapes), strict=True))
        c = dealt(step.shape, step.shape)
        tenant.send(
            [
                field.pack(field.subtract(share, [mask], prime))
                for share, mask in zip(x + y, a + b, strict=True)
            ]
        )
        d, e = map(field.unpack, tenant.receive_parts(), shapes)
        # With d = x - a and e = y - b, xy is c + d(b + e) + ae.
        b, product = add_public(b, e), PRODUCTS[step.op]
        return [
            field.reduce(
                c[n] + product(d, b[n], prime) + product(a[n], e, prime), prime
            )
            for n in range(2)
        ]

    def evaluate(step: wire.Step, operands: list[Value]) -> Value:
        secret = [each for each in operands if len(each) == 2]
        if step.op == Op.INPUT:
            return dealt(step.shape, step.shape)
        if step.op in (Op.COLUMNS, Op.MOMENTS):
            return read(step, prime)
        if step.op in PRODUCTS and len(secret) == 2:
            return beaver(step, *secret)
        if step.op == Op.ADD and len(secret) == 1:
            return add_public(secret[0], min(operands, key=len)[0])
        # What is left is linear, so it does the same to a secret and its MAC.
        return [
            apply(step, [each[n] for each in operands], prime)
            for n in ((0, -1) if secret else (0,))
        ]

    for each in job.run(evaluate):
        tenant.send(list(map(field.pack, each)))
