"""A session inside a rollout's sandbox, with a home and a harness of its own."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from whorl.agent.feature import Feature
from whorl.agent.roles import AccessRole, KernelRole
from whorl.core.home import Home
from whorl.kernel.frames import Start
from whorl.lab.config import Model
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.server.host.feature_list import FEATURES
from whorl.server.host.host import Host
from whorl.server.host.open_request import OpenRequest
from whorl.server.host.session import Session

_SHARED = ("models", "auth", "cache", "weights")
"""The parts of the user's home that the session uses too."""


@contextlib.asynccontextmanager
async def session(
    lender: Host,
    env: Mapping[str, str],
    sandbox: RolloutSandbox,
    model: Model,
    flags: dict[str, Any],
    harness: bytes,
    log_folder: Path,
    features: Sequence[type[Feature]] = (),
) -> AsyncIterator[Session]:
    """Open a session that starts with the ledger `harness`, and shares the zygote and models of `lender`."""

    class Sandboxed(Feature, KernelRole, AccessRole):
        def confine(self, start: Start) -> Start:
            copy = self.agent.copy
            return sandbox.confine(start, Path(copy.folder if copy else sandbox.scratch, "tmp"))

        def conceals(self, path: Path) -> bool:
            """The user's own AGENTS.md is no part of a task."""
            copy = self.agent.copy
            return not path.resolve().is_relative_to(copy.root if copy else sandbox.workspace)

    home = Home(sandbox.scratch / "home")
    vars(home).update({name: getattr(lender.home, name) for name in _SHARED})
    host = Host(home, features=(*FEATURES[:-1], Sandboxed, *features, FEATURES[-1]), lender=lender)
    home.harness.mkdir()
    (home.harness / "global.jsonl").write_bytes(harness)
    (sandbox.scratch / "tmp").mkdir()
    request = OpenRequest(
        cwd=str(sandbox.workspace),
        env={**env, "WHORL_HOME": home.location, "TMPDIR": str(sandbox.scratch / "tmp")},
        session_dir=str(log_folder),
        one_shot=True,
        model=model.id,
        thinking=model.thinking,
        flags=flags,
    )
    try:
        yield await host.open(request)
    finally:
        await host.close()
