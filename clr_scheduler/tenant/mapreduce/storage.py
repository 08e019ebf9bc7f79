"""Split a job's input and store its results, wherever fsspec can reach.

Data is streamed, so no whole file is held in memory.
"""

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
def translate_errors(url: str) -> Iterator[None]:
    """Turn the errors of using a URL into a JobError that names it."""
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
    """Return an input's full URL, its size, and a token of its version."""
    with translate_errors(url):
        filesystem, path = fsspec.url_to_fs(url)
        info = filesystem.info(path)
        if info['type'] != 'file' or info['size'] is None:
            raise ValueError('it is not a plain file')
        return (
            filesystem.unstrip_protocol(path),
            info['size'],
            filesystem.ukey(path),
        )


def split(
    inputs: Sequence[tuple[str, int]], boundary: bytes, least: int
) -> list[messages.Piece]:
    """Split inputs into blocks that end where ``boundary`` matches.

    The same inputs always give the same blocks.
    """
    total = sum(size for _, size in inputs)
    if total > MAX_INPUT_BYTES:
        raise messages.JobError(
            f'The input is over {MAX_INPUT_BYTES >> 30} GiB. Run it in parts.'
        )
    # Catching cheaters takes many tasks, so even a small job is split up.
    block = max(total // 128, min(total // 32, 2**20), least)
    pieces = []
    for url, size in inputs:
        with translate_errors(url), fsspec.open(url, expand=False) as file:
            start = 0
            while start < size:
                stop = start + min(block, MAX_BLOCK_BYTES)
                stop = _boundary(file, stop, boundary) if stop < size else size
                pieces.append(messages.Piece(url, start, stop))
                start = stop
    return pieces


def _boundary(file: Any, start: int, pattern: bytes) -> int:
    file.seek(position := start)
    while block := file.read(2**14):
        if match := re.search(pattern, block):
            return position + match.end()
        if (position := position + len(block)) - start > MAX_LINE_BYTES:
            raise ValueError(f'a line is over {MAX_LINE_BYTES >> 20} MiB')
    return position


class Storage:
    """Holds one job's files, under a root that the workers share.

    Each worker may write only to outbox/NAME under that root.
    """

    def __init__(self, root: str, job: str) -> None:
        with translate_errors(root):
            self._filesystem, self._root = fsspec.url_to_fs(root)
            self._folder = f'{self._root}/jobs/{job}'

    def prepare(self) -> None:
        """Create the job's folder."""
        with translate_errors(self._url(self._folder)):
            self._filesystem.makedirs(self._folder, exist_ok=True)

    def _url(self, path: str) -> str:
        return str(self._filesystem.unstrip_protocol(path))

    def outbox(self, worker: str, name: str) -> str:
        """Return the URL at which a worker is to deliver a result."""
        return self._url(f'{self._root}/outbox/{worker}/{name}')

    def upload(self, url: str, name: str, size: int) -> str:
        """Put an input where the workers can read it."""
        path = f'{self._folder}/{name}'
        with translate_errors(self._url(path)):
            if (
                not self._filesystem.exists(path)
                or self._filesystem.size(path) != size
            ):
                with (
                    fsspec.open(url, expand=False) as source,
                    self._filesystem.open(path, 'wb') as target,
                ):
                    shutil.copyfileobj(source, target, _COPY_BYTES)
        return self._url(path)

    def import_result(
        self, url: str, commitment: messages.Commitment, parts: int
    ) -> list[messages.Piece] | None:
        """Move a delivered result from an outbox into the job's folder.

        Return its parts, or None if it does not match the commitment. Raise
        FileNotFoundError if it can't be read.
        """
        filesystem = self._filesystem
        filesystem.invalidate_cache()
        try:
            # A worker could leave a pipe there, which would never end.
            source = filesystem.isfile(url) and filesystem.open(url)
        except OSError:
            source = None
        if not source:
            raise FileNotFoundError(url)
        # Each delivery has its own file, so bad bytes can't replace good ones.
        path = f'{self._folder}/{url.rpartition("/")[2]}'
        failures: list[OSError] = []
        with (
            translate_errors(url),
            source,
            filesystem.open(path, 'wb') as target,
        ):
            blocks = _blocks(source, failures)
            found = _copy(blocks, target, self._url(path), commitment, parts)
        with contextlib.suppress(OSError):
            if found is None:
                filesystem.rm_file(path)
            filesystem.rm_file(url)
        if failures:
            raise FileNotFoundError(url)
        return found

    def remove(self) -> None:
        """Delete the job's folder."""
        with contextlib.suppress(OSError):
            self._filesystem.rm(self._folder, recursive=True)


def _blocks(source: Any, failures: list[OSError]) -> Iterator[bytes]:
    """Yield a file's blocks, and append a read error to ``failures``.

    Such an error is the worker's fault, so it must not end the job.
    """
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
    """Copy a result, and return its parts if it matches the commitment.

    It hashes the bytes that it writes, so a worker can't swap them later.
    """
    pieces: list[messages.Piece] = []
    whole, line, start, position = hashlib.sha256(), hashlib.sha256(), 0, 0
    for block in blocks:
        if (
            position + len(block) > commitment.size
            or block.count(b'\n') > parts
        ):
            return None
        target.write(block)
        whole.update(block)
        for each in io.BytesIO(block):
            line.update(each)
            position += len(each)
            if each.endswith(b'\n'):
                pieces.append(
                    messages.Piece(url, start, position, line.hexdigest())
                )
                line, start = hashlib.sha256(), position
    found = whole.hexdigest(), start, len(pieces)
    return (
        pieces
        if found == (commitment.digest, commitment.size, parts)
        else None
    )
