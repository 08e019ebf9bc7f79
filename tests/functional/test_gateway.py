"""One gateway as a process, with real TLS, over real Nova."""

import base64
from concurrent import futures
import contextlib
import json
import socket
import ssl

import httpx
import msgspec

from clr_scheduler.common import tls
from clr_scheduler.federation import messages
from clr_scheduler.testing import gateways
from tests.functional import gateway_base
from tests.functional.gateway_base import SECRET
from tests.functional.gateway_base import task
from tests.unit.federation.sample import SSH_KEY

#: Makes a gateway's penalty last until a file is made, and not for a second.
HOLD_PENALTIES = """
import asyncio, pathlib, types
from clr_scheduler.federation.gateway import web

async def hold(seconds):
    pathlib.Path({held!r}).touch()
    while not pathlib.Path({released!r}).exists():
        await asyncio.sleep(0.05)

web.asyncio = types.SimpleNamespace(sleep=hold)
"""


class OneGatewayTest(gateway_base.ServedTestCase):
    def start(self, prelude='', **alice):
        self.serve(
            'gate',
            prelude,
            children={'lab': self.cloud()},
            peers={
                'alice': self.peer('alice', ['lab'], clearance=SECRET) | alice,
                'bob': self.peer('bob', ['lab']),
            },
        )
        return [self.testbed.client(each, 'gate') for each in ('alice', 'bob')]

    def test_a_tasks_life(self):
        alice, bob = self.start()
        asked = task(2, level='Secret', user_data=b'#!/bin/sh\xff')
        first = alice.submit(asked)
        running = self.until(alice, alice.submit(asked), 'running')
        self.assertEqual(first.handle, running.handle)
        self.assertEqual(messages.Size(4, 4096, 20), running.size)
        (server,) = self.servers()
        self.assertIn(server['OS-EXT-SRV-ATTR:host'], gateway_base.VAULT)
        self.assertEqual(
            asked.user_data,
            base64.b64decode(server['OS-EXT-SRV-ATTR:user_data']),
        )

        self.assertEqual(
            409, self.rejection(alice.submit, task(key=asked.key))[0]
        )
        self.assertEqual([], bob.tasks())
        for call in bob.show, bob.log, bob.cancel:
            self.assertEqual(
                self.rejection(call, '0' * 32),
                self.rejection(call, running.handle),
            )
        other = self.run_task(bob, key=asked.key)
        self.assertEqual(2, len({e['tenant_id'] for e in self.servers()}))

        self.until(alice, alice.cancel(running.handle), 'cancelled')
        self.assertEqual('cancelled', alice.submit(asked).state)
        self.assertEqual(1, len(self.servers()))
        self.assertEqual(0, self.clr('gateway revoke --peer bob', 'gate')[0])
        self.until(bob, other, 'revoked')
        self.assertEqual([], self.servers())

        last = self.run_task(bob)
        self.admin.compute(
            f'servers/{self.servers()[0]["id"]}', method='DELETE'
        )
        self.until(bob, last, 'revoked')

    def test_limits(self):
        # Alice sees 7 hosts with 16 vCPUs each, and so may hold 5.6 vCPUs.
        alice, bob = self.start(
            limits={'tasks': 2, 'vcpus': 4, 'share': '5%', 'rate': 1000}
        )
        for caller, asked, words in (
            (bob, task(level='secret'), 'clearance'),
            (bob, task(level='unheard of'), 'clearance'),
            (alice, task(compartments=['x']), 'clearance'),
            (alice, task(5), 'limit for a task is 4 vCPU'),
        ):
            status, message = self.rejection(caller.submit, asked)
            self.assertEqual((403, True), (status, words in message), message)
        self.assertEqual('running', self.run_task(alice, 2).state)
        self.assertIn(
            "peer's share", self.reason('gate', self.run_task(alice, 2))
        )
        self.assertIn(
            'tenants', self.rejection(alice.submit, task(tenant='t'))[1]
        )
        self.assertEqual('running', self.run_task(alice).state)
        self.assertIn('2 tasks', self.rejection(alice.submit, task())[1])
        refused = self.run_task(bob, image='other')
        self.assertIn('image', self.reason('gate', refused))
        self.assertEqual(410, self.rejection(bob.log, refused.handle)[0])

    def test_a_peer_over_its_rate_leaves_another_served(self):
        held = self.testbed.folder / 'held'
        released = self.testbed.folder / 'released'
        alice, bob = self.start(
            HOLD_PENALTIES.format(held=str(held), released=str(released)),
            limits={'rate': 1},
        )
        statuses = set()

        def call_until_refused():
            while 429 not in statuses and not released.exists():
                statuses.add(self.rejection(alice.show, 'a')[0])

        with futures.ThreadPoolExecutor(4) as pool:
            flood = [pool.submit(call_until_refused) for _ in range(4)]
            try:
                gateways.wait_for(held.exists, 'a penalty')
                self.assertEqual([], bob.tasks())
                self.assertFalse(any(each.done() for each in flood))
            finally:
                released.touch()
        for each in flood:
            each.result()
        self.assertEqual({404, 429}, statuses)

    def test_strangers_get_nothing(self):
        self.start()
        folder, address = (
            self.testbed.folder,
            ('127.0.0.1', self.testbed.port('gate')),
        )
        trusted = [tls.read_certificate(folder / 'gate.crt')]
        self.testbed.certificate('eve')

        def answer(name, path):
            with contextlib.ExitStack() as stack:
                line = stack.enter_context(socket.create_connection(address))
                if name != 'plain':
                    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                    context.check_hostname = False
                    context.load_verify_locations(cadata=trusted[0])
                    if name:
                        context.load_cert_chain(folder / f'{name}.key')
                    line = stack.enter_context(context.wrap_socket(line))
                with contextlib.suppress(OSError):
                    line.sendall(
                        f'GET {path} HTTP/1.1\r\nHost: a\r\n\r\n'.encode()
                    )
                    return line.recv(12)
                return b''

        self.assertEqual(b'HTTP/1.1 200', answer('bob', '/v1/openapi.json'))
        for name in 'eve', None, 'plain':
            for path in '/v1/tasks', '/v1/openapi.json', '/none':
                self.assertEqual(b'', answer(name, path))

        self.assertEqual(1, self.testbed.log('gate').count('Turned away'))

        (folder / 'gate.crt').write_bytes((folder / 'eve.crt').read_bytes())
        fooled = self.testbed.client('bob', 'gate')
        self.assertIn('another certificate', self.rejection(fooled.tasks)[1])

    def test_bad_requests(self):
        self.start(limits={'rate': 1000})
        folder = self.testbed.folder
        trusted = [tls.read_certificate(folder / 'gate.crt')]
        good = msgspec.to_builtins(task())
        with httpx.Client(
            base_url=self.testbed.child_entry('gate')['url'],
            verify=tls.context(folder / 'alice.key', trusted, server=False),
        ) as http:
            for body in (
                b'',
                b'{',
                b'null',
                b'[' * 100_000,
                b'{"key": "\xff"}',
                good | {'key': 'a\n'},
                good | {'image': 'a\nb'},
                good | {'host': 'rack1-host'},
                good | {'size': {'vcpus': 0, 'memory_mb': 1}},
                good | {'user_data': 'A' * 70_000},
                good | {'via': ['a'] * 9},
                good | {'ssh_key': f'{SSH_KEY}\n{SSH_KEY}'},
            ):
                text = body if isinstance(body, bytes) else json.dumps(body)
                reply = http.post('/v1/tasks', content=text)
                self.assertEqual(
                    (400, ['error']),
                    (reply.status_code, list(reply.json())),
                    text[:99],
                )
            reply = http.post('/v1/tasks', content=b' ' * (2**18 + 1))
            self.assertEqual(413, reply.status_code)
            self.assertEqual([], http.get('/v1/tasks').json())

    def test_the_borrow_command(self):
        self.start()
        remote = self.testbed.child_entry('gate')
        self.testbed.write('alice', children={'gate': remote})
        offer = self.clr('borrow look', 'alice')[1]
        self.assertEqual(
            (5, [1, 4]), (offer['hosts'], [e['vcpus'] for e in offer['sizes']])
        )
        self.assertEqual(
            5, self.clr('advertise --peer bob', 'gate')[1]['hosts']
        )
        self.assertEqual(0, self.clr('gateway check', 'gate')[0])
        submit = 'borrow submit --image cirros --size'
        self.assertIn(
            'does not trust gate',
            self.clr(f'{submit} 1:0.5 --level secret', 'alice')[1],
        )
        self.assertEqual(1, self.clr(f'{submit} 9:1', 'alice')[0])
        _, made = self.clr(f'{submit} 1:0.5', 'alice')
        self.assertEqual('running', made['state'])
        self.assertEqual(
            (0, {'tasks': [made]}), self.clr('borrow list', 'alice')
        )
        self.assertEqual(
            (0, made), self.clr(f'borrow show {made["handle"]}', 'alice')
        )
        self.clr(f'borrow cancel {made["handle"]}', 'alice')
        self.assertEqual([], self.servers())
        ended = self.clr('borrow list --all', 'alice')[1]['tasks']
        self.assertEqual(['refused', 'cancelled'], [e['state'] for e in ended])
        self.assertIn('running already', self.clr('gateway serve', 'gate')[1])
