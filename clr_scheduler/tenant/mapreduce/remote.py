"""Reach a fleet of real workers through RabbitMQ."""

from collections.abc import Collection
from collections.abc import Mapping
import contextlib
import time
from typing import Any
import urllib.parse

import msgspec

from clr_scheduler.tenant.mapreduce import broker
from clr_scheduler.tenant.mapreduce import enrolment
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import worker_pool

_LONGEST_PAUSE = 0.05
_SEEN_SECONDS = 2


class RemoteFleet(contextlib.ExitStack, worker_pool.Fleet):
    """Sends orders through Celery, and fetches the workers' replies.

    It uses no Celery result backend, which would build whatever exception a
    worker names. It fetches rather than subscribes, so that no worker can
    flood the master.
    """

    def __init__(
        self, url: urllib.parse.SplitResult, clouds: Mapping[str, str | None]
    ) -> None:
        super().__init__()
        self._url, self.clouds = url, clouds
        self._app = broker.app(url)
        self._queues = {n: broker.queue(enrolment.orders(n)) for n in clouds}
        self._app.conf.task_queues = list(self._queues.values())
        self._app.conf.task_default_queue = enrolment.orders(min(clouds))
        self._pause = 0.0
        self._seen: dict[str, float] = {}
        with broker.translate_errors(url), contextlib.ExitStack() as undo:
            undo.push(self)
            self._sender = self._connect()
            channel = self._sender.default_channel
            channel.queue_declare(enrolment.LOCK, exclusive=True)
            for name in clouds:
                channel.queue_purge(enrolment.orders(name))
                channel.queue_purge(enrolment.replies(name))
            self._listener = self._connect()
            undo.pop_all()

    def _connect(self) -> Any:
        connection = self.enter_context(self._app.connection_for_write())
        connection.connect()
        connection.default_channel.auto_decode = False
        return connection

    def send(self, worker: str, order: messages.Order) -> None:
        """Publish an order to a worker's queue."""
        with broker.translate_errors(self._url):
            self._app.send_task(
                broker.TASK,
                [job_loader.release(), msgspec.json.encode(order).decode()],
                queue=self._queues[worker],
                exchange=enrolment.orders(worker),
                connection=self._sender,
                argsrepr='',
                delivery_mode=1,
                retry=False,
            )

    def receive(
        self, awaited: Collection[str]
    ) -> list[tuple[str, messages.Reply]]:
        """Fetch at most one reply from each awaited worker."""
        time.sleep(self._pause)
        with broker.translate_errors(self._url):
            received = [(n, r) for n in awaited if (r := self._fetch(n))]
        self._pause = (
            0 if received else min(self._pause * 1.5 + 0.001, _LONGEST_PAUSE)
        )
        return received

    def is_connected(self, worker: str) -> bool:
        """Ask the broker, now and then, whether a worker's queue is read."""
        now = time.monotonic()
        if worker in self._seen and now - self._seen[worker] < _SEEN_SECONDS:
            return True
        with broker.translate_errors(self._url):
            queue = self._sender.default_channel.queue_declare(
                enrolment.orders(worker), passive=True
            )
        self._seen[worker] = now
        return bool(queue.consumer_count)

    def _fetch(self, worker: str) -> messages.Reply | None:
        # The raw message: Kombu's own would unpack a compressed body.
        channel = self._listener.default_channel
        try:
            message = channel.basic_get(enrolment.replies(worker), no_ack=True)
        except Exception:
            # Headers that the library can't parse break the connection. If
            # the fault is the broker's, connecting again says so.
            self._listener.collect()
            self._listener = self._connect()
            return None
        if message is None or len(message.body) > messages.MAX_REPLY_BYTES:
            return None
        try:
            return msgspec.json.decode(message.body, type=messages.Reply)
        except (ValueError, msgspec.DecodeError):
            return None
