"""The JSON messages between a master and its workers."""

import hashlib
from typing import Annotated

import msgspec

from clr_scheduler.common import exception

MAX_REPLY_BYTES = 4096
MAX_RESULT_BYTES = 2**30

Digest = Annotated[str, msgspec.Meta(pattern=r'^[0-9a-f]{64}\Z')]


class JobError(exception.ClrError):
    """The job cannot go on."""


class NotRepeatable(JobError):
    """A verifier got different results for one task."""

    def __init__(self) -> None:
        super().__init__(
            "The job gives different results for the same input, so it can't "
            'be checked, and no worker is to blame. Keep clocks, chance and '
            'what earlier tasks left behind out of it.'
        )


class Piece(msgspec.Struct, frozen=True, array_like=True):
    """A range of bytes in a file in storage."""

    url: str
    start: int
    stop: int
    #: None for a text that is the job's input.
    digest: str | None = None


class Task(msgspec.Struct, frozen=True):
    """One map or reduce over some pieces."""

    #: A built-in job's name, or else its files, as JSON.
    job: str
    pieces: list[Piece]
    #: How many parts a map's result has. None for a reduce, which has one.
    parts: int | None = None
    #: The keywords for ``map``, as a packed list of names and values.
    params: str = '[]'

    def identity(self) -> str:
        """Return a hash of the task, which is its key in the ledger."""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()


class Commitment(msgspec.Struct, frozen=True, array_like=True):
    """The hash and size of a result, which a worker sends first."""

    digest: Digest
    size: Annotated[int, msgspec.Meta(ge=0, le=MAX_RESULT_BYTES)]


class Order(msgspec.Struct, frozen=True):
    """Tells a worker to compute a task, deliver a result, or just answer.

    The two orders for a replicated task differ only in their random IDs.
    """

    id: str
    #: None asks only whether the worker is there.
    task: Task | None = None
    #: Write the result that was committed to, at this URL.
    deliver: tuple[Commitment, str] | None = None
    #: Import the job anew, as another worker would have.
    reload: bool = False


class Reply(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A worker's answer to the order that has the same ID."""

    id: str
    commitment: Commitment | None = None
    error: str | None = None
