"""Replace a file in one step."""

from collections.abc import Iterable
import pathlib
import tempfile

from clr_scheduler.common import exception


def write(path: pathlib.Path, content: bytes, mode: int = 0o600) -> None:
    """Write a file whole or not at all, by default for its owner alone."""
    write_parts(path, [content], mode)


def write_parts(
    path: pathlib.Path, parts: Iterable[bytes], mode: int = 0o600
) -> None:
    """Do as ``write`` does, with content that comes a part at a time."""

    def fill(target: pathlib.Path) -> None:
        with target.open('wb') as file:
            file.writelines(parts)

    try:
        if path.exists() and not path.is_file():
            # A pipe or a device must not be replaced.
            fill(path)
            return
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            fill(draft := pathlib.Path(folder, 'draft'))
            draft.chmod(mode)
            draft.replace(path)
    except OSError as error:
        raise exception.ClrError(
            f'Cannot write {path}: {error.strerror}. Choose another place.'
        ) from None
