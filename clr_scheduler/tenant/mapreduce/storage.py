"""A job's data, wherever fsspec can reach. It passes through in blocks."""

from collections.abc import Iterator
from collections.abc import Sequence
import contextlib
import hashlib
import io
import re
import shutil
from typing import Any

import fsspec

from clr_scheduler.tenant.mapreduce import messages

MAX_BLOCK_BYTES = 2**25
MAX_LINE_BYTES = 2**26
MAX_INPUT_BYTES = 2**39
_COPY_BYTES = 2**20


@contextlib.contextmanager
def explained(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ImportError, ValueError) as error:
        cause = getattr(error, 'strerror', None) or error
        if isinstance(error, FileNotFoundError):
            cause = 'there is no such file'
        raise messages.JobError(
            f'Cannot use {url}: {cause}. Check the name, and your access.'
        ) from None


def describe(url: str) -> tuple[str, int, str]:
    """An input's full URL, its size, and what changes when it does."""
    with explained(url):
        system, path = fsspec.url_to_fs(url)
        facts = system.info(path)
        if facts['type'] != 'file' or facts['size'] is None:
            raise ValueError('it is not a plain file')
        return system.unstrip_protocol(path), facts['size'], system.ukey(path)


def split(
    inputs: Sequence[tuple[str, int]], boundary: bytes, least: int
) -> list[messages.Piece]:
    """Blocks that end at a boundary. The same inputs give the same blocks."""
    total = sum(size for _, size in inputs)
    if total > MAX_INPUT_BYTES:
        raise messages.JobError(
            f'The input is over {MAX_INPUT_BYTES >> 30} GiB. Run it in parts.'
        )
    # Cheaters are caught over many tasks, so even a small job has some.
    block = max(total // 128, min(total // 32, 2**20), least)
    pieces = []
    for url, size in inputs:
        with explained(url), fsspec.open(url, expand=False) as file:
            start = 0
            while start < size:
                stop = start + min(block, MAX_BLOCK_BYTES)
                stop = _boundary(file, stop, boundary) if stop < size else size
                pieces.append(messages.Piece(url, start, stop))
                start = stop
    return pieces


def _boundary(file: Any, start: int, pattern: bytes) -> int:
    file.seek(place := start)
    while block := file.read(2**14):
        if match := re.search(pattern, block):
            return place + match.end()
        if (place := place + len(block)) - start > MAX_LINE_BYTES:
            raise ValueError(f'a line is over {MAX_LINE_BYTES >> 20} MiB')
    return place


class Storage:
    """Under its root, each worker writes only to outbox/NAME."""

    def __init__(self, root: str, job: str) -> None:
        with explained(root):
            self._system, self._root = fsspec.url_to_fs(root)
            self._folder = f'{self._root}/jobs/{job}'

    def prepare(self) -> None:
        with explained(self._url(self._folder)):
            self._system.makedirs(self._folder, exist_ok=True)

    def _url(self, path: str) -> str:
        return str(self._system.unstrip_protocol(path))

    def outbox(self, worker: str, name: str) -> str:
        return self._url(f'{self._root}/outbox/{worker}/{name}')

    def upload(self, url: str, name: str, size: int) -> str:
        """Put an input where the workers can read it."""
        path = f'{self._folder}/{name}'
        with explained(self._url(path)):
            if (
                not self._system.exists(path)
                or self._system.size(path) != size
            ):
                with (
                    fsspec.open(url, expand=False) as source,
                    self._system.open(path, 'wb') as target,
                ):
                    shutil.copyfileobj(source, target, _COPY_BYTES)
        return self._url(path)

    def admit(
        self, url: str, commitment: messages.Commitment, parts: int
    ) -> list[messages.Piece] | None:
        system = self._system
        system.invalidate_cache()
        try:
            # A worker could leave a pipe there, which would never end.
            source = system.isfile(url) and system.open(url)
        except OSError:
            source = None
        if not source:
            raise FileNotFoundError(url)
        # Its own name, so that bad bytes can't replace good ones.
        path = f'{self._folder}/{url.rpartition("/")[2]}'
        failures: list[OSError] = []
        with explained(url), source, system.open(path, 'wb') as target:
            blocks = _blocks(source, failures)
            found = _copy(blocks, target, self._url(path), commitment, parts)
        with contextlib.suppress(OSError):
            if found is None:
                system.rm_file(path)
            system.rm_file(url)
        if failures:
            raise FileNotFoundError(url)
        return found

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._system.rm(self._folder, recursive=True)


def _blocks(source: Any, failures: list[OSError]) -> Iterator[bytes]:
    """A file that vanishes as it is read is the worker's trouble, not ours."""
    try:
        while block := source.read(_COPY_BYTES):
            yield block
    except OSError as error:
        failures.append(error)


def _copy(
    blocks: Iterator[bytes],
    target: Any,
    url: str,
    commitment: messages.Commitment,
    parts: int,
) -> list[messages.Piece] | None:
    """What is hashed is what is written, so there is no swapping it later."""
    pieces: list[messages.Piece] = []
    whole, line, start, place = hashlib.sha256(), hashlib.sha256(), 0, 0
    for block in blocks:
        if place + len(block) > commitment.size or block.count(b'\n') > parts:
            return None
        target.write(block)
        whole.update(block)
        for each in io.BytesIO(block):
            line.update(each)
            place += len(each)
            if each.endswith(b'\n'):
                pieces.append(
                    messages.Piece(url, start, place, line.hexdigest())
                )
                line, start = hashlib.sha256(), place
    found = whole.hexdigest(), start, len(pieces)
    return (
        pieces
        if found == (commitment.digest, commitment.size, parts)
        else None
    )
