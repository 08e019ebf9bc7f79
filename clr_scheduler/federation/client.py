"""The HTTP client of a gateway, which may be slow, broken or lying."""

from collections.abc import Callable
from concurrent import futures
import pathlib
import threading
from typing import Any
from typing import TypeVar

import httpx
import msgspec

from clr_scheduler.common import exception
from clr_scheduler.common import tls
from clr_scheduler.federation import config
from clr_scheduler.federation import messages

TIMEOUT_SECONDS = 20
MAX_REPLY_BYTES = 2**24

_T = TypeVar('_T')


class GatewayError(exception.ClrError):
    """A call failed. ``status`` is the HTTP status of a refusal, or None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_temporary(self) -> bool:
        """Whether the gateway asked for the request to be sent again."""
        return self.status in (429, 503)


class Unreachable(GatewayError):
    """No connection was made, so the request was certainly not sent."""


class Client:
    """Calls one gateway over mutual TLS. A failure raises GatewayError."""

    def __init__(self, gateway: config.Gateway, key: pathlib.Path) -> None:
        self._gateway = gateway
        self._http = httpx.Client(
            base_url=f'{gateway.url}/v1',
            verify=tls.context(key, [gateway.certificate], server=False),
            # Drop an idle connection before the server does, which could
            # happen just as a request is sent.
            limits=httpx.Limits(max_connections=4, keepalive_expiry=2),
            timeout=TIMEOUT_SECONDS,
            trust_env=False,
            headers={
                'Accept-Encoding': 'identity',
                'Content-Type': 'application/json',
            },
        )

    def close(self) -> None:
        """Close the connections."""
        self._http.close()

    def advert(self, question: messages.Question) -> messages.Advert:
        """Fetch the vector that the gateway shows this caller."""
        return self._call('POST', 'vectors', messages.Advert, question)

    def submit(self, task: messages.Submission) -> messages.Status:
        """Submit a task."""
        return self._call('POST', 'tasks', messages.Status, task)

    def tasks(self, released: bool = False) -> list[messages.Status]:
        """List this caller's tasks. Recently released ones if asked for."""
        path = 'tasks?released=true' if released else 'tasks'
        return self._call('GET', path, list[messages.Status])

    def show(self, handle: str) -> messages.Status:
        """Fetch one task's status."""
        return self._call('GET', f'tasks/{handle}', messages.Status)

    def log(self, handle: str) -> messages.Log:
        """Fetch the console output of a task's guest."""
        return self._call('GET', f'tasks/{handle}/log', messages.Log)

    def cancel(self, handle: str) -> messages.Status:
        """Cancel a task."""
        return self._call('DELETE', f'tasks/{handle}', messages.Status)

    def _call(
        self, method: str, path: str, kind: type[_T], body: object = None
    ) -> _T:
        name = f'Gateway {self._gateway.name}'
        try:
            status, content = _with_deadline(
                lambda: self._exchange(method, path, body)
            )
            if status < 300:
                return msgspec.json.decode(content, type=kind)
            problem = msgspec.json.decode(content, type=messages.Problem)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(
                f'{name} at {self._gateway.url} shows another certificate '
                f'than the one on file, or that has expired. Ask its owner '
                f'for the current one.'
                if 'CERTIFICATE_VERIFY_FAILED' in str(error)
                else f'Cannot reach {name.lower()} at {self._gateway.url}: '
                f'{error}. Check that it is up.'
            ) from None
        except (httpx.TimeoutException, TimeoutError):
            raise GatewayError(
                f'{name} took over {TIMEOUT_SECONDS} s. Try again later.'
            ) from None
        except httpx.HTTPError:
            raise GatewayError(
                f'{name} hung up, as it does on strangers. Ask its owner to '
                f'list your certificate among its peers.'
            ) from None
        except (ValueError, RecursionError) as error:
            raise GatewayError(
                f'{name} gave an answer that is not valid ({error!s:.200}). '
                f'Tell its owner.'
            ) from None
        raise GatewayError(f'{name} says: {problem.error:.500}', status)

    def _exchange(
        self, method: str, path: str, body: object
    ) -> tuple[int, bytearray]:
        content = bytearray()
        with self._http.stream(
            method,
            path,
            content=None if body is None else msgspec.json.encode(body),
            extensions={'trace': self._check_certificate},
        ) as response:
            for chunk in response.iter_raw():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise ValueError('too long')
        return response.status_code, content

    def _check_certificate(self, event: str, details: dict[str, Any]) -> None:
        """Refuse any certificate but the exact one on file.

        TLS alone would also accept one that is signed by it.
        """
        if event == 'connection.start_tls.complete':
            stream = details['return_value']
            shown = stream.get_extra_info('ssl_object').getpeercert(True)
            if shown != self._gateway.certificate:
                stream.close()
                raise httpx.ConnectError('CERTIFICATE_VERIFY_FAILED')


def _with_deadline(call: Callable[[], _T]) -> _T:
    """Run a call in a thread, and raise TimeoutError if it takes too long.

    httpx limits each read, but not the whole of an answer that comes slowly.
    """
    outcome: futures.Future[_T] = futures.Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(TIMEOUT_SECONDS + 1)
