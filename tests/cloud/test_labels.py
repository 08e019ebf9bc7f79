"""Entries that projects inherit, with a real Keystone."""

from clr_scheduler.testing.local import bring_up
from clr_scheduler.testing.local import processes
from tests.cloud import base
from tests.cloud.base import PATHS


class KeystoneTest(base.TestCase):
    def setUp(self):
        super().setUp()
        self.top = self.bench.tenant()
        self.child = self.bench.tenant(parent=self.top)
        self.flavor = self.bench.flavor()
        (self.secret,) = self.bench.label(1, {'clr:level': 'secret'})

    def test_a_domains_label_reaches_its_projects(self):
        self.bench.policy.set_domain('default', label={'level': 'secret'})
        server = self.bench.launch(self.child, self.flavor)
        self.assertEqual(self.secret, server.compute_host)
        self.assertAuditIsClean()

    def test_a_known_project_outlasts_an_outage_and_new_workers(self):
        bench, services = self.bench, processes.Processes(PATHS)
        bench.policy.set(
            self.top.current_project_id, label={'level': 'secret'}
        )
        bench.launch(self.child, self.flavor)
        self.assertAuditIsClean()

        services.kill('keystone')
        try:
            services.replace_workers('scheduler', gently=False)
            server = bench.launch(self.child, self.flavor)
        finally:
            services.start('keystone')
            services.wait('Keystone', lambda: bring_up.answers('keystone'))
        self.assertEqual(
            ('ACTIVE', self.secret), (server.status, server.compute_host)
        )

    def test_doctor_says_when_the_schedulers_user_may_not_read_projects(self):
        cleared = {'level': 'secret'}
        self.bench.policy.set(self.top.current_project_id, clearance=cleared)
        self.assertEqual([], self.doctor())
        auth = self.top.config.get_auth_args()
        member = self.folder / 'member.conf'
        member.write_text(
            '[placement]\nusername =\nproject_name =\n'
            'user_domain_id =\nproject_domain_id =\n'
            + ''.join(
                f'{key} = {auth[key]}\n'
                for key in ('user_id', 'password', 'project_id')
            )
        )
        (found,) = self.doctor('--config-file', member)
        self.assertEqual('keystone', found['check'])
        self.assertIn('identity:get_project', found['remedy'])

        self.bench.policy.restore()
        (found,) = self.doctor('--config-file', member)
        self.assertIn(f'No project may use {self.secret}', found['problem'])
        with member.open('a') as file:
            file.write('[clr_scheduler]\ntenant = domain\n')
        _, found = self.doctor('--config-file', member)
        self.assertIn('tenant = domain', found['problem'])
