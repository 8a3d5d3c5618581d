from contextlib import ExitStack
from itertools import count

import pytest

from tests.harness.site import Site
from tests.releases.frozen import Frozen
from tests.releases.project import Upgraded

pytest.register_assert_rewrite("tests.releases.checks")


@pytest.fixture
def upgrade(request, tmp_path, make_redis_server):
    """Restore an archive of the module's ``FOLDER`` into a project, and a Redis if it had one."""
    numbers = count()
    with ExitStack() as stack:

        def restore(name):
            frozen = Frozen(f"{request.module.FOLDER}/{name}")
            site = stack.enter_context(Site("127.0.0.1", hits=[]))
            path = tmp_path / f"project-{next(numbers)}"
            project = stack.enter_context(Upgraded(path, site, frozen))
            if frozen.settings.get("FEDFRESH_STORE") == "redis":
                server = make_redis_server()
                frozen.restore_redis(server.client)
                project.settings |= server.settings
            return project

        yield restore
