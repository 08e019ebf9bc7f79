"""Keep what users wrote from passing for anything but text."""


def printable(text: str) -> str:
    """Spell out line ends, terminal escapes and marks that reverse text."""
    if text.isprintable():
        return text
    return ''.join(
        each if each.isprintable() else each.encode('unicode_escape').decode()
        for each in text
    )
