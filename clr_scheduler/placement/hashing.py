"""Keyed hashes of tenants and nodes. None depends on the other nodes."""

import functools
import hmac

import numpy as np
import numpy.typing as npt

Hashes = npt.NDArray[np.uint64]


@functools.lru_cache(maxsize=2**17)
def number(secret: bytes, name: str) -> int:
    """Return 64 bits of HMAC-SHA256."""
    return int.from_bytes(hmac.digest(secret, name.encode(), 'sha256')[:8])


def of_nodes(secret: bytes, nodes: npt.NDArray[np.bytes_]) -> Hashes:
    """Return a number for each node's UUID."""
    return np.array(
        [number(secret, f'node {node.decode()}') for node in nodes.tolist()],
        dtype=np.uint64,
    )


def fraction(hashes: Hashes) -> npt.NDArray[np.float64]:
    """Turn hashes into numbers from 0 to below 1."""
    return np.asarray((hashes >> np.uint64(11)) / 2**53)


def shuffled(
    hashes: Hashes, secret: bytes, name: str
) -> npt.NDArray[np.float64]:
    """Return a sort key that puts the nodes in an order of the name's own."""
    # This is SplitMix64's mixing step. An HMAC for each pair would be slow,
    # and who may share a host does not rest on this order.
    mixed = hashes ^ np.uint64(number(secret, name))
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return fraction(mixed)
