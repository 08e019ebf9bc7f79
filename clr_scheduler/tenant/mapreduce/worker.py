"""A Celery worker. A verifier is the same, on a machine that is trusted."""

import os
import pathlib
import sys
import tempfile
import urllib.parse

import msgspec

from clr_scheduler.tenant.mapreduce import broker
from clr_scheduler.tenant.mapreduce import enrolment
from clr_scheduler.tenant.mapreduce import job_loader
from clr_scheduler.tenant.mapreduce import messages
from clr_scheduler.tenant.mapreduce import work


def serve(
    url: urllib.parse.SplitResult, compute_result: work.Compute = work.compute
) -> None:
    """Execute orders until stopped. The worker's name is the URL's user."""
    app, name = broker.app(url), url.username or ''
    app.conf.task_queues = [broker.queue(enrolment.orders(name))]
    app.conf.task_default_queue = enrolment.orders(name)
    # Celery would try a wrong password for ever.
    with broker.translate_errors(url), app.connection_for_read() as connection:
        connection.connect()
        connection.default_channel.queue_declare(
            enrolment.orders(name), passive=True
        )

    if not work.ENVIRONMENT.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | work.ENVIRONMENT)
    print(f'Working as {name}', file=sys.stderr)

    def execute(release: str, order_json: str) -> None:
        order = msgspec.json.decode(order_json, type=messages.Order)
        if release == job_loader.release():
            reply = work.execute(order, pathlib.Path(cache), compute_result)
        else:
            reply = messages.Reply(
                order.id, error='it has another release of clr-scheduler'
            )
        with app.producer_or_acquire() as producer:
            producer.publish(
                msgspec.json.encode(reply),
                exchange=enrolment.replies(name),
                content_type='application/json',
                content_encoding='utf-8',
                delivery_mode=1,
                retry=True,
            )
        work.prune_cache(pathlib.Path(cache))

    app.task(execute, name=broker.TASK, shared=False)
    with tempfile.TemporaryDirectory() as cache:
        celery_worker = app.Worker(
            hostname=name,
            pool='solo',
            concurrency=1,
            loglevel='WARNING',
            quiet=True,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )
        celery_worker.start()
    if celery_worker.exitcode:
        raise messages.JobError(
            'The worker has stopped, for the reason above. Start it again.'
        )
