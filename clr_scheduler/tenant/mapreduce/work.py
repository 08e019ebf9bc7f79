"""Do a task. Every honest machine makes the very same bytes of it."""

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
from clr_scheduler.tenant.mapreduce import job as jobs
from clr_scheduler.tenant.mapreduce import messages

#: What a worker keeps of results that may yet be asked for.
_SHELF_BYTES, _SHELF_FILES = 2**32, 2000

#: With this in each worker's environment, sets have the same order on all.
ENVIRONMENT = {'PYTHONHASHSEED': '0'}

Compute = Callable[[messages.Task], bytes]


def compute(task: messages.Task) -> bytes:
    """A line of JSON for each part, with its keys in order."""
    job = jobs.load(task.job)
    groups: dict[jobs.Key, list[Any]] = collections.defaultdict(list)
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
    dump = functools.partial(
        json.dumps,
        separators=(',', ':'),
        sort_keys=True,
        allow_nan=False,
        default=plain,
    )
    return ''.join(f'{dump(each)}\n' for each in parts).encode()


def plain(value: Any) -> Any:
    if not hasattr(value, 'tolist'):
        raise messages.JobError(
            f'The job gave a {type(value).__name__}. Give what JSON can hold.'
        )
    return value.tolist()


def read(piece: messages.Piece) -> bytes:
    system, path = fsspec.url_to_fs(piece.url)
    content: bytes = system.cat_file(path, piece.start, piece.stop)
    if len(content) != piece.stop - piece.start or piece.digest not in (
        None,
        piece.digest and hashlib.sha256(content).hexdigest(),
    ):
        raise messages.JobError(
            f'{piece.url} has been changed. Let no worker write there, and '
            f'run with --fresh.'
        )
    return content


def pairs(piece: messages.Piece) -> list[tuple[jobs.Key, Any]]:
    try:
        return [(key, value) for key, value in json.loads(read(piece))]
    except (ValueError, TypeError, RecursionError):
        raise messages.JobError(
            'Cheating workers got a result through that is not even valid. '
            'Run with --fresh, and a higher --audit.'
        ) from None


def text(piece: messages.Piece) -> str:
    try:
        return read(piece).decode('utf-8' if piece.start else 'utf-8-sig')
    except UnicodeDecodeError as error:
        raise messages.JobError(
            f'{piece.url} is not UTF-8 text, near byte '
            f'{piece.start + error.start}. Unpack or convert it.'
        ) from None


def obey(
    order: messages.Order, shelf: pathlib.Path, make: Compute = compute
) -> messages.Reply:
    """A result stays on the worker's shelf until the master asks for it."""
    if order.task is None:
        return messages.Reply(order.id)
    try:
        if order.deliver:
            commitment, url = order.deliver
            kept = shelf / commitment.digest
            content = kept.read_bytes() if kept.exists() else make(order.task)
            with fsspec.open(url, 'wb', expand=False) as file:
                file.write(content)
            return messages.Reply(order.id, commitment)
        content = make(order.task)
        if len(content) > messages.MAX_RESULT_BYTES:
            raise messages.JobError(
                'A task gave over 1 GiB. Have it give less.'
            )
        digest = hashlib.sha256(content).hexdigest()
        if not (shelf / digest).exists():
            draft = shelf / secrets.token_hex(8)
            draft.write_bytes(content)
            draft.replace(shelf / digest)
        return messages.Reply(
            order.id, messages.Commitment(digest, len(content))
        )
    except (Exception, SystemExit) as error:
        return messages.Reply(order.id, error=explain(error))


def explain(error: BaseException) -> str:
    """Short enough for a reply."""
    if isinstance(error, exception.ClrError):
        return str(error)[:500]
    frames = traceback.extract_tb(error.__traceback__)
    lines = [each.lineno for each in frames if each.filename == jobs.FILE_NAME]
    where = f' at line {lines[-1]}' if lines else ''
    return f'The job failed{where}: {type(error).__name__}: {error}'[:500]


def tidy(shelf: pathlib.Path) -> None:
    """Drop the oldest results. One that is asked for is then made again."""
    files = [(each.stat(), each) for each in shelf.iterdir()]
    files.sort(key=lambda pair: -pair[0].st_mtime)
    held = 0
    for place, (status, path) in enumerate(files):
        if (
            held := held + status.st_size
        ) > _SHELF_BYTES or place >= _SHELF_FILES:
            path.unlink()
