"""Labels through the compute API, on every path to the scheduler."""

import fixtures
from nova import context
from nova import exception as nova_exception
from nova.db.api import api as api_db

from clr_scheduler.testing.embedded import client
from tests.functional import base
from tests.unit import nova_objects

POLICY = {
    'projects': {
        'tenant': {'clearance': {'level': 'secret', 'compartments': ['hr']}},
        'agency': {'label': {'level': 'secret'}},
        'premium': {'label': {'tier': 'gold'}},
    }
}
SECRET = {'clr:level': 'secret'}


class LabelTestCase(base.TestCase):
    """Hosts 0 and 1 are public. The others are secret."""

    def setUp(self):
        super().setUp()
        self.start(5, policy=POLICY, slots=4, open_hosts=2)
        self.public, self.secret = (
            ['host0', 'host1'],
            ['host2', 'host3', 'host4'],
        )
        self.aggregate = self.admin.create_aggregate(
            'secret', self.secret, SECRET
        )
        self.admin.create_flavor('secret', 1, 512, 1, SECRET)

    def assertOn(self, hosts, server):
        self.assertIn(self.node_of(server), hosts)

    def assertRefused(self, words):
        self.wait_for(lambda: any(words in line for line in self.refusals()))


class LaunchTest(LabelTestCase):
    def test_project_flavor_and_hint_each_label_a_batch(self):
        self.assertLessEqual(set(self.launch(count=2)), set(self.public))
        for kwargs in (
            {
                'tenant': self.cloud.tenant('agency'),
                'hints': {'clr:level': 'public'},
            },
            {'flavor': 'secret'},
            {'hints': {'CLR:Level': 'Secret'}},
        ):
            self.assertLessEqual(
                set(self.launch(count=2, **kwargs)), set(self.secret)
            )

    def test_a_full_class_spills_into_no_other(self):
        self.assertNoValidHost(count=9)
        self.assertNoValidHost('secret', count=13)

    def test_spoofing_is_refused_and_tells_the_tenant_nothing(self):
        stranger = self.cloud.tenant('stranger')
        faults = set()
        for kwargs in (
            {'flavor': 'secret'},
            {'hints': SECRET},
            {'hints': {'clr:compartments': 'hr'}},
            {'hints': {'clr:tier': 'gold'}},
            {'hints': {'clr:level': 3}},
        ):
            fault = self.assertNoValidHost(tenant=stranger, **kwargs)['fault']
            faults.add((fault['message'], fault.get('details')))
        self.assertEqual(5, len(self.refusals()))
        self.assertEqual(
            {
                (
                    'No valid host was found. '
                    'There are not enough hosts available.',
                    None,
                )
            },
            faults,
        )

    def test_a_forged_rebuild_hint_sheds_no_label(self):
        self.forge_rebuild_hint()
        self.assertNoValidHost('secret', tenant=self.cloud.tenant('stranger'))
        self.tenant.launch('secret', 3)
        self.assertEqual(3, len(self.decisions()))
        for line in self.decisions():
            self.assertRegex(line, 'host=host[234]')

    def test_a_tier_uses_its_hosts_and_then_untiered_ones(self):
        self.admin.create_aggregate('gold', ['host1'], {'clr:tiers': 'gold'})
        self.assertEqual(['host0'] * 2, self.launch(count=2))
        premium = self.cloud.tenant('premium')
        self.assertEqual(['host1'] * 3, self.launch(count=3, tenant=premium))
        self.assertEqual(
            ['host0', 'host1'], self.launch(count=2, tenant=premium)
        )

    def test_a_list_too_long_for_one_value_spans_aggregates(self):
        names = [f'compartment-{n:02}' for n in range(30)]
        for part in 0, 1:
            self.admin.create_aggregate(
                f'part{part}',
                ['host1'],
                {'CLR:Compartments': ','.join(names[part::2])},
            )
        self.policy.replace(
            {'projects': {'tenant': {'label': {'compartments': names}}}}
        )
        self.assertEqual(['host1'], self.launch())

    def test_a_host_name_in_another_case_cannot_half_label_a_host(self):
        self.assertRaises(
            client.ApiError,
            self.admin.create_aggregate,
            'x',
            ['HOST0'],
            SECRET,
        )
        self.add_host('MixedCase')
        self.admin.create_aggregate(
            'hr', ['MixedCase'], {'clr:compartments': 'hr'}
        )
        self.assertEqual(
            ['MixedCase'], self.launch(hints={'clr:compartments': 'HR'})
        )

    def test_a_named_host_is_checked_but_a_forced_one_is_not(self):
        self.assertNoValidHost(tenant=self.admin, host='host2')
        if self.FAST:
            # test_fast_scheduler shows that it checks forced hosts too.
            return
        forced = self.launch(tenant=self.admin, availability_zone='nova:host2')
        self.assertEqual(['host2'], forced)

    def test_edits_take_effect_and_a_broken_one_does_not(self):
        stranger = self.cloud.tenant('stranger')
        self.policy.replace(
            {'projects': {'stranger': {'label': {'level': 'secret'}}}}
        )
        self.assertIn(self.launch(tenant=stranger)[0], self.secret)
        self.policy.replace('projects:\n  stranger: {label: {level: secert}}')
        self.assertIn(self.launch(tenant=stranger)[0], self.secret)
        self.assertIn("at line 2, 'secert' is not a level", self.cloud.log)

    def test_a_worker_that_missed_every_update_knows_the_labels(self):
        # That is the state of a worker that was forked again.
        hosts = self.cloud.scheduler.manager.host_manager
        hosts.aggs_by_id.clear()
        hosts.host_aggregates_map.clear()
        self.assertNoValidHost(count=9)
        self.assertIn(self.launch('secret')[0], self.secret)
        # Task filters rest on aggregates too.
        self.patch(hosts, 'update_aggregates', lambda _: None)
        self.admin.create_aggregate('closed', ['host0'], {'why': 'repair'})
        rule = {'name': 'a', 'aggregate': 'closed', 'expression': 'false'}
        self.policy.replace({'task_filters': [rule]})
        self.assertEqual(['host1'] * 4, self.launch(count=4))

    def test_nothing_is_placed_if_the_aggregates_cannot_be_read(self):
        with api_db.get_engine().begin() as connection:
            connection.exec_driver_sql(
                'ALTER TABLE aggregate_metadata RENAME TO elsewhere'
            )
        scheduler = self.cloud.scheduler.manager.host_manager
        hosts = list(
            scheduler.get_host_states_by_uuids(
                context.get_admin_context(), None, None
            )
        )
        self.assertEqual(
            [], scheduler.get_filtered_hosts(hosts, nova_objects.spec())
        )
        self.assertRefused('the aggregates could not be read')

    def test_the_api_rejects_a_malformed_extra_spec(self):
        def put(key, value):
            body = {'extra_specs': {key: value}}
            self.admin.call('POST', 'flavors/small/os-extra_specs', body)

        for key, value, words in (
            ('clr:level', 'sceret', 'Use one of public, internal'),
            ('clr:level', 3, 'is not a level'),
            ('clr:compartments', 'a;b', 'put commas between'),
            ('clr:tier', 'gold', 'is not a key'),
            ('CLR:Level', 'sceret', 'is not a level'),
        ):
            error = self.assertRaises(client.ApiError, put, key, value)
            self.assertIn('"code": 400', str(error))
            self.assertIn(words, str(error))
        put('clr:compartments', 'HR, research')
        # An API host need not have the policy. It then checks the form alone.
        self.policy.path.unlink()
        put('clr:level', 'cosmic')
        self.assertRaises(client.ApiError, put, 'clr:level', 'a,b')


class MoveTest(LabelTestCase):
    def setUp(self):
        super().setUp()
        # Running hosts come first, so these would win if labels did not count.
        for host in self.public:
            self.launch_on(host)

    def move_in_every_way(self, server):
        for move in self.migrate, self.live_migrate, self.evacuate:
            source = self.node_of(server)
            move(server)
            self.assertOn(set(self.secret) - {source}, server)
        self.shelve(server)
        self.unshelve(server)
        self.assertOn(self.secret, server)

    def test_a_hints_label_survives_every_move(self):
        self.move_in_every_way(*self.tenant.launch('small', hints=SECRET))

    def test_the_owners_label_survives_every_move_by_an_administrator(self):
        self.tenant = self.cloud.tenant('agency')
        self.move_in_every_way(*self.tenant.launch('small'))

    def test_above_its_clearance_only_an_administrator_moves_it(self):
        self.admin.create_flavor('secret-large', 2, 512, 1, SECRET)
        (server,) = self.tenant.launch('secret')
        self.policy.replace({'projects': {}})
        for move in self.migrate, self.live_migrate, self.evacuate:
            source = self.node_of(server)
            self.assertNotEqual('ERROR', move(server)['status'])
            self.assertOn(set(self.secret) - {source}, server)
        self.assertEqual([], self.refusals())

        self.assertNotEqual(
            'VERIFY_RESIZE', self.resize(server, 'secret-large')['status']
        )
        self.shelve(server)
        self.assertEqual('SHELVED_OFFLOADED', self.unshelve(server)['status'])
        self.assertEqual(2, len(self.refusals()))
        for line in self.refusals():
            self.assertIn("above the project's clearance", line)

    def test_above_its_clearance_it_is_not_rebuilt(self):
        (server,) = self.tenant.launch('secret')
        self.policy.replace({'projects': {}})
        self.assertEqual('ERROR', self.rebuild(server)['status'])
        self.assertRefused("above the project's clearance")

    def test_a_move_to_a_wrong_host_is_refused(self):
        (server,) = self.tenant.launch('secret')
        self.migrate(server, host='host0')
        self.live_migrate(server, host='host1')
        self.assertEqual(2, len(self.refusals()))
        self.assertOn(self.secret, server)

    def test_a_resize_cannot_lower_the_label(self):
        (server,) = self.tenant.launch('secret')
        self.assertEqual('ACTIVE', self.resize(server, 'large')['status'])
        self.assertRefused(
            'resize would lower the label from secret to public'
        )
        self.migrate(server)
        self.assertOn(self.secret, server)

    def test_a_resize_may_drop_what_the_hint_still_gives(self):
        (server,) = self.tenant.launch('secret', hints=SECRET)
        self.assertEqual(
            'VERIFY_RESIZE', self.resize(server, 'large')['status']
        )
        self.assertOn(self.secret, server)

    def test_after_a_revert_the_flavor_in_use_decides(self):
        (server,) = self.tenant.launch('small')
        self.resize(server, 'secret')
        self.assertOn(self.secret, server)
        self.tenant.act(server, 'revertResize')
        self.moved(server)
        self.assertOn(self.public, server)
        for move in self.live_migrate, self.migrate:
            source = self.node_of(server)
            move(server)
            self.assertOn(set(self.public) - {source}, server)

    def test_after_a_resize_that_failed_late_the_flavor_in_use_decides(self):
        (server,) = self.tenant.launch('small')
        source = self.node_of(server)
        with fixtures.MockPatchObject(
            self.cloud.computes[source].driver,
            'migrate_disk_and_power_off',
            side_effect=nova_exception.InstanceFaultRollback(
                nova_exception.ResizeError(reason='no')
            ),
        ):
            self.assertEqual('ACTIVE', self.resize(server, 'secret')['status'])
        self.live_migrate(server)
        self.assertOn(set(self.public) - {source}, server)

    def test_a_rebuild_is_checked_against_the_current_host(self):
        kept, stranded = self.tenant.launch('secret', 2)
        self.assertEqual(base.OTHER_IMAGE, self.rebuild(kept)['image']['id'])
        self.assertEqual([], self.refusals())
        body = {'set_metadata': {'metadata': {'clr:level': 'public'}}}
        self.admin.call('POST', f'{self.aggregate}/action', body)
        self.assertEqual('ERROR', self.rebuild(stranded)['status'])
        self.assertRefused('host level is lower')
