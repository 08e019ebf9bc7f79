"""Schedule with the installed package. Run it with ``python -I``."""

import clr_scheduler.testing.embedded  # isort: skip

import pathlib
import sys

from clr_scheduler.testing.embedded import cloud
from clr_scheduler.testing.embedded import hypervisor

assert pathlib.Path(clr_scheduler.__file__).is_relative_to(sys.prefix)

fragment = pathlib.Path(__file__).parents[1] / 'etc/nova/clr-scheduler.conf'
with cloud.EmbeddedCloud(fragment.read_text()) as running:
    running.add_host('host', hypervisor.Machine())
    flavor = running.admin.create_flavor('small', 1, 512)
    (server,) = running.tenant('tenant').launch(flavor)
    assert server['status'] == 'ACTIVE', server
    assert 'Drew host=host' in running.log
print('Scheduled with', clr_scheduler.__file__)
