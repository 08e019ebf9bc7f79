"""The two ways to choose among the open hosts."""

from collections.abc import Callable
import hmac

import numpy as np
import numpy.typing as npt

from clr_scheduler.placement import model

#: Returns that many random bytes.
Entropy = Callable[[int], bytes]


def draw(
    nodes: npt.NDArray[np.bytes_],
    request: model.Request,
    settings: model.Settings,
    entropy: Entropy,
) -> model.Indexes:
    """Order the open nodes: the drawn one, then those to fall back on."""
    ranked, count = np.arange(len(nodes)), len(nodes)
    if settings.draw is model.Draw.SHARDED:
        ranked = shard_order(nodes, request.project, settings.secret)
        count = settings.hosts_per_project
    pool = ranked[:count]
    if request.group in model.TOGETHER and request.group_id:
        # Members that are launched at once must draw alike. Nova made the
        # group's UUID at random, so over groups this is still uniform.
        key = f'{request.project} {request.group_id}'
        pool[:] = pool[shard_order(nodes[pool], key, settings.secret)]
    else:
        pool[:] = pool[_permutation(len(pool), entropy)]
    return ranked


def shard_order(
    nodes: npt.NDArray[np.bytes_], project: str, secret: bytes
) -> model.Indexes:
    """Rank nodes for a project by rendezvous hashing.

    Two nodes compare the same way whichever others are open, so a host that
    opens or closes changes at most one host of a project's shard.
    """
    key = hmac.digest(secret, project.encode(), 'sha256')
    digests = [hmac.digest(key, node, 'sha256') for node in nodes.tolist()]
    return np.argsort(np.array(digests))


def _permutation(count: int, entropy: Entropy) -> model.Indexes:
    return np.argsort(np.frombuffer(entropy(8 * count), dtype='<u8'))
