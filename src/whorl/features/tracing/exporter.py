"""The process that holds OpenTelemetry's SDK for one session. It sends what is left when its input ends.

The SDK takes its settings from the process's environment, and each of a daemon's sessions has its own.
"""

import json
import logging
import os
import sys

import msgspec
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from whorl import __version__
from whorl.features.tracing.frames import Begin, End


def main() -> None:
    logging.basicConfig(level=logging.ERROR, format="%(message)s")  # the host shows the first to the user
    service = Resource.create({"service.name": "whorl", "service.version": __version__})
    provider = TracerProvider(resource=service.merge(OTELResourceDetector().detect()))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    recorder = _Recorder(provider.get_tracer("whorl", __version__))
    decoder = msgspec.json.Decoder(Begin | End)
    for line in sys.stdin.buffer:
        if line.endswith(b"\n"):
            recorder.record(decoder.decode(line))
    recorder.end_all()
    provider.shutdown()


class _Recorder:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer
        self._caller = TraceContextTextMapPropagator().extract({"traceparent": os.getenv("TRACEPARENT", "")})
        self._open: dict[str, trace.Span] = {}
        self._parents: dict[str | None, Context] = {}
        """Those of ended spans too, since a sub-agent can outlast the cell that started it."""

    def record(self, change: Begin | End) -> None:
        time = round(change.time * 1000) * 1_000_000
        attributes = change.attributes | {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name, value in change.content.items()
        }
        if isinstance(change, Begin):
            kind = trace.SpanKind.CLIENT if change.is_client else trace.SpanKind.INTERNAL
            parent = self._parents.get(change.parent, self._caller)
            span = self._tracer.start_span(change.name, parent, kind, attributes, start_time=time)
            self._open[change.key] = span
            if not change.is_client:
                identity = trace.NonRecordingSpan(span.get_span_context())
                self._parents[change.key] = trace.set_span_in_context(identity)
        elif change.key in self._open:
            span = self._open.pop(change.key)
            span.set_attributes(attributes)
            _end(span, change.error, time)

    def end_all(self) -> None:
        """End the spans that a daemon's death has left open."""
        for span in self._open.values():
            _end(span, "interrupted", None)


def _end(span: trace.Span, error: str | None, time: int | None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(trace.StatusCode.ERROR)
    span.end(time)
