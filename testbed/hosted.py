"""A host in the test's own process, for features and clients that the command line cannot supply."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from testbed.scratch import Scratch
from whorl.agent.feature import Feature
from whorl.core.clock import Clock
from whorl.core.home import Home
from whorl.server.host.feature_list import FEATURES
from whorl.server.host.host import Host
from whorl.server.host.open_request import OpenRequest
from whorl.server.host.session import Session


@contextlib.asynccontextmanager
async def hosted(
    scratch: Scratch, *extra: type[Feature], clock: Clock | None = None, **opening: Any
) -> AsyncIterator[Session]:
    host = Host(Home(scratch.home), clock, (*FEATURES, *extra))
    try:
        yield await host.open(OpenRequest(cwd=str(scratch.project), env=scratch.env, **opening))
    finally:
        await host.close()
