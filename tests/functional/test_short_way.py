"""clr-nova-scheduler asks Placement about few hosts, and misses none."""

import contextlib
import dataclasses
import io
import itertools
import threading
import time
from unittest import mock

import fixtures
from keystoneauth1 import exceptions as http_exceptions
from nova.db.main import models
from nova.scheduler.client import report
from placement import db_api as placement_db

from clr_scheduler.common import exception
from clr_scheduler.nova_adapter import first_launches
from clr_scheduler.nova_adapter import residents as host_residents
from clr_scheduler.nova_adapter.fast import launcher
from clr_scheduler.nova_adapter.fast import node_aggregates
from clr_scheduler.nova_adapter.fast import records
from clr_scheduler.testing.embedded import hypervisor
from tests import fleet
from tests.functional import fleet_base
from tests.unit import nova_objects

ZONE = '00000000-0000-4000-8000-000000000002'


class ShortWayTest(fleet_base.FleetTestCase):
    FAST = True

    def start_fleet(self, hosts, **options):
        self.start(0, secret='the key of these tests', **options)
        self.manager = self.cloud.scheduler.manager
        self.write(
            hosts, ages=dict.fromkeys(['resident', 'project', 'a', 'b'], 100)
        )
        self.watch_placement()

    def aggregates(self):
        """Each provider's name, with one aggregate that it is in."""
        with placement_db.get_placement_engine().connect() as connection:
            return set(
                connection.exec_driver_sql(
                    'SELECT p.name, a.uuid FROM resource_providers p '
                    'JOIN resource_provider_aggregates ON '
                    'resource_provider_id = p.id '
                    'JOIN placement_aggregates a ON aggregate_id = a.id'
                ).all()
            )

    def set_aggregates(self, provider, aggregates):
        path = f'/resource_providers/{provider}/aggregates'
        body = self.placement('get', path) | {'aggregates': aggregates}
        self.placement('put', path, body)

    def start_mixed(self, *more):
        """Two hosts that hold many shards, and some others."""
        mixed = [
            fleet.Host(f'mixed{n}', others=list('abcdefghi')) for n in range(2)
        ]
        self.start(0)
        self.manager = self.cloud.scheduler.manager
        return self.write([*mixed, *more])

    def test_a_large_cloud_costs_one_small_query(self):
        hosts = [fleet.Host(f'host{n}') for n in range(600)]
        self.start_fleet(
            [
                dataclasses.replace(
                    h, aggregates=(node_aggregates.aggregate_of(h.uuid),)
                )
                for h in hosts
            ]
        )
        self.assertTrue(self.select(self.manager, fleet.request()))
        self.assertEqual([2], self.alternates)
        (named,) = self.named
        self.assertLess(len(named), 40)
        self.assertEqual(0, self.calls['get allocations'])

        self.calls.clear()
        self.assertTrue(self.select(self.manager, fleet.request(50)))
        self.assertEqual([2] * 50, self.alternates)
        self.assertEqual(50, len(self.claimed))
        self.assertEqual(
            (1, 0),
            (self.calls['post allocations'], self.calls['put allocations']),
        )
        self.assertNotIn(None, self.named)

    def test_a_query_that_names_most_hosts_names_all(self):
        hosts = [fleet.Host(f'host{n}') for n in range(40)]
        for host in hosts:
            host.aggregates = (node_aggregates.aggregate_of(host.uuid),)
        self.start_fleet(hosts)
        self.assertTrue(self.select(self.manager, fleet.request()))
        self.assertEqual([40], list(map(len, self.named)))

    def test_the_aggregates_come_go_and_come_back(self):
        hosts = [
            fleet.Host(f'host{n}', aggregates=(ZONE,), pooled=True)
            for n in range(3)
        ]
        self.start_fleet(hosts)
        theirs = {
            (name, each)
            for name in ('host0', 'host1', 'host2', 'pool')
            for each in (ZONE, fleet.POOL)
        }
        ours = {
            (name, node_aggregates.aggregate_of(provider))
            for name, provider in self.providers().items()
        }
        self.assertEqual(theirs | ours, self.aggregates())
        # The pool is named too, or no host would have a disk.
        self.assertTrue(self.select(self.manager, fleet.request()))
        self.assertEqual([4], list(map(len, self.named)))

        with contextlib.redirect_stdout(io.StringIO()) as output:
            self.assertIsNone(launcher.remove_aggregates())
        self.assertIn('of 4 providers', output.getvalue())
        self.assertEqual(theirs, self.aggregates())
        self.assertTrue(self.select(self.manager, fleet.request()))

        self.patch(node_aggregates, 'CHECK_SECONDS', 0)
        self.look_over_nodes()
        self.assertEqual(theirs | ours, self.aggregates())

    def test_a_lost_aggregate_causes_no_spill(self):
        self.start_mixed(last := fleet.Host('empty', pooled=True))
        self.set_aggregates(self.providers()['pool'], [fleet.POOL])
        self.assertEqual(['empty'], self.select(self.manager, fleet.request()))
        self.look_over_nodes()
        self.set_aggregates(last.uuid, [fleet.POOL])
        self.assertEqual(['empty'], self.select(self.manager, fleet.request()))
        self.assertIn('lacks its own aggregate', self.cloud.log)
        self.look_over_nodes()
        self.assertIn(
            ('empty', node_aggregates.aggregate_of(last.uuid)),
            self.aggregates(),
        )

    def test_an_error_in_mid_search_causes_no_spill(self):
        empty = [fleet.Host(f'empty{n}', down=n > 0) for n in range(24)]
        residents = self.start_mixed(*empty)
        self.patch(node_aggregates, 'MOST_IN_QUERY', 10)
        # Its member's host is looked at first, and so is one that is down.
        group = nova_objects.group(
            'soft-affinity', residents['mixed0'][:1], ['mixed0']
        )
        spec = fleet.request(instance_group=group)
        self.change(['empty0'], pci_stats=fleet_base.PCI_POOLS)
        self.assertEqual(['empty0'], self.select(self.manager, spec))

        def only_once(function, then):
            return mock.Mock(
                wraps=function,
                side_effect=itertools.chain(
                    [mock.DEFAULT], itertools.repeat(then)
                ),
            )

        client = report.report_client_singleton()
        for owner, name, failure in (
            (client, 'get_allocation_candidates', (None, None, None)),
            (
                client,
                'get_allocation_candidates',
                http_exceptions.ConnectTimeout,
            ),
            (records, '_load', TimeoutError),
            (
                first_launches.FirstLaunches,
                'get',
                exception.Unavailable('down'),
            ),
        ):
            failing = only_once(getattr(owner, name), failure)
            if owner is first_launches.FirstLaunches:
                failing = only_once(lambda *_, **__: {}, failure)
            with mock.patch.object(owner, name, failing):
                self.assertIsNone(self.select(self.manager, spec), failure)

    def test_a_new_host_is_used_before_it_has_its_aggregate(self):
        self.start_fleet([fleet.Host('full', fleet.SLOTS)])
        self.cloud.add_host('new', hypervisor.Machine())
        request = fleet.request(size=(1, 512, 1))
        self.assertEqual(['new'], self.select(self.manager, request))
        self.assertIsNone(self.named[-1])

    def test_a_report_moves_a_host_in_the_order_at_once(self):
        hosts = [
            fleet.Host(f'host{n}', 1, others=['a', 'b']) for n in range(200)
        ]
        hosts = [
            dataclasses.replace(
                h, aggregates=(node_aggregates.aggregate_of(h.uuid),)
            )
            for h in hosts
        ]
        self.start_fleet(hosts)
        self.patch(node_aggregates, 'MOST_IN_QUERY', 30)
        residents = self.nodes(
            models.Instance.__table__.select().filter_by(host='host41')
        )
        self.release([each.uuid for each in residents])
        self.change(['host41'], stats='{}', vcpus_used=0, memory_mb_used=0)
        self.assertEqual(
            ['host41'], self.select(self.manager, fleet.request())
        )
        self.assertNotIn(None, self.named)

    def test_a_query_that_is_too_long_goes_the_long_way(self):
        self.start_fleet([fleet.Host(f'host{n}') for n in range(3)])
        self.patch(node_aggregates, 'member_of', lambda _: 'member_of=in:?')
        self.assertTrue(self.select(self.manager, fleet.request()))
        self.assertEqual([['?'], None], self.named)

    def test_a_refused_request_leaves_no_thread_behind(self):
        self.start_fleet([fleet.Host('host0')])
        client, threads = report.report_client_singleton(), []

        def slow(*_):
            threads.append(threading.current_thread())
            time.sleep(0.3)

        self.patch(client, 'get_allocation_candidates', slow)
        down = mock.Mock(side_effect=exception.Unavailable('down'))
        self.patch(host_residents, 'in_flight', down)
        self.assertIsNone(self.select(self.manager, fleet.request()))
        self.assertEqual([False], [each.is_alive() for each in threads])

    def test_placement_that_turns_down_aggregates_costs_only_speed(self):
        self.start(0)
        self.manager = self.cloud.scheduler.manager
        with fixtures.MockPatchObject(
            report.SchedulerReportClient,
            'put',
            lambda client, url, *_, **__: client._client.put(
                url, json={'not': 'valid'}
            ),
        ):
            self.write([fleet.Host('host0')])
        self.assertIn('Could not look over', self.cloud.log)
        self.assertEqual(['host0'], self.select(self.manager, fleet.request()))
