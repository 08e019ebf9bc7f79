"""Start and stop the embedded cloud."""

import datetime
import logging
import pathlib
import sysconfig
from typing import Any
from unittest import mock
import uuid
import warnings

import fixtures
from nova import context
from nova import objects
from nova import test as nova_test
from nova.network import model as network_model
from nova.tests import fixtures as nova_fixtures
from nova.tests.functional import fixtures as functional_fixtures
from oslo_config import cfg
from oslo_utils import timeutils

from clr_scheduler.nova_adapter.fast import launcher
from clr_scheduler.testing.embedded import client
from clr_scheduler.testing.embedded import databases
from clr_scheduler.testing.embedded import hypervisor

_API_PASTE = pathlib.Path(sysconfig.get_path('data'), 'etc/nova/api-paste.ini')
_OVERRIDES: dict[str | None, dict[str, object]] = {
    None: {
        'debug': False,
        # Nothing here sends heartbeats.
        'service_down_time': 10**6,
        'initial_cpu_allocation_ratio': 1.0,
        'reserved_host_memory_mb': 0,
    },
    'api': {'response_validation': 'ignore'},
    'notifications': {'notification_format': 'unversioned'},
    'oslo_messaging_notifications': {'driver': ['noop']},
    'quota': {'instances': -1, 'cores': -1, 'ram': -1},
    'wsgi': {'api_paste_config': str(_API_PASTE)},
}


class _NovaEnvironment(nova_test.TestCase):  # type: ignore[misc]
    """Databases, cells and a message bus, as this Nova sets them up."""

    def __init__(self, cells: int) -> None:
        super().__init__('setUp')
        self.NUMBER_OF_CELLS = cells


class EmbeddedCloud(fixtures.Fixture):
    """The API, conductor, scheduler, compute services and Placement.

    They run on SQLite and an in-memory bus, and open no socket. Keystone,
    Glance, Neutron and Cinder are Nova's stand-ins. Nova keeps its state in
    globals, so a process can hold one cloud at a time.
    """

    def __init__(
        self, nova_conf: str = '', cells: int = 1, fast: bool = False
    ) -> None:
        super().__init__()
        self._fast = fast
        self._nova_conf = nova_conf
        self._cells = cells
        self.computes: dict[str, Any] = {}
        self.scheduler: Any = None

    def _setUp(self) -> None:
        self.useFixture(databases.ConcurrentDatabases())
        self._nova = env = _NovaEnvironment(self._cells)
        self.addCleanup(env.doCleanups)
        env.setUp()
        # A test that fails then shows the services' log.
        for name, detail in env.stdlog.logger.getDetails().items():
            self.addDetail(name, detail)
        # The fixtures make errors of the warnings of a newer SQLAlchemy, and
        # spend most of their time on formatting debug lines.
        warnings.simplefilter('ignore')
        logging.getLogger().setLevel(logging.INFO)
        env.addCleanup(logging.getLogger().setLevel, logging.WARNING)
        # They also wake each idle thread 100 times a second, to stop sooner.
        self.useFixture(
            fixtures.MonkeyPatch(
                'futurist._thread.ThreadWorker.MAX_IDLE_FOR', 0.5
            )
        )
        cfg.CONF.clear_override(
            'build_failure_weight_multiplier', 'filter_scheduler'
        )
        for group, values in _OVERRIDES.items():
            env.flags(group=group, **values)

        self.policy = env.useFixture(nova_fixtures.RealPolicyFixture())
        env.useFixture(nova_fixtures.NeutronFixture(env))
        env.useFixture(nova_fixtures.GlanceFixture(env))
        env.useFixture(nova_fixtures.CinderFixture(env))
        env.useFixture(nova_fixtures.AllServicesCurrent())
        self.placement = env.useFixture(
            functional_fixtures.PlacementFixture()
        ).api
        # On every claim a compute service fetches each of its instances'
        # allocations, for a driver that might reshape them. Ours never does.
        env.stub_out(
            'nova.scheduler.client.report.SchedulerReportClient.'
            'get_allocations_for_provider_tree',
            lambda *_: {},
        )
        api = env.useFixture(nova_fixtures.OSAPIFixture('v2.1'))
        self.url, self.compute_app = api.base_url, api.app()
        env.flags(debug=False)
        self.admin = client.Client(self.url, 'admin', admin=True)
        env.start_service('conductor')
        self.restart_scheduler(self._nova_conf)

    @property
    def log(self) -> str:
        """What all the services have logged so far."""
        return str(self._nova.stdlog.logger.output)

    def tenant(self, project: str) -> client.Client:
        """Return a client for a project. Any name will do."""
        return client.Client(self.url, project)

    def establish(self, project: str, days: float = 365) -> None:
        """Record that a project had an instance, now deleted, so long ago."""
        admin = context.get_admin_context()
        cell = self._nova.cell_mappings['cell1']
        fields = {
            'project_id': project,
            'user_id': project,
            'created_at': timeutils.utcnow() - datetime.timedelta(days=days),
        }
        with context.target_cell(admin, cell) as in_cell:
            instance = objects.Instance(
                in_cell,
                uuid=str(uuid.uuid4()),
                vm_state='deleted',
                info_cache=objects.InstanceInfoCache(
                    network_info=network_model.NetworkInfo()
                ),
                flavor=objects.Flavor.get_by_name(admin, 'm1.tiny'),
                **fields,
            )
            instance.create()
            instance.destroy()
        objects.InstanceMapping(
            admin,
            instance_uuid=instance.uuid,
            cell_mapping=cell,
            queued_for_delete=True,
            **fields,
        ).create()

    def restart_scheduler(
        self, nova_conf: str, fast: bool | None = None
    ) -> None:
        """Start the scheduler afresh on the text of a nova.conf."""
        self._fast = self._fast if fast is None else fast
        if self.scheduler is not None:
            self.scheduler.stop()
            self.scheduler = None
        self.configure(nova_conf)
        self.scheduler = self._nova.start_service(
            'scheduler', manager=launcher.MANAGER if self._fast else None
        )

    def configure(self, nova_conf: str) -> None:
        """Load the text of a nova.conf into Nova's options."""
        folder = self.useFixture(fixtures.TempDir()).path
        path = pathlib.Path(folder, 'nova.conf')
        path.write_text(nova_conf)
        cfg.CONF(
            [],
            project='nova',
            default_config_files=[str(path)],
            default_config_dirs=[],
        )

    def add_host(
        self,
        name: str,
        machine: hypervisor.Machine,
        cell: int = 1,
        nodes: int = 1,
    ) -> None:
        """Start a compute service, with one node or several like Ironic's."""
        with mock.patch(
            'nova.virt.driver.load_compute_driver',
            lambda virtapi, _: hypervisor.Hypervisor(virtapi, machine, nodes),
        ):
            self.computes[name] = self._nova._start_compute(
                name, f'cell{cell}'
            )

    def report_usage(self) -> None:
        """Run the periodic task by which compute services report."""
        self._nova._run_periodics()
