"""Execute orders and compute tasks, to the same bytes on every machine."""

import collections
from collections.abc import Callable
from collections.abc import Mapping
import hashlib
import pathlib
import secrets
import traceback
from typing import Any
import zlib

from clr_scheduler.common import exception
from clr_scheduler.tenant.mapreduce import bundle
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import tables
from clr_scheduler.tenant.mapreduce import urls
from clr_scheduler.tenant.mapreduce import values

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
            for key, some in pairs(piece):
                groups[key] += some
        keys = sorted(groups, key=str)
        return encode(
            [[(k, values.pack(job.reduce(k, groups[k]))) for k in keys]]
        )
    is_table = job_loader.schema(task.job)
    for piece in task.pieces:
        block = tables.columns(read(piece)) if is_table else text(piece)
        given = job.map(block, **dict(values.loads(task.params)))
        if isinstance(given, Mapping):
            # Its keys alone would be taken for pairs, if they have two parts.
            raise messages.JobError(
                f'map gave a {type(given).__name__}. Give its .items().'
            )
        for key, value in given:
            if type(key) is not str:
                key = _checked_key(key)
            if type(value) not in values.SCALARS:
                # Copied now, in case map changes it and gives it again.
                value = values.pack(value)
            groups[key].append(value)
    parts: list[list[Any]] = [[] for _ in range(task.parts)]
    for key in sorted(groups, key=str):
        parts[zlib.crc32(str(key).encode()) % task.parts].append(
            (key, groups[key])
        )
    return encode(parts)


def _checked_key(key: object) -> job_loader.Key:
    if type(key) is int:
        return key
    if isinstance(key, str):
        # An enum's str() is its name, which would put it in another part.
        return str.__str__(key)
    raise messages.JobError(
        f'map gave the key {key!r:.60}. Use a str or an int.'
    )


def encode(parts: list[list[Any]]) -> bytes:
    """Encode each part, whose values are packed, as a line of JSON."""
    return ''.join(f'{values.dumps(each)}\n' for each in parts).encode()


def read(piece: messages.Piece) -> bytes:
    """Read a piece, and check its length and any digest."""
    with urls.translate_errors(piece.url):
        filesystem, path = urls.locate(piece.url)
        content: bytes = filesystem.cat_file(
            path, start=piece.start, end=piece.stop
        )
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
        return [(key, value) for key, value in values.loads(read(piece))]
    except (
        ValueError,
        TypeError,
        LookupError,
        OverflowError,
        RecursionError,
    ):
        raise messages.JobError(
            'Cheating workers got a result through that is not even valid. '
            'Run with --fresh, and a low --risk.'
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
            if hashlib.sha256(content).hexdigest() != commitment.digest:
                raise messages.NotRepeatable()
            urls.write(url, content)
            return messages.Reply(order.id, commitment)
        if order.reload:
            job_loader.load.cache_clear()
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
    where = ''
    for each in frames:
        if each.filename.startswith(bundle.FOLDER):
            name = each.filename.removeprefix(bundle.FOLDER)
            where = f' at line {each.lineno}'
            where += '' if name == bundle.MAIN else f' of {name}'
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
