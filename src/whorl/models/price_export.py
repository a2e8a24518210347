"""A child process that prints the data bundled in genai-prices as the tables that `prices` reads."""

import calendar
import re
import sys
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from typing import Any

import msgspec
from genai_prices import types
from genai_prices.data_snapshot import get_snapshot

from whorl.models.prices import Clause, Listed, Period, Table
from whorl.models.spec import Price, Tier

_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
_NOT_FOR_CHAT = re.compile(
    r"embed|tts|whisper|transcribe|audio|realtime|\blive\b|voice|image|banana|\bocr\b|moderation|guard"
    r"|:batch$|^ft:|\.ft-|\b(ada|babbage|curie|davinci)\b",
    re.IGNORECASE,
)


def main() -> None:
    tables = {
        provider.id: Table(
            provider.api_pattern,
            tuple(provider.fallback_model_providers or ()),
            msgspec.Raw(msgspec.json.encode([_listed(model) for model in provider.models])),
        )
        for provider in get_snapshot().providers
    }
    sys.stdout.buffer.write(msgspec.json.encode(tables))


def _listed(model: types.ModelInfo) -> Listed:
    is_free = model.id.endswith(":free")
    if isinstance(model.prices, types.ModelPrice) or not model.prices:
        periods = [Period(_price(model.prices or None, is_free))]
    else:
        periods = [_period(period.constraint, _price(period.prices, is_free)) for period in model.prices]
    clause = _clause(model.match)
    # The library's name for a model is not always one that the provider accepts.
    name = model.id if model.is_match(model.id) else next(_spellings(clause), None)
    chats = not _NOT_FOR_CHAT.search(model.id) and periods[-1].price is not None
    is_current = bool(name and chats and not model.deprecated)
    return Listed(name or model.id, clause, tuple(periods), model.context_window, is_current)


def _period(constraint: object, price: Price | None) -> Period:
    match constraint:
        case types.StartDateConstraint(start_date=day):
            return Period(price, since=calendar.timegm(day.timetuple()))
        case types.TimeOfDateConstraint(start_time=start, end_time=end):
            return Period(price, hours=(_seconds_after_midnight(start), _seconds_after_midnight(end)))
    return Period(price)


def _seconds_after_midnight(moment: time) -> int:
    return int(datetime.combine(date(1970, 1, 2), moment, moment.tzinfo or UTC).timestamp()) % 86_400


def _price(prices: object, is_free: bool) -> Price | None:
    """Convert the library's prices. It has none for a free model, nor for one whose price is unknown."""
    rates = [vars(prices).get(name) if prices else None for name in _RATES]
    if rates[0] is None or rates[1] is None:
        return Price(0, 0) if is_free else None
    steps = sorted(
        {tier.start for rate in rates if isinstance(rate, types.TieredPrices) for tier in rate.tiers}
    )
    tiers = tuple(Tier(*_rates_for_prompt(rates, step + 1), above=step) for step in steps)
    return msgspec.structs.replace(Price(*_rates_for_prompt(rates, 0)), tiers=tiers)


def _rates_for_prompt(rates: list[Any], prompt: int) -> Iterator[Any]:
    for rate in rates:
        if isinstance(rate, types.TieredPrices):
            rate = [rate.base, *(tier.price for tier in rate.tiers if prompt > tier.start)][-1]
        yield None if rate is None else float(rate)


def _clause(logic: object) -> Clause:
    [(operator, operand)] = vars(logic).items()
    if isinstance(operand, list):
        return operator, list(map(_clause, operand))
    return operator, operand if operator == "regex" else operand.lower()


def _spellings(clause: Clause) -> Iterator[str]:
    operator, operand = clause
    if operator in ("equals", "starts_with"):
        yield operand
    elif operator == "or_":
        for alternative in operand:
            yield from _spellings(alternative)
