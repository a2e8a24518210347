"""An OTLP receiver on loopback, which decodes traces with OpenTelemetry's own message types."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Span(NamedTuple):
    name: str
    trace: str
    id: str
    parent: str
    is_client: bool
    has_failed: bool
    attributes: dict[str, Any]
    """Its own, and those of its resource."""


class Collector(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans: list[Span] = []
        self.raw = b""
        self.authorization: str | None = None
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def named(self, name: str) -> list[Span]:
        return [span for span in self.spans if span.name == name]


class _Handler(BaseHTTPRequestHandler):
    server: Collector

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/v1/traces":
            return self.send_error(404)
        self.server.raw += body
        self.server.authorization = self.headers["Authorization"]
        self.server.spans += [
            _span(span, group.resource)
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        self.send_response(200)
        return self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _span(span: Any, resource: Any) -> Span:
    attributes = {pair.key: _value(pair.value) for pair in (*resource.attributes, *span.attributes)}
    ids = (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex())
    has_failed = span.status.code == span.status.STATUS_CODE_ERROR
    return Span(span.name, *ids, span.kind == span.SPAN_KIND_CLIENT, has_failed, attributes)


def _value(value: Any) -> Any:
    if value.HasField("array_value"):
        return [_value(each) for each in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))
