"""What one call by another harness spends, read from its reply by Whorl's own adapters."""

import contextlib
import json
import time

from msgspec.structs import replace

from whorl.core.log.spend import Bill
from whorl.core.messages import Fault, Usage
from whorl.models import tokens
from whorl.models.adapters.openai_shared import read_usage
from whorl.models.model import ADAPTERS
from whorl.models.partial_reply import PartialReply
from whorl.models.provider_errors import ProviderFault, stream_fault
from whorl.models.request import Json
from whorl.models.spec import Api, ModelSpec
from whorl.models.sse import EventParser

_UNREADABLE = (ProviderFault, ValueError, TypeError, AttributeError, LookupError, RecursionError)
"""Errors from an odd reply. They are ignored, since what to make of it is for the harness to decide."""


class CallMeter:
    def __init__(self, spec: ModelSpec, api: Api, request_bytes: int) -> None:
        self.api = api
        self._spec = spec
        self._prompt_tokens = request_bytes // 4  # an estimate
        self._reply = PartialReply(lambda _: None)
        self._parser = EventParser()
        self._began = time.monotonic()
        self._ended = 0.0
        self.fault: Fault | None = None

    def feed(self, chunk: bytes) -> list[str]:
        """Read a chunk of the reply, and return the events that it completes."""
        return self._read(self._parser.feed(chunk))

    def finish(self) -> list[str]:
        return self._read(self._parser.finish())

    def close(self) -> None:
        self._ended = time.monotonic()
        if isinstance(self._reply.ending, Fault):
            self.fault = self.fault or self._reply.ending

    @property
    def version(self) -> str:
        return self._spec.version_of(self._reply.version)

    @property
    def bill(self) -> Bill:
        """What the call has spent so far. What the provider has not counted is estimated."""
        reply = self._reply
        usage = reply.usage
        cost = reply.cost
        output = tokens.estimate_text("".join(piece for part in reply.parts for piece in part.pieces))
        if not usage.total and (output or (self._ended and not self.fault)):
            usage = Usage(self._prompt_tokens, output, estimated=True)
        elif reply.ending is None and output > usage.output:
            usage = replace(usage, output=output, estimated=True)
        if cost is None and self._spec.price:
            cost = self._spec.price.of(usage)
        return Bill(
            calls=1,
            usage=usage,
            cost=cost or 0.0,
            unpriced=int(cost is None and usage.total > 0),
            model_seconds=(self._ended or time.monotonic()) - self._began,
            unserved=int(bool(self.fault) and not usage.total),
        )

    def _read(self, events: list[str]) -> list[str]:
        for data in events:
            with contextlib.suppress(*_UNREADABLE):
                body = json.loads(data)
                for event in body if isinstance(body, list) else (body,):
                    self._take(event)
        return events

    def _take(self, event: Json) -> None:
        if event.get("error") or event.get("type") == "error":
            self.fault = stream_fault(event)
        elif event.get("object") == "response.compaction":
            read_usage(event.get("usage"), self._reply)
        else:
            self._reply.note_version(event)
            ADAPTERS[self.api].read(event, self._reply)
