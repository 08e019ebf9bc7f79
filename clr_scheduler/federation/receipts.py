"""Proof that a system was counted, and by which way.

A caller who reaches a system by two ways hands in the first way's receipt
with the second question, and the system leaves itself out. A receipt is no
good on the way that it came by. Otherwise any caller could strike out one
system at a time, and so take a vector apart.
"""

from collections.abc import Iterable
import hmac

_PART = 16


class Issuer:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        #: The same on all of this system's receipts. It tells nothing else.
        self.mark = self.pseudonym('mark')

    def pseudonym(self, *words: str) -> str:
        message = '\0'.join(words).encode()
        return hmac.digest(self._secret, message, 'sha256').hex()[:_PART]

    def issue(self, way: str) -> str:
        return self._seal(self.pseudonym('way', way))

    def counted_elsewhere(self, way: str, receipts: Iterable[str]) -> bool:
        own = self.issue(way)
        return any(
            hmac.compare_digest(each, self._seal(each[_PART : 2 * _PART]))
            for each in receipts
            if each != own and each.startswith(self.mark)
        )

    def _seal(self, way: str) -> str:
        return self.mark + way + self.pseudonym('seal', way)


def mark(receipt: str) -> str:
    return receipt[:_PART]


def marks(receipts: Iterable[str]) -> set[str]:
    return set(map(mark, receipts))
