"""Additive shares with Beaver's triples: a worker's side.

A value is the sum of all workers' shares. Each worker draws its shares of
inputs and triples from its own seed. The exception is the leader, to which the
tenant sends the shares that make the sums right.
"""

from collections.abc import Callable

import numpy as np

from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import wire
from clr_scheduler.tenant.share.wire import Op

PRODUCTS: dict[
    Op, Callable[[field.Residues, field.Residues, int], field.Residues]
] = {Op.MULTIPLY: field.multiply, Op.MATMUL: field.matmul}


def compute(job: wire.SharedJob, tenant: wire.Channel) -> None:
    """Run a job on this worker's shares, and send those of the outputs."""
    prime, stream = job.prime, field.Stream(job.seed, job.prime)

    def dealt(shape: tuple[int, ...]) -> field.Residues:
        if job.leads:
            return field.unpack(tenant.receive_parts()[0], shape)
        return stream.draw(shape)

    def beaver(
        step: wire.Step, x: field.Residues, y: field.Residues
    ) -> field.Residues:
        a, b, c = stream.draw(x.shape), stream.draw(y.shape), dealt(step.shape)
        tenant.send(
            [
                field.pack(field.subtract(v, [m], prime))
                for v, m in ((x, a), (y, b))
            ]
        )
        d, e = map(field.unpack, tenant.receive_parts(), (x.shape, y.shape))
        # With d = x - a and e = y - b, xy is c + d(b + e) + ae.
        if job.leads:
            b = field.reduce(b + e, prime)
        product = PRODUCTS[step.op]
        return field.reduce(
            c + product(d, b, prime) + product(a, e, prime), prime
        )

    def evaluate(
        step: wire.Step, operands: list[field.Residues]
    ) -> field.Residues:
        public = [job.steps[each].op == Op.CONSTANT for each in step.operands]
        match step.op:
            case Op.INPUT:
                return dealt(step.shape)
            case Op.CONSTANT:
                return field.unpack(step.data, step.shape)
            case Op.TAKE:
                indexes = field.unpack(step.data, step.shape)
                return np.asarray(operands[0].ravel()[indexes])
            case Op.SUM:
                return field.reduce(operands[0].sum(step.axes), prime)
            case Op.ADD:
                x, y = (
                    value * 0 if is_public and not job.leads else value
                    for value, is_public in zip(operands, public, strict=True)
                )
                return field.reduce(x + y, prime)
        x, y = operands
        if any(public):
            return PRODUCTS[step.op](x, y, prime)
        return beaver(step, x, y)

    for each in job.run(evaluate):
        tenant.send([field.pack(each)])
