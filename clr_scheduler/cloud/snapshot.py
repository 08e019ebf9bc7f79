"""Save a cloud's state to a file, and load it again."""

import pathlib

import msgspec

from clr_scheduler.cloud import state
from clr_scheduler.common import exception
from clr_scheduler.common import output_file

FORMAT, VERSION = 'clr-snapshot', 3
MAX_BYTES = 2**30


class _Envelope(msgspec.Struct):
    format: str
    version: int
    #: Left unparsed until the version is known.
    cloud: msgspec.Raw = msgspec.Raw(b'null')


def save(cloud: state.Cloud, path: pathlib.Path) -> None:
    """Write a snapshot that only its owner can read."""
    document = {'format': FORMAT, 'version': VERSION, 'cloud': cloud}
    output_file.write(path, msgspec.json.encode(document) + b'\n')


def load(path: pathlib.Path) -> state.Cloud:
    """Read a snapshot of this version or an earlier one."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise exception.ClrError(
                f'{path} is over {MAX_BYTES >> 30} GiB, more than a snapshot '
                f'of a million instances. Check that it is the right file.'
            )
        with path.open('rb') as file:
            envelope = msgspec.json.decode(
                file.read(MAX_BYTES), type=_Envelope
            )
        if envelope.format != FORMAT:
            raise ValueError('it has another format')
        if not 1 <= envelope.version <= VERSION:
            raise exception.ClrError(
                f'{path} is a snapshot of version {envelope.version}, and '
                f'this clr reads up to version {VERSION}. Upgrade '
                f'clr-scheduler.'
            )
        # Earlier versions lack only fields that have a default.
        cloud = msgspec.json.decode(envelope.cloud, type=state.Cloud)
        # They also give projects of one name without their domains.
        cloud.projects.update(
            state.told_apart(cloud.projects, cloud.parents, {})
        )
        return cloud
    except OSError as error:
        raise exception.ClrError(
            f'Cannot read {path}: {error.strerror}. "clr snapshot" makes one.'
        ) from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise exception.ClrError(
            f'{path} is not a whole snapshot: {error}. Make a new one with '
            f'"clr snapshot".'
        ) from None
