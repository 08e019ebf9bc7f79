"""Replace a file in one step."""

import pathlib
import tempfile

from clr_scheduler.common import exception


def write(path: pathlib.Path, content: bytes, mode: int = 0o600) -> None:
    """Write a file whole or not at all, by default for its owner alone."""
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device must not be replaced.
            path.write_bytes(content)
            return
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = pathlib.Path(folder, 'draft')
            draft.write_bytes(content)
            draft.chmod(mode)
            draft.replace(path)
    except OSError as error:
        raise exception.ClrError(
            f'Cannot write {path}: {error.strerror}. Choose another place.'
        ) from None
