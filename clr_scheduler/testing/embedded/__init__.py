"""Nova's real services and real Placement in one process.

Import this package before anything else that uses Nova, since it chooses
between eventlet and threads for the whole process. The default is eventlet, as
for Nova's own functional tests. From Nova 34 on,
``OS_NOVA_DISABLE_EVENTLET_PATCHING=true`` gives native threads.
"""

import nova.tests.functional

# isort: split
# Nova 32 makes the choice only here.
import nova.test  # noqa: F401

# NumPy calls os.uname() on import, which Nova's fixtures later forbid.
import numpy  # noqa: F401
