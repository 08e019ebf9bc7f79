"""Read YAML strictly, with the line of every mistake.

Every scalar stays the text that was typed, so an ID made of digits is not
turned into a number.
"""

from collections.abc import Callable
from collections.abc import Collection
import difflib
import pathlib
from typing import Any
from typing import TypeVar

from oslo_utils import strutils
import yaml

from clr_scheduler.common import exception
from clr_scheduler.common import text

MAX_DEPTH = 16
#: For the files that ``load`` reads.
MAX_BYTES = 2**22

Reader = Callable[[yaml.Node], Any]

_Loader = getattr(yaml, 'CBaseLoader', yaml.BaseLoader)
_T = TypeVar('_T')


def error(at: Any, message: str) -> exception.InvalidPolicy:
    """Return an error that names the line of a node or an event."""
    return exception.InvalidPolicy(
        f'at line {at.start_mark.line + 1}, {message}'
    )


def load(path: pathlib.Path, read: Callable[[yaml.Node], _T]) -> _T:
    """Parse a file, and return what ``read`` makes of its root node."""
    try:
        with path.open('rb') as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as bad:
        raise exception.ClrError(
            f'Cannot read {path}: {bad.strerror}. Write it, or name another.'
        ) from None
    try:
        if len(content) > MAX_BYTES:
            raise exception.InvalidPolicy(
                f'there is over {MAX_BYTES >> 20} MiB. Is it the right file?'
            )
        root = compose(content)
        if root is None or is_blank(root):
            raise exception.InvalidPolicy('there is nothing. Fill it in.')
        return read(root)
    except exception.InvalidPolicy as bad:
        raise exception.ClrError(f'In {path}, {bad}') from None


def compose(content: bytes) -> yaml.Node | None:
    """Parse YAML into nodes. Return None if there is no document."""
    try:
        _screen(content)
        root: yaml.Node | None = yaml.compose(content, _Loader)
    except yaml.MarkedYAMLError as bad:
        line = bad.problem_mark.line + 1 if bad.problem_mark else 1
        raise exception.InvalidPolicy(
            f'at line {line}, this is not valid YAML ({bad.problem}). '
            f'Check the brackets, indent with spaces, and quote expressions.'
        ) from None
    except yaml.YAMLError:
        raise exception.InvalidPolicy(
            'it is not UTF-8 text. Save it as UTF-8.'
        ) from None
    return root


def _screen(content: bytes) -> None:
    depth = 0
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            if event.tag and event.tag.startswith('!'):
                raise error(
                    event, 'YAML would drop this "!". Put the value in quotes.'
                )
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.CollectionStartEvent):
            # The composer recurses, and in C that could crash the process.
            depth += 1
            if depth > MAX_DEPTH:
                raise error(
                    event, f'this is nested over {MAX_DEPTH} deep. Flatten it.'
                )


def is_blank(node: yaml.Node) -> bool:
    """Return whether a node is empty or null."""
    return (
        isinstance(node, yaml.ScalarNode)
        and not node.style
        and node.value in ('', '~', 'null')
    )


def scalar(node: yaml.Node, convert: Callable[[str], _T]) -> _T:
    """Return a single value, converted from its text."""
    if not isinstance(node, yaml.ScalarNode) or is_blank(node):
        raise error(node, 'a single value is needed here. Write one.')
    try:
        return convert(node.value)
    except (ValueError, exception.InvalidLabel) as bad:
        raise error(node, str(bad)) from None


def boolean(node: yaml.Node) -> bool:
    """Return a value such as true, yes or off as a bool."""
    return scalar(
        node, lambda typed: strutils.bool_from_string(typed, strict=True)
    )


def sequence(node: yaml.Node) -> list[yaml.Node]:
    """Return a list's items. A blank node has none."""
    if is_blank(node):
        return []
    if not isinstance(node, yaml.SequenceNode):
        raise error(node, 'a list is needed here. Start each item with "- ".')
    return list(node.value)


def names(node: yaml.Node) -> list[str]:
    """Return the names in a list, or in a comma list as aggregates have."""
    parts = node.value if isinstance(node, yaml.SequenceNode) else [node]
    for part in parts:
        if part.start_mark.line != part.end_mark.line:
            raise error(
                part,
                'YAML would run these lines into one name. Indent the items '
                'alike, or put commas between them.',
            )
    return [name for part in parts for name in scalar(part, text.names)]


def mapping(
    node: yaml.Node, spell: Callable[[str], str] = lambda typed: typed
) -> dict[str, yaml.Node]:
    """Return a mapping's values, by keys that ``spell`` has normalized."""
    if not isinstance(node, yaml.MappingNode):
        raise error(
            node, '"key: value" pairs are needed here, or {} for none.'
        )
    values: dict[str, yaml.Node] = {}
    for key_node, value in node.value:
        if (key := scalar(key_node, spell)) in values:
            raise error(
                key_node, f'{text.quote(key)} is here twice. Merge the two.'
            )
        values[key] = value
    return values


def record(node: yaml.Node, known: Collection[str]) -> dict[str, yaml.Node]:
    """Return a mapping's values, and refuse a key that is not known."""

    def spell(typed: str) -> str:
        if (key := typed.casefold()) in known:
            return key
        close = difflib.get_close_matches(key, known, 1) or known
        raise ValueError(
            f'{text.quote(typed)} is not a key here. Use {" or ".join(close)}.'
        )

    return mapping(node, spell)


def fields(
    node: yaml.Node, needed: Collection[str], **readers: Reader
) -> dict[str, Any]:
    """Read each value of a mapping with the reader for its key.

    They are read in the order of ``readers``, so one may rest on another.
    """
    given = record(node, readers)
    values = {
        key: read(given[key])
        for key, read in readers.items()
        if key in given and not is_blank(given[key])
    }
    for key in needed:
        if not values.get(key):
            raise error(node, f'"{key}" is missing or empty. Add it.')
    return values
