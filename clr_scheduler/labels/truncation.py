"""Tell a policy file that was cut off from one that was edited.

The first part of a policy is often a valid policy too, and a laxer one.
"""

import re

import yaml

from clr_scheduler.common import exception
from clr_scheduler.common import yaml_nodes

BEGIN, END = '# BEGIN clr policy', '# END clr policy'


def marked(policy: str) -> str:
    """Put the text of a policy between the marker lines."""
    return f'{BEGIN}\n{policy}{END}\n'


def check_markers(content: bytes) -> None:
    """Refuse a file that has the first marker line but not the last."""
    if _has(BEGIN, content) and not _has(END, content):
        raise exception.InvalidPolicy(
            f'it has the line "{BEGIN}" and not "{END}", so it is cut off. '
            f'Copy it again. If it is whole, add that line at its end.'
        )


def suspect(old: bytes, new: bytes) -> bool:
    """Return whether a valid file may be only the start of an edit.

    Raises InvalidPolicy if it very likely is.
    """
    if _ends_with_marker(new):
        return False
    is_prefix = old.startswith(new) and old.rstrip() != new.rstrip()
    lost = is_prefix or bool(_outline(old) - _outline(new))
    # Some editors never end the last line.
    mid_line = (is_prefix or _ends_line(old)) and not _ends_line(new)
    if lost and mid_line:
        raise exception.InvalidPolicy(
            'it has lost entries and stops in mid-line, as if cut off. If it '
            'is whole, end it with a line break.'
        )
    return lost or mid_line


def _has(marker: str, content: bytes) -> bool:
    return _after(marker, content) is not None


def _ends_with_marker(content: bytes) -> bool:
    """Return whether only comments follow the last marker line."""
    rest = _after(END, content)
    return rest is not None and all(
        line.lstrip()[:1] in (b'', b'#') for line in rest.splitlines()[1:]
    )


def _after(marker: str, content: bytes) -> bytes | None:
    pattern = rf'(?i)(?:^|[\r\n])[^\w\r\n]*{marker}'.encode()
    found = re.search(pattern, plain := _plain(content))
    return plain[found.end() :] if found else None


def _ends_line(content: bytes) -> bool:
    return _plain(content).endswith((b'\n', b'\r'))


def _plain(content: bytes) -> bytes:
    # Without its zero bytes, UTF-16 spells ASCII as UTF-8 does.
    return content.replace(b'\0', b'')


def _outline(content: bytes) -> set[tuple[object, ...]]:
    """Return a path to each line of each value."""
    paths: set[tuple[object, ...]] = set()

    def walk(node: yaml.Node, *path: object) -> None:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                walk(value, *path, key.value)
        elif isinstance(node, yaml.SequenceNode):
            for place, item in enumerate(node.value):
                walk(item, *path, place)
        elif not yaml_nodes.is_blank(node):
            lines = node.end_mark.line - node.start_mark.line + 1
            paths.update((*path, line) for line in range(lines))

    if root := yaml_nodes.compose(content):
        walk(root)
    return paths
