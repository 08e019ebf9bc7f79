"""The cast of the labelled scene."""

import dataclasses

#: Each pair of hosts, with its aggregate's metadata.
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
class Request:
    project: str
    asks: str
    hints: dict[str, str] = dataclasses.field(default_factory=dict)
    vcpus: int = 1


REQUESTS = [
    Request('agency', 'no label'),
    Request('agency', 'level secret', {'clr:level': 'secret'}),
    Request('university', 'no label'),
    Request('bank', 'no label'),
    Request('stranger', 'no label'),
    Request('stranger', 'level secret', {'clr:level': 'secret'}),
    Request('stranger', '16 vCPUs', vcpus=16),
]


@dataclasses.dataclass(frozen=True)
class Answer:
    project: str
    asks: str
    host: str | None
    #: From the scheduler's log, if there is no host.
    reason: str | None
