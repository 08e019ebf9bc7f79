"""Ask Keystone for projects' parents, as the scheduler's service user."""

from collections.abc import Collection
from collections.abc import Mapping
from typing import Any
import urllib.parse

from keystoneauth1 import adapter
from keystoneauth1 import exceptions as auth_exceptions
from keystoneauth1 import identity
from keystoneauth1 import loading
from keystoneauth1 import plugin
from oslo_config import cfg

from clr_scheduler.common import exception

#: The only credentials that every scheduler has.
_GROUP = 'placement'
_TIMEOUT_SECONDS = 5
#: For more projects than this, one listing is quicker than a call for each.
_FEW_PROJECTS = 10


class NoAccess(exception.ClrError):
    """The scheduler may not read projects, until an operator changes that."""


class NoCredentials(NoAccess):
    """nova.conf does not log the scheduler in to Keystone at all."""


class Outage(exception.ClrError):
    """Keystone did not answer."""


def register_opts(conf: cfg.ConfigOpts) -> None:
    """Register the options that Nova itself would."""
    loading.register_auth_conf_options(conf, _GROUP)
    loading.register_session_conf_options(conf, _GROUP)


def parents(conf: cfg.ConfigOpts, projects: Collection[str]) -> dict[str, str]:
    """Return the parent of each project, and of each of its ancestors.

    A domain is its own parent. A project that does not exist is left out.
    """
    try:
        client = connect(conf)
        found = _listed(client) if len(projects) > _FEW_PROJECTS else {}
        for project in projects:
            while (missing := first_unknown(found, project)) and (
                links := _parent(client, missing)
            ):
                found |= links
    except (auth_exceptions.ClientException, LookupError, ValueError) as error:
        raise Outage(
            f'Keystone did not answer ({error!r}). Check it, and auth_url and '
            f'the credentials in [{_GROUP}].'
        ) from None
    return found


def first_unknown(known: Mapping[str, str], project: str) -> str | None:
    """Return the project or nearest ancestor whose parent is not known."""
    while (parent := known.get(project)) != project:
        if parent is None:
            return project
        project = parent
    return None


def connect(conf: cfg.ConfigOpts) -> adapter.Adapter:
    """Return a client, without a call yet. Raises NoCredentials."""
    # A new session each time shares no socket with a forked worker.
    auth = loading.load_auth_from_conf_options(conf, _GROUP)
    if not isinstance(auth, identity.BaseIdentityPlugin):
        raise NoCredentials(
            f'[{_GROUP}] in nova.conf has no Keystone credentials. Set '
            f'auth_type, auth_url and a user there.'
        )
    session = loading.load_session_from_conf_options(conf, _GROUP, auth=auth)
    session.timeout = _TIMEOUT_SECONDS
    return adapter.Adapter(
        session,
        service_type='identity',
        version='3',
        # The address that the scheduler logs in at, which it surely reaches.
        interface=plugin.AUTH_INTERFACE,  # type: ignore[arg-type]
    )


def _listed(client: adapter.Adapter) -> dict[str, str]:
    """Return what one listing gives, which may be a part or nothing."""
    reply = client.get('/projects', raise_exc=False)
    found: dict[str, str] = {}
    for each in reply.json()['projects'] if reply.ok else ():
        found |= _links(each)
    return found


def _parent(client: adapter.Adapter, project: str) -> dict[str, str]:
    path = f'/projects/{urllib.parse.quote(project, safe="")}'
    reply = client.get(path, raise_exc=False)
    if reply.status_code in (401, 403):
        raise NoAccess(
            f'Keystone does not let the user of [{_GROUP}] in nova.conf read '
            f'projects. Give that user the admin role, or allow it '
            f"identity:get_project in Keystone's policy."
        )
    if reply.status_code == 404 and 'error' in reply.json():
        return {}
    if not reply.ok:
        raise Outage(
            f'Keystone answered with status {reply.status_code}. See its log.'
        )
    return _links(reply.json()['project'])


def _links(project: dict[str, Any]) -> dict[str, str]:
    domain = project['domain_id'] or project['id']
    return {project['id']: project['parent_id'] or domain, domain: domain}
