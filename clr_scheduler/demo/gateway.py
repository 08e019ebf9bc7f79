"""Figure 1 of the MESSIAHS paper, on two embedded clouds and two gateways.

A department has two machines of its own, and a research group with three.
Here each machine is a rack of hosts, since a lone host can't be hidden.
"""

from collections.abc import Callable
import dataclasses
import importlib.util

from clr_scheduler.federation import client as clients
from clr_scheduler.federation import messages
from clr_scheduler.federation import vector
from clr_scheduler.testing import gateways as stages

_RACK = vector.MIN_HOSTS
#: The vCPUs of each rack's hosts.
RACKS = {
    'general': {'chaos': 8, 'nimitz': 16},
    'research': {'ogion': 32, 'vetch': 64, 'jasper': 128},
}
_SECRET = {'level': 'secret'}


@dataclasses.dataclass(frozen=True)
class Sight:
    caller: str
    gateway: str
    #: None if the gateway hung up.
    vector: vector.Vector | None


@dataclasses.dataclass(frozen=True)
class Event:
    caller: str
    asks: str
    answer: str


def cast() -> list[tuple[object, ...]]:
    gateways = {'general': 'department', 'research': 'osr'}
    notes = {'vetch': 'secret', 'jasper': 'not advertised'}
    return [
        (gateways[cloud], cloud, rack, _RACK, vcpus, notes.get(rack, ''))
        for cloud, racks in RACKS.items()
        for rack, vcpus in racks.items()
    ]


def play(
    tell: Callable[[str, float], object],
) -> tuple[list[Sight], list[Event]]:
    if not importlib.util.find_spec('nova'):
        raise ModuleNotFoundError(name='nova')
    with stages.Stage() as stage:
        tell('Starting two clouds', 0)
        _start_clouds(stage)
        tell('Starting two gateways', 0.6)
        _start_gateways(stage)
        tell('Exchanging vectors', 0.75)
        sights = [
            _look(stage, *pair)
            for pair in [
                ('department', 'osr'),
                ('partner', 'department'),
                ('visitor', 'department'),
                ('stranger', 'department'),
                ('partner', 'osr'),
            ]
        ]
        tell('Running tasks', 0.85)
        return sights, _run_tasks(stage)


def _start_clouds(stage: stages.Stage) -> None:
    for cloud, racks in RACKS.items():
        names = {r: [f'{r}{n}' for n in range(_RACK)] for r in racks}
        hosts = {
            host: {'vcpus': vcpus, 'memory_mb': vcpus * 4096}
            for rack, vcpus in racks.items()
            for host in names[rack]
        }
        labels = {'vetch': {'clr:level': 'secret'}}
        aggregates = {r: (names[r], labels.get(r, {})) for r in racks}
        policy = {each: {'clearance': _SECRET} for each in 'ab'}
        stage.start_cloud(cloud, hosts, aggregates, policy)
    for cloud in RACKS:
        stage.await_cloud(cloud, ['a', 'b'])


def _start_gateways(stage: stages.Stage) -> None:
    def cloud(name: str) -> dict[str, object]:
        return {
            'cloud': f'{name}-admin',
            'flavors': list(stages.FLAVORS),
            'images': {'cirros': stages.IMAGE},
        }

    def peer(name: str, **more: object) -> dict[str, object]:
        return {'certificate': stage.certificate(name), **more}

    lent = {
        'projects': ['research-a', 'research-b'],
        'omit_aggregates': ['jasper'],
    }
    stage.write(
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
    stage.write(
        'department',
        children={
            'general': cloud('general'),
            'osr': stage.remote('osr') | {'clearance': _SECRET},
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
                omit_fields=[f for f in vector.FIELDS if f.startswith('free')],
            ),
        },
    )
    stage.start_gateway('osr')
    first = stage.client('department', 'osr')
    stages.wait(lambda: first.advert(messages.Question()), 'a vector')
    stage.start_gateway('department')


def _look(stage: stages.Stage, caller: str, gateway: str) -> Sight:
    client = stage.client(caller, gateway)

    def look() -> Sight:
        try:
            shown = client.advert(messages.Question()).vector
        except clients.GatewayError as error:
            if error.status:
                raise
            shown = None
        return Sight(caller, gateway, shown)

    return stages.wait(look, f"{caller}'s vector")


def _run_tasks(stage: stages.Stage) -> list[Event]:
    events: list[Event] = []
    callers = {
        n: stage.client(n, 'department') for n in ('partner', 'visitor')
    }

    def ask(
        caller: str,
        asks: str,
        call: Callable[[clients.Client], messages.Status],
    ) -> str:
        client, handle = callers[caller], ''

        def settled() -> str | None:
            status = client.show(handle)
            if status.released or status.state == messages.State.RUNNING:
                return f'{status.state}, handle {handle}'
            return None

        try:
            handle = call(client).handle
            answer = stages.wait(settled, asks)
        except clients.GatewayError as error:
            answer = str(error)
        events.append(Event(caller, asks, answer))
        return handle

    def submit(
        caller: str, asks: str, key: str, level: str, n: int = 1
    ) -> str:
        task = messages.Submission(key, messages.Size(n, 512), 'cirros', level)
        return ask(caller, asks, lambda client: client.submit(task))

    submit('visitor', 'a public instance', 'one', 'public')
    submit('visitor', 'a secret instance', 'two', 'secret')
    submit('visitor', '8 vCPUs, which no flavor has', 'three', 'public', 8)
    secret = submit('partner', 'a secret instance', 'one', 'secret')
    submit('partner', 'the same again', 'one', 'secret')
    ask('visitor', "to see the partner's task", lambda c: c.show(secret))
    ask('partner', 'to cancel it', lambda c: c.cancel(secret))
    return events
