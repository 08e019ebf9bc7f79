"""The Celery and RabbitMQ set-up that the master and the workers share."""

from collections.abc import Iterator
import contextlib
import pathlib
import ssl
from typing import Any
import urllib.parse

import amqp
import celery
import kombu
from kombu import exceptions as kombu_exceptions

from clr_scheduler.tenant.mapreduce import messages

TASK = 'clr.order'
ERRORS = OSError, amqp.AMQPError, kombu_exceptions.KombuError


def parse(text: str) -> urllib.parse.SplitResult:
    """Parse a broker's URL, or read it from the file that ``text`` names.

    A file keeps the password off the command line.
    """
    try:
        if '://' not in text:
            text = pathlib.Path(text).read_text().strip()
        url = urllib.parse.urlsplit(text)
        if (
            url.scheme not in ('amqp', 'amqps')
            or not url.hostname
            or url.port == 0
        ):
            raise ValueError()
    except (OSError, ValueError):
        raise messages.JobError(
            'Give --broker a URL such as amqps://HOST:5671, or a file from '
            '"clr mapreduce enrol".'
        ) from None
    local = url.hostname in ('localhost', '127.0.0.1', '::1')
    if url.scheme == 'amqp' and not local:
        raise messages.JobError(
            "Without TLS, a worker could read others' passwords and answers. "
            'Use amqps:// for a broker on another machine.'
        )
    return url


def app(url: urllib.parse.SplitResult) -> Any:
    """Return a Celery application for the broker, which accepts only JSON."""
    if not url.password:
        raise messages.JobError(
            'The URL has no password. Use a file from "clr mapreduce enrol".'
        )
    celery_app = celery.Celery('clr', set_as_current=False)
    secure = {'cert_reqs': ssl.CERT_REQUIRED, 'server_hostname': url.hostname}
    celery_app.conf.update(
        # An environment variable can override broker_url, but not these.
        broker_read_url=url.geturl(),
        broker_write_url=url.geturl(),
        broker_use_ssl=url.scheme == 'amqps' and secure,
        broker_connection_max_retries=None,
        # A worker could send no heartbeat during a long task.
        broker_heartbeat=0,
        accept_content=['json'],
        task_serializer='json',
        task_ignore_result=True,
        task_create_missing_queues=False,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
    )
    return celery_app


def queue(name: str) -> Any:
    """Return a queue that already exists, with the exchange of its name."""
    exchange = kombu.Exchange(name, 'fanout', no_declare=True)
    # RabbitMQ closes the channel of a worker that owes an acknowledgement for
    # longer than consumer_timeout. The master repeats lost orders anyway.
    return kombu.Queue(name, exchange, no_declare=True, no_ack=True)


@contextlib.contextmanager
def translate_errors(url: urllib.parse.SplitResult) -> Iterator[None]:
    """Turn the broker's errors into a JobError that names the remedy."""
    try:
        yield
    except amqp.ResourceLocked:
        raise messages.JobError(
            'Another master is using this fleet. Wait for its job to end.'
        ) from None
    except ERRORS as error:
        raise messages.JobError(
            f'The broker at {url.hostname} fails for {url.username}: {error}. '
            f'Check that it is up, and has imported the definitions from "clr '
            f'mapreduce enrol".'
        ) from None
