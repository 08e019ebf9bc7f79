"""The hosts, projects and launches with which the demo shows labels."""

import dataclasses

#: The metadata of each aggregate. Each has two hosts.
HOSTS: dict[str, dict[str, str]] = {
    'general': {},
    'vault': {'clr:level': 'secret'},
    'lab': {'clr:max_level': 'secret', 'clr:compartments': 'research'},
    'premium': {'clr:tiers': 'gold'},
}
PROJECTS = {
    'agency': {'clearance': {'level': 'secret'}, 'trusted': True},
    'university': {'label': {'compartments': ['research']}, 'trusted': True},
    'bank': {'label': {'tier': 'gold'}, 'trusted': True},
}
TASK_FILTERS = [
    {
        'name': 'cap-untrusted',
        'expression': 'task.trusted || host.untrusted_share < 0.1',
    }
]


@dataclasses.dataclass(frozen=True)
class Case:
    """One launch: who makes it, and what it asks for."""

    project: str
    asks: str
    hints: dict[str, str] = dataclasses.field(default_factory=dict)
    vcpus: int = 1


CASES = [
    Case('agency', 'no label'),
    Case('agency', 'level secret', {'clr:level': 'secret'}),
    Case('university', 'no label'),
    Case('bank', 'no label'),
    Case('stranger', 'no label'),
    Case('stranger', 'level secret', {'clr:level': 'secret'}),
    Case('stranger', '16 vCPUs', vcpus=16),
]


@dataclasses.dataclass(frozen=True)
class Result:
    """The host that a case's instance got, or why it got none."""

    project: str
    asks: str
    host: str | None
    #: From the scheduler's log, if there is no host.
    reason: str | None
