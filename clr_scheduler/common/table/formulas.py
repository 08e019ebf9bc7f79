"""Keep a spreadsheet from taking text in a CSV file for a formula."""

import re

#: A spreadsheet may split a line at other marks than the file's delimiter.
_CELL_START = r'(^|[,;\t\r\n])'
_FORMULA = r"""(?=['" ]*[-=+@])"""


def escape(text: str) -> str:
    """Put an apostrophe wherever a formula could start."""
    return re.sub(_CELL_START + _FORMULA, r"\1'", text)


def unescape(text: str) -> str:
    """Undo ``escape``."""
    return re.sub(f"{_CELL_START}'{_FORMULA}", r'\1', text)
