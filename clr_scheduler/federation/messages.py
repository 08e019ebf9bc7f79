"""The messages between gateways. The OpenAPI description comes from these."""

import enum
from typing import Annotated

import msgspec

from clr_scheduler.common import exception
from clr_scheduler.federation import vectors
from clr_scheduler.labels import lattice

MAX_HOPS = 8
MAX_RECEIPTS = 1024
#: Nova takes 65,535 bytes, in base64.
MAX_USER_DATA = 49_149
MAX_REQUEST_BYTES = 2**18
#: Characters of console output. Nova's libvirt driver gives no more.
MAX_LOG = 102_400
MAX_SIZES = 1024

TOKEN = r'[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}'
# "$" alone would let a line end through.
Token = Annotated[str, msgspec.Meta(pattern=rf'^{TOKEN}$(?!\n)')]
Names = Annotated[list[vectors.Name], msgspec.Meta(max_length=256)]
#: OpenSSH's format, without a comment.
SshKey = Annotated[
    str,
    msgspec.Meta(
        pattern=r'^[a-z0-9@.-]{1,64} [A-Za-z0-9+/=]+$(?!\n)', max_length=8192
    ),
]
Address = Annotated[str, msgspec.Meta(pattern=r'^[0-9A-Fa-f:.]{2,45}$(?!\n)')]
Receipts = Annotated[list[Token], msgspec.Meta(max_length=MAX_RECEIPTS)]


class Rejected(exception.ClrError):
    """A refused request, with an HTTP status and a message for the peer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class NotReady(Rejected):
    """A child's vector has not arrived yet, so the peer should ask again."""

    def __init__(self) -> None:
        super().__init__(503, 'The vector is not ready. Ask again shortly.')


class Problem(msgspec.Struct):
    """Why a request was not carried out."""

    error: str


class Size(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The vCPUs, memory and disk of an instance."""

    vcpus: Annotated[int, msgspec.Meta(ge=1, le=2**20)]
    memory_mb: Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
    disk_gb: Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)] = 0

    @property
    def amounts(self) -> tuple[int, int, int]:
        """The three values, in the order of a vector's fields."""
        return self.vcpus, self.memory_mb, self.disk_gb

    def holds(self, other: 'Size') -> bool:
        """Tell whether it is at least as large as ``other`` in each value."""
        return all(
            a >= b for a, b in zip(self.amounts, other.amounts, strict=True)
        )

    def __str__(self) -> str:
        return f'{self.vcpus} vCPU, {self.memory_mb} MiB, {self.disk_gb} GiB'


class Question(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A request for a vector. Its fields can narrow it, but not widen it."""

    #: Show no more than the highest of these levels allows.
    levels: Names | None = None
    compartments: Names | None = None
    #: Receipts for the systems that the caller has counted by another way.
    skip: Receipts = []


class Advert(msgspec.Struct, frozen=True):
    """A vector, with a receipt for each system that is counted in it."""

    vector: vectors.Vector = msgspec.field(default_factory=vectors.Vector)
    receipts: Receipts = []
    #: The part of the vector's totals that the caller may hold.
    share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0
    #: The sizes of instance on offer, smallest first.
    sizes: Annotated[list[Size], msgspec.Meta(max_length=MAX_SIZES)] = []


# Defaults are omitted, so that a new field leaves stored digests valid.
class Submission(
    msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True
):
    """A request to run a task. The same key again gives the same task."""

    key: Token
    size: Size
    image: vectors.Name
    #: By default, the lowest.
    level: vectors.Name | None = None
    compartments: Names = []
    user_data: Annotated[bytes, msgspec.Meta(max_length=MAX_USER_DATA)] = b''
    #: Tells apart those for whom the caller acts.
    tenant: Token | None = None
    #: The part of the caller's share that this tenant may hold.
    share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0
    #: The marks of the gateways that it has passed.
    via: Annotated[list[Token], msgspec.Meta(max_length=MAX_HOPS)] = []
    ssh_key: SshKey | None = None
    #: End the task, and delete its instance, when the guest powers off.
    job: bool = False

    def label(self, levels: lattice.Levels) -> lattice.Label:
        """Return the task's security label."""
        return lattice.Label(
            lattice.level(self.level or levels[0], levels),
            frozenset(self.compartments),
        )

    def sender_clearance(
        self, caller: lattice.Label, levels: lattice.Levels
    ) -> lattice.Label:
        """Return what its first sender is known to be cleared for.

        If the caller only passed it on, that is no more than its label.
        """
        return caller.meet(self.label(levels)) if self.via else caller


class State(enum.StrEnum):
    """The state of a task, as its peer sees it."""

    PENDING = 'pending'
    RUNNING = 'running'
    #: It does not run, but is kept, and the owner may start it again.
    STOPPED = 'stopped'
    #: It was built, and then went into error. It is kept as if stopped.
    ERROR = 'error'
    #: Its host, its cloud or a gateway on the way can't tell if it runs.
    UNKNOWN = 'unknown'
    #: It is a job, and its guest powered off.
    FINISHED = 'finished'
    REFUSED = 'refused'
    CANCELLED = 'cancelled'
    REVOKED = 'revoked'


class Status(msgspec.Struct, frozen=True):
    """All that a peer is told of its task."""

    handle: Token
    key: Token
    state: State
    #: It has ended, and its instance is gone.
    released: bool
    #: Once it runs, this is what it was given and is charged for.
    size: Size
    image: vectors.Name
    level: vectors.Name
    compartments: Names
    #: Only if every owner on the way chooses to show it.
    address: Address | None = None


class Log(msgspec.Struct, frozen=True):
    """The end of a guest's console output. It may hold any character."""

    text: Annotated[str, msgspec.Meta(max_length=MAX_LOG)]
    #: False if it is a copy from before the guest's end.
    complete: bool = True
