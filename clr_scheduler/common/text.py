"""Compare, check and show the text that users write."""

import re
import unicodedata

from clr_scheduler.common import exception

_NAME = re.compile(r'\w([\w .:/+-]{0,253}[\w+])?')


def printable(text: str) -> str:
    """Spell out line ends, terminal escapes and marks that reverse text."""
    if text.isprintable():
        return text
    return ''.join(
        each if each.isprintable() else each.encode('unicode_escape').decode()
        for each in text
    )


def quote(text: str) -> str:
    """Make a user's text safe for one line of a log."""
    return repr(text if len(text) <= 60 else text[:60] + '...')


def lower(text: str) -> str:
    """Return the text in lower case, with accents in one encoding."""
    return unicodedata.normalize('NFC', text.casefold())


def normalize(text: str) -> str:
    """Return the text in lower case and without outer spaces."""
    return lower(text.strip())


def name(text: str) -> str:
    """Check a name, such as a level's, and return it normalized."""
    normalized = normalize(text)
    if not _NAME.fullmatch(normalized):
        raise exception.InvalidLabel(
            f'{quote(text)} is not a name. Use up to 255 letters, digits, '
            f'spaces and _.:/+-, and put commas between names.'
        )
    return normalized


def names(text: str) -> list[str]:
    """Split a comma list of one or more names."""
    return [name(part) for part in text.split(',') if part.strip()] or [
        name(text)
    ]
