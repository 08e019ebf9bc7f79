"""Parse the cells of a CSV trace, as people and spreadsheets write them."""

import re

_NUMBER = re.compile(r'\d{1,15}([.,]\d+)?([eE][+-]?\d\d?)?', re.ASCII)
#: 1.350 and 1,350 are each a thousand apart in different countries.
_AMBIGUOUS = re.compile(r'[1-9]\d{0,2}[.,]\d{3}', re.ASCII)


def number(column: str, text: str) -> float:
    """Parse a number of 0 or more, with a decimal point or a comma."""
    if _AMBIGUOUS.fullmatch(text):
        raise ValueError(
            f'{column} is {text!r}, which can be read in two ways. Write '
            f'{text[:-4]}{text[-3:]} or {text}0.'
        )
    if (
        _NUMBER.fullmatch(text)
        and (value := float(text.replace(',', '.'))) < 1e15
    ):
        return value
    raise ValueError(
        f'{column} is {text[:40]!r}. Write a plain number from 0 to below '
        f'1e15, with no unit or thousands separator.'
    )


def count(column: str, text: str, scale: int = 1) -> int:
    """Parse a positive number, and return it times ``scale`` as an integer."""
    value = number(column, text) * scale
    if not ((value.is_integer() or scale > 1) and 1 <= value < 10**9):
        raise ValueError(
            f'{column} is {text[:40]!r}. Write a '
            + (
                'size above 0.'
                if scale > 1
                else 'whole number, 1 to 999999999.'
            )
        )
    return round(value)


def name(column: str, text: str) -> str:
    """Return a tenant's name, which must not be empty."""
    if not text:
        raise ValueError(f'{column} is empty. Name who launches the instance.')
    return text
