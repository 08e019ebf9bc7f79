"""Receipts, which keep a system from being counted twice in one vector.

A receipt proves that a system was counted, and by which way: through which of
its peers, or for a cloud through which gateway. A caller who reaches a system
by two ways sends the first way's receipt with the second question, and the
system leaves itself out. A receipt is ignored on the way that it came by.
Otherwise any caller could remove one system at a time, and so take a vector
apart.
"""

from collections.abc import Iterable
import hmac

_PART_LENGTH = 16


class Issuer:
    """Makes and checks the receipts of one system."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        #: Starts each of this system's receipts, and reveals nothing of it.
        self.mark = self.pseudonym('mark')

    def pseudonym(self, *words: str) -> str:
        """Return a hash of the words that only this system can make."""
        message = '\0'.join(words).encode()
        return hmac.digest(self._secret, message, 'sha256').hex()[
            :_PART_LENGTH
        ]

    def issue(self, way: str) -> str:
        """Return this system's receipt for one way."""
        return self._seal(self.pseudonym('way', way))

    def counted_elsewhere(self, way: str, receipts: Iterable[str]) -> bool:
        """Tell whether any receipt is this system's own, for another way."""
        own = self.issue(way)
        return any(
            hmac.compare_digest(
                each, self._seal(each[_PART_LENGTH : 2 * _PART_LENGTH])
            )
            for each in receipts
            if each != own and each.startswith(self.mark)
        )

    def _seal(self, way: str) -> str:
        return self.mark + way + self.pseudonym('seal', way)


def mark(receipt: str) -> str:
    """Return the part of a receipt that identifies its system."""
    return receipt[:_PART_LENGTH]


def marks(receipts: Iterable[str]) -> set[str]:
    """Return the marks of the systems that issued these receipts."""
    return set(map(mark, receipts))
