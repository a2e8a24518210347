"""Turning a provider's errors and finish reasons into faults, with advice on how to fix them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from whorl.core.messages import Fault, FaultKind, Stop
from whorl.core.text import clip, encodable, escaped_controls
from whorl.models.retry_after import retry_after

# Patterns for the ways in which providers word each kind of error.
_THROTTLED = r"rate.?limit|per.min(ute)?\b|\b[TR]P[MD]\b|too many requests|throttl|please wait"
_OVERFLOW = (
    r"(context.(length|window|size|limit)).{0,30}(exceed|overflow|is only|too (small|long))"
    r"|(exceed|(longer|larger|greater) than|too (long|large) for|beyond)"
    r".{0,60}context.(length|window|size|limit)"
    r"|maximum (context|prompt|input) (length|size)|maximum model length|max_model_len|exceed_context"
    r"|(prompt|input|conversation|messages?)( is| are| was)?.too.(long|large)|request.(entity.)?too.large"
    r"|(prompt|input)( tokens?)?( count| length)?( of)?[ (\d,)]*( tokens)?.?exceed"
    r"|reduce the length of the (messages|prompt|input)|range of input length|too many (input )?tokens"
    r"|(model|input|prompt) token limit|token limit exceeded|tokens_limit_reached"
    r"|`inputs` tokens \+ `max_new_tokens`|tokens to keep from the initial prompt"
)
_NO_CREDIT = (
    r"insufficient.(quota|credits?|balance|funds)|credit balance|(out of|more|available) credits"
    r"|billing.(error|hard.limit|not.active)|spend(ing)?.limit|specified (workspace )?API usage limits"
    r"|credits are depleted|, limit: 0\b"
)
_BAD_KEY = r"api.?key.(is )?(invalid|not valid|expired)|(invalid|incorrect).(x-)?api.?key"
_FILTERED = (
    r"content.(filter|policy|management|inspection|moderation|exists.risk)|data.?inspection"
    r"|(inappropriate|sensitive|unsafe).content|usage polic|(bio|cyber).policy|policy.violation|flagged"
)
_TOO_MANY_BYTES = r"payload.(size|too.large)|(request|body).size.{0,20}exceed|(entity|body).too.large"
_UNPARSED_CALL = r"tool_use_failed|output_parse_failed|(error parsing|failed to parse) tool.call"
_BAD_IMAGE = r"image input is not supported|(failed|unable) to (load|decode|process) image|image: unknown"
_PLAN_SPENT = r"usage.limit.(exceeded|reached)"
_LONG_QUOTA = r"per.?(day|week|month)|\b[TR]PD\b|\b(daily|weekly|monthly)\b|usage.limit"
_STATUS_OF_NAME = {
    r"authentication_error|UNAUTHENTICATED": 401,
    r"permission_(error|denied)": 403,
    r"not_found": 404,
    r"rate_limit|RESOURCE_EXHAUSTED": 429,
    r"server_error|overloaded": 503,
    r"invalid_(request|prompt|argument|image|base64|encrypted)|image_|BadRequest|data_residency": 400,
}

_CHECK_ADDRESS = "Check the provider's baseUrl and api in models.json."
_CHECK_KEY = "Check the key: run `whorl login`, set the provider's variable, or pass --api-key."
_BLOCKED = "A firewall or a proxy seems to block this request, or this network."
_FIXES = {
    401: _CHECK_KEY,
    402: "Add credit to the account or raise its limit, or choose another --model.",
    403: "Check that the key may use this model, from this region. `whorl login` changes the key.",
    404: f"Check the model's id with `whorl model list`. {_CHECK_ADDRESS}",
    405: _CHECK_ADDRESS,
    407: "Check the user and password in the proxy's address, as in http://user:password@host:port.",
}

_STOPS: dict[Stop, str] = {
    "stop": "stop end_turn stop_sequence completed complete eos eos_token end",
    "tool": "tool_calls tool_call tool_use function_call",
    "length": "length max_tokens max_output_tokens max_messages continuation",
    "pause": "pause_turn",
}
_FAILURES: dict[FaultKind, tuple[str, str]] = {
    "overflow": (
        "The context window is full",
        "model_context_window_exceeded context_length_exceeded model_length",
    ),
    "refusal": (
        "The model or the provider's filter declined to answer",
        "refusal content_filter sensitive safety recitation language blocklist prohibited_content spii "
        "image_safety image_prohibited_content escalation model_armor guardrail_intervened",
    ),
    "empty": (
        "The provider could not parse what the model wrote",
        "schema_enforcement_failed malformed_function_call malformed_response unexpected_tool_call "
        "too_many_tool_calls",
    ),
    "unavailable": ("The provider failed in mid-reply", "error network_error insufficient_system_resource"),
    "rejected": ("The provider refused the history", "missing_thought_signature"),
    "credentials": ("The provider has restricted the account", "pup_limited_disabled"),
}


class ProviderFault(Exception):
    """Carries a `Fault` out of a request or a stream."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


def ending(reason: str, detail: str | None = None) -> Stop | Fault:
    """Interpret a finish reason. One table serves all protocols, since gateways pass on each other's."""
    name = reason.lower()
    for stop, names in _STOPS.items():
        if name in names.split():
            return stop
    cause = _tidy(f"{reason}: {detail}" if detail else reason)
    for kind, (words, names) in _FAILURES.items():
        if name in names.split():
            return Fault(kind, f"{words} ({cause}).")
    return Fault("incomplete", f"The reply ended early ({cause}).")


def http_fault(status: int, body: str, headers: Mapping[str, str]) -> Fault:
    """Return the fault for an HTTP response that is not a success."""
    headers = {name.lower(): value for name, value in headers.items()}
    if 300 <= status < 400:
        target = _tidy(headers.get("location", "another address").partition("?")[0])
        fix = "Whorl does not follow, since the key would go along. If you trust it, correct the baseUrl."
        return Fault("rejected", f"HTTP {status}: The server redirects to {target}. {fix}", status)
    try:
        error = json.loads(body)
        cause = _cause(error)
        body = json.dumps(error, ensure_ascii=False)
    except (ValueError, RecursionError):
        is_page = body.lstrip().startswith("<")
        cause = body = _title(body) if is_page else body
        if is_page and status == 403:  # Firewalls block text that looks like an attack, as code often does.
            said = _tidy(f"HTTP 403: {cause}")
            return Fault("rejected", f"{said}. {_BLOCKED}", status, said=said)
    return _fault(f"HTTP {status}: {cause.strip() or 'No reason was given'}", status, status, body, headers)


def stream_fault(event: dict[str, Any]) -> Fault:
    """Return the fault for an error event after a 200. It is temporary unless it says otherwise."""
    body = json.dumps(event, ensure_ascii=False)
    number = re.search(r'"(?:code|status|status_code)": "?([45]\d\d)\b', body)
    status = int(number[1]) if number else None
    names = " ".join(re.findall(r'"(?:type|code|status)": "(\w+)"', body))
    named = next((code for pattern, code in _STATUS_OF_NAME.items() if _says(pattern, names)), 500)
    return _fault(_cause(event), status, status or named, body, {})


def page_fault(page: str) -> Fault:
    """Return the fault for a 200 that holds HTML, as from a web site, a proxy or a captive portal."""
    cause = f"The server sent a web page ({_tidy(_title(page))}) instead of a model's reply."
    return Fault("unreachable", f"{cause} {_CHECK_ADDRESS} The network may also want a sign-in.", 200)


def _fault(cause: str, status: int | None, treat_as: int, body: str, headers: Mapping[str, str]) -> Fault:
    body = body[:20_000]
    kind, fix = _diagnose(treat_as, body)
    message = f"{_tidy(cause).removesuffix('.')}. {fix}" if fix else _tidy(cause)
    wait = retry_after(headers, body, treat_as == 429) if kind in ("unavailable", "quota") else None
    fault = Fault(kind, message, status, wait)
    if kind == "overflow" and (treat_as == 413 or _says(_TOO_MANY_BYTES, body)):
        return replace(fault, detail="too_many_bytes")
    return replace(fault, said=_tidy(cause)) if kind in ("rejected", "refusal") else fault


def _diagnose(status: int, body: str) -> tuple[FaultKind, str]:
    # This comes first, because the body quotes what the model wrote, which could say anything.
    if _says(_UNPARSED_CALL, body):
        return "empty", ""
    # Gemini words a limit of one minute as OpenAI words an empty account.
    is_out_of_quota = _says("exceeded your current quota", body) and not _says(
        "RESOURCE_EXHAUSTED|retry", body
    )
    if status == 402 or is_out_of_quota or _says(_NO_CREDIT, body):
        return "credentials", _FIXES[402]
    if status == 401 or (status < 500 and _says(_BAD_KEY, body)):
        return "credentials", _CHECK_KEY
    if _is_spent_quota(status, body):
        return "quota", ""
    # One request that is larger than a whole minute's allowance does not pass by waiting, only by shrinking.
    if (status == 429 or _says(_THROTTLED, body)) and not _says("request too large", body):
        return "unavailable", ""
    if status == 413 or _says(f"{_OVERFLOW}|{_TOO_MANY_BYTES}", body):
        return "overflow", ""
    if _says(_FILTERED, body):
        return "refusal", "Reword the request, or choose another --model."
    if _says(_BAD_IMAGE, body):  # for which llama.cpp and Ollama answer 500
        return "rejected", "Check the image, and the model's input in models.json."
    if _says(r"roles must alternate", body):  # a chat template's error, for which llama.cpp answers 500
        return "rejected", "Set compat.requiresAlternatingRoles in models.json."
    if status in (408, 409, 425, 498, 499) or status >= 500:
        return "unavailable", ""
    if status in _FIXES:
        return "credentials" if status == 403 else "rejected", _FIXES[status]
    if _says(r"effort|thinking.?(type|level|budget)|budget_tokens", body):
        return "rejected", "Choose another --thinking level, or set compat.thinkingLevels in models.json."
    return "rejected", "Check the model's id, and its maxTokens, input and compat in models.json."


def _is_spent_quota(status: int, body: str) -> bool:
    """Return whether a limit was reached that takes hours or days to pass, and not a minute."""
    if _says("request too large", body):
        return False
    is_brief = _says(r"per.?min|\b[TR]PM\b", body) and "PerDay" not in body
    return _says(_PLAN_SPENT, body) or (status == 429 and _says(_LONG_QUOTA, body) and not is_brief)


def _says(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _cause(error: Any) -> str:
    match error:
        case {"message": str(message), "metadata": {"raw": raw}}:  # OpenRouter, quoting the real provider
            return f"{message}: {raw}"
        case dict():
            inner = next(filter(None, map(error.get, ("error", "message", "detail", "msg"))), None)
            if isinstance(inner, str) and isinstance(error.get("message"), str):
                return str(error["message"] or inner)
            return _cause(inner) if inner else json.dumps(error)
        case [only]:
            return _cause(only)
    return str(error)


def _title(page: str) -> str:
    title = re.search(r"<title[^<>]*>([^<]+)", page, re.IGNORECASE)
    return title[1] if title else re.sub(r"<[^<>]*>", " ", page[:2000])


def _tidy(message: str) -> str:
    return clip(escaped_controls(encodable(" ".join(message.split()))), 600)
