"""Gateways that call each other in one process, on a fake clock."""

import contextlib
import pathlib
import uuid

import fixtures
import msgspec

from clr_scheduler.common import exception
from clr_scheduler.federation import client
from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation import receipts
from clr_scheduler.federation.children import blurring
from clr_scheduler.federation.children import catalog
from clr_scheduler.federation.children import cloud_child
from clr_scheduler.federation.children import enforcement
from clr_scheduler.federation.children import gateway_child
from clr_scheduler.federation.gateway import preview
from clr_scheduler.federation.gateway import virtual_system
from clr_scheduler.labels import lattice

TOP = lattice.Label(3, frozenset('xy'))


class FakeClient:
    def __init__(self, federation, caller, gateway):
        self.federation, self.caller, self.gateway = (
            federation,
            caller,
            gateway,
        )

    def advert(self, question):
        if self.gateway in self.federation.down:
            raise client.Unreachable('down')
        self.federation.calls += 1
        target = self.federation.systems[self.gateway]
        try:
            advert = target.advert(
                target.settings.peers[self.caller], question
            )
        except messages.Rejected as error:
            raise client.GatewayError(str(error), error.status) from None
        sent = msgspec.json.encode(advert)
        return msgspec.json.decode(sent, type=messages.Advert)


class FakeFederation(fixtures.Fixture):
    """``links`` gives each gateway's children. All have the peer "out"."""

    def __init__(self, links, clouds, peers=None, trust=TOP):
        self.now, self.calls, self.down = 0, 0, set()
        self.clouds = {n: self._own_uuids(n, c) for n, c in clouds.items()}
        self.systems = {
            name: self._system(name, links, peers or {}, trust)
            for name in links
        }

    def _setUp(self):
        self.useFixture(fixtures.MockPatchObject(catalog, 'read', self._read))
        for owner, name, stand_in in (
            (enforcement.Enforcer, 'apply', lambda _, found, nodes: found),
            (cloud_child.CloudChild, '_servers', lambda _: []),
        ):
            self.useFixture(fixtures.MockPatchObject(owner, name, stand_in))
        clock = self.useFixture(fixtures.MockPatchObject(blurring, 'time'))
        clock.mock.time = lambda: self.now

    def _read(self, cloud, *_):
        if cloud.name in self.down:
            raise exception.ClrError('down')
        images = {'debian': 'the-image-id'}
        return catalog.Catalog(self.clouds[cloud.name], {}, [], images, [])

    @staticmethod
    def _own_uuids(name, cloud):
        nodes = [
            msgspec.structs.replace(
                each, uuid=str(uuid.uuid5(uuid.UUID(each.uuid), name))
            )
            for each in cloud.nodes
        ]
        return msgspec.structs.replace(cloud, nodes=nodes)

    def _system(self, name, links, peers, trust):
        clouds = [each for each in links[name] if each in self.clouds]
        remotes = [each for each in links[name] if each in links]
        usual = {
            'clearance': TOP,
            'clouds': dict.fromkeys(clouds, config.Grant(())),
            'gateways': remotes,
        }
        made = config.Settings(
            key=pathlib.Path(),
            database='',
            children={n: config.Cloud(n, n, (), {}) for n in clouds}
            | {n: config.Gateway(n, '', b'', trust) for n in remotes},
            peers={
                n: config.Peer(n, b'', **usual | peers.get((name, n), {}))
                for n in ['out', *(p for p in links if name in links[p])]
            },
        )
        issuer, children = receipts.Issuer(name.encode()), {}
        for n, each in made.children.items():
            children[n] = (
                cloud_child.CloudChild(
                    each,
                    made,
                    name,
                    lambda: self.now,
                    blurring.Blur(made.usage_seconds, {}, lambda _: None),
                    enforcement.Closures(),
                )
                if n in clouds
                else gateway_child.GatewayChild(
                    each,
                    made,
                    issuer,
                    FakeClient(self, name, n),
                    lambda: self.now,
                )
            )
        return virtual_system.VirtualSystem(made, issuer, children)

    def ask(self, name, **question):
        return FakeClient(self, 'out', name).advert(
            messages.Question(**question)
        )

    def run(self, name, rounds=12, **question):
        """Gives every answer on the way."""
        answers = []
        for _ in range(rounds):
            self.now += 30
            for each in self.systems.values():
                preview.refresh(each)
            with contextlib.suppress(client.GatewayError):
                answers.append(self.ask(name, **question))
        return answers

    def settle(self, name, **question):
        return self.run(name, **question)[-1]
