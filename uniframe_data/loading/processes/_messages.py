"""What the trainer and a worker send each other."""

from dataclasses import dataclass
from typing import NamedTuple

from .._epoch import Settings


class Start(NamedTuple):
    """The first message. The descriptors are None where processes cannot share memory."""

    trainer: int
    threads: int
    arena: int | None
    shelf: int | None
    socket: int | None  # Through it come the descriptors of later files.


@dataclass(frozen=True)
class BeginEpoch:
    """`described` is the pickled Batch and reader, or None if they are those of the epoch before."""

    serial: int
    settings: Settings
    number: int
    batches_under_way: int
    has_shared_pool: bool = False
    described: bytes | None = None


class EndEpoch(NamedTuple):
    """Batches of this epoch that have not been begun are not wanted any more."""

    serial: int


class Read(NamedTuple):
    """Asks for a batch. `returned` are the loans that the trainer has done with."""

    ticket: int
    serial: int
    number: int
    returned: list[int]


class Loan(NamedTuple):
    """Bytes of a worker's arena that it keeps as they are until they are returned."""

    number: int
    offset: int
    size: int


class Answer(NamedTuple):
    """The pickled leaves of a batch, whose large arrays are in `loans`; or with a `traceback`, a pickled error."""

    ticket: int
    content: bytes
    loans: list[Loan]
    traceback: str = ""
