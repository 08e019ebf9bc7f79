"""The served cloud, with guests that power off and hosts that restart."""

# This chooses eventlet or threads, so it comes first.
from clr_scheduler.testing.embedded import served  # isort: skip

import json

from nova.virt import event

from clr_scheduler.testing.embedded import hypervisor

UPTIME = ' 08:32:11 up {},  1 user,  load average: 0.20, 0.12, 0.14\n'


class Front(served.Front):
    """Takes POST /v2.1/power-off, with a server, its host and its uptime."""

    def __init__(self, cloud):
        super().__init__(cloud)
        self._computes = cloud.computes

    def __call__(self, environ, start):
        if environ['PATH_INFO'] != '/v2.1/power-off':
            return super().__call__(environ, start)
        body = environ['wsgi.input'].read(int(environ['CONTENT_LENGTH']))
        self._power_off(**json.loads(body))
        start('204 No Content', [])
        return []

    def _power_off(self, server, host, uptime):
        manager = self._computes[host].manager
        manager.driver.uptime = uptime
        manager.driver.power_off(manager.driver.instances[server])
        manager.handle_lifecycle_event(
            event.LifecycleEvent(server, event.EVENT_LIFECYCLE_STOPPED)
        )


def get_host_uptime(driver):
    if not getattr(driver, 'uptime', None):
        raise NotImplementedError()
    return UPTIME.format(driver.uptime)


if __name__ == '__main__':
    hypervisor.Hypervisor.get_host_uptime = get_host_uptime
    served.Front = Front
    served._serve()
