"""Read tables as people and spreadsheets save them.

A file gives the result of its clean form, or else an error that names the
doubt and the option that settles it. docs/tables.md has the rules.
"""

from clr_scheduler.common.table.headers import header_doubt
from clr_scheduler.common.table.layout import Shape
from clr_scheduler.common.table.layout import by_name
from clr_scheduler.common.table.layout import shape
from clr_scheduler.common.table.model import Column
from clr_scheduler.common.table.model import Kind
from clr_scheduler.common.table.model import Layout
from clr_scheduler.common.table.model import Options
from clr_scheduler.common.table.model import Table
from clr_scheduler.common.table.notation import is_number
from clr_scheduler.common.table.reader import chunk_characters
from clr_scheduler.common.table.reader import chunks
from clr_scheduler.common.table.reader import open_file
from clr_scheduler.common.table.reader import read
from clr_scheduler.common.table.reader import read_layout
from clr_scheduler.common.table.reader import row_lengths
from clr_scheduler.common.table.records import Head

__all__ = [
    'Column',
    'Head',
    'Kind',
    'Layout',
    'Options',
    'Shape',
    'Table',
    'by_name',
    'chunk_characters',
    'chunks',
    'header_doubt',
    'is_number',
    'open_file',
    'read',
    'read_layout',
    'row_lengths',
    'shape',
]
