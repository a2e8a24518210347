"""List prices and context windows, from genai-prices.

Importing it takes most of a second. So a child process reads it once (`price_export`), and a start reads only
the tables that the child left in the cache.
"""

import contextlib
import functools
import importlib.util
import os
import re
import threading
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from whorl.core import files, processes
from whorl.core.interpreter import python_command
from whorl.models.spec import Price

_FORMAT = 1
_DAY = 86_400
_loading = threading.Lock()

Clause = tuple[str, Any]
"""A test of a model's id: an operator, and a text or more clauses."""


class Period(Struct, frozen=True, omit_defaults=True):
    """A price, and when it applies."""

    price: Price | None
    since: float = 0.0
    hours: tuple[int, int] | None = None
    """Seconds after midnight UTC."""

    def covers(self, now: float) -> bool:
        if self.hours is None:
            return now >= self.since
        start, end = self.hours
        return now >= self.since and (now - start) % _DAY < (end - start) % _DAY


class Listed(Struct, frozen=True, omit_defaults=True):
    """A model in a provider's price table."""

    id: str
    match: Clause
    periods: tuple[Period, ...]
    context_window: int | None = None
    is_current: bool = True
    """Whether it is a chat model that is not deprecated."""

    def price(self, now: float) -> Price | None:
        return next((period for period in self.periods[::-1] if period.covers(now)), self.periods[0]).price


class Table(Struct, frozen=True):
    address: str
    """A pattern for the provider's own addresses."""
    fallbacks: tuple[str, ...]
    models: msgspec.Raw
    """Decoded on demand: a session needs one table of fifty."""


class PriceBook:
    """Every provider's price table, by the provider's id in genai-prices."""

    def __init__(self, tables: dict[str, Table]) -> None:
        self._tables = tables
        self._models: dict[str, tuple[Listed, ...]] = {}

    def table_at(self, url: str) -> str | None:
        return next((name for name, table in self._tables.items() if re.match(table.address, url)), None)

    def models(self, table: str) -> tuple[Listed, ...]:
        if table not in self._models and table in self._tables:
            self._models[table] = msgspec.json.decode(self._tables[table].models, type=tuple[Listed, ...])
        return self._models.get(table, ())

    def find(self, table: str, model_id: str) -> Listed | None:
        tables = (table, *self._tables[table].fallbacks) if table in self._tables else ()
        exact = re.sub(r"^arn:.*/", "", model_id.lower())  # Bedrock also names a model by an ARN
        for spelling in (exact, re.sub(r"-(20\d\d)(\d\d)(\d\d)\b", r"-\1-\2-\3", exact)):
            for model in (model for name in tables for model in self.models(name)):
                if _matches(model.match, spelling):
                    return model
        return None


def price_book(cache: Path) -> PriceBook:
    """Load the tables. This blocks, for a second the first time that a home meets a new genai-prices."""
    with _loading:
        try:
            return _load(cache)
        except (OSError, msgspec.DecodeError):
            return PriceBook({})  # Prices are then unknown, which is no reason to stop work.


@functools.cache
def _load(cache: Path) -> PriceBook:
    package = importlib.util.find_spec("genai_prices")
    if not (package and package.origin):
        raise FileNotFoundError("genai_prices")
    installed = os.stat(package.origin)
    path = cache / f"prices-{_FORMAT}-{installed.st_ino:x}-{installed.st_mtime_ns:x}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return PriceBook(msgspec.json.decode(path.read_bytes(), type=dict[str, Table]))
    command = python_command("whorl.models.price_export")
    data = processes.run_blocking(command, timeout=120).stdout  # if it fails, this is no whole JSON
    book = PriceBook(msgspec.json.decode(data, type=dict[str, Table]))
    with contextlib.suppress(OSError):
        cache.mkdir(mode=0o700, exist_ok=True)
        for stale in cache.glob("prices-*.json"):
            stale.unlink(missing_ok=True)
        files.replace(path, data)
    return book


def _matches(clause: Clause, model_id: str) -> bool:
    match clause:
        case "equals", text:
            return bool(model_id == text)
        case "starts_with", text:
            return model_id.startswith(text)
        case "ends_with", text:
            return model_id.endswith(text)
        case "contains", text:
            return text in model_id
        case "regex", pattern:
            return re.search(pattern, model_id) is not None
        case "or_", clauses:
            return any(_matches(inner, model_id) for inner in clauses)
        case "and_", clauses:
            return all(_matches(inner, model_id) for inner in clauses)
    return False
