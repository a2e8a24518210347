"""Sending traces, if the session's `OTEL_*` variables ask for them."""

import contextlib
from importlib import metadata

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.core.errors import needs_extra
from whorl.core.log.context import Context
from whorl.core.log.entries import Entry
from whorl.features.tracing import variables
from whorl.features.tracing.sender import Sender
from whorl.features.tracing.spans import Spans

_TURN_OFF = "OTEL_TRACES_EXPORTER=none turns traces off."


class Tracing(Feature):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        parent = agent.parent.feature(Tracing) if agent.parent else None
        self._sender: Sender | None = parent._sender if parent else _sender_for(agent)
        self._spans: Spans = Spans(agent.log.header, parent._spans.innermost if parent else None)
        if self._sender:
            agent.log.followers.append(self._follow)

    async def close(self) -> None:
        if self._sender:
            with contextlib.suppress(OSError):  # closing the log reports it
                await self.agent.log.sync()  # followers hear only what is on disk
            for end in self._spans.end_invocation(self.agent.clock.now(), error="interrupted"):
                self._sender.send(end)
            if self.agent.parent is None:
                await self._sender.close()

    def _follow(self, entry: Entry) -> None:
        assert self._sender
        for change in self._spans.of(entry, self.agent.log.fold(Context).model or ""):
            self._sender.send(change)


def _sender_for(root: Agent) -> Sender | None:
    """Hide the exporters' credentials, and return a sender if traces are wanted and can be sent."""
    root.models.key_variables.update(variables.HEADERS)
    root.models.secrets.update(variables.header_secrets(root.env))
    if not variables.wants_traces(root.env):
        return None
    if variables.wants_grpc(root.env):
        root.log.problems.append(
            "Whorl sends no traces over gRPC. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf, and "
            f"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT to the collector's HTTP address. {_TURN_OFF}"
        )
        return None
    if not _is_installed():
        root.log.problems.append(str(needs_extra("Sending traces", "otel", _TURN_OFF)))
        return None
    return Sender(root)


def _is_installed() -> bool:
    try:
        return bool(metadata.version("opentelemetry-exporter-otlp-proto-http"))
    except metadata.PackageNotFoundError:
        return False
