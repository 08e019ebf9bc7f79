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

    def start_again(self, gateway, status):
        self.act('admin', 'os-start')
        self.until(gateway, status, 'running')

    def test_what_the_owner_does_shows_and_ends_no_job(self):
        gateway = self.gateway()
        job = gateway.run(task(job=True))
        for project in 'admin', self.projects[0]:
            self.act(project, 'os-stop')
            self.until(gateway, job, 'stopped')
            self.start_again(gateway, job)
        self.act('admin', 'pause')
        self.until(gateway, job, 'stopped')
        self.act('admin', 'unpause')
        self.until(gateway, job, 'running')

        # As libvirt may, give output only while the guest runs.
        lab = gateway.system.children['lab']
        collector.Collector(lab, gateway.store).run_once()
        self.patch(lab, 'console', lambda _: messages.Log(''))
        self.act('admin', 'os-resetState', {'state': 'error'})
        self.until(gateway, job, 'error')
        self.assert_copy_of_output(gateway, job)
        self.act('admin', 'reboot', {'type': 'HARD'})
        self.until(gateway, job, 'running')
        self.power_off()
        self.until(gateway, job, 'finished')
        self.assert_copy_of_output(gateway, job)
        self.assertEqual(([], 1), (self.servers(), len(gateway.attempts(job))))

    def assert_copy_of_output(self, gateway, status):
        log = gateway.task_api.log(gateway.peer, status.handle)
        self.assertEqual(('FAKE', False), (log.text[:4], log.complete))

    def test_a_job_is_kept_if_its_host_may_have_stopped_it(self):
        gateway = self.gateway()
        job = gateway.run(task(job=True))
        for uptime in '0 min', None:
            self.power_off(uptime)
            self.until(gateway, job, 'stopped')
            self.start_again(gateway, job)

        host = self.servers()[0]['OS-EXT-SRV-ATTR:host']
        (service,) = self.admin.compute('os-services', host=host)['services']
        path = f'os-services/{service["id"]}'
        self.admin.compute(path, {'status': 'disabled'}, 'PUT')
        try:
            self.power_off()
            self.until(gateway, job, 'stopped')
        finally:
            self.admin.compute(path, {'status': 'enabled'}, 'PUT')
        gateway.restart()
        gateway.run_once()
        self.assertEqual('stopped', gateway.store.task(job.handle).state)

    def test_a_silent_cloud_and_output_that_must_wait(self):
        def silent(*_):
            raise api.ApiError('rack0-host does not answer')

        gateway = self.gateway()
        lab, running = (
            gateway.system.children['lab'],
            gateway.run(task(job=True)),
        )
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
        collector.Collector(lab, gateway.store).run_once()
        with fixtures.MockPatchObject(lab, 'console', silent):
            self.power_off()
            self.until(gateway, running, 'unknown')
            self.assert_copy_of_output(gateway, running)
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
        status = gateway.task_api.submit(gateway.peer, task(job=True))
        gateways.wait_for(
            lambda: self.servers() or gateway.run_once(), 'the launch'
        )
        self.power_off()
        self.until(gateway, status, 'finished')
        self.assertEqual(1, len(gateway.attempts(status)))

        no_job = gateway.run(task())
        self.power_off()
        self.until(gateway, no_job, 'stopped')
        gateway.settle(gateway.task_api.cancel(gateway.peer, no_job.handle))
        self.assertEqual([], self.servers())
