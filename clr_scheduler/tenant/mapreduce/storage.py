"""Store a job's files, wherever fsspec can reach.

Data is streamed, so no whole file is held in memory.
"""

from collections.abc import Iterator
import contextlib
import hashlib
import io
from typing import IO
from typing import Any

from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import urls

_COPY_BYTES = 2**20


class Storage:
    """Holds one job's files, under a root that the workers share.

    Each worker may write only to outbox/NAME under that root.
    """

    def __init__(self, root: str, job: str) -> None:
        # URLs are built from the user's own: fsspec's would lose the host.
        self._root, self._folder = root, f'{root}/jobs/{job}'

    def prepare(self) -> None:
        """Create the job's folder, and check that it can be written."""
        urls.write(f'{self._folder}/started', b'')

    def outbox(self, worker: str, name: str) -> str:
        """Return the URL at which a worker is to deliver a result."""
        return f'{self._root}/outbox/{worker}/{name}'

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[tuple[IO[bytes], str]]:
        """Open a new file in the job's folder, and yield it with its URL."""
        url = f'{self._folder}/{name}'
        with urls.translate_errors(url):
            filesystem, path = urls.locate(url)
            with filesystem.open(path, 'wb') as file:
                yield file, url

    def upload(self, source: urls.Input, name: str) -> urls.Input:
        """Copy an input to where workers can read it, unless it is there."""
        url = f'{self._folder}/{name}'
        with contextlib.suppress(messages.JobError):
            if (copy := urls.describe(url)).size == source.size > 0:
                return copy
        with urls.open_url(source.url) as file, self.create(name) as new:
            while True:
                with urls.translate_errors(source.url):
                    block = file.read(_COPY_BYTES)
                if not block:
                    break
                new[0].write(block)
        return urls.describe(url)

    def import_result(
        self, url: str, commitment: messages.Commitment, parts: int
    ) -> list[messages.Piece] | None:
        """Move a delivered result from an outbox into the job's folder.

        Return its parts, or None if it does not match the commitment. Raise
        FileNotFoundError if it can't be read.
        """
        with urls.translate_errors(url):
            filesystem, path = urls.locate(url)
        try:
            # A worker could leave a pipe there, which would never end.
            source = filesystem.isfile(path) and filesystem.open(path)
        except Exception:
            source = None
        if not source:
            raise FileNotFoundError(url)
        failures: list[Exception] = []
        # Each delivery has its own file, so bad bytes can't replace good ones.
        with source, self.create(url.rpartition('/')[2]) as (target, kept):
            blocks = _blocks(source, failures)
            found = _copy(blocks, target, kept, commitment, parts)
        with contextlib.suppress(Exception):
            if found is None:
                filesystem.rm_file(urls.locate(kept)[1])
            filesystem.rm_file(path)
        if failures:
            raise FileNotFoundError(url)
        return found

    def remove(self) -> None:
        """Delete the job's folder."""
        with contextlib.suppress(Exception):
            filesystem, path = urls.locate(self._folder)
            filesystem.rm(path, recursive=True)


def _blocks(source: Any, failures: list[Exception]) -> Iterator[bytes]:
    """Yield a file's blocks, and append a read error to ``failures``.

    Such an error is the worker's fault, so it must not end the job.
    """
    try:
        while block := source.read(_COPY_BYTES):
            yield block
    except Exception as error:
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
