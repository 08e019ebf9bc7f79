"""Argument types that verbs share. Their errors say what to write instead."""

import argparse
from collections.abc import Callable
import fractions
import pathlib
import re

from clr_scheduler.analysis import fleet

_SIZE = r'(\d{1,5}):(\d{1,6}(?:\.\d+)?)'


def whole(least: int, most: int) -> Callable[[str], int]:
    """Return a parser of whole numbers from ``least`` to ``most``."""

    def parse(text: str) -> int:
        if re.fullmatch(r'\d{1,19}', text) and least <= int(text) <= most:
            return int(text)
        raise argparse.ArgumentTypeError(
            f'{text!r} must be a whole number from {least} to {most}, in '
            f'digits alone'
        )

    return parse


def number(least: float, most: float) -> Callable[[str], float]:
    """Return a parser of decimal numbers from ``least`` to ``most``."""

    def parse(text: str) -> float:
        if re.fullmatch(r'\d*\.?\d+', text) and least <= float(text) <= most:
            return float(text)
        raise argparse.ArgumentTypeError(
            f'{text!r} must be a number from {least} to {most}, such as 1.5'
        )

    return parse


def share(text: str) -> float:
    """Parse a part of a whole, such as 0.05, 5% or 1/20."""
    form = r'(\d*\.?\d+(?:e-\d{1,3})?|\d+/[1-9]\d*)(%?)'
    if match := re.fullmatch(form, text.lower()):
        value = float(fractions.Fraction(match[1]) / (100 if match[2] else 1))
        if 0 < value <= 1:
            return value
    raise argparse.ArgumentTypeError(
        f'{text!r} must be above 0 and at most 1, such as 0.05, 5% or 1/20'
    )


def duration(text: str) -> int:
    """Parse a time such as 90m, 24h or 7d, and return it in seconds."""
    if match := re.fullmatch(r'(\d{1,6}(?:\.\d{1,6})?)([mhd])', text.lower()):
        unit = {'m': 60, 'h': 3600, 'd': 86400}[match[2]]
        if 60 <= (seconds := round(float(match[1]) * unit)) <= 366 * 86400:
            return seconds
    raise argparse.ArgumentTypeError(
        f'{text!r} must be a time from 1m to 366d, such as 90m, 24h or 7d'
    )


def new_file(text: str) -> pathlib.Path:
    """Parse the path of a file to write, whose folder must exist.

    The check comes first so that a typo does not waste a long run.
    """
    path = pathlib.Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(
            f'{text!r} must be a file in a folder that exists'
        )
    return path


def plot_file(text: str) -> pathlib.Path:
    """Parse the path of a picture to write."""
    path = new_file(text)
    if path.suffix.lower() not in ('.png', '.svg', '.pdf'):
        raise argparse.ArgumentTypeError(
            f'{text!r} must end in .png, .svg or .pdf'
        )
    return path


def size(text: str) -> fleet.Size:
    """Parse a size that is written VCPUS:GIB."""
    if match := re.fullmatch(_SIZE, text):
        found = fleet.Size(int(match[1]), round(float(match[2]) * 1024))
        if min(found) > 0:
            return found
    raise argparse.ArgumentTypeError(
        f'{text!r} must be VCPUS:GIB, both above 0, such as 2:3.5'
    )


def hosts(text: str) -> list[fleet.Size]:
    """Parse COUNT[xVCPUS:GIB], and return the size of each host."""
    count, _, shape = text.lower().partition('x')
    try:
        return [size(shape or '64:256')] * whole(1, fleet.MOST_HOSTS)(count)
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(
            f'{error}. Write COUNT or COUNTxVCPUS:GIB, such as 300x64:256'
        ) from None


def add_attack(
    parser: argparse.ArgumentParser, most_vms: int
) -> Callable[..., argparse.Action]:
    """Add the options that describe an attack, as a group.

    Return the group's ``add_argument``, for adding more.
    """
    add = parser.add_argument_group('the attack').add_argument
    vms = whole(1, most_vms)
    add('--attack-vms', type=vms, default=50, metavar='Q', help='default: 50')
    add('--victim-vms', type=vms, default=10, metavar='T', help='default: 10')
    add(
        '--fraction',
        type=share,
        default=0.5,
        help="the part of the victim's VMs that counts as fractional "
        'co-location (default: 0.5)',
    )
    return add
