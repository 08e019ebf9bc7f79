"""Let Nova's tests run from its wheel, where they expect its Git tree."""

import pathlib
import sysconfig
import warnings

import fixtures
from nova.tests import fixtures as nova_fixtures
from oslo_config import cfg

_API_PASTE = pathlib.Path(sysconfig.get_path('data'), 'etc/nova/api-paste.ini')


class _Warnings(nova_fixtures.WarningsFixture):
    """Lets pass what a newer SQLAlchemy than Nova's own pin deprecates."""

    def setUp(self):
        super().setUp()
        warnings.filterwarnings('ignore', message='.*noload')


class FromWheel(fixtures.Fixture):
    """Makes up for the wheel's layout and its unpinned libraries."""

    def _setUp(self):
        cfg.CONF.set_override('api_paste_config', str(_API_PASTE), 'wsgi')
        self.addCleanup(cfg.CONF.clear_override, 'api_paste_config', 'wsgi')
        self.useFixture(
            fixtures.MonkeyPatch(
                'nova.tests.fixtures.WarningsFixture', _Warnings
            )
        )
