"""Make what a scenario needs in a cloud, and remove all of it afterwards."""

from collections.abc import Callable
from collections.abc import Mapping
import contextlib
import functools
import io
import secrets
from typing import Any

import openstack
from openstack import exceptions as sdk_exceptions
import pycdlib

from clr_scheduler.common import commands
from clr_scheduler.common import polling
from clr_scheduler.testing.harness import fleet
from clr_scheduler.testing.harness import hooks

SMALL_MB = 64
_TIMEOUT_SECONDS = 300


def wait(what: str, done: Callable[[], object]) -> None:
    """Wait until ``done()``. Raises Failure if that takes too long."""
    if not any(done() for _ in polling.polls(_TIMEOUT_SECONDS)):
        raise hooks.Failure(f'gave up waiting for {what}')


class Workbench:
    """Makes a scenario's objects, with names that start with clr-harness."""

    def __init__(
        self, admin: Any, target: hooks.Target, undo: contextlib.ExitStack
    ) -> None:
        self.admin, self.target, self.undo = admin, target, undo
        self.name = f'clr-harness-{secrets.token_hex(4)}'
        self._projects: list[str] = []
        self._made = 0

    # Things

    def tenant(self, role: str = 'member', parent: Any = None) -> Any:
        """Make a project and a user, and return that user's connection.

        ``parent`` is another such connection.
        """
        identity = self.admin.identity
        name, password = self._new_name(), secrets.token_hex(16)
        project = self._make(
            identity.create_project,
            identity.delete_project,
            name=name,
            **({'parent_id': parent.current_project_id} if parent else {}),
        )
        user = self._make(
            identity.create_user,
            identity.delete_user,
            name=name,
            password=password,
        )
        identity.assign_project_role_to_user(
            project, user, identity.find_role(role)
        )
        self.undo.callback(self._empty, project.id)
        self.admin.set_compute_quotas(
            project.id, instances=-1, cores=-1, ram=-1
        )
        self._projects.append(project.id)
        return openstack.connection.Connection(
            auth={
                'auth_url': self.admin.config.get_auth_args()['auth_url'],
                'user_id': user.id,
                'password': password,
                'project_id': project.id,
            },
            auth_type='v3password',
            **{
                key: value
                for key, value in self.admin.config.config.items()
                if key
                in (
                    'region_name',
                    'interface',
                    'cacert',
                    'insecure',
                    'verify',
                    'cert',
                    'key',
                )
            },
        )

    def flavor(
        self, memory_mb: int = SMALL_MB, specs: Mapping[str, str] | None = None
    ) -> str:
        """Make a private flavor for the projects that it has made so far."""
        compute = self.admin.compute
        flavor = self._make(
            compute.create_flavor,
            compute.delete_flavor,
            name=self._new_name(),
            vcpus=1,
            ram=memory_mb,
            disk=1,
            is_public=False,
        )
        if specs:
            compute.create_flavor_extra_specs(flavor, dict(specs))
        for project in self._projects:
            compute.flavor_add_tenant_access(flavor, project)
        return str(flavor.id)

    @functools.cached_property
    def image(self) -> str:
        """An empty CD. A guest with no writable disk can always migrate."""
        iso, content = pycdlib.PyCdlib(), io.BytesIO()
        iso.new()
        iso.write_fp(content)
        image = self._make(
            self.admin.image.create_image,
            self.admin.image.delete_image,
            name=self._new_name(),
            disk_format='iso',
            container_format='bare',
            # Any project can boot it by ID, but none sees it listed.
            visibility='community',
            allow_duplicates=True,
        )
        image.upload(self.admin.image, data=content.getvalue())
        return str(image.id)

    @functools.cached_property
    def policy(self) -> hooks.PolicyEditor:
        """An editor of the scheduler's policy, whose edits are undone."""
        if self.target.policy_file is None:
            raise hooks.Skip('needs --policy-file')
        editor = hooks.PolicyEditor(self.target.policy_file)
        self.undo.callback(editor.restore)
        return editor

    def label(self, most: int, metadata: Mapping[str, str]) -> set[str]:
        """Label hosts that hold no one else's instances, and return them.

        If the cloud has several hosts, at least one stays unlabelled.
        """
        nodes = fleet.unlabelled(self.admin)
        allowed = [
            n for n in nodes if n.host in (self.target.hosts or [n.host])
        ]
        spare = [node.host for node in allowed if not node.running]
        if not spare:
            raise hooks.Skip(
                "refusing to relabel hosts that hold other people's instances"
            )
        # The last ones, which placement alone would not choose.
        hosts = set(spare[-max(1, min(most, len(nodes) - 1)) :])

        compute = self.admin.compute
        aggregate = self._make(
            compute.create_aggregate, self._unlabel, name=self._new_name()
        )
        compute.set_aggregate_metadata(aggregate, dict(metadata))
        for host in hosts:
            with commands.uninterrupted():
                compute.add_host_to_aggregate(aggregate, host)
        # The guests must go before the label does.
        self.undo.callback(self.delete_servers)
        if any(
            n.running and n.host in hosts for n in fleet.working(self.admin)
        ):
            raise hooks.Skip("someone else's instance has just landed there")
        return hosts

    def _unlabel(self, aggregate: Any) -> None:
        compute = self.admin.compute
        for host in compute.get_aggregate(aggregate.id).hosts:
            compute.remove_host_from_aggregate(aggregate, host)
        compute.delete_aggregate(aggregate)

    def _make(
        self,
        create: Callable[..., Any],
        delete: Callable[[Any], None],
        **fields: object,
    ) -> Any:
        with commands.uninterrupted():
            made = create(**fields)
            self.undo.callback(delete, made)
        return made

    # Servers

    def request(
        self,
        tenant: Any,
        flavor: str,
        hints: Mapping[str, str] | None = None,
        **fields: str,
    ) -> str:
        """Ask for a server, and return its ID without waiting."""
        server = tenant.compute.create_server(
            name=self._new_name(),
            flavor_id=flavor,
            image_id=self.image,
            networks='none',
            **fields,
            **({'scheduler_hints': dict(hints)} if hints else {}),
        )
        return str(server.id)

    def settled(self, server_id: str) -> Any:
        """Wait until no task is at work on a server, and return it."""
        server: Any = None

        def idle() -> bool:
            nonlocal server
            server = self.admin.compute.get_server(server_id)
            return server.status != 'BUILD' and not server.task_state

        wait(f'server {server_id}', idle)
        return server

    def launch(
        self,
        tenant: Any,
        flavor: str,
        hints: Mapping[str, str] | None = None,
        **fields: str,
    ) -> Any:
        """Launch a server, and return it once it runs or has failed."""
        return self.settled(self.request(tenant, flavor, hints, **fields))

    def confirmed(self, server_id: str) -> Any:
        """Confirm a server's resize if it has one, and return the server."""
        if self.settled(server_id).status == 'VERIFY_RESIZE':
            self.admin.compute.confirm_server_resize(server_id)
            wait(
                f'the resize of {server_id}',
                lambda: self.settled(server_id).status == 'ACTIVE',
            )
        return self.settled(server_id)

    def evacuate(self, server: Any) -> Any:
        """Kill a server's compute service, evacuate it, and return it."""
        control = self.target.need_control()
        admin, source = self.admin.compute, server.compute_host
        (service,) = admin.services(host=source, binary='nova-compute')

        def recover() -> None:
            try:
                control('start-compute', source)
            finally:
                # Nova refuses until the service has cleaned up after the move.
                wait(
                    f'{source} to come back. It is still forced down',
                    lambda: (
                        admin.put(
                            f'/os-services/{service.id}',
                            json={'forced_down': False},
                            microversion='2.53',
                        ).ok
                    ),
                )

        with commands.uninterrupted():
            try:
                control('kill-compute', source)
                admin.update_service_forced_down(service, forced=True)
                admin.evacuate_server(server)
                server = self.settled(server.id)
            finally:
                recover()
        if server.status == 'SHUTOFF':
            admin.start_server(server)
        return self.settled(server.id)

    def check_guests(self) -> None:
        """Ask each hypervisor whether it runs just what Nova says."""
        if self.target.control is None:
            return
        servers = [s for p in self._projects for s in self._servers(p)]
        for host in {node.host for node in fleet.working(self.admin)}:
            running = set(self.target.control('guests', host).split())
            for server in servers:
                expected = (
                    server.status == 'ACTIVE' and server.compute_host == host
                )
                if (server.id in running) != expected:
                    raise hooks.Failure(
                        f'Nova has {server.id} {server.status} on '
                        f'{server.compute_host}, but {host} disagrees'
                    )

    def _servers(self, project: str) -> list[Any]:
        listed = self.admin.compute.servers(
            all_projects=True, project_id=project
        )
        # What is listed here gets deleted, so don't rely on the filter alone.
        return [server for server in listed if server.project_id == project]

    def delete_servers(self, tenant: Any = None) -> None:
        """Delete one tenant's servers, or those of all that it has made."""
        projects = [tenant.current_project_id] if tenant else self._projects
        for project in projects:
            for server in self._servers(project):
                self.admin.compute.delete_server(server)
        wait(
            'the deletions',
            lambda: not any(map(self._servers, projects)),
        )

    def _empty(self, project: str) -> None:
        self.delete_servers()
        self.admin.compute.revert_quota_set(project)
        for image in self.admin.image.images(owner=project):
            if image.owner == project:
                self.admin.image.delete_image(image)
        with contextlib.suppress(sdk_exceptions.ServiceDisabledException):
            for group in self.admin.network.security_groups(
                project_id=project
            ):
                if group.project_id == project:
                    self.admin.network.delete_security_group(group)

    def _new_name(self) -> str:
        self._made += 1
        return f'{self.name}-{self._made}'
