"""Compute on one worker with BFV encryption, by SEAL through TenSEAL."""

from collections.abc import Callable
import math
import pathlib
import tempfile
from typing import Any

import numpy as np
from tenseal import sealapi as seal

from clr_scheduler.tenant.share import field
from clr_scheduler.tenant.share import wire
from clr_scheduler.tenant.share.wire import Op


class Scheme:
    """The public BFV parameters, which SEAL checks for 128-bit security."""

    def __init__(self, slots: int, prime: int) -> None:
        level = seal.SEC_LEVEL_TYPE.TC128
        parameters = seal.EncryptionParameters(seal.SCHEME_TYPE.BFV)
        parameters.set_poly_modulus_degree(slots)
        parameters.set_coeff_modulus(
            seal.CoeffModulus.BFVDefault(slots, level)
        )
        parameters.set_plain_modulus(prime)
        self.context = seal.SEALContext(parameters, True, level)
        self.encoder = seal.BatchEncoder(self.context)
        #: Rotating by each of these in turn, and adding, sums all the slots.
        self.galois_elements = [
            *(
                pow(3, 2**n, 2 * slots)
                for n in range(int(math.log2(slots)) - 1)
            ),
            2 * slots - 1,
        ]

    def encode(self, values: field.Residues) -> Any:
        """Encode values as a plaintext. A scalar goes into every slot."""
        if not values.ndim:
            return seal.Plaintext(f'{int(values):X}')
        plain = seal.Plaintext()
        self.encoder.encode(values.tolist(), plain)
        return plain

    def load(self, kind: Callable[[], Any], content: bytes) -> Any:
        """Deserialize a SEAL object of the given class."""
        # These bindings read and write only files.
        with tempfile.NamedTemporaryFile() as file:
            pathlib.Path(file.name).write_bytes(content)
            seal_object = kind()
            seal_object.load(self.context, file.name)
        return seal_object


def save(seal_object: Any) -> bytes:
    """Serialize a SEAL object."""
    with tempfile.NamedTemporaryFile() as file:
        seal_object.save(file.name)
        return file.read()


def _wait_until_ready(worker: wire.Channel) -> None:
    """Skip a worker's heartbeats, until it says that it is ready."""
    while not worker.receive_parts():
        pass


class Keyholder:
    """Encrypts inputs and decrypts results, on the tenant's side.

    The secret key lasts for one job, and is never written.
    """

    def __init__(self, slots: int, prime: int) -> None:
        self._scheme = scheme = Scheme(slots, prime)
        self._generator = seal.KeyGenerator(scheme.context)
        key = self._generator.secret_key()
        self._public_key = seal.PublicKey()
        self._generator.create_public_key(self._public_key)
        self._encryptor = seal.Encryptor(scheme.context, key)
        self._decryptor = seal.Decryptor(scheme.context, key)

    def run(
        self,
        job: wire.EncryptedJob,
        inputs: list[Callable[[int], field.Residues]],
        worker: wire.Channel,
        progress: Callable[[float], object],
    ) -> list[field.Residues]:
        """Have a worker run a job, and return each output's slots."""
        sums = any(each.op == Op.SUM for each in job.steps)
        worker.send(job)
        worker.send(
            [
                save(self._generator.create_relin_keys()),
                save(
                    self._generator.create_galois_keys(
                        self._scheme.galois_elements
                    )
                )
                if sums
                else b'',
                save(self._public_key),
            ]
        )
        for index, slots in enumerate(inputs):
            progress(index / len(inputs))
            cipher = self._encrypt(slots(job.prime))
            _wait_until_ready(worker)
            worker.send([cipher])
        _wait_until_ready(worker)
        return [self._decrypt(worker) for _ in job.outputs]

    def _encrypt(self, values: field.Residues) -> bytes:
        return save(
            self._encryptor.encrypt_symmetric(self._scheme.encode(values))
        )

    def _decrypt(self, worker: wire.Channel) -> field.Residues:
        try:
            (content,) = worker.receive_parts()
            cipher = self._scheme.load(seal.Ciphertext, content)
            if not self._decryptor.invariant_noise_budget(cipher):
                raise ValueError('it is all noise')
        except (ValueError, RuntimeError) as error:
            raise wire.WorkerError(
                f"{worker.name} gave a result that can't be read: {error}. "
                f'Use two or more workers.'
            ) from None
        plain = seal.Plaintext()
        self._decryptor.decrypt(cipher, plain)
        return np.array(self._scheme.encoder.decode_uint64(plain), np.uint64)


def compute(job: wire.EncryptedJob, tenant: wire.Channel) -> None:
    """Run a job on the tenant's ciphertexts, on the worker's side."""
    scheme = Scheme(job.slots, job.prime)
    evaluator = seal.Evaluator(scheme.context)
    kinds = seal.RelinKeys, seal.GaloisKeys, seal.PublicKey
    relin, galois, public = (
        content and scheme.load(kind, content)
        for kind, content in zip(kinds, tenant.receive_parts(), strict=True)
    )

    def apply(method: str, *operands: Any) -> Any:
        result = seal.Ciphertext()
        try:
            getattr(evaluator, method)(*operands, result)
        except RuntimeError as error:
            # SEAL will not make a ciphertext without a mask. A product with
            # zero has none, and in a sum two masks may cancel.
            if 'transparent' not in str(error):
                raise
            seal.Encryptor(scheme.context, public).encrypt_zero(result)
            for each in operands if method == 'add' else ():
                evaluator.add_inplace(result, each)
        return result

    def evaluate(step: wire.Step, *operands: Any) -> Any:
        match step.op:
            case Op.INPUT:
                tenant.send([b'ready'])
                return scheme.load(seal.Ciphertext, tenant.receive_parts()[0])
            case Op.CONSTANT:
                return scheme.encode(field.unpack(step.data, step.shape))
            case Op.SUM:
                (total,) = operands
                for element in scheme.galois_elements:
                    rotated = apply('apply_galois', total, element, galois)
                    total = apply('add', total, rotated)
                return total
        x, y = sorted(operands, key=lambda e: isinstance(e, seal.Plaintext))
        if isinstance(y, seal.Plaintext):
            return apply(f'{step.op.value}_plain', x, y)
        result = apply(step.op.value, x, y)
        return (
            apply('relinearize', result, relin)
            if result.size() > 2
            else result
        )

    def evaluate_and_heartbeat(step: wire.Step, operands: list[Any]) -> Any:
        value = evaluate(step, *operands)
        tenant.send([])
        return value

    outputs = job.run(evaluate_and_heartbeat)
    tenant.send([b'ready'])
    for each in outputs:
        tenant.send([save(each)])
