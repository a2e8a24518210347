"""What the standard `OTEL_*` variables of a session ask for."""

from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from whorl.core.secrets.values import is_secret_header, looks_random

HEADERS = tuple(f"OTEL_EXPORTER_OTLP_{signal}HEADERS" for signal in ("", "TRACES_", "METRICS_", "LOGS_"))

_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")


def wants_traces(env: Mapping[str, str]) -> bool:
    if _word(env, "OTEL_SDK_DISABLED") == "true":
        return False
    if exporters := _word(env, "OTEL_TRACES_EXPORTER"):
        return "otlp" in map(str.strip, exporters.split(","))
    return bool(_otlp(env, "ENDPOINT"))


def wants_grpc(env: Mapping[str, str]) -> bool:
    return _otlp(env, "PROTOCOL") == "grpc"


def wants_content(env: Mapping[str, str]) -> bool:
    choice = _word(env, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    return choice in ("true", "span_only", "span_and_event")


def header_secrets(env: Mapping[str, str]) -> Iterator[str]:
    """Yield the credentials among the exporters' headers, as written and decoded."""
    for variable in HEADERS:
        for header in env.get(variable, "").split(","):
            name, _, written = header.partition("=")
            value = unquote(written).strip()
            if value and (is_secret_header(name) or looks_random(value)):
                yield from (written.strip(), value, value.split()[-1])


def for_exporter(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that the SDK needs, and none of the session's other keys."""
    return {
        name: value
        for name, value in env.items()
        if name.startswith("OTEL_")
        or name.lower().endswith("_proxy")
        or name in (*_CERTIFICATES, "TRACEPARENT")
    }


def _otlp(env: Mapping[str, str], setting: str) -> str:
    return _word(env, f"OTEL_EXPORTER_OTLP_TRACES_{setting}") or _word(env, f"OTEL_EXPORTER_OTLP_{setting}")


def _word(env: Mapping[str, str], name: str) -> str:
    return env.get(name, "").strip().lower()
