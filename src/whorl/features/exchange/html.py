"""A session as one HTML page, which needs no other file and fetches nothing."""

import base64
import hashlib
from collections.abc import Collection
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from whorl import __version__
from whorl.agent.describing import Describer
from whorl.core.log.spend import Bill
from whorl.features.exchange import record
from whorl.features.exchange.record import Record
from whorl.features.exchange.rows import rows

_ASSETS = Path(__file__).parent / "assets"


def page(log: Path, describer: Describer, keys: Collection[str]) -> str:
    """Return the page of a session, with `keys` masked. This blocks."""
    root = record.read(log, keys)
    title = root.name or root.summary.title or f"Session {root.header.id}"
    by_model: dict[str, Bill] = {}
    for agent in root.tree():
        for model, bill in agent.summary.spend.by_model.items():
            by_model[model] = by_model.get(model, Bill()) + bill
    data = {
        "title": title,
        "version": __version__,
        "total": _bill(root.bill),
        "copied": _bill(root.copied) if root.copied.calls else None,
        "models": [{"name": model, **_bill(bill)} for model, bill in by_model.items()],
        "agents": [_agent(agent, root, describer) for agent in root.tree()],
    }
    style, script, frame = ((_ASSETS / f"page.{end}").read_text("utf-8") for end in ("css", "js", "html"))
    return Template(frame).substitute(
        title=escape(title),
        policy=f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}",
        style=style,
        script=script,
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
    )


def _agent(agent: Record, root: Record, describer: Describer) -> dict[str, Any]:
    lineage = agent.header.lineage
    top = root.header.lineage
    return {
        "id": agent.header.id,
        "name": lineage.name if lineage else "Main agent",
        "parent": lineage and lineage.parent,
        "depth": (lineage.depth if lineage else 0) - (top.depth if top else 0),
        "cwd": agent.header.cwd,
        "time": agent.header.time,
        "model": agent.model,
        "halt": agent.summary.halt and agent.summary.halt.reason,
        "damaged": agent.damaged,
        "bill": _bill(agent.summary.spend.own),
        "rows": rows(agent.entries, describer),
    }


def _bill(bill: Bill) -> dict[str, Any]:
    used = bill.usage
    return {
        "calls": bill.calls,
        "tokens": [used.input, used.cache_read, used.cache_write, used.output],
        "cost": bill.cost_text,
    }


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
