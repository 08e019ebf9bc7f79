"""A task's state, output, key and address, over real Nova."""

import time

import fixtures

from clr_scheduler.cloud import api
from clr_scheduler.federation import messages
from clr_scheduler.federation import records
from clr_scheduler.federation.gateway import collector
from clr_scheduler.federation.gateway import reconciler
from clr_scheduler.testing import gateways
from tests.functional import gateway_base
from tests.functional.gateway_base import task


class StateTest(gateway_base.InProcessTestCase):
    def setUp(self):
        super().setUp()
        self.patch(reconciler, 'FOLLOW_SECONDS', 0)

    def act(self, project, action, value=None):
        (server,) = self.servers()
        api.connect(f'cloud-{project}').compute(
            f'servers/{server["id"]}/action', {action: value}
        )

    def until(self, gateway, status, state):
        def look():
            gateway.run_once()
            now = gateway.task_api.show(gateway.peer, status.handle)
            ended = state not in records.LIVE
            return (now.state, now.released) == (state, ended)

        gateways.wait_for(look, state, 60)

    def test_what_the_owner_does_shows_and_ends_nothing(self):
        gateway = self.gateway()
        running = gateway.run(task())
        for stop, start in ('os-stop', 'os-start'), ('pause', 'unpause'):
            self.act('admin', stop)
            self.until(gateway, running, 'stopped')
            self.act('admin', start)
            self.until(gateway, running, 'running')

        # As libvirt may, give output only while the guest runs.
        lab = gateway.system.children['lab']
        collector.Collector(lab, gateway.store).run_once()
        self.patch(lab, 'console', lambda _: messages.Log(''))
        self.act('admin', 'os-resetState', {'state': 'error'})
        self.until(gateway, running, 'failed')
        log = gateway.task_api.log(gateway.peer, running.handle)
        self.assertEqual(('FAKE', False), (log.text[:4], log.complete))
        self.assertEqual([], self.servers())
        self.assertEqual(1, len(gateway.attempts(running)))

    def test_a_silent_cloud_and_output_that_must_wait(self):
        def silent(*_):
            raise api.ApiError('rack0-host does not answer')

        gateway = self.gateway()
        lab, running = gateway.system.children['lab'], gateway.run(task())
        with (
            fixtures.MockPatchObject(lab, 'list_instances', silent),
            fixtures.MockPatchObject(lab, '_heard', time.monotonic() - 999),
        ):
            self.assertRaises(api.ApiError, gateway.run_once)
        self.assertEqual('unknown', gateway.store.task(running.handle).state)
        self.until(gateway, running, 'running')

        log = gateway.task_api.log
        with fixtures.MockPatchObject(lab, 'console', silent):
            error = self.assertRaises(
                messages.Rejected, log, gateway.peer, running.handle
            )
            self.assertEqual(
                (503, False), (error.status, 'rack' in str(error))
            )
            self.power_off()
            self.until(gateway, running, 'unknown')
        self.assertEqual(1, len(self.servers()))
        flood = 'x' * messages.MAX_LOG + 'the end'

        def flooded(
            cloud, path, body=None, *args, real=api.Api.compute, **more
        ):
            if 'os-getConsoleOutput' in (body or ()):
                return {'output': flood}
            return real(cloud, path, body, *args, **more)

        self.patch(api.Api, 'compute', flooded)
        self.until(gateway, running, 'finished')
        self.assertEqual(flood[7:], log(gateway.peer, running.handle).text)

    def test_a_guest_that_ends_unseen_runs_once_and_frees_its_share(self):
        alice = self.peer('alice', ['one', 'two'], limits={'tasks': 1})
        children = {'one': self.cloud(), 'two': self.cloud()}
        gateway = self.gateway(children, peers={'alice': alice})
        status = gateway.task_api.submit(gateway.peer, task())
        gateways.wait_for(
            lambda: self.servers() or gateway.run_once(), 'the launch'
        )
        self.power_off()
        self.until(gateway, status, 'finished')
        self.assertEqual(1, len(gateway.attempts(status)))

        kept = gateway.run(task(keep=True))
        self.act('admin', 'os-resetState', {'state': 'error'})
        self.until(gateway, kept, 'stopped')
        self.act('admin', 'reboot', {'type': 'HARD'})
        self.until(gateway, kept, 'running')
