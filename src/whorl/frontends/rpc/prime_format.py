"""Translating entries and models into Prime Agent's JSON."""

import contextlib
import json
import re

from whorl.client import items
from whorl.core.stubs import Json

_COUNTS = {"input": "input", "output": "output", "cacheRead": "cache_read", "cacheWrite": "cache_write"}
_STOPS = {"tool": "toolUse", "length": "length", "pause": "length"}
_EXCEPTION = r"(?m)^([A-Za-z_][\w.]*(?:Error|Exception|Exit|Interrupt|Failed))\b:? ?(.*)$"


def model(spec: Json) -> Json:
    """Describe a model. An unknown price is null, and never 0."""
    price = spec["price"]
    return {
        "id": spec["id"],
        "name": spec["id"],
        "api": spec["api"],
        "provider": spec["provider"],
        "baseUrl": spec["base_url"],
        "reasoning": spec["reasoning"],
        "input": ["text", "image"] if spec["sees"] else ["text"],
        "cost": {name: price and price.get(name, price["input"]) for name in _COUNTS},
        "contextWindow": spec["context_window"],
        "maxTokens": spec["max_tokens"],
    }


def tokens(usage: Json) -> dict[str, int]:
    return {theirs: usage.get(ours, 0) for theirs, ours in _COUNTS.items()}


def message(entry: Json, current: Json) -> Json | None:
    """Return the message that an entry is, if it is one. `current` is the result of `model`."""
    stamp = {"timestamp": round(entry.get("time", 0) * 1000)}
    match entry:
        case {"type": "input", "content": content} if "source" not in entry:
            return {"role": "user", "content": blocks(content), **stamp}
        case {"type": "input", "source": source, "content": content}:
            return custom(source, text_of(content), True) | stamp
        case {"type": "notice", "source": source, "text": text}:
            return custom(source, text, False) | stamp
        case {"type": "compacted", "summary": summary}:
            return {"role": "compactionSummary", "summary": summary, **stamp}
        case {"type": "reply", "message": said}:
            stop = _STOPS.get(said.get("stop"), "stop")
            return assistant(entry, current) | {"content": blocks(said["content"]), "stopReason": stop}
        case {"type": "cell_result", "call_id": call}:
            return {"role": "toolResult", "toolCallId": call, "toolName": "ipython", **result(entry), **stamp}
    return None


def last_answer(messages: list[Json]) -> str | None:
    """Return the last reply's text, joined to the cut ones that it continues. None while it is unfinished."""
    start = answer = ""
    for said in messages:
        if said["role"] in ("user", "toolResult"):
            start = ""
        elif said["role"] == "assistant":
            text = start + text_of(said["content"])
            start, answer = (text, "") if said["stopReason"] == "length" else ("", text)
    return answer or None


def custom(kind: str, text: str, is_shown: bool) -> Json:
    return {"role": "custom", "customType": kind, "content": text, "display": is_shown}


def assistant(entry: Json, current: Json) -> Json:
    """Return a message of the model's, with no content yet."""
    provider, _, name = entry.get("model", "{provider}/{id}".format(**current)).partition("/")
    counts = tokens(entry.get("usage", {}))
    total = entry.get("cost", 0)
    # The log has only the total, which the rates divide up.
    weights = {kind: count * (current["cost"][kind] or 0) for kind, count in counts.items()}
    cost = {kind: total * weight / (sum(weights.values()) or 1) for kind, weight in weights.items()}
    return {
        "role": "assistant",
        "content": [],
        "api": current["api"],
        "provider": provider,
        "model": name,
        "usage": {**counts, "totalTokens": sum(counts.values()), "cost": {**cost, "total": total}},
        "stopReason": "stop",
        "timestamp": round(entry.get("time", 0) * 1000),
    }


def result(entry: Json) -> Json:
    status = entry.get("status", "ok")
    text = text_of(entry["content"])
    details = {
        "durationMs": round(entry.get("seconds", 0) * 1000),
        "status": {"ok": "ok", "interrupted": "aborted"}.get(status, "error"),
        "stdout": text,
        "stderr": "",
        "kernelRestarted": status == "died",
    }
    if details["status"] == "error":
        name, value = (re.findall(_EXCEPTION, text[-4000:]) or [(status, "")])[-1]
        traceback = text[max(0, text.rfind("Traceback (")) :].split("\n")
        details |= {"errorEname": name, "error": {"traceback": traceback, "ename": name, "evalue": value}}
    return {"content": blocks(entry["content"]), "details": details, "isError": status != "ok"}


def blocks(content: list[Json]) -> list[Json]:
    return list(map(_block, content))


def arguments(written: str) -> Json:
    with contextlib.suppress(ValueError, RecursionError):
        parsed = json.loads(written, strict=False) if written.rstrip().endswith("}") else None
        if isinstance(parsed, dict):
            return parsed
    return {}


def text_of(content: list[Json]) -> str:
    return "\n".join(block["text"] for block in content if block["type"] == "text")


def _block(block: Json) -> Json:
    match block["type"]:
        case "image":
            return {"type": "image", "data": block["data"], "mimeType": block["media_type"]}
        case "reasoning":
            return {"type": "thinking", "thinking": block["text"]}
        case "call":
            parsed = arguments(block["arguments"])
            return {"type": "toolCall", "id": block["id"], "name": block["name"], "arguments": parsed}
    return {"type": "text", "text": block["text"]}


def question(asked: items.Question) -> Json:
    """Return the request for a dialog. `kind` is Whorl's own field."""
    title = f"{asked.heading}: {asked.text}\n{asked.detail}".strip()
    dialog = {"method": "select", "options": asked.labels} if asked.options else {"method": "input"}
    return {"type": "extension_ui_request", "id": str(asked.id), "kind": asked.kind, "title": title, **dialog}
