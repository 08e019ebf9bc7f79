"""One worker, on ciphertexts."""

import numpy as np

from clr_scheduler.tenant import share
from clr_scheduler.tenant.share import circuit
from clr_scheduler.tenant.share import encryption
from clr_scheduler.tenant.share import numbers
from clr_scheduler.tenant.share import tracing
from clr_scheduler.tenant.share import wire
from tests.unit.tenant.share import share_base


class EncryptionTest(share_base.TestCase):
    def test_the_examples(self):
        fleet = share_base.running(1)
        self.check_examples(fleet, 9000, bound=1000)

    def test_what_could_be_read_in_the_clear(self):
        fleet = share_base.running(1)
        found = fleet.run(
            lambda x: (x - x, x * np.zeros(2, int), x**0),
            share.Input([3, 4], 5),
        )
        self.assertEqual([[0, 0], [0, 0], [1, 1]], np.array(found).tolist())

    def test_a_wrong_answer_is_noticed(self):
        fleet, send = share_base.running(1), wire.Channel.send

        def cheat(channel, message):
            if isinstance(message, wire.Job):
                message.steps[-1].op = wire.Op.ADD
            send(channel, message)

        self.patch(wire.Channel, 'send', cheat)
        self.assertRaises(
            share.Tampered, fleet.run, lambda x: x * x, share.Input([3], 5)
        )

    def test_masks_that_cancel_keep_their_value(self):
        fleet, w = share_base.running(1), np.array([1, 2, 3])
        found = fleet.run(
            lambda x: (x + 5) * w + x * -w, share.Input([4, 5, 6], 9)
        )
        self.assertEqual([5, 10, 15], found.tolist())

    def test_random_programs_equal_numpy(self):
        fleet = share_base.running(1)
        for seed in 1, 3, 5, 7:
            self.check(fleet, seed, 3)

    def test_a_covariance_takes_few_ciphertexts(self):
        def covariance(table):
            centred = table - table.mean(axis=0, keepdims=True)
            return centred.T @ centred

        program = tracing.trace(covariance, [np.ones((1000, 4))])
        self.assertLess(len(circuit.Circuit.compile(program).gates), 100)

    def test_noise_is_never_underestimated(self):
        fleet, seen = share_base.running(1), []
        decryptor = encryption.seal.Decryptor

        class Spy(decryptor):
            def invariant_noise_budget(self, cipher):
                seen.append(super().invariant_noise_budget(cipher))
                return seen[-1]

        self.patch(encryption.seal, 'Decryptor', Spy)
        x = share.Input(np.ones(100, int), 1)
        for function in (
            lambda x: (x * x).sum() * x,
            lambda x: (x + 1).sum(),
            lambda x: (x * np.arange(100) + x * 2**31) * x,
            lambda x: x**128,
        ):
            seen.clear()
            fleet.run(function, x)
            laid = circuit.Circuit.compile(tracing.trace(function, [x]))
            left = circuit.BUDGETS[laid.slots] - laid.outputs[0].noise
            self.assertGreater(min(seen), left)

    def test_layouts_of_random_programs(self):
        """On plain slots, as real ciphertexts take seconds for each."""
        prime = numbers.primes(1)[0]
        for seed in range(1, 600, 2):
            function, inputs, expected = share_base.random_program(
                seed, True, 5
            )
            program = tracing.trace(function, inputs)
            laid, slots = (
                circuit.Circuit(program, 2 + seed % 3, seed % 5 > 0),
                {},
            )
            for gate in laid.gates:
                x = [slots[each] for each in gate.operands]
                if gate.slots:
                    row = gate.slots(prime)
                    row = (
                        np.pad(row, (0, laid.slots - len(row)))
                        if row.ndim
                        else row
                    )
                elif len(x) == 1:
                    row = x[0].sum()
                else:
                    row = getattr(np, gate.op.value)(*x)
                slots[gate] = np.broadcast_to(row % prime, laid.slots)
            found = laid.assemble([slots[each] for each in laid.outputs])
            for wanted, row, each in zip(
                expected, found, program.outputs, strict=True
            ):
                np.testing.assert_array_equal(
                    wanted % prime,
                    row * (int(each.unit) % prime) % prime,
                    str(seed),
                )
