"""A gateway's HTTP API."""

import asyncio
import functools
from typing import Any

import limits
import litestar
from litestar import exceptions
from litestar import openapi
from litestar import params
from litestar import types
from litestar.openapi import spec
import msgspec
from oslo_log import log

from clr_scheduler.federation import config
from clr_scheduler.federation import messages
from clr_scheduler.federation.gateway import task_api

LOG = log.getLogger(__name__)
#: The server puts the caller in each request's state, under this key.
PEER = 'peer'
#: How long a refusal is delayed, so that a caller cannot retry at full speed.
PENALTY_SECONDS = 1

_HttpRequest = litestar.Request[Any, Any, Any]
_MESSAGES = (
    messages.Question,
    messages.Advert,
    messages.Submission,
    messages.Status,
    messages.Log,
    messages.Problem,
)
_ERRORS = {
    400: 'The request is not valid.',
    403: 'The task is past your clearance or one of your limits.',
    404: 'You have no task with this handle.',
    409: 'The key is in use, or the task has looped or has not started.',
    410: 'There is no output of this task.',
    413: 'The request is too large.',
    429: 'You are over your rate. Try again.',
    503: 'The answer is not ready. Try again.',
}


def _errors(*statuses: int) -> dict[int, openapi.ResponseSpec]:
    return {
        status: openapi.ResponseSpec(
            messages.Problem,
            generate_examples=False,
            description=_ERRORS[status],
        )
        for status in (*statuses, 429)
    }


def _peer(request: _HttpRequest) -> config.Peer:
    peer: config.Peer = request.scope['state'][PEER]
    return peer


def _task_api(request: _HttpRequest) -> task_api.TaskApi:
    tasks: task_api.TaskApi = request.app.state.task_api
    return tasks


@litestar.post(
    '/vectors',
    status_code=200,
    sync_to_thread=True,
    responses=_errors(400, 413, 503),
)
def read_vector(
    request: _HttpRequest, data: messages.Question
) -> messages.Advert:
    """Describe what is on offer to you."""
    return _task_api(request).system.advert(_peer(request), data)


@litestar.post(
    '/tasks',
    status_code=202,
    sync_to_thread=True,
    responses=_errors(400, 403, 409, 413),
)
def submit(
    request: _HttpRequest, data: messages.Submission
) -> messages.Status:
    """Submit a task. It is pending until a system runs it or all refuse."""
    return _task_api(request).submit(_peer(request), data)


@litestar.get('/tasks', sync_to_thread=True, responses=_errors())
def list_tasks(
    request: _HttpRequest, released: params.FromQuery[bool] = False
) -> list[messages.Status]:
    """List your tasks. The latest released ones are added if asked for."""
    return _task_api(request).tasks(_peer(request), released)


@litestar.get(
    '/tasks/{handle:str}', sync_to_thread=True, responses=_errors(400, 404)
)
def show(
    request: _HttpRequest, handle: params.FromPath[str]
) -> messages.Status:
    """Show one of your tasks."""
    return _task_api(request).show(_peer(request), handle)


@litestar.get(
    '/tasks/{handle:str}/log',
    sync_to_thread=True,
    responses=_errors(400, 404, 409, 410, 503),
)
def read_log(
    request: _HttpRequest, handle: params.FromPath[str]
) -> messages.Log:
    """Give the end of the console output of a task's guest."""
    return _task_api(request).log(_peer(request), handle)


@litestar.delete(
    '/tasks/{handle:str}',
    status_code=200,
    sync_to_thread=True,
    responses=_errors(400, 404),
)
def cancel(
    request: _HttpRequest, handle: params.FromPath[str]
) -> messages.Status:
    """Cancel a task, and delete its instance."""
    return _task_api(request).cancel(_peer(request), handle)


@litestar.get('/openapi.json', include_in_schema=False, sync_to_thread=True)
def describe() -> dict[str, Any]:
    """Serve the OpenAPI description."""
    return description()


def _problem(_: _HttpRequest, error: Exception) -> litestar.Response[Any]:
    if isinstance(error, messages.Rejected):
        status, message = error.status, str(error)
    elif isinstance(error, exceptions.HTTPException) and (
        error.status_code < 500
    ):
        status, message = error.status_code, error.detail
        if isinstance(error.extra, list):
            message = ' '.join(
                f'{each.get("key")}: {each.get("message")}.'
                for each in error.extra
            )
    elif isinstance(error, UnicodeError | RecursionError):
        status, message = 400, _ERRORS[400]
    else:
        LOG.error('A request failed', exc_info=error)
        status, message = 500, 'The gateway failed. Try again later.'
    return litestar.Response(
        messages.Problem(message[:500]),
        status_code=status,
        headers=getattr(error, 'headers', None),
    )


def _app(
    openapi_config: openapi.OpenAPIConfig | None = None,
) -> litestar.Litestar:
    routes = [
        read_vector,
        submit,
        list_tasks,
        show,
        read_log,
        cancel,
        describe,
    ]
    return litestar.Litestar(
        [litestar.Router('/v1', route_handlers=routes)],
        exception_handlers={Exception: _problem},
        request_max_body_size=messages.MAX_REQUEST_BYTES,
        logging_config=None,
        debug=False,
        openapi_config=openapi_config,
    )


@functools.cache
def description() -> dict[str, Any]:
    """Build the OpenAPI description."""
    openapi_config = openapi.OpenAPIConfig(
        title='clr gateway',
        version='1',
        use_handler_docstrings=True,
        components=spec.Components(
            security_schemes={'peer': spec.SecurityScheme('mutualTLS')}
        ),
        security=[{'peer': []}],
    )
    document = dict(
        msgspec.to_builtins(_app(openapi_config).openapi_schema.to_schema())
    )
    # Litestar would describe rows as objects, and base64 as plain text.
    _, document['components']['schemas'] = msgspec.json.schema_components(
        _MESSAGES, ref_template='#/components/schemas/{name}'
    )
    return document


def api(tasks: task_api.TaskApi) -> types.ASGIApp:
    """Build the ASGI application.

    Each peer is held to its rate before any work is done for it.
    """
    app, peers = _app(), tasks.system.settings.peers
    app.state.task_api = tasks
    limiter = limits.strategies.FixedWindowRateLimiter(
        limits.storage.MemoryStorage()
    )
    rates = {
        name: limits.RateLimitItemPerSecond(peer.limits.rate)
        for name, peer in peers.items()
    }
    refusal = litestar.response.base.ASGIResponse(
        body=msgspec.json.encode(messages.Problem(_ERRORS[429])),
        status_code=429,
        media_type='application/json',
    )

    async def limit_rate(
        scope: types.Scope, receive: types.Receive, send: types.Send
    ) -> None:
        name = scope['state'][PEER].name
        if limiter.hit(rates[name], name):
            await app(scope, receive, send)
        else:
            await asyncio.sleep(PENALTY_SECONDS)
            await refusal(scope, receive, send)

    return limit_rate
