"""Figure 1 of the MESSIAHS paper, on two embedded clouds and two gateways.

A department has two machines of its own, and a research group with three.
Here each machine is a rack of hosts, since a lone host can't be hidden.
"""

from collections.abc import Callable
import dataclasses
import importlib.util

from clr_scheduler.federation import client
from clr_scheduler.federation import messages
from clr_scheduler.federation import vectors
from clr_scheduler.testing import gateways

_HOSTS_PER_RACK = vectors.MIN_HOSTS
#: The vCPUs of each rack's hosts.
RACKS = {
    'general': {'chaos': 8, 'nimitz': 16},
    'research': {'ogion': 32, 'vetch': 64, 'jasper': 128},
}
_SECRET = {'level': 'secret'}


@dataclasses.dataclass(frozen=True)
class VectorSeen:
    """The vector that one gateway showed one caller."""

    caller: str
    gateway: str
    #: None if the gateway hung up.
    vector: vectors.Vector | None


@dataclasses.dataclass(frozen=True)
class Event:
    """One request that a caller made, and how it ended."""

    caller: str
    asks: str
    answer: str


def rack_rows() -> list[tuple[object, ...]]:
    """Return each rack's gateway, cloud, name, hosts, vCPUs and note."""
    gateway_of = {'general': 'department', 'research': 'osr'}
    notes = {'vetch': 'secret', 'jasper': 'not advertised'}
    return [
        (
            gateway_of[cloud],
            cloud,
            rack,
            _HOSTS_PER_RACK,
            vcpus,
            notes.get(rack, ''),
        )
        for cloud, racks in RACKS.items()
        for rack, vcpus in racks.items()
    ]


def run(
    progress: Callable[[str, float], object],
) -> tuple[list[VectorSeen], list[Event]]:
    """Run the demo, and return what each caller saw and was answered."""
    if not importlib.util.find_spec('nova'):
        raise ModuleNotFoundError(name='nova')
    with gateways.Testbed() as testbed:
        progress('Starting two clouds', 0)
        _start_clouds(testbed)
        progress('Starting two gateways', 0.6)
        _start_gateways(testbed)
        progress('Exchanging vectors', 0.75)
        seen = [
            _fetch_vector(testbed, *pair)
            for pair in [
                ('department', 'osr'),
                ('partner', 'department'),
                ('visitor', 'department'),
                ('stranger', 'department'),
                ('partner', 'osr'),
            ]
        ]
        progress('Running tasks', 0.85)
        return seen, _run_tasks(testbed)


def _start_clouds(testbed: gateways.Testbed) -> None:
    for cloud, racks in RACKS.items():
        names = {r: [f'{r}{n}' for n in range(_HOSTS_PER_RACK)] for r in racks}
        hosts = {
            host: {'vcpus': vcpus, 'memory_mb': vcpus * 4096}
            for rack, vcpus in racks.items()
            for host in names[rack]
        }
        labels = {'vetch': {'clr:level': 'secret'}}
        aggregates = {r: (names[r], labels.get(r, {})) for r in racks}
        policy = {each: {'clearance': _SECRET} for each in 'ab'}
        testbed.start_cloud(cloud, hosts, aggregates, policy)
    for cloud in RACKS:
        testbed.wait_for_cloud(cloud, ['a', 'b'])


def _start_gateways(testbed: gateways.Testbed) -> None:
    def cloud(name: str) -> dict[str, object]:
        return {
            'cloud': f'{name}-admin',
            'flavors': list(gateways.FLAVORS),
            'images': {'cirros': gateways.IMAGE},
        }

    def peer(name: str, **more: object) -> dict[str, object]:
        return {'certificate': testbed.certificate(name), **more}

    lent = {
        'projects': ['research-a', 'research-b'],
        'omit_aggregates': ['jasper'],
    }
    testbed.write(
        'osr',
        children={'research': cloud('research')},
        peers={
            'department': peer(
                'department',
                clearance=_SECRET,
                clouds={'research': lent},
                limits={'share': '50%'},
                add_labels={'tier': 'preferred', 'department': 'research'},
            )
        },
    )
    testbed.write(
        'department',
        children={
            'general': cloud('general'),
            'osr': testbed.child_entry('osr') | {'clearance': _SECRET},
        },
        peers={
            'partner': peer(
                'partner',
                clearance=_SECRET,
                clouds={'general': {'projects': ['general-a']}},
                gateways=['osr'],
                pass_labels=['tier', 'department'],
            ),
            'visitor': peer(
                'visitor',
                clouds={'general': {'projects': ['general-b']}},
                gateways=['osr'],
                omit_fields=[
                    f for f in vectors.FIELDS if f.startswith('free')
                ],
            ),
        },
    )
    testbed.start_gateway('osr')
    first = testbed.client('department', 'osr')
    gateways.wait_for(lambda: first.advert(messages.Question()), 'a vector')
    testbed.start_gateway('department')


def _fetch_vector(
    testbed: gateways.Testbed, caller: str, gateway: str
) -> VectorSeen:
    connection = testbed.client(caller, gateway)

    def fetch() -> VectorSeen:
        try:
            shown = connection.advert(messages.Question()).vector
        except client.GatewayError as error:
            if error.status:
                raise
            shown = None
        return VectorSeen(caller, gateway, shown)

    return gateways.wait_for(fetch, f"{caller}'s vector")


def _run_tasks(testbed: gateways.Testbed) -> list[Event]:
    events: list[Event] = []
    callers = {
        n: testbed.client(n, 'department') for n in ('partner', 'visitor')
    }

    def ask(
        caller: str,
        asks: str,
        call: Callable[[client.Client], messages.Status],
    ) -> str:
        connection, handle = callers[caller], ''

        def settled() -> str | None:
            status = connection.show(handle)
            if status.released or status.state == messages.State.RUNNING:
                return f'{status.state}, handle {handle}'
            return None

        try:
            handle = call(connection).handle
            answer = gateways.wait_for(settled, asks)
        except client.GatewayError as error:
            answer = str(error)
        events.append(Event(caller, asks, answer))
        return handle

    def submit(
        caller: str, asks: str, key: str, level: str, vcpus: int = 1
    ) -> str:
        task = messages.Submission(
            key, messages.Size(vcpus, 512), 'cirros', level
        )
        return ask(caller, asks, lambda connection: connection.submit(task))

    submit('visitor', 'a public instance', 'one', 'public')
    submit('visitor', 'a secret instance', 'two', 'secret')
    submit('visitor', '8 vCPUs, which no flavor has', 'three', 'public', 8)
    secret = submit('partner', 'a secret instance', 'one', 'secret')
    submit('partner', 'the same again', 'one', 'secret')
    ask('visitor', "to see the partner's task", lambda c: c.show(secret))
    ask('partner', 'to cancel it', lambda c: c.cancel(secret))
    return events
