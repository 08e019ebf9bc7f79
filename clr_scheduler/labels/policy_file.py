"""The format of the policy file."""

import hashlib
import pathlib

import yaml

from clr_scheduler.common import exception
from clr_scheduler.common import text
from clr_scheduler.common import yaml_nodes
from clr_scheduler.labels import expressions
from clr_scheduler.labels import lattice
from clr_scheduler.labels import plugins
from clr_scheduler.labels import policy
from clr_scheduler.labels import task_filters
from clr_scheduler.labels import truncation

MAX_BYTES = 32 * 2**20
MAX_TASK_FILTERS = 1000


def read(path: pathlib.Path) -> bytes:
    """Return the bytes of a policy file. Raises InvalidPolicy."""
    try:
        with path.open('rb') as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise exception.InvalidPolicy(
            f'it cannot be read ({error.strerror}). Put it there, readable by '
            f"the scheduler's user."
        ) from None
    if len(content) > MAX_BYTES:
        raise exception.InvalidPolicy(
            f'it is larger than {MAX_BYTES >> 20} MiB. List only the projects '
            f'that differ from the default.'
        )
    return content


def parse(content: bytes) -> policy.Policy:
    """Parse a policy file. Raises InvalidPolicy, with the line."""
    truncation.check_markers(content)
    root = yaml_nodes.compose(content)
    if root is None or yaml_nodes.is_blank(root):
        raise exception.InvalidPolicy(
            'it is empty. For the default policy, write "projects: {}".'
        )
    top = yaml_nodes.record(
        root, ('levels', 'domains', 'projects', 'task_filters')
    )
    levels = (
        read_levels(top['levels'])
        if 'levels' in top
        else lattice.DEFAULT_LEVELS
    )
    filters = (
        read_filters(top['task_filters'], levels)
        if 'task_filters' in top
        else ()
    )
    return policy.Policy(
        levels,
        _entries(top.get('projects'), levels),
        filters,
        _entries(top.get('domains'), levels),
    )


def _entries(
    node: yaml.Node | None, levels: lattice.Levels
) -> dict[str, policy.Project]:
    if node is None or yaml_nodes.is_blank(node):
        return {}
    listed = yaml_nodes.mapping(node, policy.project_id)
    return {key: _project(each, levels) for key, each in listed.items()}


def read_levels(node: yaml.Node) -> lattice.Levels:
    """Read a list of levels, lowest first."""
    levels = tuple(yaml_nodes.names(node))
    if not levels or len(set(levels)) < len(levels):
        raise yaml_nodes.error(node, 'list each level once, lowest first.')
    if len(levels) == 1 and ' ' in levels[0]:
        raise yaml_nodes.error(
            node, 'this is one level. Put commas between them.'
        )
    return levels


def _project(node: yaml.Node, levels: lattice.Levels) -> policy.Project:
    fields = yaml_nodes.record(
        node, ('label', 'clearance', 'trusted', 'dedicated')
    )
    label, tier = lattice.Label(), None
    if 'label' in fields:
        parts = yaml_nodes.record(
            fields['label'], ('level', 'compartments', 'tier')
        )
        label = read_label(parts, levels, label)
        if 'tier' in parts:
            tier = yaml_nodes.scalar(parts['tier'], text.name)
    clearance = label
    if 'clearance' in fields:
        parts = yaml_nodes.record(
            fields['clearance'], ('level', 'compartments')
        )
        clearance = read_label(parts, levels, label)
        if not clearance.dominates(label):
            raise yaml_nodes.error(
                fields['clearance'],
                f'the label {label.describe(levels)} is above the clearance '
                f'{clearance.describe(levels)}. Raise the clearance, or lower '
                f'the label.',
            )
    trusted, dedicated = (
        key in fields and yaml_nodes.boolean(fields[key])
        for key in ('trusted', 'dedicated')
    )
    return policy.Project(label, clearance, tier, trusted, dedicated)


def read_label(
    parts: dict[str, yaml.Node], levels: lattice.Levels, default: lattice.Label
) -> lattice.Label:
    """Read a level and compartments. ``default`` gives what is left out."""
    level, compartments = default.level, default.compartments
    if 'level' in parts:
        level = yaml_nodes.scalar(
            parts['level'], lambda t: lattice.level(t, levels)
        )
    if 'compartments' in parts:
        compartments = frozenset(yaml_nodes.names(parts['compartments']))
    return lattice.Label(level, compartments)


def read_filters(
    node: yaml.Node, levels: lattice.Levels
) -> tuple[task_filters.TaskFilter, ...]:
    """Read and compile a list of task filters."""
    items = yaml_nodes.sequence(node)
    if len(items) > MAX_TASK_FILTERS:
        raise yaml_nodes.error(
            node, f'there are over {MAX_TASK_FILTERS} filters. Combine some.'
        )
    filters: dict[str, task_filters.TaskFilter] = {}
    for item in items:
        made = _filter(item, levels)
        if filters.setdefault(made.name, made) is not made:
            raise yaml_nodes.error(
                item, f'two filters are named {made.name}. Rename one.'
            )
    return tuple(filters.values())


def _filter(
    node: yaml.Node, levels: lattice.Levels
) -> task_filters.TaskFilter:
    fields = yaml_nodes.record(
        node, ('name', 'aggregate', 'expression', 'plugin', 'options')
    )
    function: task_filters.Function
    match sorted(fields.keys() - {'aggregate'}):
        case ['expression', 'name']:
            function = yaml_nodes.scalar(
                fields['expression'],
                lambda typed: expressions.Expression(typed, levels),
            )
        case ['name', 'plugin'] | ['name', 'options', 'plugin']:
            given = (
                yaml_nodes.mapping(fields['options'])
                if 'options' in fields
                else {}
            )
            options = {
                key: yaml_nodes.scalar(each, str)
                for key, each in given.items()
            }
            function = yaml_nodes.scalar(
                fields['plugin'], lambda name: plugins.Plugin(name, options)
            )
        case _:
            raise yaml_nodes.error(
                node,
                'give the filter a name, and either an expression or a plugin '
                'with its options.',
            )
    aggregate = None
    if 'aggregate' in fields:
        aggregate = text.normalize(yaml_nodes.scalar(fields['aggregate'], str))
        if not aggregate:
            raise yaml_nodes.error(
                fields['aggregate'], 'name the aggregate, or drop the key.'
            )
    return task_filters.TaskFilter(
        yaml_nodes.scalar(fields['name'], text.name),
        function,
        aggregate,
        scores=not getattr(function, 'is_boolean', False),
        reads_aggregates=getattr(function, 'reads_aggregates', True),
    )


def digest(content: bytes) -> str:
    """Return the start of what ``sha256sum`` gives for a policy file."""
    return hashlib.sha256(content).hexdigest()[:12]
