"""Calls to a gateway, which may be slow, broken or lying."""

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
from clr_scheduler.federation import messages
from clr_scheduler.federation import settings

TIMEOUT_SECONDS = 20
MAX_REPLY_BYTES = 2**24

_T = TypeVar('_T')


class GatewayError(exception.ClrError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(GatewayError):
    """The request was certainly not sent."""


class Client:
    def __init__(self, remote: settings.Remote, key: pathlib.Path) -> None:
        self._remote = remote
        self._http = httpx.Client(
            base_url=f'{remote.url}/v1',
            verify=tls.context(key, [remote.certificate], server=False),
            # Sooner than the server would close it, under our hands.
            limits=httpx.Limits(max_connections=4, keepalive_expiry=2),
            timeout=TIMEOUT_SECONDS,
            trust_env=False,
            headers={
                'Accept-Encoding': 'identity',
                'Content-Type': 'application/json',
            },
        )

    def close(self) -> None:
        self._http.close()

    def advert(self, question: messages.Question) -> messages.Advert:
        return self._call('POST', 'vectors', messages.Advert, question)

    def submit(self, task: messages.Submission) -> messages.Status:
        return self._call('POST', 'tasks', messages.Status, task)

    def tasks(self) -> list[messages.Status]:
        return self._call('GET', 'tasks', list[messages.Status])

    def show(self, handle: str) -> messages.Status:
        return self._call('GET', f'tasks/{handle}', messages.Status)

    def cancel(self, handle: str) -> messages.Status:
        return self._call('DELETE', f'tasks/{handle}', messages.Status)

    def _call(
        self, method: str, path: str, kind: type[_T], body: object = None
    ) -> _T:
        name = f'Gateway {self._remote.name}'
        try:
            status, content = _in_time(
                lambda: self._exchange(method, path, body)
            )
            if status < 300:
                return msgspec.json.decode(content, type=kind)
            problem = msgspec.json.decode(content, type=messages.Problem)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(
                f'{name} at {self._remote.url} shows another certificate '
                f'than the one on file, or that has expired. Ask its owner '
                f'for the current one.'
                if 'CERTIFICATE_VERIFY_FAILED' in str(error)
                else f'Cannot reach {name.lower()} at {self._remote.url}: '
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
        """TLS alone would also take a certificate that ours has signed."""
        if event == 'connection.start_tls.complete':
            stream = details['return_value']
            shown = stream.get_extra_info('ssl_object').getpeercert(True)
            if shown != self._remote.certificate:
                stream.close()
                raise httpx.ConnectError('CERTIFICATE_VERIFY_FAILED')


def _in_time(call: Callable[[], _T]) -> _T:
    """httpx limits each read, but not an answer that comes drop by drop."""
    outcome: futures.Future[_T] = futures.Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(TIMEOUT_SECONDS + 1)
