"""Tests of a scheduler on hosts that are only rows in the databases."""

import collections
import json

from nova import context
from nova import exception as nova_exception
from nova import objects
from nova.db.api import api as api_db
from nova.db.main import api as db
from nova.db.main import models
from nova.scheduler.client import report
import oslo_messaging
from placement import db_api as placement_db
from placement.db.sqlalchemy import models as placement_models
import sqlalchemy

from tests import fleet
from tests.functional import base
from tests.unit import nova_objects

PROJECTS = {
    'plain': {},
    'secret': {'label': {'level': 'secret'}},
    'gold': {'label': {'tier': 'gold'}},
    'internal': {'label': {'level': 'internal'}},
}
PCI_POOLS = json.dumps(
    objects.PciDevicePoolList(
        objects=[
            objects.PciDevicePool(
                vendor_id='10de',
                product_id='20b5',
                numa_node=0,
                tags={},
                count=4,
            )
        ]
    ).obj_to_primitive()
)


class FleetTestCase(base.TestCase):
    def write(self, hosts, numa=False, ages=None):
        """Replace all hosts, and return the instances on each."""
        instances = fleet.write(
            hosts,
            numa,
            [db.get_engine(context=each) for each in self.cells()],
            api_db.get_engine(),
            placement_db.get_placement_engine(),
            ages,
        )
        self.look_over_nodes()
        return instances

    def cells(self):
        """A context for each cell that can have hosts."""
        admin = context.get_admin_context()
        for cell in objects.CellMappingList.get_all(admin)[1:]:
            with context.target_cell(admin, cell) as targeted:
                yield targeted

    def nodes(self, statement):
        """Run a statement in every cell, and return any rows."""
        rows = []
        for each in self.cells():
            with db.get_engine(context=each).begin() as connection:
                result = connection.execute(statement)
                rows += result.all() if result.returns_rows else []
        return rows

    def change(self, names, **values):
        table = models.ComputeNode.__table__
        self.nodes(
            table.update().where(table.c.host.in_(names)).values(values)
        )

    def watch_placement(self):
        """Count the calls to Placement, and note what each query names."""
        self.calls, self.named = collections.Counter(), []

        def watch(method, send):
            def watched(client, url, *args, **kwargs):
                path, _, query = url.partition('?')
                self.calls[f'{method} {path.split("/")[1]}'] += 1
                if path == '/allocation_candidates':
                    # Nova's own parameters have their colons quoted.
                    names = query.partition('member_of=in:')[2]
                    self.named.append(names.split(',') if names else None)
                return send(client, url, *args, **kwargs)

            self.patch(report.SchedulerReportClient, method, watched)

        for method in 'get', 'put', 'post', 'delete':
            watch(method, getattr(report.SchedulerReportClient, method))

    def claims(self):
        """The instances that hold anything in Placement."""
        query = 'SELECT consumer_id FROM allocations'
        with placement_db.get_placement_engine().connect() as connection:
            return set(connection.exec_driver_sql(query).scalars())

    def select(self, scheduler, spec, instances=None):
        """Each instance's node, or None. The claims are given back."""
        admin = context.get_admin_context()
        instances = instances or [
            nova_objects.new_uuid() for _ in range(spec.num_instances)
        ]
        try:
            chosen = scheduler.select_destinations(
                admin,
                spec_obj=spec.obj_clone(),
                instance_uuids=instances,
                return_objects=True,
                return_alternates=True,
            )
        except oslo_messaging.ExpectedException as error:
            self.assertIs(nova_exception.NoValidHost, error.exc_info[0])
            return None
        self.claimed = self.claims().intersection(instances)
        self.release(instances)
        self.alternates = [len(each) - 1 for each in chosen]
        return [each[0].nodename for each in chosen]

    def release(self, instances):
        m = placement_models
        with placement_db.get_placement_engine().begin() as connection:
            for column in m.Allocation.consumer_id, m.Consumer.uuid:
                connection.execute(
                    sqlalchemy.delete(column.table).where(
                        column.in_(instances)
                    )
                )
