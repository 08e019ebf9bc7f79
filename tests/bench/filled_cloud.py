"""Serve a snapshot's state from the embedded cloud, by inserting its rows.

It is one worker of the API: it answers one call at a time on the socket that
is its input, and adds each call's path to a log. No compute service runs, so
nothing can be launched or moved.
"""

# This chooses eventlet or threads, so it comes first.
from clr_scheduler.testing.embedded import served  # isort: skip

import collections
import datetime
import json
import logging
import pathlib
import socket
import sys
import uuid
from wsgiref import simple_server

from nova import context
from nova import objects
from nova.db.api import api as api_db
from nova.db.api import models as api_models
from nova.db.main import api as main_db
from nova.db.main import models
from placement import db_api as placement_db
from placement.db.sqlalchemy import models as placement_models

from clr_scheduler.cloud import snapshot
from clr_scheduler.testing.embedded import client
from clr_scheduler.testing.embedded import cloud as embedded_cloud

#: In the order of their IDs in Placement.
CLASSES = 'VCPU', 'MEMORY_MB', 'DISK_GB'


class Front(served.Front):
    """Also lists projects and images, and logs the calls."""

    services = served.Front.services | {
        'identity': '/identity/v3',
        'image': '/image/v2',
    }

    def __init__(self, embedded, cloud, calls):
        super().__init__(embedded)
        projects = [{'id': k, 'name': v} for k, v in cloud.projects.items()]
        self._calls = calls
        self._answers = {
            '/identity/v3': _version('v3.14'),
            '/image/v2': _version('v2.16'),
            '/identity/v3/projects': {'projects': projects},
            '/image/v2/images': {'images': [{'id': client.IMAGE, 'name': ''}]},
        }

    def __call__(self, environ, start):
        path = environ['PATH_INFO'].rstrip('/')
        print(path, file=self._calls)
        if path not in self._answers:
            return super().__call__(environ, start)
        start('200 OK', [('Content-Type', 'application/json')])
        return [json.dumps(self._answers[path]).encode()]


def _version(name):
    links = [{'rel': 'self', 'href': ''}]
    return {'version': {'id': name, 'status': 'CURRENT', 'links': links}}


def fill(embedded, cloud):
    admin = context.get_admin_context()
    (cell,) = (
        each
        for each in objects.CellMappingList.get_all(admin)
        if each.name == 'cell1'
    )
    for each in cloud.flavors:
        embedded.admin.create_flavor(
            each.name, *map(each.resources.get, CLASSES)
        )
    flavors = {
        each.name: objects.Flavor.get_by_name(admin, each.name)
        for each in cloud.flavors
    }
    with context.target_cell(admin, cell) as in_cell:
        engine = main_db.get_context_manager(in_cell).writer.get_engine()
    _insert(engine, _nodes(cloud), _instances(cloud, flavors))
    _insert(api_db.get_engine(), _api_rows(cloud, cell.id, flavors))
    _insert(placement_db.get_placement_engine(), _placement_rows(cloud))


def _insert(engine, *sources):
    """Insert pairs of a model and a row."""
    tables = collections.defaultdict(list)
    for source in sources:
        for model, row in source:
            tables[model].append(row)
    with engine.begin() as connection:
        for model, rows in tables.items():
            connection.execute(model.__table__.insert(), rows)


def _nodes(cloud):
    for number, node in enumerate(cloud.nodes, 1000):
        yield (
            models.Service,
            {
                'id': number,
                'uuid': str(uuid.uuid4()),
                'host': node.host,
                'binary': 'nova-compute',
                'topic': 'compute',
                'report_count': 1,
                'version': objects.service.SERVICE_VERSION,
            },
        )
        sizes = dict(
            zip(
                ('vcpus', 'memory_mb', 'local_gb'),
                node.resources.values(),
                strict=True,
            )
        )
        yield (
            models.ComputeNode,
            dict(
                uuid=node.uuid,
                host=node.host,
                service_id=number,
                hypervisor_hostname=node.name,
                hypervisor_type='QEMU',
                hypervisor_version=8000000,
                host_ip='127.0.0.1',
                cpu_info='{"arch": "x86_64"}',
                **{name: each.total for name, each in sizes.items()},
                **{f'{name}_used': each.used for name, each in sizes.items()},
                **{
                    f'{name}_allocation_ratio': 1
                    for name in ('cpu', 'ram', 'disk')
                },
            ),
        )


def _instances(cloud, flavors):
    copies = {
        name: json.dumps(
            {'cur': each.obj_to_primitive(), 'old': None, 'new': None}
        )
        for name, each in flavors.items()
    }
    for number, server in enumerate(cloud.servers, 1):
        created = datetime.datetime.fromisoformat(server.created[:-1])
        owner = {'project_id': server.project, 'user_id': 'user'}
        key = {'instance_uuid': server.id}
        yield (
            models.Instance,
            dict(
                uuid=server.id,
                display_name=server.name,
                hostname=server.name,
                host=server.host,
                node=server.node,
                image_ref=client.IMAGE,
                vm_state='active',
                power_state=1,
                availability_zone='nova',
                created_at=created,
                updated_at=created,
                launched_at=created,
                **owner,
            ),
        )
        yield (
            models.InstanceExtra,
            key | {'flavor': copies[server.shape.flavor]},
        )
        yield models.InstanceInfoCache, key | {'network_info': '[]'}
        yield (
            models.InstanceAction,
            dict(
                id=number,
                action='create',
                request_id=f'req-{server.id}',
                start_time=created,
                **key,
                **owner,
            ),
        )
        yield (
            models.InstanceActionEvent,
            {
                'action_id': number,
                'event': 'compute__do_build_and_run_instance',
                'start_time': created,
                'result': 'Success',
                'host': server.host,
            },
        )


def _api_rows(cloud, cell_id, flavors):
    m = api_models
    for node in cloud.nodes:
        yield m.HostMapping, {'host': node.host, 'cell_id': cell_id}
    for each in cloud.aggregates:
        key = {'aggregate_id': 1000 + each.id}
        yield (
            m.Aggregate,
            {
                'id': 1000 + each.id,
                'name': each.name,
                'uuid': str(uuid.uuid4()),
            },
        )
        for host in each.hosts:
            yield m.AggregateHost, key | {'host': host}
        for name, value in each.metadata.items():
            yield m.AggregateMetadata, key | {'key': name, 'value': value}
    specs = {name: _request_spec(each) for name, each in flavors.items()}
    for server in cloud.servers:
        key = {'instance_uuid': server.id}
        yield (
            m.InstanceMapping,
            dict(
                cell_id=cell_id,
                project_id=server.project,
                user_id='user',
                **key,
            ),
        )
        spec = specs[server.shape.flavor].replace(_BLANK, server.id)
        yield m.RequestSpec, key | {'spec': spec}


_BLANK = str(uuid.UUID(int=0))


def _request_spec(flavor):
    spec = objects.RequestSpec(
        instance_uuid=_BLANK,
        flavor=flavor,
        image=objects.ImageMeta.from_dict({'id': client.IMAGE}),
        availability_zone=None,
        instance_group=None,
        scheduler_hints={},
    )
    return json.dumps(spec.obj_to_primitive())


def _placement_rows(cloud):
    m = placement_models
    yield m.Project, {'id': 1, 'external_id': 'project'}
    yield m.User, {'id': 1, 'external_id': 'user'}
    ids = {node.host: n for n, node in enumerate(cloud.nodes, 1)}
    for node in cloud.nodes:
        n = ids[node.host]
        yield (
            m.ResourceProvider,
            {
                'id': n,
                'root_provider_id': n,
                'uuid': node.uuid,
                'name': node.name,
                'generation': 0,
            },
        )
        for name, each in node.resources.items():
            yield (
                m.Inventory,
                {
                    'resource_provider_id': n,
                    'resource_class_id': CLASSES.index(name),
                    'total': each.total,
                    'reserved': each.reserved,
                    'min_unit': each.min_unit,
                    'max_unit': each.max_unit,
                    'step_size': each.step_size,
                    'allocation_ratio': each.allocation_ratio,
                },
            )
    for server in cloud.servers:
        yield m.Consumer, {'uuid': server.id, 'project_id': 1, 'user_id': 1}
        for name, used in server.resources.items():
            yield (
                m.Allocation,
                {
                    'resource_provider_id': ids[server.host],
                    'consumer_id': server.id,
                    'resource_class_id': CLASSES.index(name),
                    'used': used,
                },
            )


def main():
    saved, log = map(pathlib.Path, sys.argv[1:])
    pipe, sys.stdout = sys.stdout, sys.stderr
    cloud = snapshot.load(saved)
    with embedded_cloud.EmbeddedCloud() as embedded, log.open('a', 1) as calls:
        logging.disable()
        fill(embedded, cloud)
        front = Front(embedded, cloud, calls)
        server = simple_server.make_server('127.0.0.1', 0, front)
        server.socket = socket.socket(fileno=0)
        print('ready', file=pipe, flush=True)
        server.serve_forever()


if __name__ == '__main__':
    main()
