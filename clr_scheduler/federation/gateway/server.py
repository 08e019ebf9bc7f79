"""Run a gateway: its HTTPS server and its background threads."""

from oslo_log import log
import uvicorn

from clr_scheduler.common import tls
from clr_scheduler.federation import config
from clr_scheduler.federation.gateway import connections
from clr_scheduler.federation.gateway import database
from clr_scheduler.federation.gateway import memory
from clr_scheduler.federation.gateway import task_api
from clr_scheduler.federation.gateway import virtual_system
from clr_scheduler.federation.gateway import web
from clr_scheduler.federation.gateway import workers

LOG = log.getLogger(__name__)


def serve(settings: config.Settings) -> None:
    """Run a gateway until a signal comes. It may be killed at any point."""
    certificates = {p.certificate: p for p in settings.peers.values()}
    context = tls.context(settings.key, certificates, server=True)
    context.sslobject_class = connections.LoggingSslObject
    # Bind first, so that a second copy of this gateway fails before it
    # touches the database.
    listener = tls.listen(*settings.listen)
    store = database.Store(settings.database)
    store.check(settings)
    system = virtual_system.VirtualSystem.from_settings(
        settings, memory.for_serving(store)
    )
    wake = workers.start(system, store)
    app = web.api(task_api.TaskApi(system, store, wake))
    options = uvicorn.Config(
        app,
        http=connections.peer_protocol(certificates),
        ssl_context_factory=lambda *_: context,
        loop='asyncio',
        ws='none',
        lifespan='off',
        log_config=None,
        log_level='error',
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )
    LOG.info('Listening on %s:%d', *settings.listen)
    uvicorn.Server(options).run([listener])
