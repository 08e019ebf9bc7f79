"""Look at fsspec URLs, and turn the errors of using them into our own."""

from collections.abc import Iterator
import contextlib
import re
from typing import Any
from typing import NamedTuple

import fsspec
from fsspec.implementations import local

from clr_scheduler.common import exception
from clr_scheduler.tenant.mapreduce import messages

#: What follows the colon is a port, and no password, if it is a number.
PASSWORD = re.compile(r'(://[^/:@[\s]*):([^/]*|(?!\d+/)[^\s:@]*)@')
#: What drivers report of a file that may change while its content does not.
_VARY = {'atime', 'time', 'url', 'last_accessed_on'}


class Input(NamedTuple):
    """A file that the user named."""

    #: As the user gave it, but a local path is made absolute.
    url: str
    #: 0 if the server doesn't say.
    size: int
    #: Changes when the file does.
    version: str
    is_local: bool
    #: Any machine with access can read any part of it, by this URL alone.
    is_shared: bool

    @property
    def name(self) -> str:
        """The URL without its secrets, and ending in the file's own name."""
        links = shown(self.url).removeprefix('file://').split('::')
        return next((e for e in links if '/' in e), links[-1])


def shown(url: str) -> str:
    """Return a URL without its password, or the query that signs it."""
    return re.sub(r'(https?://[^?]*)\?.*', r'\1', PASSWORD.sub(r'\1@', url))


def is_object_store(filesystem: Any) -> bool:
    """Return whether a file system is like S3, and so has no real folders."""
    return bool(filesystem.async_impl) and 'http' not in filesystem.protocol


@contextlib.contextmanager
def translate_errors(url: str) -> Iterator[None]:
    """Turn the errors of using a URL into a JobError that names it."""
    try:
        yield
    except exception.ClrError:
        raise
    # Each driver has errors of its own, with no base in common.
    except Exception as error:
        cause = getattr(error, 'strerror', None) or str(error) or repr(error)
        if isinstance(error, FileNotFoundError):
            cause = 'there is no such file'
        # The driver took a part of it for the port, and may quote that.
        if any(set(each) & set('/?#') for _, each in PASSWORD.findall(url)):
            cause = 'in a password, write / as %2F, ? as %3F and # as %23'
        raise messages.JobError(
            f'Cannot use {shown(url)}: {shown(cause).rstrip(".")}. Check the '
            f'name, your credentials and your access.'
        ) from None


def locate(url: str) -> tuple[Any, str]:
    """Return a URL's file system, with no stale listings, and its path."""
    filesystem, path = fsspec.url_to_fs(url)
    filesystem.invalidate_cache()
    return filesystem, path


@contextlib.contextmanager
def open_url(url: str) -> Iterator[Any]:
    """Open a URL for reading bytes."""
    with translate_errors(url):
        # An archive stays open only while its file system is referred to.
        filesystem, path = locate(url)
        # Not every web server gives parts of a file, but all can stream it.
        options = {'block_size': 0} if 'http' in filesystem.protocol else {}
        with filesystem.open(path, **options) as file:
            yield file


def make_folder(filesystem: Any, path: str) -> None:
    """Create a folder. An object store needs none, and would add a bucket."""
    if not is_object_store(filesystem) and not filesystem.isdir(path):
        filesystem.makedirs(path, exist_ok=True)


def write(url: str, content: bytes) -> None:
    """Write a file, and its folder if need be."""
    with translate_errors(url):
        filesystem, path = locate(url)
        make_folder(filesystem, path.rpartition('/')[0])
        filesystem.pipe_file(path, content)


def describe(url: str) -> Input:
    """Look up an input."""
    with translate_errors(url):
        filesystem, path = locate(url)
        info = filesystem.info(path)
        if info['type'] != 'file':
            raise ValueError('it is not a plain file')
        is_local = isinstance(filesystem, local.LocalFileSystem)
        return Input(
            filesystem.unstrip_protocol(path) if is_local else url,
            info['size'] or 0,
            # Not ukey(), which for an archive differs on each opening.
            repr([(k, v) for k, v in sorted(info.items()) if k not in _VARY]),
            is_local,
            is_object_store(filesystem)
            and '::' not in url
            and not PASSWORD.search(url),
        )
