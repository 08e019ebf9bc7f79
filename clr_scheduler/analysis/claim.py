"""The sharded draw's bound on co-location, which holds until a spill."""

import math


def bound(shards: int, accounts: int) -> float:
    """Return the chance that one of the accounts is in the victim's shard."""
    if shards == 1:
        return 1.0
    return -math.expm1(accounts * math.log1p(-1 / shards))


def shards_for(risk: float, accounts: int, most: int) -> int | None:
    """Return the fewest shards, from 2, whose bound is within a risk.

    Return None if that takes more than ``most``.
    """
    each = -math.expm1(math.log1p(-risk) / accounts) if risk < 1 else 1
    # Rounding must not tip a bound that is exactly the risk.
    each *= 1 + 1e-12
    return max(math.ceil(1 / each), 2) if each * most >= 1 else None
