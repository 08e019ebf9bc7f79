"""Execute orders and compute tasks, to the same bytes on every machine."""

import collections
from collections.abc import Callable
import functools
import hashlib
import json
import pathlib
import secrets
import traceback
from typing import Any
import zlib

import fsspec

from clr_scheduler.common import exception
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import messages

#: Limits on a worker's cache of results that the master may still ask for.
_CACHE_BYTES, _CACHE_FILES = 2**32, 2000

#: With this in each worker's environment, sets have the same order on all.
ENVIRONMENT = {'PYTHONHASHSEED': '0'}

Compute = Callable[[messages.Task], bytes]


def compute(task: messages.Task) -> bytes:
    """Run a map or a reduce task, and return its encoded result.

    The result has a line of JSON for each part, with its keys in order.
    """
    job = job_loader.load(task.job)
    groups: dict[job_loader.Key, list[Any]] = collections.defaultdict(list)
    if task.parts is None:
        for piece in task.pieces:
            for key, values in pairs(piece):
                groups[key] += values
        keys = sorted(groups, key=str)
        return encode([[(key, job.reduce(key, groups[key])) for key in keys]])
    for piece in task.pieces:
        for key, value in job.map(text(piece), **task.params):
            groups[key].append(value)
    parts: list[list[Any]] = [[] for _ in range(task.parts)]
    for key in sorted(groups, key=str):
        if type(key) not in (str, int) and not isinstance(key, str):
            raise messages.JobError(
                f'map gave the key {key!r:.60}. Use a str or an int.'
            )
        parts[zlib.crc32(str(key).encode()) % task.parts].append(
            (key, groups[key])
        )
    return encode(parts)


def encode(parts: list[list[Any]]) -> bytes:
    """Encode each part as a line of canonical JSON."""
    dump = functools.partial(
        json.dumps,
        separators=(',', ':'),
        sort_keys=True,
        allow_nan=False,
        default=_to_json,
    )
    return ''.join(f'{dump(each)}\n' for each in parts).encode()


def _to_json(value: Any) -> Any:
    if not hasattr(value, 'tolist'):
        raise messages.JobError(
            f'The job gave a {type(value).__name__}. Give what JSON can hold.'
        )
    return value.tolist()


def read(piece: messages.Piece) -> bytes:
    """Read a piece, and check its length and any digest."""
    filesystem, path = fsspec.url_to_fs(piece.url)
    content: bytes = filesystem.cat_file(path, piece.start, piece.stop)
    if len(content) != piece.stop - piece.start or (
        piece.digest and piece.digest != hashlib.sha256(content).hexdigest()
    ):
        raise messages.JobError(
            f'{piece.url} has been changed. Let no worker write there, and '
            f'run with --fresh.'
        )
    return content


def pairs(piece: messages.Piece) -> list[tuple[job_loader.Key, Any]]:
    """Read the keys and values in one part of a result."""
    try:
        return [(key, value) for key, value in json.loads(read(piece))]
    except (ValueError, TypeError, RecursionError):
        raise messages.JobError(
            'Cheating workers got a result through that is not even valid. '
            'Run with --fresh, and a higher --audit.'
        ) from None


def text(piece: messages.Piece) -> str:
    """Read a piece of the input as UTF-8."""
    try:
        return read(piece).decode('utf-8' if piece.start else 'utf-8-sig')
    except UnicodeDecodeError as error:
        raise messages.JobError(
            f'{piece.url} is not UTF-8 text, near byte '
            f'{piece.start + error.start}. Unpack or convert it.'
        ) from None


def execute(
    order: messages.Order,
    cache: pathlib.Path,
    compute_result: Compute = compute,
) -> messages.Reply:
    """Carry out an order, and return the reply.

    A result stays in the ``cache`` folder until the master asks for it.
    """
    if order.task is None:
        return messages.Reply(order.id)
    try:
        if order.deliver:
            commitment, url = order.deliver
            cached = cache / commitment.digest
            content = (
                cached.read_bytes()
                if cached.exists()
                else compute_result(order.task)
            )
            with fsspec.open(url, 'wb', expand=False) as file:
                file.write(content)
            return messages.Reply(order.id, commitment)
        content = compute_result(order.task)
        if len(content) > messages.MAX_RESULT_BYTES:
            raise messages.JobError(
                'A task gave over 1 GiB. Have it give less.'
            )
        digest = hashlib.sha256(content).hexdigest()
        if not (cache / digest).exists():
            draft = cache / secrets.token_hex(8)
            draft.write_bytes(content)
            draft.replace(cache / digest)
        return messages.Reply(
            order.id, messages.Commitment(digest, len(content))
        )
    except (Exception, SystemExit) as error:
        return messages.Reply(order.id, error=describe_error(error))


def describe_error(error: BaseException) -> str:
    """Describe a job's error briefly enough to fit in a reply."""
    if isinstance(error, exception.ClrError):
        return str(error)[:500]
    frames = traceback.extract_tb(error.__traceback__)
    lines = [
        each.lineno for each in frames if each.filename == job_loader.FILE_NAME
    ]
    where = f' at line {lines[-1]}' if lines else ''
    return f'The job failed{where}: {type(error).__name__}: {error}'[:500]


def prune_cache(cache: pathlib.Path) -> None:
    """Delete the oldest results. One that is asked for is computed again."""
    files = [(each.stat(), each) for each in cache.iterdir()]
    files.sort(key=lambda pair: -pair[0].st_mtime)
    total = 0
    for count, (status, path) in enumerate(files, 1):
        total += status.st_size
        if total > _CACHE_BYTES or count > _CACHE_FILES:
            path.unlink()
