"""Calls to a live cloud, whose failures name the cause and the remedy.

They go through openstacksdk's proxies, but not its resource objects, which
take longer to build than Nova takes to list them. The SDK is imported on first
use, since that takes longer than most verbs take on a snapshot.
"""

from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Sequence
from concurrent import futures
import functools
import logging
from typing import Any
from typing import TypeVar

import yaml

from clr_scheduler.common import exception

Json = dict[str, Any]
#: Is told what is being done, and which part of it is done.
Progress = Callable[[str, float], object]

#: The first to tell of a cell that is down, and the first to show hints.
OLDEST_COMPUTE, NEWEST_COMPUTE = 69, 100
TIMEOUT_SECONDS = 180
_THREADS = 8

_T = TypeVar('_T')
_U = TypeVar('_U')


class ApiError(exception.ClrError):
    """A call failed. ``status`` is the HTTP status, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def connect(cloud: str | None) -> 'Api':
    """Return the APIs of an entry of clouds.yaml."""
    return Api(connection(cloud))


def connection(cloud: str | None) -> Any:
    """Return openstacksdk's connection to an entry of clouds.yaml."""
    import openstack

    # They would log what the errors here say better.
    for name in 'keystoneauth', 'openstack':
        logging.getLogger(name).addHandler(logging.NullHandler())
    try:
        region = openstack.config.get_cloud_region(cloud=cloud)
    except Exception as error:
        # A broken clouds.yaml gives YAML's errors, which quote its passwords.
        broken = isinstance(error, yaml.YAMLError)
        cause = 'its YAML is not valid' if broken else error
        raise ApiError(
            f'Cannot use clouds.yaml: {str(cause).rstrip(".")}. Name one of '
            f'its entries, or mend it.'
        ) from None
    if not region.config.get('api_timeout'):
        region.config['api_timeout'] = TIMEOUT_SECONDS
    return openstack.connection.Connection(config=region)


class Api:
    """Calls a cloud's services, and raises ApiError if that fails."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    @functools.cached_property
    def compute_version(self) -> int:
        """The minor part of the microversion in use."""
        offered = self._reach(
            'compute',
            lambda: self._connection.compute.get_endpoint_data(),
        )
        newest = (offered and offered.max_microversion) or (2, 0)
        if newest[1] < OLDEST_COMPUTE:
            raise ApiError(
                f'The compute API does not offer microversion '
                f'2.{OLDEST_COMPUTE}, and so would hide a cell that is down. '
                f'Check its endpoint, or upgrade Nova.'
            )
        return min(int(newest[1]), NEWEST_COMPUTE)

    def compute(
        self,
        path: str,
        body: Json | None = None,
        method: str | None = None,
        version: int | None = None,
        **query: object,
    ) -> Json:
        """Call the compute API: by default GET, or POST with a body."""
        return self._call(
            'compute',
            method or ('GET' if body is None else 'POST'),
            path,
            json=body,
            params=query,
            microversion=f'2.{version or self.compute_version}',
        )

    def listing(
        self, path: str, key: str, version: int | None = None, **query: object
    ) -> Iterator[Json]:
        """Yield the items of every page of a compute listing."""
        used: set[str] = set()
        # Nova may drop rows from a page, and then gives no link to the next.
        while page := self.compute(path, None, None, version, **query)[key]:
            yield from page
            if not (marker := next_marker(page, used)):
                return
            query['marker'] = marker

    @property
    def project_id(self) -> str:
        """The project that the credentials log in to."""
        session = self._connection.session
        return str(self._reach('identity', session.get_project_id))

    def has_service(self, kind: str) -> bool:
        """Return whether the catalog has a service of this type."""
        return bool(
            self._reach(kind, lambda: self._connection.has_service(kind))
        )

    def placement(self, path: str, version: str | None = None) -> Json:
        """GET a path from Placement."""
        return self._call('placement', 'GET', path, microversion=version)

    def image(self, path: str, **query: object) -> Json:
        """GET a path from Glance."""
        return self._call('image', 'GET', path, params=query)

    def identity(self, path: str) -> Json:
        """GET a path from Keystone."""
        return self._call('identity', 'GET', path)

    def _call(
        self, service: str, method: str, path: str, **options: object
    ) -> Json:
        response = self._reach(
            service,
            lambda: getattr(self._connection, service).request(
                f'/{path}', method, raise_exc=False, **options
            ),
        )
        if not response.ok:
            raise _refusal(service, path, response, self._remedy)
        if not response.content:
            return {}
        return dict(self._reach(service, response.json))

    def _remedy(self) -> str:
        """Return what to change about credentials that were refused."""
        # A bare token tells nothing of its scope or roles.
        token = getattr(self._connection.session.auth, 'auth_ref', None)
        if token is None or (
            token.project_scoped and 'admin' not in token.role_names
        ):
            return 'Use credentials that have the admin role.'
        if token.project_scoped:
            return (
                "The user has the admin role, so check the service's policy "
                "file, and an application credential's access rules."
            )
        scope = 'the system' if token.system_scoped else 'no project'
        return (
            f'The credentials are scoped to {scope}, and Nova takes only a '
            f"project's. In place of system_scope or domain_name, give "
            f'project_name and project_domain_name: any project in which the '
            f'user has the admin role.'
        )

    def _reach(self, service: str, call: Any) -> Any:
        from keystoneauth1 import exceptions as auth_exceptions
        from openstack import exceptions as sdk_exceptions

        try:
            return call()
        except (
            auth_exceptions.ClientException,
            sdk_exceptions.SDKException,
            OSError,
            ValueError,
        ) as error:
            status = getattr(error, 'http_status', None)
            # That is how Keystone refuses to swap a token that has expired.
            if status == 401 or (status == 404 and 'token' in str(error)):
                raise ApiError(_EXPIRED, 401) from None
            raise ApiError(
                f'Cannot reach the {service} service: {error!s:.300}. Check '
                f'that it is up, and its entry in clouds.yaml and the catalog.'
            ) from None


def next_marker(page: Sequence[Json], used: set[str]) -> str | None:
    """Return the last of a page's markers that is unused, and note its use.

    If a conductor stopped in mid-launch, an instance is both in its cell and
    waiting for one. After that marker, Nova lists the cells from the start.
    """
    for each in reversed(page):
        # A migration has a number for its ID, and is marked by its UUID.
        marker: str = each.get('uuid') or each['id']
        if marker not in used:
            used.add(marker)
            return marker
    return None


def each_of(
    items: Sequence[_T],
    call: Callable[[_T], _U],
    what: str,
    progress: Progress,
) -> list[_U]:
    """Make a call for each item, a few at a time."""
    results: list[_U] = []
    for result in in_parallel(items, call):
        results.append(result)
        progress(what, len(results) / len(items))
    return results


def in_parallel(
    items: Iterable[_T], call: Callable[[_T], _U], most: int = _THREADS
) -> Iterator[_U]:
    """Yield each item's result in order, with at most so many under way."""
    pool = futures.ThreadPoolExecutor(min(most, _THREADS))
    try:
        yield from pool.map(call, items)
    finally:
        pool.shutdown(cancel_futures=True)


def cell_is_down(what: str) -> exception.ClrError:
    """Return the error for a host or an instance whose cell is down."""
    return exception.ClrError(
        f'The cell of {what} does not answer, so a part of the cloud is '
        f"hidden. Mend that cell's database, and try again."
    )


_EXPIRED = (
    'The cloud did not accept the credentials: they are wrong, or the token '
    'has expired. Correct them in clouds.yaml, or get a new token.'
)


def _refusal(
    service: str, path: str, response: Any, remedy: Callable[[], str]
) -> ApiError:
    from openstack import exceptions as sdk_exceptions

    status = response.status_code
    if status == 401:
        return ApiError(_EXPIRED, status)
    # A tenant's launch gets this for a quota too, so its details matter.
    if status == 403 and path != 'servers':
        return ApiError(
            f'The {service} service does not let this user at /{path}. '
            f'{remedy()}',
            status,
        )
    try:
        sdk_exceptions.raise_from_response(response)
        details = ''
    except sdk_exceptions.HttpException as error:
        details = str(error.details)
    return ApiError(
        f'The {service} service answered /{path} with {status}: {details:.300}'
        + (' Check its log, and its databases.' if status >= 500 else ''),
        status,
    )
